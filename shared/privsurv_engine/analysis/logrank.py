"""A query for the log-rank test, or for Gray's."""

from math import prod

import numpy as np

from privsurv_engine.analysis.answer_warnings import (
    Json,
    warn_empty_levels,
    warn_few_events,
    warn_missing_covariate,
)
from privsurv_engine.analysis.count_intervals import format_event_interval, format_patient_interval
from privsurv_engine.analysis.estimators import create_statistics, get_estimators
from privsurv_engine.analysis.selection import (
    Selection,
    get_cause_status,
    get_group_labels,
    is_small_cell,
    require_reportable,
    resolve_scope,
    select_rows,
)
from privsurv_engine.analysis.snapshot import Snapshot
from privsurv_engine.stats.estimate import EstimationError
from privsurv_engine.stats.regression import ChiSquare, GroupComparison, compute_chi_square
from privsurv_shared import Floats, Ints, limits
from privsurv_shared.analyses.advice import LOOSEN_FILTERS
from privsurv_shared.analyses.logrank import LogrankQuery

_VARIANCE_TOLERANCE = 1e-9


def run_logrank_query(snapshot: Snapshot, query: LogrankQuery) -> Json:
    cause = get_cause_status(snapshot, query.cause)
    scope = resolve_scope(snapshot, query, [query.by, *query.strata])
    levels = get_group_labels(snapshot, query.by)
    if query.by in query.strata:
        raise EstimationError(
            f"{query.by} cannot be both the groups and a stratum. Keep one of them."
        )
    if len(levels) > limits.LEVELS:
        raise EstimationError(
            f"A test compares at most {limits.LEVELS} groups. Use another category."
        )
    selection = require_reportable(select_rows(snapshot, scope.conditions))
    group, statistics = selection.get_group_codes(query.by), create_statistics(selection)
    patients = _count_by_group(group, len(levels), statistics.patients)
    row_counts = patients if statistics.patients is None else _count_by_group(group, len(levels))
    if len(present := np.flatnonzero(row_counts)) < 2:
        raise EstimationError(
            f"All these patients have {query.by} = {levels[present[0]]}, so there is nothing to"
            " compare.",
            advice=["Choose another category.", LOOSEN_FILTERS],
        )

    stratum = _encode_strata(selection, query.strata)
    comparison = get_estimators(snapshot.study).compare_groups(
        selection, group, len(levels), stratum, cause=query.cause, hazard=query.hazard
    )
    test = _compute_chi_square(comparison)
    # Noise can make an estimated count negative. The test uses it as it is.
    counts = np.maximum([comparison.observed, comparison.expected], 0)
    observed, expected = np.where(is_small_cell(snapshot, patients), np.nan, counts)
    empty_levels = [level for level, count in zip(levels, row_counts, strict=True) if not count]

    def format_group(code: int) -> Json:
        fields = {
            "level": levels[code],
            "patients": max(round(patients[code]), 0),
            "observed": observed[code],
            "expected": expected[code],
        }
        if statistics.patient_noise is not None:
            rows = create_statistics(selection.filter_by_mask(group == code))
            fields["patients_interval"] = format_patient_interval(rows)
            if not is_small_cell(snapshot, patients[code]):
                events = format_event_interval(rows, cause)
                fields |= {"observed": events["estimate"], "observed_interval": events}
        return fields

    return {
        "by": query.by,
        "strata": query.strata,
        "cause": cause and (snapshot.study.causes or [])[cause - 1],
        "hazard": query.hazard,
        "statistic": test.statistic,
        "df": test.df,
        "p_value": test.p_value,
        "groups": [format_group(code) for code in present.tolist()],
        "variance": comparison.variance[np.ix_(present, present)].tolist(),
        "excluded": scope.excluded,
        "warnings": warn_missing_covariate(scope.excluded)
        + ([] if query.by in query.where else warn_empty_levels(query.by, empty_levels))
        + warn_few_events(
            statistics.count_events(cause).effective_count,
            "Treat the result as exploratory until the study has more patients.",
        ),
    }


def _compute_chi_square(comparison: GroupComparison) -> ChiSquare:
    """A group that is never at risk beside another at an event has no degree of freedom."""
    variances = np.diag(comparison.variance)
    testable = np.flatnonzero(variances > _VARIANCE_TOLERANCE * max(float(variances.max()), 1.0))
    if len(testable) < 2:
        raise EstimationError(
            "There is nothing to estimate: no event happens while two groups are at risk."
            " Compare groups whose follow-up overlaps, or use fewer strata."
        )
    excess = comparison.observed - comparison.expected
    return compute_chi_square(excess[testable], comparison.variance[np.ix_(testable, testable)])


def _count_by_group(group: Ints, group_count: int, weights: Floats | None = None) -> Floats:
    if weights is None and group_count <= 8:  # Much faster than bincount for so few groups.
        return np.array([np.count_nonzero(group == code) for code in range(group_count)], float)
    return np.bincount(group, weights, group_count).astype(float)


def _encode_strata(selection: Selection, names: list[str]) -> Ints | None:
    """Return each row's stratum: one code for each combination of the covariates' groups."""
    if not (names := list(dict.fromkeys(names))):
        return None
    sizes = [len(get_group_labels(selection.snapshot, name)) for name in names]
    code = np.ravel_multi_index([selection.get_group_codes(name) for name in names], sizes)
    return code if prod(sizes) <= len(code) else np.unique(code, return_inverse=True)[1]
