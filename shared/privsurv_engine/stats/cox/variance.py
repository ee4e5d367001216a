"""The sandwich estimator of the coefficients' covariance, and the proportional hazards test."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from privsurv_engine.stats.cells import find_range_slice
from privsurv_engine.stats.cox.score_inversion import compute_inflation_factors
from privsurv_engine.stats.cox.solution import CoxSolution
from privsurv_engine.stats.isotonic import merge_indices
from privsurv_engine.stats.regression import MAX_SE_INFLATION
from privsurv_shared import Bools, Floats, Ints

_UNIDENTIFIED_SE = 10  # Of a log hazard ratio. Its interval is then 10⁻⁹ to 10⁹ times the estimate.
_ZERO_VARIANCE_TOLERANCE = 1e-9
# A value is influential if it is this many scaled units from the median (5 standard deviations of a
# normal covariate), and its record has this fraction of the coefficient's variance.
_EXTREME_VALUE, _INFLUENTIAL_VARIANCE_FRACTION = 3, 0.1
_MAX_EXTREME_VALUES = 20  # Checked in each column.


@dataclass(frozen=True)
class SandwichVariance:
    """The covariance of all periods' coefficients, in scaled units."""

    covariance: Floats
    weak: Bools
    inflation: Floats
    time_interaction_score: Floats  # For x·g(t), given the coefficients of x.
    time_interaction_covariance: Floats
    influential_values: dict[int, Floats]  # By design column.

    # The sandwich's factors, which `propagate` needs separately.
    eigenvectors: Floats
    bread: Floats
    meat: Floats
    unidentified_variance: Floats  # The variance assigned to each unidentified direction.

    def propagate(self, gradients: Floats, score_covariance: Floats) -> Floats:
        """Return the coefficients' contribution to the variance of estimates with `gradients`.

        `score_covariance` is each estimate's covariance with the score. For a divergent level, both
        the gradient and the information tend to 0, and only their ratio determines the variance.
        """
        projected = self.eigenvectors.T @ gradients
        influence = projected * self.bread[:, None]
        weighted = self.meat @ influence + 2 * self.eigenvectors.T @ score_covariance
        variance: Floats = (influence * weighted).sum(
            axis=0
        ) + self.unidentified_variance @ projected**2
        return variance


def compute_sandwich_variance(
    solutions: Sequence[CoxSolution], time_transform: Floats, confidence: float
) -> SandwichVariance:
    """`solutions` has one element per period. `time_transform` is g(t) at each slot."""
    time_transforms = [
        _standardize_time_transform(time_transform, solution) for solution in solutions
    ]
    sums = _ResidualSums(solutions, time_transforms)
    eigenvectors = block_diag(*(solution.eigenvectors for solution in solutions))
    noise = eigenvectors.T @ block_diag(*sums.noise) @ eigenvectors
    variances = np.split(np.diag(noise), len(solutions))
    se_inflation = np.concatenate(
        [
            compute_inflation_factors(solution, variance, confidence)
            for solution, variance in zip(solutions, variances, strict=True)
        ]
    )
    inverse = np.concatenate([solution.inverse_eigenvalues for solution in solutions])
    step_scale = np.concatenate([solution.step_scale for solution in solutions])
    distance = np.abs(np.concatenate([solution.beta for solution in solutions]) @ eigenvectors)

    meat = eigenvectors.T @ sums.meat @ eigenvectors
    # A few records overfit their own Z, so bound the meat below by the known noise variance.
    meat += np.diag((np.diag(noise) - np.diag(meat)).clip(0))
    bread, max_se = inverse * se_inflation, np.maximum(_UNIDENTIFIED_SE / step_scale, distance)
    is_unidentified = np.concatenate([solution.is_unidentified for solution in solutions])
    is_unidentified |= (se_inflation > 1) & (bread**2 * np.diag(noise) > max_se**2)

    def compute_sandwich(outer: Floats, inner: Floats) -> Floats:
        sides = eigenvectors * np.where(is_unidentified, 0, outer)
        product: Floats = sides @ inner @ sides.T
        return product

    covariance = (
        compute_sandwich(bread, meat)
        + (eigenvectors * (is_unidentified * max_se**2)) @ eigenvectors.T
    )
    # A coefficient is weak if most of its variance comes from nearly unidentified directions.
    identified_variance = np.diag(compute_sandwich(bread * (se_inflation < MAX_SE_INFLATION), meat))
    weak, model_variance = (
        np.diag(covariance) > 2 * identified_variance,
        eigenvectors**2 @ (inverse * ~is_unidentified),
    )
    # The residuals of a few records can cancel exactly. Use the model-based variance then.
    is_degenerate = np.diag(covariance) < _ZERO_VARIANCE_TOLERANCE * model_variance
    covariance += np.diag(is_degenerate * model_variance)
    weak |= is_degenerate
    inflation = 1 + np.diag(compute_sandwich(inverse, noise)) / model_variance
    return SandwichVariance(
        (covariance + covariance.T) / 2,
        weak,
        np.where(weak, np.nan, inflation),
        *sums.compute_time_interaction_score((eigenvectors * inverse) @ eigenvectors.T),
        sums.find_influential_values(
            solutions[0].likelihood.data.x, (eigenvectors * inverse) @ eigenvectors.T
        ),
        eigenvectors,
        np.where(is_unidentified, inverse, bread),
        meat,
        is_unidentified * max_se**2,
    )


