"""Isotonic regression of a noisy curve on fixed knots, independent of the requested times."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import isotonic_regression

from privsurv_engine.stats.cells import find_run_starts
from privsurv_shared import Floats, Ints

# At a smaller V a curve is already monotone, and is evaluated exactly instead of at knots.
NEGLIGIBLE_VARIANCE = 1e-9
# The weights are dV/V^power. A power of 2 keeps a wide late interval from widening earlier ones.
# An estimate's flat segment is biased by half a standard error at its end with that power, and at
# its start with 1.5, so estimates use the midpoint.
_BOUND_WEIGHT_POWER, _ESTIMATE_WEIGHT_POWER = 2, 1.75
_MIN_WEIGHT = 1e-12


@dataclass(frozen=True)
class IsotonicKnots:
    """The time indices of the fit. Other times are interpolated linearly in V."""

    variance: Floats  # V at every time.
    fitted: Ints
    reported: Ints  # The prefix of `fitted` that ends at the last reported time.

    @classmethod
    def from_counts(
        cls, variance: Floats, reported_count: int, fitted_count: int, max_count: int
    ) -> Self:
        fitted = make_knot_grid(fitted_count, reported_count, max_count)
        return cls(variance, fitted, fitted[fitted < reported_count])

    def fit_estimate(self, values: Floats, increasing: bool, time_indices: Ints) -> Floats:
        """Fit `values`, which are given at the `fitted` knots, and evaluate at `time_indices`."""
        return self.interpolate(self._fit(values, increasing, self._estimate_weights), time_indices)

    def fit_bound(self, values: Floats, increasing: bool, time_indices: Ints) -> Floats:
        """Like `fit_estimate`, but `values` are given at the `reported` knots."""
        return self.interpolate(self._fit(values, increasing, self._bound_weights), time_indices)

    @cached_property
    def _estimate_weights(self) -> Floats:
        return self._compute_weights(self.fitted, _ESTIMATE_WEIGHT_POWER)

    @cached_property
    def _bound_weights(self) -> Floats:
        return self._compute_weights(self.reported, _BOUND_WEIGHT_POWER)

    def _compute_weights(self, knots: Ints, power: float) -> Floats:
        relative_variance: Floats = self.variance[knots] / self.variance[knots[-1]]
        variance: Floats = relative_variance.clip(_MIN_WEIGHT)
        weights: Floats = (np.diff(variance, prepend=0) + _MIN_WEIGHT * variance) / variance**power
        return weights

    def _fit(self, values: Floats, increasing: bool, weights: Floats) -> Floats:
        fitted: Floats = isotonic_regression(values, weights=weights, increasing=increasing).x
        return fitted[: len(self.reported)]

    def interpolate(self, values: Floats, time_indices: Ints) -> Floats:
        """Evaluate `values`, which are given at the `reported` knots, at `time_indices`."""
        if len(self.reported) > self.reported[-1]:
            return values[time_indices]
        return np.interp(self.variance[time_indices], self.variance[self.reported], values)


@lru_cache(16)
def make_knot_grid(time_count: int, reported_count: int, max_count: int) -> Ints:
    """Return all time indices, or above `max_count` a grid that is denser near the end."""
    if time_count <= max_count:
        return np.arange(time_count)
    last = time_count - 1
    linear_grid = np.linspace(0, last, max_count * 2 // 5)
    geometric_grid = last - np.geomspace(1, last, max_count // 25)
    return merge_indices(linear_grid.astype(int), geometric_grid.astype(int), [reported_count - 1])


def merge_indices(*runs: ArrayLike) -> Ints:
    """Return the sorted distinct indices. Unlike `np.unique`, this exploits presorted `runs`."""
    time_indices = np.sort(np.concatenate(runs), stable=True)
    distinct: Ints = time_indices[find_run_starts(time_indices)]
    return distinct
