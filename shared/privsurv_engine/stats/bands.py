"""Simultaneous confidence bands of the Hall-Wellner type.

A curve's error is approximately Brownian motion indexed by its variance v. The band's width is
proportional to v + v*, where v* is the variance at mid follow-up. It is narrow where most of the
data lie, and wide at both ends, where the normal approximation is poor.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from privsurv_engine.stats.estimate import RawCurve
from privsurv_engine.stats.intervals import (
    CurveIntervals,
    IntervalSeries,
    compute_log_se,
    compute_skewness_shift,
    get_typical_jumps,
)
from privsurv_engine.stats.series import sum_prefixes
from privsurv_shared import Bools, Floats, Ints

_GRID_SIZE = 48  # Time points in each simulated path.
_SIMULATED_PATH_COUNT = 20_000
# The expected shortfall of a discretely sampled Brownian maximum, in units of √step.
_CONTINUITY_CORRECTION = 0.5826
# Fractions of the largest risk set that define middle and late follow-up.
_MIDDLE_RISK_FRACTION, _LATE_RISK_FRACTION = 0.5, 0.1
# Lower bounds on v*, as fractions of later variances. With late events, v* would be near 0.
_LATE_VARIANCE_FRACTION, _MAX_VARIANCE_FRACTION = 0.05, 1e-4
_MIN_VARIANCE = 1e-30
_MAX_STUDENT_CORRECTION = 0.5  # A fraction of the band's width.


def compute_simultaneous_bands(
    curves: CurveIntervals,
    center: RawCurve,
    time_indices: Ints,
    at_risk: Floats,
    covered: Ints,
    confidence: float,
) -> CurveIntervals:
    """Return `curves` with bounds that hold simultaneously at the sorted indices `covered`."""
    peak = int(at_risk.argmax())
    risk_fraction = np.minimum.accumulate(at_risk[peak:]) / at_risk[peak]
    middle, late = peak + np.searchsorted(
        -risk_fraction, [-_MIDDLE_RISK_FRACTION, -_LATE_RISK_FRACTION]
    ).clip(max=len(risk_fraction) - 1)
    hazard_jump, survival_jump = get_typical_jumps(center, time_indices)

    def compute_variances(se: Floats) -> tuple[Floats, float]:
        floors = (
            se[late] ** 2 * _LATE_VARIANCE_FRACTION,
            se.max() ** 2 * _MAX_VARIANCE_FRACTION,
            _MIN_VARIANCE,
        )
        return se[covered] ** 2, float(max(se[middle] ** 2, *floors))

    def calibrate(
        se: Floats, jump: Floats, innovation_variance: Floats | None = None
    ) -> tuple[float, Floats]:
        """Return the critical value and the skewness shift."""
        variance, reference_variance = compute_variances(se)
        variance = np.maximum.accumulate(variance) / reference_variance
        innovation_variance = (
            variance
            if innovation_variance is None
            else innovation_variance[covered] / reference_variance
        )
        critical = _simulate_critical_value(variance, innovation_variance, confidence)
        # At its narrowest, the half-width is 2 × `critical` standard errors.
        shift = compute_skewness_shift(jump, 2 * critical)
        # Student's correction for a variance that is estimated from few jumps.
        return critical * (
            1 + min(shift[middle] ** 2 / reference_variance / 4, _MAX_STUDENT_CORRECTION)
        ), shift

    def compute_limits(
        cumulative: Floats,
        se: Floats,
        critical: float,
        shift: Floats,
        is_defined: Bools | bool = True,
    ) -> tuple[Floats, Floats]:
        variance, reference_variance = compute_variances(se)
        width = np.where(
            is_defined, critical * (variance + reference_variance) / reference_variance**0.5, np.inf
        )
        lower, upper = (((cumulative + shift)[covered] + side * width).clip(0) for side in (-1, 1))
        # The true curve is nondecreasing, so lower bounds extend forward and upper bounds backward.
        return np.maximum.accumulate(lower), np.minimum.accumulate(upper[::-1])[::-1]

    def extend_bounds(series: IntervalSeries, lower: Floats, upper: Floats) -> IntervalSeries:
        extended = replace(series, lower=series.lower.copy(), upper=series.upper.copy())
        extended.lower[covered] = np.minimum(series.lower[covered], lower)
        extended.upper[covered] = np.maximum(series.upper[covered], upper)
        return extended

    hazard, survival, incidence = curves.hazard, curves.survival, curves.incidence
    calibration = calibrate(hazard.centre_se, hazard_jump)
    hazard = extend_bounds(hazard, *compute_limits(hazard.centre, hazard.centre_se, *calibration))
    is_positive = np.logical_and.accumulate(survival.centre > 0)
    negative_log_survival = -np.log(np.where(is_positive, survival.centre, 1))
    negative_log_survival_se = compute_log_se(survival.centre, survival.centre_se)
    if incidence:
        jump, se = hazard_jump * survival.centre.clip(0, 1), incidence.centre_se
        hazard_variance: Floats = np.maximum.accumulate(hazard.centre_se**2)
        variance_increments: Floats = np.diff(hazard_variance, prepend=0)
        survival_before: Floats = np.append(1, survival.centre[:-1])
        innovation_variance = np.cumsum(variance_increments * survival_before**2)
        lower_limit, upper_limit = compute_limits(
            incidence.centre, se, *calibrate(se, jump, innovation_variance)
        )
        incidence = extend_bounds(incidence, lower_limit, upper_limit.clip(max=1))
        # Survival is all-cause, unlike the hazard.
        calibration = calibrate(negative_log_survival_se, survival_jump)
    lower_limit, upper_limit = compute_limits(
        negative_log_survival, negative_log_survival_se, *calibration, is_positive[covered]
    )
    survival = extend_bounds(survival, np.exp(-upper_limit), np.exp(-lower_limit))
    return CurveIntervals(curves.time, hazard, survival, incidence)


def _simulate_critical_value(
    variance: Floats, innovation_variance: Floats, confidence: float
) -> float:
    """Simulate the `confidence` quantile of max |error| / (1 + variance).

    `innovation_variance` is the cumulative variance of the error's increments. For Brownian motion
    it equals `variance`. If it grows faster, the error is mean-reverting and its maximum is larger.
    """
    innovation_variance, first = np.unique(innovation_variance, return_index=True)
    innovation_variance, variance = (
        innovation_variance.clip(_MIN_VARIANCE),
        variance[first].clip(_MIN_VARIANCE),
    )
    increments: Floats = np.diff(innovation_variance)
    grid, correction = np.arange(len(innovation_variance)), 0.0
    if len(innovation_variance) > _GRID_SIZE:
        # On this scale, W(v) / (1 + v) is a Brownian bridge.
        bridge = sum_prefixes(increments / (1 + variance[:-1]) / (1 + variance[1:]))
        grid = np.searchsorted(bridge, np.linspace(0, bridge[-1], _GRID_SIZE))
        correction = (
            _CONTINUITY_CORRECTION
            * np.sqrt(bridge[-1])
            * (_GRID_SIZE**-0.5 - len(innovation_variance) ** -0.5)
        )
    log_ratios: Floats = np.log1p(increments / variance[:-1])
    log_variance_scale: Floats = sum_prefixes(log_ratios)[grid]
    # The fraction of each grid point's variance that persists.
    retention: Floats = np.exp(np.minimum(log_variance_scale - log_variance_scale[:, None], 0))
    retention_steps: Floats = np.diff(retention, prepend=0)
    loadings: Floats = np.sqrt(np.tril(retention_steps))
    loadings *= (np.sqrt(variance) / (1 + variance))[grid, None]
    paths = loadings.astype(np.float32) @ _draw_standard_normals()[: len(grid)]
    return float(np.quantile(np.abs(paths).max(axis=0), confidence) + correction)


@cache
def _draw_standard_normals() -> Floats:
    return np.random.default_rng(0).standard_normal(
        (_GRID_SIZE, _SIMULATED_PATH_COUNT), dtype=np.float32
    )
