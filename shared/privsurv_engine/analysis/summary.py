"""A query for a cohort's summary: its patients, follow-up and the precision lost to noise."""

import numpy as np

from privsurv_engine.analysis.answer_warnings import (
    Json,
    warn_few_events,
    warn_missing_covariate,
    warn_no_patients,
)
from privsurv_engine.analysis.cohort_statistics import CohortStatistics
from privsurv_engine.analysis.count_intervals import (
    format_count_interval,
    format_event_interval,
    format_patient_interval,
    format_share_intervals,
)
from privsurv_engine.analysis.estimators import create_statistics
from privsurv_engine.analysis.outliers import warn_outliers
from privsurv_engine.analysis.selection import (
    Selection,
    get_group_labels,
    get_group_values,
    is_small_cell,
    require_min_patient_count,
    resolve_scope,
    select_rows,
)
from privsurv_engine.analysis.snapshot import Snapshot, is_missing
from privsurv_engine.stats.estimate import EstimationError
from privsurv_engine.stats.percentiles import compute_percentiles
from privsurv_shared import Floats, limits
from privsurv_shared.analyses.summary import SummaryQuery
from privsurv_shared.cancellation import check_cancellation

_OUTLIER_REMEDY = "If that is a missing-value code or a data error, ask the site to correct it."


def run_summary_query(snapshot: Snapshot, query: SummaryQuery) -> Json:
    scope = resolve_scope(snapshot, query, [query.by] if query.by else [])
    cohort = create_statistics(select_rows(snapshot, scope.conditions))
    require_min_patient_count(snapshot, _get_max_patients(cohort))
    warnings = warn_missing_covariate(scope.excluded)
    groups = _summarize_groups(cohort.selection, query.by, warnings) if query.by else []
    fields = _summarize_cohort(cohort, warnings)
    inflation = cohort.compute_variance_inflation()
    return fields | {
        "by": query.by,
        "groups": groups,
        "time_unit": snapshot.study.time_unit,
        "privacy": cohort.describe_privacy(),
        "variance_inflation": inflation,
        "equivalent_patients": inflation and round(fields["patients"] / inflation),
        "site_noise": _summarize_site_noise(cohort),
        "excluded": scope.excluded,
        "warnings": warnings
        + warn_few_events(cohort.count_events().effective_count, "Recruit more patients."),
    }


def _summarize_cohort(cohort: CohortStatistics, warnings: list[Json] | None = None) -> Json:
    """Only the whole cohort passes `warnings`, which adds outlier checks and percentiles."""
    rows = cohort.selection
    study, patients = rows.snapshot.study, max(round(rows.patients), 0)
    exit_times, entry_times = cohort.get_exit_times(), cohort.get_entry_times()
    if exit_times is not None and warnings is not None:
        warnings += warn_outliers("The time", exit_times, _OUTLIER_REMEDY)
    sites = _summarize_levels(cohort, rows.snapshot.source_column)
    causes = enumerate(study.causes or [], start=1)
    return {
        "patients": patients,
        "sites": sites["levels"],
        **_drop_nulls(
            patients_interval=format_patient_interval(cohort),
            site_intervals=sites.get("level_intervals"),
        ),
        "time": None if exit_times is None else _compute_spread(exit_times),
        "entry": None if entry_times is None else _compute_spread(entry_times),
        "follow_up": dict(
            zip(("estimate", "lower", "upper"), cohort.estimate_follow_up(), strict=True)
        ),
        "covariates": [_summarize_covariate(cohort, c.name, warnings) for c in study.covariates],
        "events": format_event_interval(cohort),
        "events_by_cause": {name: format_event_interval(cohort, k) for k, name in causes},
    }


