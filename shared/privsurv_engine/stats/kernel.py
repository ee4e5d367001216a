"""The private kernel estimator of Egéa and Escobar-Bach: Beran's estimator on the debiased Z."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from privsurv_engine.stats.cells import OutcomeCells
from privsurv_engine.stats.copula import CopulaGraphic, FrankCopula
from privsurv_engine.stats.estimate import CurveEstimate, NoiseProfile, RawCurve
from privsurv_engine.stats.extent import NOISY_SD, count_curve_times, find_noisy_start
from privsurv_engine.stats.product_limit import AalenJohansen, ProductLimit
from privsurv_engine.stats.quadrature import Neighborhood
from privsurv_engine.stats.risk_set import RiskSet
from privsurv_engine.stats.weighted_risk_set import LateEntry, WeightedRiskSet
from privsurv_shared import Floats, Ints
from privsurv_shared.analyses.curves import Kernel
from privsurv_shared.grids import find_first_at_or_after

# On [−1, 1]. Constant factors cancel in every estimate.
KERNELS: dict[Kernel, Callable[[Floats], Floats]] = {
    "epanechnikov": lambda u: 1 - u * u,
    "biweight": lambda u: (1 - u * u) ** 2,
    "triangular": lambda u: 1 - np.abs(u),
    "uniform": np.ones_like,
}
QUADRATIC_KERNELS = {"epanechnikov", "uniform"}  # These allow quadrature over blocks of records.
_MIN_RISK_FRACTION = 0.25
# With left truncation a risk set is a difference of sums, which can round to 0.
_MIN_RISK_WEIGHT = 1e-12


def get_support_radius(kernel: Kernel) -> float:
    """Return the largest |u| with a positive weight, with a tolerance for rounding error."""
    return 1 + 1e-9 if kernel == "uniform" else 1 - 1e-9


@dataclass(frozen=True)
class KernelWindow:
    """The records with a positive kernel weight."""

    patients: WeightedRiskSet  # Unit weights.
    weighted: WeightedRiskSet
    corrected: WeightedRiskSet | None = None  # Local-quadratic weights. None without smoothing.


def build_unweighted_window(
    cells: OutcomeCells, count: Floats, truncated: RiskSet | None, from_time: float | None
) -> KernelWindow:
    """Give unit weights to `count` records per cell. `truncated` has their entry times, if any."""
    used_cells = _select_used_cells(cells, count, from_time)
    cells, count = cells[used_cells], count[used_cells]
    patients = WeightedRiskSet(cells, count, count, _build_late_entry(truncated, cells, used_cells))
    return KernelWindow(patients, patients)


def build_weighted_window(
    neighbors: Neighborhood,
    point: Sequence[float],
    bandwidths: Sequence[float],
    kernel: Kernel,
    truncated: RiskSet | None = None,
    from_time: float | None = None,
) -> KernelWindow:
    """Weight `neighbors`, all within the kernel's support. `truncated` has any entry times."""
    offsets = [
        (x - center) / h for x, center, h in zip(neighbors.x, point, bandwidths, strict=True)
    ]
    w = reduce(np.multiply, map(KERNELS[kernel], offsets))
    signed = w * _compute_local_quadratic_factors(neighbors.multiply_by_mass(w), offsets)
    signed_square = signed * signed
    count, *sums = neighbors.sum_by_cell([w, w * w, signed, signed_square])
    typical_weight = float(neighbors.multiply_by_mass(signed_square) @ signed / sums[3].sum())
    used_cells = _select_used_cells(neighbors.cells, count, from_time)
    cells, count = neighbors.cells[used_cells], count[used_cells]
    entry = _build_late_entry(truncated, cells, used_cells)
    uncorrected, corrected = (entry and replace(entry, weights=weights) for weights in (w, signed))
    return KernelWindow(
        WeightedRiskSet(cells, count, count, entry),
        WeightedRiskSet(cells, sums[0][used_cells], sums[1][used_cells], uncorrected),
        WeightedRiskSet(cells, sums[2][used_cells], sums[3][used_cells], corrected, typical_weight),
    )


