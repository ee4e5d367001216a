"""Kernel weights for a table's rows, by the midpoints of a number's ranges."""

import numpy as np

from privsurv_engine.analysis.selection import Selection, TooFewPatientsError, find_binned_covariate
from privsurv_engine.analysis.tables.snapshot import get_table_snapshot
from privsurv_engine.stats.estimate import EstimationError
from privsurv_engine.stats.kernel import KERNELS
from privsurv_shared import Bools, Floats
from privsurv_shared.analyses.advice import WIDEN_BANDWIDTH

_QUADRATIC_TERM_COUNT = 3


def compute_row_weights(
    rows: Selection, point: dict[str, float], bandwidths: dict[str, float]
) -> tuple[Floats, Floats]:
    """Return each row's kernel weight, and its weight without the leading smoothing bias."""
    weights = np.ones((2, len(rows)))
    for name, value in point.items():
        by_range = _compute_range_weights(rows, name, value, bandwidths[name])
        weights *= np.pad(by_range, ((0, 0), (0, 1)))[:, rows.get_column(name)]  # 0 for missing.
    return weights[0], weights[1]


def _compute_range_weights(rows: Selection, name: str, value: float, bandwidth: float) -> Floats:
    """The corrected weights are those of a local quadratic fit, over at least three ranges."""
    snapshot = get_table_snapshot(rows)
    covariate = find_binned_covariate(snapshot, name)
    assert covariate and covariate.edges
    if not covariate.lower_bound <= value <= covariate.upper_bound:
        raise EstimationError(
            f"{name} runs from {covariate.lower_bound:g} to {covariate.upper_bound:g}.",
            advice=["Choose a value in that range."],
        )
    edges, codes = np.array(covariate.edges), rows.get_column(name)
    offsets = (edges[:-1] + edges[1:]) / 2 - value
    is_selected = np.bincount(codes, minlength=len(edges))[:-1] > 0
    if is_selected.sum() < _QUADRATIC_TERM_COUNT:
        raise EstimationError(
            f"Smoothing needs {_QUADRATIC_TERM_COUNT} or more ranges of {name}.",
            advice=["Leave out the bandwidth, for the curve of one range."],
        )
    distances = np.sort(np.abs(offsets[is_selected]))
    if distances[0] >= bandwidth:
        raise TooFewPatientsError(
            f"No range of {name} has its midpoint within {bandwidth:g} of {value:g}: the nearest is"
            f" {distances[0]:g} away.",
            advice=[WIDEN_BANDWIDTH],
        )
    # 1.5 times the third distance gives that range a substantial weight.
    fit_bandwidth = max(bandwidth, 1.5 * distances[_QUADRATIC_TERM_COUNT - 1])
    kernel, fit_kernel = (
        KERNELS["epanechnikov"]((offsets / width).clip(-1, 1)) * is_selected
        for width in (bandwidth, fit_bandwidth)
    )
    sizes, noise = (
        np.bincount(codes, values[rows.rows], len(edges))[:-1]
        for values in (snapshot.patients_by_row, snapshot.noise_by_row)
    )
    # Noise can make a size negative, so no range counts for less than its noise, or one patient.
    sizes = np.maximum(sizes, np.sqrt(noise).clip(1))
    offsets[is_selected] += _estimate_mean_shifts(edges, sizes, is_selected)
    squares = offsets**2 + np.diff(edges) ** 2 / 12
    basis = np.c_[np.ones(len(offsets)), offsets / fit_bandwidth, squares / fit_bandwidth**2]
    mass = fit_kernel * sizes
    intercept = np.linalg.pinv((basis.T * mass) @ basis, hermitian=True)[0]
    return np.array([kernel, fit_kernel * (basis @ intercept) * mass.sum()])


def _estimate_mean_shifts(edges: Floats, sizes: Floats, is_selected: Bools) -> Floats:
    """Return each selected range's mean minus its midpoint, for a locally log-linear density."""
    widths, midpoints = np.diff(edges)[is_selected], (edges[:-1] + edges[1:])[is_selected] / 2
    half_slopes = np.gradient(np.log(sizes[is_selected] / widths), midpoints) * widths / 2
    half_slopes[np.abs(half_slopes) < 1e-4] = 1e-4  # A removable singularity.
    shifts: Floats = widths / 2 * (1 / np.tanh(half_slopes) - 1 / half_slopes)
    return shifts
