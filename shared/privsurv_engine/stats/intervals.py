"""Monotone curves with pointwise confidence intervals, from a raw estimate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import ndtri

from privsurv_engine.stats.estimate import CurveEstimate, RawCurve
from privsurv_engine.stats.isotonic import (
    NEGLIGIBLE_VARIANCE,
    IsotonicKnots,
    make_knot_grid,
    merge_indices,
)
from privsurv_engine.stats.product_limit import AalenJohansen, ProductLimit
from privsurv_engine.stats.series import LAZY_LENGTH_THRESHOLD, Series, TimeIndices
from privsurv_engine.stats.weighted_risk_set import to_standard_error
from privsurv_shared import Floats, Ints

_MAX_LOG_HALF_WIDTH = 30  # Prevents overflow in a bound.


def compute_normal_quantile(confidence: float) -> float:
    return float(ndtri((1 + confidence) / 2))


@dataclass(frozen=True)
class IntervalSeries:
    """An estimate with confidence bounds, and the center and standard error that define them."""

    value: Floats
    se: Floats
    lower: Floats
    upper: Floats
    centre: Floats
    centre_se: Floats

    @classmethod
    def from_normal(
        cls, value: Floats, se: Floats, center: Floats, center_se: Floats, z: float
    ) -> IntervalSeries:
        return cls(value, se, center - z * center_se, center + z * center_se, center, center_se)

    def subtract(
        self, other: IntervalSeries, z: float, covariance: Floats | float
    ) -> IntervalSeries:
        se, center_se = (
            to_standard_error(first**2 + second**2 - 2 * covariance)
            for first, second in ((self.se, other.se), (self.centre_se, other.centre_se))
        )
        return IntervalSeries.from_normal(
            self.value - other.value, se, self.centre - other.centre, center_se, z
        )

    def clip_bounds(self, minimum: float, maximum: float) -> IntervalSeries:
        return self.with_bounds(
            self.lower.clip(minimum, maximum), self.upper.clip(minimum, maximum)
        )

    def with_bounds(self, lower: Floats, upper: Floats) -> IntervalSeries:
        """Return a copy with `lower` and `upper`, extended where needed to contain the estimate."""
        lower, upper = np.minimum(lower, self.value), np.maximum(upper, self.value)
        return replace(self, lower=lower, upper=upper)

    def map(self, function: Callable[[Floats], Floats]) -> IntervalSeries:
        return IntervalSeries(*map(function, vars(self).values()))


@dataclass(frozen=True)
class CurveIntervals:
    time: Floats
    hazard: IntervalSeries
    survival: IntervalSeries
    incidence: IntervalSeries | None


def select_time_indices(estimate: CurveEstimate, monotone: bool, requested: Ints) -> Ints:
    """Return the sorted time indices at which to evaluate a curve, including `requested`."""
    reported_count = estimate.count_reported_times(monotone)
    if len(estimate.path.time) <= LAZY_LENGTH_THRESHOLD:
        return np.arange(reported_count)
    if monotone and (knots := _select_knots(estimate)):
        return merge_indices(knots.reported, requested)
    grid = make_knot_grid(reported_count, reported_count, LAZY_LENGTH_THRESHOLD)
    return merge_indices(grid, requested)


def compute_pointwise_intervals(
    estimate: CurveEstimate, z: float, monotone: bool, time_indices: Ints
) -> CurveIntervals:
    bounds = PointwiseIntervals(estimate, z, monotone, time_indices)
    return CurveIntervals(
        bounds.time, bounds.compute_hazard(), bounds.compute_survival(), bounds.compute_incidence()
    )


class PointwiseIntervals:
    """Confidence intervals of an estimate at the indices from `select_time_indices`."""

    def __init__(
        self, estimate: CurveEstimate, z: float, monotone: bool, time_indices: Ints
    ) -> None:
        self._path, self._center, self._z = estimate.path, estimate.centre, z
        self._monotone, self._time_indices = monotone, time_indices
        self._knots = _select_knots(estimate)
        self._extended = estimate.noise.extended_path if estimate.noise else estimate.path
        indices = self._indices = (
            slice(len(time_indices)) if time_indices[-1] == len(time_indices) - 1 else time_indices
        )
        self.time = self._path.time[indices]
        noise = estimate.noise if monotone else None
        self._masked_increment = noise.masked_event_increment[indices] if noise else 0.0
        # The skewness shift fails with few events, so only a raw smoothed curve uses it.
        is_shifted = noise is None and self._center is not self._path
        jumps = get_typical_jumps(self._center, indices) if is_shifted else (np.zeros(1),) * 2
        self._hazard_shift, self._survival_shift = (
            compute_skewness_shift(jump, z) for jump in jumps
        )

    def compute_hazard(self) -> IntervalSeries:
        path, center = self._path, self._center
        parts = path.hazard, path.hazard_se, center.hazard, center.hazard_se
        return self._compute_increasing_series(parts, self._extended.hazard, 1.0, np.inf)

    def compute_survival(self) -> IntervalSeries:
        """Return survival with log-scale confidence bounds, as in R."""
        path, center, indices = self._path, self._center, self._indices
        center_survival, center_survival_se = center.survival[indices], center.survival_se[indices]
        lower, upper = compute_log_bounds(
            center_survival,
            center_survival_se,
            self._z,
            self._survival_shift,
            self._masked_increment,
        )
        raw = IntervalSeries(
            path.survival[indices],
            path.survival_se[indices],
            lower,
            upper,
            center_survival,
            center_survival_se,
        )
        return self._finalize(raw, self._extended.survival, False, 1)

    def compute_incidence(self) -> IntervalSeries | None:
        path, center = self._path, self._center
        parts = path.incidence, path.incidence_se, center.incidence, center.incidence_se
        available, extended = [part for part in parts if part is not None], self._extended.incidence
        if extended is None:
            return None
        return self._compute_increasing_series(
            available, extended, center.survival[self._indices].clip(0, 1), 1
        )

    def _compute_increasing_series(
        self, parts: Sequence[Series], extended: Series, scale: Floats | float, maximum: float
    ) -> IntervalSeries:
        value, se, center_value, center_value_se = (part[self._indices] for part in parts)
        shift, z = self._hazard_shift * scale, self._z
        lower = center_value + shift - z * center_value_se
        upper = center_value + _compute_upper_offset(
            z, center_value_se, shift, self._masked_increment * scale
        )
        raw = IntervalSeries(value, se, lower, upper, center_value, center_value_se)
        return self._finalize(raw, extended, True, maximum)

    def _finalize(
        self, series: IntervalSeries, extended: Series, increasing: bool, maximum: float
    ) -> IntervalSeries:
        """`extended` is the raw `series.value`, continued past the last reported time."""
        if not self._monotone:
            return series.with_bounds(series.lower, series.upper)
        if (knots := self._knots) is None:
            return _apply_isotonic_regression(series, increasing, maximum)
        indices = self._time_indices
        value = knots.fit_estimate(extended[knots.fitted], increasing, indices).clip(0, maximum)
        knot_positions = np.searchsorted(indices, knots.reported)
        lower, upper = (
            knots.fit_bound(bound[knot_positions].clip(0, maximum), increasing, indices)
            for bound in (series.lower, series.upper)
        )
        return replace(series, value=value).with_bounds(lower, upper).clip_bounds(0, maximum)


def compute_survival_intervals(
    survival: Floats, se: Floats, z: float, monotone: bool = True
) -> IntervalSeries:
    """Return log-scale confidence bounds from `survival` and its standard error `se`."""
    series = IntervalSeries(
        survival, se, *compute_log_bounds(survival, se, z, 0.0, 0.0), survival, se
    )
    if monotone:
        return _apply_isotonic_regression(series, False, 1)
    return series.with_bounds(series.lower, series.upper)


def compute_log_se(survival: Floats, se: Floats) -> Floats:
    return se / np.where(survival > 0, survival, np.inf)


def get_typical_jumps(path: RawCurve, indices: TimeIndices) -> tuple[Floats, Floats]:
    """Return the typical jumps of the hazard and of −log survival, or 0 for a smooth curve."""
    if isinstance(path, AalenJohansen):
        return path.cause.typical_jump[indices], path.any_cause.typical_jump[indices]
    jump = (
        path.typical_jump[indices]
        if isinstance(path, ProductLimit)
        else np.zeros_like(path.time[indices])
    )
    return jump, jump


def compute_skewness_shift(typical_jump: Floats, z: float) -> Floats:
    """Return the Cornish-Fisher shift: a hazard estimate correlates with its standard error."""
    return (2 * z * z + 1) / 6 * typical_jump


def _compute_upper_offset(
    z: float, se: Floats, shift: Floats | float, masked_increment: Floats | float
) -> Floats:
    """Return the distance from a hazard to its upper bound, given a masked event's increment.

    As in the Wilson score interval, the variance is evaluated at the bound. With few reported
    events, the Wald variance is far too small.
    """
    offset = z * masked_increment / 2
    distance: Floats = shift + z * (offset + np.sqrt(se * se + offset * offset))
    return distance


def compute_log_bounds(
    survival: Floats, se: Floats, z: float, shift: Floats | float, masked_increment: Floats | float
) -> tuple[Floats, Floats]:
    relative_se = compute_log_se(survival, se)
    upper_offset = _compute_upper_offset(z, relative_se, shift, masked_increment)
    lower = survival * np.exp(-np.minimum(upper_offset, _MAX_LOG_HALF_WIDTH))
    upper = survival * np.exp(np.minimum(z * relative_se, _MAX_LOG_HALF_WIDTH) - shift)
    if (is_nonpositive := survival <= 0).any():  # The log scale is undefined, so use linear bounds.
        lower[is_nonpositive] -= z * se[is_nonpositive]
        upper[is_nonpositive] += z * se[is_nonpositive]
    return lower, upper


def _select_knots(estimate: CurveEstimate) -> IsotonicKnots | None:
    """Return None if `estimate` has no noise that could make it non-monotone."""
    noise = estimate.noise
    if noise is None or noise.variance[noise.fitted_count - 1] < NEGLIGIBLE_VARIANCE:
        return None
    return IsotonicKnots.from_counts(
        noise.variance, noise.reported_count, noise.fitted_count, LAZY_LENGTH_THRESHOLD
    )


def _apply_isotonic_regression(
    series: IntervalSeries, increasing: bool, maximum: float
) -> IntervalSeries:
    def fit_isotonic(values: Floats) -> Floats:
        fitted: Floats = isotonic_regression(values, increasing=increasing).x
        return fitted.clip(0, maximum)

    # Clip first, so that a diverging late bound does not affect earlier ones.
    return replace(series, value=fit_isotonic(series.value)).with_bounds(
        fit_isotonic(series.lower.clip(0, maximum)), fit_isotonic(series.upper.clip(0, maximum))
    )