def estimate_curves(
    window: KernelWindow,
    length: int,
    exponential: bool = False,
    cause: int | None = None,
    dependence: float = 0.0,
) -> CurveEstimate:
    """Estimate the curves over the first `length` distinct times of `window`."""

    def build_paths(window: KernelWindow, length: int) -> Sequence[RawCurve]:
        all_cause = _build_product_limits(window, None, length, exponential)
        if cause is not None:
            cause_specific = _build_product_limits(window, cause, length, exponential)
            return [AalenJohansen(*pair) for pair in zip(cause_specific, all_cause, strict=True)]
        if dependence:
            return [CopulaGraphic(path, FrankCopula.from_tau(dependence)) for path in all_cause]
        return all_cause

    events, paths = window.weighted.get_event_sums(), build_paths(window, length)
    variance = events.cumulative_noise
    reported_count, fitted_count = count_curve_times(variance, length)
    [extended] = build_paths(replace(window, corrected=None), fitted_count)
    if isinstance(extended, CopulaGraphic):
        reported_count = min(reported_count, extended.count_linear_times())
        variance = variance[:fitted_count]
        variance = variance * np.maximum.accumulate(extended.compute_noise_variance() / variance)
    # Survival is below 2 while V is this small, so an earlier time cannot be noisy.
    first = 0 if cause else max(int(variance.searchsorted(NOISY_SD**2 / 4)) - 1, 0)
    reported = slice(min(first, reported_count - 1), reported_count)
    # The first element is exact only at time index 0, and is otherwise too early to matter.
    squared_survival = np.concatenate([[1], extended.survival[reported][:-1]]) ** 2
    probability_variance = (
        squared_survival * variance[reported]
        if cause is None
        else np.cumsum(squared_survival * window.weighted.get_event_sums(cause).noise[reported])
    )
    corrected = window.corrected
    noise = NoiseProfile(
        variance,
        reported_count,
        fitted_count,
        extended,
        find_noisy_start(extended.time[reported], probability_variance),
        events.compute_mean_jump(
            abs(corrected.typical_weight) if corrected else events.masking_fraction
        ),
    )
    return CurveEstimate(paths[0], paths[-1], noise)


def _build_product_limits(
    window: KernelWindow, cause: int | None, length: int, exponential: bool
) -> list[ProductLimit]:
    """Return the estimate with kernel weights, then any with bias-corrected weights."""
    records, events = window.weighted, window.weighted.get_event_sums(cause)
    risk = np.maximum(records.at_risk, _MIN_RISK_WEIGHT) if records.late else records.at_risk
    increment = events.weighted_events / risk
    increment[length:] = 0
    uncorrected = ProductLimit(records, events, risk, increment, length, exponential)
    if not (signed := window.corrected):
        return [uncorrected]

    # Corrected weights can be negative, so their risk set can approach 0 in the tail. Pad it with
    # pseudo-observations that have the uncorrected hazard.
    events = signed.get_event_sums(cause)
    stabilized_risk = np.maximum(signed.at_risk, _MIN_RISK_FRACTION * risk)
    stabilized_increment = (
        events.weighted_events + (stabilized_risk - signed.at_risk) * increment
    ) / stabilized_risk
    stabilized_increment[length:] = 0
    return [
        uncorrected,
        ProductLimit(signed, events, stabilized_risk, stabilized_increment, length, exponential),
    ]


def _select_used_cells(cells: OutcomeCells, count: Floats, from_time: float | None) -> Ints | slice:
    """Select the cells at or after `from_time`, excluding times with no exit."""
    first = int(find_first_at_or_after(cells.time, from_time)) if from_time else 0
    if count[first:].all() or cells.sum_by_time(count).all():
        return slice(first, None)
    return first + np.flatnonzero(count[first:] > 0)


def _build_late_entry(
    truncated: RiskSet | None, cells: OutcomeCells, used_cells: Ints | slice
) -> LateEntry | None:
    if truncated is None or truncated.entries is None:
        return None
    entries = truncated.entries.compact()
    first = entries.find_first_at_risk(cells.times)
    return LateEntry(
        entries, truncated.cell, len(truncated.cells), used_cells, len(cells.times), first
    )


def _compute_local_quadratic_factors(w: Floats, offsets: Sequence[Floats]) -> Floats:
    """Return factors on `w` that preserve its sum and zero each offset's first two moments.

    They remove the leading smoothing bias, both from curvature and at the boundary.
    """
    terms = [term for u in offsets for term in (u, u * u)]
    moments = np.zeros((len(terms) + 1, len(terms) + 1))
    moments[0] = [w.sum(), *(w @ term for term in terms)]
    for row, term in enumerate(terms, start=1):
        weighted_term = w * term
        moments[row, row:] = [weighted_term @ other for other in terms[row - 1 :]]
        moments[row, :row] = moments[:row, row]
    # Scaling makes the singular value cutoff independent of the bandwidth.
    scale = np.sqrt(np.diag(moments)) + 1e-300
    intercept = np.eye(len(scale))[0]
    factors = np.linalg.lstsq(moments / scale / scale[:, None], intercept, 1e-10)[0] / scale
    factors *= moments[0, 0] / (factors @ moments[0])
    polynomial = np.full_like(w, factors[0])
    for factor, term in zip(factors[1:], terms, strict=True):
        polynomial += factor * term
    return polynomial
