"""A table study's curves."""

from collections.abc import Iterator

from privsurv_engine.analysis.curve_fit import CurveRequest
from privsurv_engine.analysis.selection import Selection, TooFewPatientsError, select_rows
from privsurv_engine.analysis.tables.curve_formatting import TableCurveFit
from privsurv_engine.analysis.tables.edges import find_edge_index
from privsurv_engine.analysis.tables.smoothing import compute_row_weights
from privsurv_engine.analysis.tables.snapshot import TableSnapshot, get_table_snapshot
from privsurv_engine.stats.life_table.censoring import correct_censorings
from privsurv_engine.stats.life_table.curve import LifeTableCurve
from privsurv_engine.stats.life_table.table import LifeTable, find_distinct_rows
from privsurv_shared import Floats
from privsurv_shared.analyses.advice import (
    LOOSEN_FILTERS,
    START_EARLIER,
    WAIT_FOR_PATIENTS,
    WIDEN_BANDWIDTH,
)


def get_curve_start(_: TableSnapshot, requests: list[CurveRequest]) -> float | None:
    return requests[0].query.from_time


def get_curve_times(rows: Selection) -> Floats:
    return get_table_snapshot(rows).edges


def fit_curve(snapshot: TableSnapshot, request: CurveRequest) -> TableCurveFit:
    query, min_at_risk = request.query, snapshot.study.min_at_risk
    start = find_edge_index(snapshot.edges, request.from_time or 0, "from_time")
    rows = select_rows(snapshot, request.conditions)
    advice = [LOOSEN_FILTERS, *[START_EARLIER] * bool(start), WAIT_FOR_PATIENTS]
    too_few = f"Too few patients are at risk: the study reports on {min_at_risk} or more."
    if not len(rows):
        raise TooFewPatientsError(too_few, advice=advice)
    if request.smoothed_at:
        advice.insert(0, WIDEN_BANDWIDTH)
        weights = compute_row_weights(rows, request.smoothed_at, query.bandwidth)
        patients = snapshot.sum_weighted_rows(rows.rows, weights[0] > 0)
        tables = [correct_censorings(snapshot.sum_weighted_rows(rows.rows, w)) for w in weights]
    else:
        patients = snapshot.get_cached_index(
            request.conditions, lambda: snapshot.sum_rows(rows.rows)
        )
        corrected = snapshot.get_cached_index(
            ("corrected", request.conditions),
            lambda: correct_censorings(patients, _iter_partitions(rows)),
        )
        tables = [corrected]
    patients = patients.drop_intervals(start)
    if not (interval_count := patients.count_reportable_intervals(min_at_risk)):
        raise TooFewPatientsError(too_few, advice=advice)
    is_exponential = query.survival_form == "exponential"
    curves = [
        LifeTableCurve(t.drop_intervals(start), request.cause, is_exponential) for t in tables
    ]
    return TableCurveFit(
        snapshot, request, patients, curves[0], curves[-1], interval_count + 1, advice
    )


def _iter_partitions(rows: Selection) -> Iterator[LifeTable]:
    """Yield the table of `rows` by the levels of each covariate that varies among them."""
    snapshot = get_table_snapshot(rows)
    for covariate in snapshot.study.covariates:
        first, group = find_distinct_rows(rows.get_column(covariate.name))
        if len(first) > 1:
            yield snapshot.sum_rows(rows.rows, group)