def _summarize_groups(cohort: Selection, by: str, warnings: list[Json]) -> list[Json]:
    snapshot = cohort.snapshot
    levels, values = get_group_labels(snapshot, by), get_group_values(snapshot, by)
    if len(levels) > limits.LEVELS:
        raise EstimationError(f"A summary has at most {limits.LEVELS} groups. Choose another.")
    groups, small_levels = [], []
    for code, rows in cohort.iter_groups(by):
        statistics = create_statistics(rows)
        if is_small_cell(snapshot, _get_max_patients(statistics)):
            small_levels.append(levels[code])
        else:
            at = {by: levels[code] if by in snapshot.levels else values[code]}
            groups.append({"level": levels[code], "at": at} | _summarize_cohort(statistics))
    if small_levels:
        warnings += warn_no_patients(
            f"Too few patients have {by} = {', '.join(small_levels)} for a column of their own:"
            f" the study reports on {snapshot.study.min_at_risk} or more."
        )
    return groups


def _drop_nulls(**intervals: Json | None) -> Json:
    """An exact count has no interval field."""
    return {name: interval for name, interval in intervals.items() if interval is not None}


def _get_max_patients(cohort: CohortStatistics) -> float:
    """A noisy count is judged by its upper bound, so that its own noise rarely hides it."""
    interval = format_patient_interval(cohort)
    return cohort.selection.patients if interval is None else float(interval["upper"])


def _summarize_site_noise(cohort: CohortStatistics) -> list[Json]:
    snapshot, sites = cohort.selection.snapshot, cohort.compute_source_noise()
    names = snapshot.levels[snapshot.source_column]
    shares = _summarize_levels(cohort, snapshot.source_column).get("share_intervals")
    total_patients = sum(max(site.patients, 0) for site in sites.values())
    total_noise = sum(site.variance for site in sites.values())
    return [
        {
            "site": names[code],
            "alpha": site.alpha,
            "patient_share": max(site.patients, 0) / total_patients if total_patients else 0.0,
            **_drop_nulls(patient_share_interval=shares and shares[names[code]]),
            "noise_share": site.variance / total_noise if total_noise else 0.0,
        }
        for code, site in sites.items()
    ]


def _summarize_levels(cohort: CohortStatistics, name: str) -> Json:
    """Return each level's patients, with intervals for the counts and shares if they are noisy."""
    levels, (counts, noise) = cohort.selection.snapshot.levels[name], cohort.count_by_level(name)
    fields: Json = {
        "levels": dict(zip(levels, np.rint(counts.clip(0)).astype(int).tolist(), strict=True))
    }
    if noise is None:
        return fields
    return fields | {
        "level_intervals": dict(
            zip(
                levels,
                map(format_count_interval, counts.tolist(), noise.tolist(), strict=True),
                strict=True,
            )
        ),
        "share_intervals": dict(zip(levels, format_share_intervals(counts, noise), strict=True)),
    }


def _summarize_covariate(cohort: CohortStatistics, name: str, warnings: list[Json] | None) -> Json:
    check_cancellation()
    snapshot, column = cohort.selection.snapshot, cohort.selection.get_column(name)
    known = column[~is_missing(column)] if name in snapshot.incomplete else column
    fields: Json = dict.fromkeys(["levels", "spread", "sd", "percentiles", "values", "counts"])
    fields |= {"name": name, "missing": len(column) - len(known)}
    if name in snapshot.levels:
        return fields | _summarize_levels(cohort, name)
    if is_small_cell(snapshot, len(known)):
        return fields
    ordered = np.sort(known)
    fields["spread"] = _compute_spread(ordered)
    fields["sd"] = ordered.std(ddof=1) if len(ordered) > 1 else None
    if (values := snapshot.get_few_values(name)) is not None:
        counts = np.diff(np.searchsorted(ordered, values, side="right"), prepend=0)
        fields |= {"values": values, "counts": counts}
    if warnings is not None:
        warnings += warn_outliers(name, ordered, _OUTLIER_REMEDY)
        fields["percentiles"] = compute_percentiles(ordered, range(101))
    return fields


def _compute_spread(ordered: Floats) -> Json:
    position = np.linspace(0, len(ordered) - 1, 5)
    below, above = ordered[np.floor(position).astype(int)], ordered[np.ceil(position).astype(int)]
    quartiles = below + position % 1 * (above - below)
    names = ("min", "q1", "median", "q3", "max")
    return dict(zip(names, quartiles, strict=True)) | {"mean": ordered.mean()}