class _ResidualSums:
    """Sums over the records, in one pass, of the score residuals for x and then for x·g(t)."""

    def __init__(self, solutions: Sequence[CoxSolution], time_transforms: Sequence[Floats]) -> None:
        period_data = [solution.likelihood.data for solution in solutions]
        x, strata = period_data[0].x, period_data[0].strata
        size = len(solutions) * len(x)
        self.totals, self.products = np.zeros(2 * size), np.zeros((2 * size, 2 * size))
        # By period: Σ σ²(x − m)(x − m)ᵀ, and the information between x·g(t) and x.
        self.noise, self.information = np.zeros((2, len(solutions), len(x), len(x)))
        self._extreme_rows = _find_extreme_rows(x)
        self._extreme_residuals = np.empty((size, len(self._extreme_rows)))
        passes = (
            s.likelihood.iter_residual_parts([1, g])
            for s, g in zip(solutions, time_transforms, strict=True)
        )
        for periods in zip(*passes, strict=True):
            chunk = periods[0][0]
            slot, noise = (
                strata.slot[chunk],
                strata.cells.noise_variance.take(strata.risk_set.cell[chunk]),
            )
            residuals = np.empty((2, len(solutions), len(x), len(slot)))
            for k, (_, (deviation, expected, time_expected)) in enumerate(periods):
                residual, time_residual = residuals[:, k]
                weight = period_data[k].weight[slot]
                self.noise[k] += np.multiply(deviation, noise * weight**2, residual) @ deviation.T
                self.information[k] += time_expected @ x[:, chunk].T
                np.multiply(deviation, period_data[k].z[chunk], out=residual)
                np.multiply(residual, time_transforms[k][slot], out=time_residual)
                residual -= expected
                time_residual -= time_expected
            stacked = residuals.reshape(2 * size, -1)
            kept = find_range_slice(self._extreme_rows, chunk.start, chunk.stop - 1)
            self._extreme_residuals[:, kept] = stacked[
                :size, self._extreme_rows[kept] - chunk.start
            ]
            self.totals += stacked.sum(axis=1)
            self.products += stacked @ stacked.T
        self.meat = self.products[:size, :size]

    def find_influential_values(self, x: Floats, inverse: Floats) -> dict[int, Floats]:
        """Return each column's influential values in `x`, by their records' squared dfbeta."""
        x, variance = x[:, self._extreme_rows], np.diag(inverse @ self.meat @ inverse)
        fractions = (inverse @ self._extreme_residuals) ** 2 / variance[:, None]
        is_dominant = fractions.reshape(len(self.noise), *x.shape) > _INFLUENTIAL_VARIANCE_FRACTION
        is_influential = is_dominant.any(axis=0) & (np.abs(x) > _EXTREME_VALUE)
        return {
            column: x[column, is_influential[column]]
            for column in np.flatnonzero(is_influential.any(axis=1)).tolist()
        }

    def compute_time_interaction_score(self, inverse: Floats) -> tuple[Floats, Floats]:
        """Return the efficient score for x·g(t), adjusted for the estimation of β, and its
        covariance.
        """
        projection = np.hstack([-block_diag(*self.information) @ inverse, np.eye(len(inverse))])
        covariance = projection @ self.products @ projection.T
        # The variance is 0 if all events are tied.
        is_testable = np.diag(covariance) > 1e-9 * (1 + projection**2 @ np.diag(self.products))
        return projection @ self.totals, covariance * np.outer(is_testable, is_testable)


def _find_extreme_rows(x: Floats) -> Ints:
    """Return the sorted indices of the records with each column's most extreme values."""
    selected = []
    for column in x:
        rows = np.flatnonzero(np.abs(column) > _EXTREME_VALUE)
        selected.append(rows[np.argsort(np.abs(column[rows]))[-_MAX_EXTREME_VALUES:]])
    return merge_indices(*selected)


def _standardize_time_transform(time_transform: Floats, solution: CoxSolution) -> Floats:
    """Standardize g(t). The test is invariant to this, but its rounding error is not."""
    weights = np.abs(solution.likelihood.data.events) + 1e-300
    time_transform = time_transform - np.average(time_transform, weights=weights)
    scale = np.sqrt(np.average(time_transform**2, weights=weights))
    return time_transform / scale if scale > 1e-5 else 0 * time_transform
