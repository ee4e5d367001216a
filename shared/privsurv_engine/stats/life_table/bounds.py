"""Confidence bounds for a life table's series: at the edges, between them, and for differences."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import isotonic_regression

from privsurv_engine.stats.life_table.curve import RatioSeries
from privsurv_shared import Floats, Ints


@dataclass(frozen=True)
class Bound:
    """One side of an interval. `center` and `margin` are kept unclipped, to combine errors."""

    limit: Floats
    center: Floats
    margin: Floats

    def map(self, function: Callable[[Floats], Floats]) -> Self:
        return type(self)(function(self.limit), function(self.center), function(self.margin))

    def subtract(self, other: Bound, side: int) -> Bound:
        """Subtract the opposite bound of an independent estimate. `side` is −1 for lower, or 1."""
        center, margin = self.center - other.center, np.hypot(self.margin, other.margin)
        limit = side * np.minimum(side * center + margin, side * (self.limit - other.limit))
        return Bound(limit, center, margin)


@dataclass(frozen=True)
class BoundedSeries:
    """`value` and `se` are NaN where only bounds are reported."""

    value: Floats
    se: Floats
    low: Bound
    high: Bound

    @property
    def lower(self) -> Floats:
        return np.fmin(self.low.limit, np.where(np.isnan(self.low.limit), np.nan, self.value))

    @property
    def upper(self) -> Floats:
        return np.fmax(self.high.limit, np.where(np.isnan(self.high.limit), np.nan, self.value))

    def subtract(self, other: BoundedSeries) -> BoundedSeries:
        return BoundedSeries(
            self.value - other.value,
            np.hypot(self.se, other.se),
            self.low.subtract(other.high, -1),
            self.high.subtract(other.low, 1),
        )

    def complement(self) -> BoundedSeries:
        """Return the series of 1 − `value`."""
        low, high = (Bound(1 - b.limit, 1 - b.center, b.margin) for b in (self.high, self.low))
        return BoundedSeries(1 - self.value, self.se, low, high)

    def interpolate(self, before: Ints, after: Ints, fraction: Floats) -> BoundedSeries:
        """Evaluate an increasing series between edges. A NaN `fraction` masks all fields.

        A table does not record when an interval's events occurred, so the lower bound is that of
        the edge `before`, and the upper bound that of the edge `after`.
        """
        mask = 0 * fraction
        value, se = (v[before] + fraction * (v[after] - v[before]) for v in (self.value, self.se))
        low, high = self.low.map(lambda v: v[before]), self.high.map(lambda v: v[after])
        return BoundedSeries(value, se, *(b.map(lambda v: v + mask) for b in (low, high)))


def compute_score_margins(
    series: RatioSeries, z: float, maximum: float, variance_per_patient: float
) -> tuple[Floats, Floats]:
    """Return the distances from `series.value` to its bounds, which are infinite if undetermined.

    The bounds are the θ at which (value − θ)² is z² times the variance at θ. The noise enters as in
    Fieller's interval for a ratio, and the sampling variance κ·θ·(1 − θ/`maximum`) as in Wilson's.
    `variance_per_patient` is 1 for unweighted counts.
    """
    center, sizes = series.value.clip(0, maximum), series.denominator
    binomial = center * (1 - center / maximum)
    # κ is the inverse of a sample size, which lies between the first and the current denominator.
    smallest, largest = np.sort(variance_per_patient / np.array([sizes, sizes * 0 + sizes[:1]]), 0)
    kappa = np.divide(series.sampling_variance, binomial, out=largest.copy(), where=binomial > 0)
    kappa = kappa.clip(smallest, np.inf if np.isinf(maximum) else largest)
    slack = 1 - z * z * series.denominator_variance
    is_bounded = np.logical_and.accumulate(slack > 0)
    quadratic = np.where(is_bounded, slack + z * z * kappa / maximum, 1)
    linear = z * z * (kappa * (0.5 - center / maximum) - series.denominator_covariance)
    constant = z * z * (kappa * binomial + series.noise_variance + series.grouping_variance)
    root = np.sqrt(linear**2 + quadratic * constant)
    below, above = (np.where(is_bounded, (root + s * linear) / quadratic, np.inf) for s in (-1, 1))
    return below, above


def create_increasing_bounds(
    center: Floats, below: Floats, above: Floats, maximum: float, edge_count: int, monotone: bool
) -> tuple[Bound, Bound]:
    """Return the bounds at `edge_count` edges of a series that starts at 0.

    After the last finite margin, the lower bound persists and the upper bound is `maximum`.
    """
    count = min(int(np.isfinite(below).sum()), edge_count - 1)
    center, below, above = center[:count].clip(0, maximum), below[:count], above[:count]
    limits = [(center - below).clip(0), (center + above).clip(max=maximum)]
    if monotone:
        limits = [fit_increasing(limit, (below + above) ** 2) for limit in limits]

    def extend(values: Floats, final: float | None = None) -> Floats:
        values = np.r_[0, values]
        return np.r_[
            values, np.full(edge_count - 1 - count, values[-1] if final is None else final)
        ]

    low = Bound(extend(limits[0]), extend(center), extend(below))
    return low, Bound(extend(limits[1], maximum), extend(center, maximum), extend(above, 0))


def replace_limits(bounds: tuple[Bound, Bound], limits: tuple[Bound, Bound]) -> tuple[Bound, Bound]:
    """Return `bounds` with the limits of `limits`."""
    low, high = (replace(b, limit=other.limit) for b, other in zip(bounds, limits, strict=True))
    return low, high


def fit_increasing(values: Floats, variances: Floats) -> Floats:
    """Return the isotonic regression of `values`, with inverse-variance weights."""
    if not len(values):
        return values
    weights = 1 / np.maximum(variances, 1e-12)
    fitted: Floats = isotonic_regression(values, weights=weights).x
    return fitted
