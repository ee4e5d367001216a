"""Newton's method for the score equation, restricted to the identified directions.

If a level's ΣZ is not positive, its coefficient diverges and the information in that direction
tends to 0. Such a direction is frozen and marked unidentified. The others are solved as if that
level were absent.
"""

from dataclasses import dataclass, replace

import numpy as np

from privsurv_engine.stats.cox.likelihood import CoxData, PartialLikelihood
from privsurv_shared import Bools, Floats

# Lengths are log hazard ratios between typical patients.
_MAX_STEP_LENGTH = 4
_MAX_COEFFICIENT_LENGTH = 15
_MIN_INFORMATION_FRACTION = 1e-7  # Relative to a direction's information under no effect.
_GAIN_TOLERANCE = 0.01  # Step × score at 0.1 standard errors from the root.
_MAX_HALVINGS = 20


@dataclass(frozen=True)
class SolverSettings:
    """A fit with a root takes 2 to 7 iterations. One on pure noise may never converge."""

    max_iterations: int
    # On the last step's length, which is the variance's relative error. The error in β is much
    # smaller.
    tolerance: float


PRECISE_SETTINGS = SolverSettings(20, 1e-9)
LARGE_FIT_SETTINGS = SolverSettings(8, 2e-7)
PILOT_SETTINGS = SolverSettings(3, 1e-3)


@dataclass(frozen=True)
class CoxSolution:
    """A fit in the eigenbasis of its information matrix. Arrays are per eigenvector."""

    likelihood: PartialLikelihood
    beta: Floats
    eigenvectors: Floats
    eigenvalues: Floats
    step_scale: Floats  # The approximate spread of the linear predictor per unit step.
    is_unidentified: Bools

    @property
    def inverse_eigenvalues(self) -> Floats:
        """The reciprocal absolute eigenvalues, with 0 for those within rounding error of 0."""
        size = np.abs(self.eigenvalues)
        return np.divide(1, size, out=np.zeros_like(size), where=size > 1e-14 * size.max())


@dataclass(frozen=True)
class _NewtonStep:
    """A Newton step in the eigenbasis."""

    components: Floats
    gain: Floats
    length: float

    @classmethod
    def from_likelihood(cls, current: PartialLikelihood, decomposition: CoxSolution) -> _NewtonStep:
        score = current.score @ decomposition.eigenvectors
        # Negative Z can make the likelihood locally convex. Absolute eigenvalues ensure ascent.
        components = score / np.where(
            decomposition.is_unidentified, np.inf, np.abs(decomposition.eigenvalues)
        )
        lengths = np.abs(components) * decomposition.step_scale
        components *= _MAX_STEP_LENGTH / np.maximum(lengths, _MAX_STEP_LENGTH)
        return cls(components, components * score, min(lengths.max(), _MAX_STEP_LENGTH))


def solve(
    data: CoxData, x_covariance: Floats, settings: SolverSettings, pilot: CoxSolution | None = None
) -> CoxSolution:
    """Maximize the partial likelihood, starting from `pilot` if given.

    `x_covariance` is the columns' covariance. The information of `pilot` must be scaled to `data`.
    """
    current = PartialLikelihood(data, np.zeros(len(x_covariance)) if pilot is None else pilot.beta)
    if pilot is not None:
        current = _advance(current, pilot, settings) or current
    previous_gain = np.inf
    for remaining_iterations in reversed(range(settings.max_iterations)):
        solution = _decompose_information(current, x_covariance)
        step = _NewtonStep.from_likelihood(current, solution)
        if step.length < settings.tolerance:
            solution = replace(
                solution, beta=current.beta + solution.eigenvectors @ step.components
            )
            break
        # The Fine-Gray likelihood is not smooth, so Newton steps can stop shrinking.
        is_stalled = (
            data.fine_gray
            and step.gain.max() < _GAIN_TOLERANCE
            and 0.5 < step.gain.sum() / previous_gain < 2
        )
        improved = (
            _advance(current, solution, settings)
            if remaining_iterations and not is_stalled
            else None
        )
        if improved is None:
            break
        current, previous_gain = improved, float(step.gain.sum())
    is_unconverged = (step.gain > _GAIN_TOLERANCE) | (solution.eigenvalues <= 0)
    return replace(solution, is_unidentified=solution.is_unidentified | is_unconverged)


def _decompose_information(current: PartialLikelihood, x_covariance: Floats) -> CoxSolution:
    """Eigendecompose the information at `current`, and mark the unidentified directions."""
    strata = current.strata
    events = max(float(current.data.weight @ strata.sum_cell_values(np.abs(strata.cells.z))), 1)
    eigenvalues, eigenvectors = np.linalg.eigh(current.compute_information())
    variance = np.einsum("jk,jk->k", eigenvectors, x_covariance @ eigenvectors).clip(1e-16)
    # Nearly collinear columns cancel, so a long step along them changes little.
    step_scale = np.sqrt(variance / (np.diag(x_covariance) @ eigenvectors**2)).clip(1e-8, 1)
    is_singular = np.abs(eigenvalues) < _MIN_INFORMATION_FRACTION * events * np.minimum(
        variance, step_scale**2
    )
    is_divergent = np.abs(current.beta @ eigenvectors) * step_scale > _MAX_COEFFICIENT_LENGTH
    return CoxSolution(
        current, current.beta, eigenvectors, eigenvalues, step_scale, is_singular | is_divergent
    )


def _advance(
    current: PartialLikelihood, decomposition: CoxSolution, settings: SolverSettings
) -> PartialLikelihood | None:
    """Take steps while they shrink quickly, reusing `decomposition`, which is costly to update."""
    step, best = _NewtonStep.from_likelihood(current, decomposition), None
    while improved := _search_line(
        current, decomposition.eigenvectors @ step.components, step.length
    ):
        current = best = improved
        previous_step, step = step, _NewtonStep.from_likelihood(current, decomposition)
        if not settings.tolerance < step.length < previous_step.length / 10:
            break
    return best


def _search_line(
    current: PartialLikelihood, step: Floats, length: float
) -> PartialLikelihood | None:
    """Return a point along `step` whose likelihood is no lower, or None."""
    slope, tolerance = current.score @ step, 1e-12 * (1 + abs(current.value))
    for _ in range(_MAX_HALVINGS):
        candidate = PartialLikelihood(current.data, current.beta + step)
        if np.isfinite(candidate.value) and candidate.value >= current.value - tolerance:
            break
        step, slope, length = step / 2, slope / 2, np.inf
    else:
        return None
    # A quadratic gains half the slope. A larger gain indicates an exponential tail: extend the
    # step.
    if candidate.value - current.value > 0.6 * slope + tolerance:
        while (length := 2 * length) <= 1.5 * _MAX_STEP_LENGTH:
            extended = PartialLikelihood(current.data, current.beta + (step := 2 * step))
            if not (np.isfinite(extended.value) and extended.value > candidate.value):
                break
            candidate = extended
    return candidate
