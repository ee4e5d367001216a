"""Measures locally how well a record study's clear fields predict the status."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from privsurv._accounting.prediction import draw_stratified_sample, predict_status
from privsurv._accounting.privacy_errors import describe_exposure_remedy
from privsurv._accounting.shared_fields import hash_records
from privsurv._accounting.time_precision import find_identified_rows
from privsurv._cohort import Cohort, ReadReport
from privsurv._errors import PrivacyStop
from privsurv._options import format_option
from privsurv._status.reveal import reveal
from privsurv_shared import Bools, Floats, Ints
from privsurv_shared.study import StudyDefinition

# The fewest patients with a status, without it, or with a value, for an assessment.
_MIN_COUNT = 20
# In a large file, a rare status is unlikely to be predicted by chance.
_MIN_COUNT_IN_LARGE_FILE, _LARGE_FILE_PATIENT_COUNT = 8, 100
IDENTIFICATION_THRESHOLD = 0.9
# Limits on the reduction in classification error, relative to predicting the majority class.
_MAX_CLEAR_FIELD_ERROR_REDUCTION = 2 / 3
_MAX_COVARIATE_ERROR_REDUCTION = 0.9
# Family-wise level of the test that a covariate is non-missing for only one status.
_MISSINGNESS_SIGNIFICANCE = 0.001


@dataclass(frozen=True)
class Exposure:
    """What the clear fields disclose. A measure is None if there are too few patients for it."""

    unique_rows: int
    # Prediction accuracy:
    from_nothing: float | None = None  # Of always predicting the most frequent status.
    from_clear_fields: float | None = None
    with_noisy_bit: float | None = None
    # Events with a posterior of at least 90%, given all that is sent.
    events_picked_out: int | None = None
    # The largest error reduction over statuses, from the clear fields.
    errors_removed: float | None = None
    # Patients whose status follows from the precision of their time.
    identified_by_precision: int = 0

    @property
    def exceeds_limit(self) -> bool:
        return self._is_predictable or self.identified_by_precision > 0

    @property
    def _is_predictable(self) -> bool:
        return (self.errors_removed or 0) >= _MAX_CLEAR_FIELD_ERROR_REDUCTION

    def create_error(self) -> PrivacyStop:
        if not self._is_predictable:
            return PrivacyStop(
                "Event and censoring times have different precision, such as whole and fractional"
                " days. The times are released in the clear, so they would reveal the status of"
                f" about {self.identified_by_precision:,} patients. Round both to the same"
                f" precision in the export. {describe_exposure_remedy()}"
            )
        return PrivacyStop(
            "The times and covariates, which are released in the clear, reveal the status: they"
            f" reduce the baseline prediction error by {self.errors_removed:.0%}, and the limit is"
            f" two thirds. Prediction from them is correct for {self.from_clear_fields:.0%}"
            f" of these patients, against {self.from_nothing:.0%} without them, so noise on the"
            " status would protect little. This happens when follow-up is nearly complete, as in"
            f" most trials, or ends at one time. {describe_exposure_remedy()}"
        )


def count_statuses(cohort: Cohort, study: StudyDefinition) -> list[int]:
    """Count the censored patients and then each cause, for local display only."""
    counts: list[int] = np.bincount(reveal(cohort.status), minlength=study.cause_count + 1).tolist()
    return counts


def check_covariate_columns(reading: ReadReport) -> None:
    """Raise PrivacyStop if a covariate would be read from the id or a status column."""
    private_columns = dict.fromkeys(
        reading.status_columns, "is filled in or used for one status only"
    )
    private_columns |= {
        reading.event_column: "holds the status",
        reading.id_column or "": "holds the id",
    }
    for name, column in reading.covariate_columns.items():
        if column in private_columns:
            raise PrivacyStop(
                f"The covariate {name} would be read from {column}, which"
                f" {private_columns[column]} and never leaves the hospital."
                f" {_format_covariate_remedy()}"
            )


def assess_exposure(
    cohort: Cohort,
    drawn: Bools,
    added_follow_up: Floats | None,
    study: StudyDefinition,
    alpha: float,
) -> Exposure:
    """Assess the rows in `drawn`, or the whole file if those are too few.

    `added_follow_up` is the follow-up since an earlier release, which anyone with both releases can
    compute. Raises PrivacyStop if a single covariate reveals the status.
    """
    status, covariates = reveal(cohort.status), list(cohort.covariates.values())
    times = [cohort.time] if cohort.entry is None else [cohort.time, cohort.entry]
    clear_fields = np.array([*covariates, *times])
    is_reported = drawn if drawn.any() else ~drawn
    exposure = Exposure(
        _count_unique_rows(clear_fields if is_reported.all() else clear_fields[:, is_reported])
    )
    if not _find_assessable_statuses(status):
        return exposure
    _check_covariates(clear_fields, status, study)
    event_count = np.count_nonzero(status[is_reported])
    if not is_reported.all() and _find_assessable_statuses(status[is_reported]):
        clear_fields, status = clear_fields[:, is_reported], status[is_reported]
        added_follow_up = None if added_follow_up is None else added_follow_up[is_reported]
        _check_covariates(clear_fields, status, study)

    rows, weights = draw_stratified_sample(status)
    time = clear_fields[len(covariates)]
    time_code = pd.factorize(time)[0]
    # The number of ties reveals a fixed end of follow-up, or scheduled visits.
    features = [*clear_fields[:, rows], np.bincount(time_code)[time_code[rows]]]
    if cohort.entry is not None:
        features.append(time[rows] - clear_fields[-1, rows])
    if added_follow_up is not None:
        features.append(added_follow_up[rows])
    is_categorical = np.zeros(len(features), bool)
    is_categorical[: len(covariates)] = [bool(covariate.levels) for covariate in study.covariates]
    prediction = predict_status(
        np.array(features), is_categorical, status[rows], weights, study.cause_count + 1, 8
    )

    baseline_accuracy = float(np.bincount(status).max() / len(status))
    clear_field_accuracy = max(prediction.compute_accuracy(), baseline_accuracy)
    effective_patient_count = event_count / max(float(np.mean(status > 0)), 1 / len(status))
    identified_fraction = max(
        prediction.compute_identified_event_fraction(IDENTIFICATION_THRESHOLD, a)
        for a in (0, alpha)
    )
    is_event = status[rows] > 0
    is_identified = find_identified_rows(time[rows], is_event, study)
    identified_fraction = max(
        identified_fraction, float(weights[is_identified & is_event].sum() / weights.sum())
    )
    return replace(
        exposure,
        identified_by_precision=round(len(status) * weights[is_identified].sum() / weights.sum()),
        from_nothing=baseline_accuracy,
        from_clear_fields=clear_field_accuracy,
        with_noisy_bit=max(prediction.compute_accuracy(alpha), clear_field_accuracy),
        events_picked_out=round(effective_patient_count * identified_fraction),
        errors_removed=max(
            0, *map(prediction.compute_error_reduction, _find_assessable_statuses(status))
        ),
    )


def _check_covariates(clear_fields: Floats, status: Ints, study: StudyDefinition) -> None:
    # No option overrides these errors, so they require the higher count.
    if not (assessable_statuses := _find_assessable_statuses(status, _MIN_COUNT)):
        return
    (rows, weights), totals = draw_stratified_sample(status), np.bincount(status)
    for covariate, values in zip(study.covariates, clear_fields, strict=False):
        nonmissing_counts = np.bincount(status[~np.isnan(values)], minlength=len(totals))
        if nonmissing_counts.sum() < _MIN_COUNT:
            continue
        # A sparse covariate can be missing for all patients with a rare event by chance.
        p_value = (totals[nonmissing_counts > 0].sum() / len(status)) ** nonmissing_counts.sum()
        # Non-missing for a single status, or only for events of any cause.
        is_one_sided = np.count_nonzero(nonmissing_counts) == 1 or not nonmissing_counts[0]
        if is_one_sided and p_value * len(study.covariates) < _MISSINGNESS_SIGNIFICANCE:
            raise _create_covariate_error(covariate.name, "is filled in for only one status")
        is_categorical, status_count = np.array([bool(covariate.levels)]), study.cause_count + 1
        prediction = predict_status(
            values[None, rows], is_categorical, status[rows], weights, status_count, 4
        )
        error_reduction = max(map(prediction.compute_error_reduction, assessable_statuses))
        if error_reduction >= _MAX_COVARIATE_ERROR_REDUCTION - 1e-12:
            raise _create_covariate_error(covariate.name, "almost determines the status")


def _create_covariate_error(covariate: str, reason: str) -> PrivacyStop:
    return PrivacyStop(
        f"The covariate {covariate} {reason}, so releasing it would reveal the status."
        f" {_format_covariate_remedy()}"
    )


def _format_covariate_remedy() -> str:
    return (
        f"Check {format_option('columns')}, empty that column so that it is sent as missing, or "
        "ask the study's admin for a study without it."
    )


def _find_assessable_statuses(
    status: Ints, min_count_in_large_file: int = _MIN_COUNT_IN_LARGE_FILE
) -> list[int]:
    """Return the statuses that enough patients have and enough patients lack."""
    min_count = min_count_in_large_file if len(status) >= _LARGE_FILE_PATIENT_COUNT else _MIN_COUNT
    return [
        s for s, n in enumerate(np.bincount(status)) if min_count <= n <= len(status) - min_count
    ]


def _count_unique_rows(clear_fields: Floats) -> int:
    return int(np.count_nonzero(np.unique(hash_records(clear_fields), return_counts=True)[1] == 1))
