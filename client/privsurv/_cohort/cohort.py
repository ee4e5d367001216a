"""A validated cohort, and the report on how it was read."""

from dataclasses import dataclass

from privsurv._status import TrueStatus
from privsurv_shared import Floats


@dataclass(frozen=True)
class ReadReport:
    """How the input was parsed. It is displayed locally and never uploaded."""

    rows: int  # Data rows: usable + skipped + merged.
    skipped: int  # Invalid rows left out on request.
    skipped_events: int
    merged: int  # Further rows of a patient, and rows with no follow-up.
    id_column: str | None
    event_column: str
    time_columns: tuple[str, ...]  # Every column that the time comes from.
    covariate_columns: dict[str, str]  # The study's name → the input's.
    coding: str  # Such as "status: 2 is an event, 1 is censored".
    notes: tuple[str, ...]  # Further items for the user to check, one sentence each.
    lost_patients: int  # In the input, but with no usable row.
    lost_events: int  # Patients whose event is in the input, but not in the cohort.
    entry_column: str | None
    status_columns: tuple[str, ...]  # Every column that would reveal a status.
    covariate_values: dict[str, str]  # Each one's range or counts, and its missing values.


@dataclass(frozen=True, repr=False)
class Cohort:
    """One row per patient, validated against one study and rounded for release."""

    ids: list[str] | None  # Distinct, in canonical form.
    time: Floats  # In the study's unit, rounded up to its step.
    source_time: Floats  # Never released. Its hash identifies the same file in another study.
    covariates: dict[str, Floats]  # In the study's order. A level is its index; missing is NaN.
    status: TrueStatus
    read_report: ReadReport
    entry: Floats | None = None  # In the study's unit, rounded down. None without late entry.

    def __len__(self) -> int:
        return len(self.time)
