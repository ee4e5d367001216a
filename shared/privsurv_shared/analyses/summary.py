"""The query for a cohort's summary, and its answer. A table study's counts are estimates."""

from pydantic import BaseModel, Field

from privsurv_shared.analyses.common import (
    BY_DESCRIPTION,
    Answer,
    CountInterval,
    CountIntervals,
    Interval,
    Point,
    Query,
)
from privsurv_shared.study import Label


class SummaryQuery(Query):
    by: Label | None = Field(default=None, description=BY_DESCRIPTION)


class Spread(BaseModel):
    min: float
    q1: float
    median: float
    q3: float
    max: float
    mean: float


class CovariateSummary(BaseModel):
    """A category has `levels`, and a number the rest. All are null for a small cell."""

    name: str
    missing: int
    levels: dict[str, int] | None
    level_intervals: CountIntervals = None
    share_intervals: CountIntervals = None
    spread: Spread | None
    sd: float | None
    percentiles: list[float] | None = Field(description="From 0 to 100, for the whole cohort only.")
    values: list[float] | None = Field(description="Of a number with so few that it has groups.")
    counts: list[int] | None = Field(description="The patients with each of `values`.")


class SiteNoise(BaseModel):
    site: str
    alpha: float = Field(description="The typical α of what it released.")
    patient_share: float
    patient_share_interval: CountInterval = None
    noise_share: float = Field(description="Of the variance that privacy adds.")


class CohortSummary(BaseModel):
    patients: int
    patients_interval: CountInterval = None
    sites: dict[str, int]
    site_intervals: CountIntervals = None
    time: Spread | None = Field(description="To event or censoring. Null in a table study.")
    entry: Spread | None = Field(description="Null without late entry.")
    follow_up: Interval = Field(description="The reverse Kaplan-Meier median, with 95% bounds.")
    covariates: list[CovariateSummary]
    events: Interval = Field(description="True events among these patients, with a 95% interval.")
    events_by_cause: dict[str, Interval] = Field(description="Empty in a study without causes.")


class GroupSummary(CohortSummary):
    """One level of `by`."""

    level: str
    at: Point


class SummaryAnswer(CohortSummary, Answer):
    by: str | None
    groups: list[GroupSummary] = Field(description="Levels with too few patients are left out.")
    time_unit: str
    privacy: str = Field(description="These records' α in plain words.")
    variance_inflation: float | None = Field(
        description="Against true statuses, for a comparison of groups with like risks. It is"
        " larger for a strong predictor: each term of a regression has its own."
    )
    equivalent_patients: int | None = Field(description="Patients as precise without privacy.")
    site_noise: list[SiteNoise]
