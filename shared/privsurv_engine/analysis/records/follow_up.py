"""A record study's median follow-up: Kaplan-Meier with censoring as the event."""

import numpy as np

from privsurv_engine.analysis.curve_fit import CurveFit, CurveRequest
from privsurv_engine.analysis.curve_formatting import CurveFormatter
from privsurv_engine.analysis.records.selection import (
    RecordSelection,
)
from privsurv_engine.analysis.selection import is_small_cell
from privsurv_engine.stats import extent, kernel
from privsurv_engine.stats.cells import CENSORED, OutcomeCells, group_records
from privsurv_engine.stats.estimate import RawCurve
from privsurv_shared import Floats
from privsurv_shared.analyses.curves import CurveQuery
from privsurv_shared.rounding import round_nearest

_SURVIVAL_TOLERANCE = 1e-9


def estimate_median_follow_up(
    records: RecordSelection,
) -> tuple[float | None, float | None, float | None]:
    """Return the median and its 95% bounds."""
    cells, count = _count_durations(records)
    window = kernel.build_unweighted_window(cells.with_status(CENSORED), count, None, None)
    length = extent.count_leading_true(~is_small_cell(records.snapshot, window.patients.at_risk))
    estimate = kernel.estimate_curves(window, length)
    fit = CurveFit(estimate, len(records), at_risk=window.patients.count_at_risk)
    median = CurveFormatter(
        records.snapshot, {}, CurveRequest(CurveQuery()), fit
    ).compute_quantiles([0.5])[0.5]
    return _center_median(estimate.path, median["estimate"]), median["lower"], median["upper"]


def _count_durations(records: RecordSelection) -> tuple[OutcomeCells, Floats]:
    """Return cells of the time from entry to exit, and the record count of each."""
    cells, study = records.snapshot.cells, records.snapshot.study
    if not (entries := records.risk_set.entries):
        return records.count_by_cell()
    time = round_nearest(
        cells.time[records.cell_indices] - entries.times[entries.index], study.time_step
    )
    steps = np.rint(time / study.time_step).astype(np.int64)
    alphas = [mechanism.alpha for mechanism in cells.mechanisms]
    cells, _, cell = group_records(
        steps, time, cells.kind[records.cell_indices], alphas, study.cause_count
    )
    return cells, cells.sum_by_cell(cell)


def _center_median(path: RawCurve, median: float | None) -> float | None:
    """Return the midpoint of the interval on which survival is exactly 1/2, as R does."""
    if median is None:
        return None
    first = np.searchsorted(path.time, median)
    departures = np.flatnonzero(np.abs(path.survival[first:] - 0.5) > _SURVIVAL_TOLERANCE)
    return (median + float(path.time[first + departures[0]])) / 2 if len(departures) else median
