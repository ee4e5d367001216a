"""Standard error inflation per eigenvector, from inverting the score test on the known noise.

A Wald interval assumes that the score is linear in β. For a rare level or a long tail it flattens
on one side, so the same noise moves the root further there. The factor extends the interval to the
point at which the score has changed by the noise's critical value. It tends to 1 without noise.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from privsurv_engine.stats.cox.likelihood import PartialLikelihood
from privsurv_engine.stats.cox.solution import CoxSolution
from privsurv_engine.stats.intervals import compute_normal_quantile
from privsurv_engine.stats.regression import MAX_SE_INFLATION, compute_se_inflation
from privsurv_shared import Floats

_FACTOR_GRID = np.geomspace(1, MAX_SE_INFLATION, 4)


def compute_inflation_factors(solution: CoxSolution, noise: Floats, confidence: float) -> Floats:
    """`noise` is the noise variance of the score along each eigenvector."""
    data, noise_sd = solution.likelihood.data, np.sqrt(noise.clip(0))
    error = noise_sd * solution.inverse_eigenvalues
    # The information decays at most as exp(−step × range), which is the case of a log count.
    ranges = np.ptp(data.x, axis=1) @ np.abs(solution.eigenvectors)
    may_flatten = (compute_se_inflation(error * ranges, confidence) > 1) & ~solution.is_unidentified
    factors = np.ones_like(error)
    for index in np.flatnonzero(may_flatten):
        # Two columns, the direction and the fitted linear predictor, make each evaluation O(n).
        line = replace(data, x=np.array([solution.eigenvectors[:, index], solution.beta]) @ data.x)
        half_width = compute_normal_quantile(confidence) * error[index]
        # Only the flat side misses, so the critical value is one-sided.
        critical_change = ndtri(confidence) * noise_sd[index]
        start = PartialLikelihood(line, np.array([0.0, 1.0]))
        factors[index] = max(
            _find_factor(start, side * half_width, critical_change) for side in (-1, 1)
        )
    return factors


def _find_factor(start: PartialLikelihood, step: float, critical_change: float) -> float:
    """Return the multiple of `step` in the first coefficient that changes its score enough."""
    changes: list[float] = []
    for factor in _FACTOR_GRID:
        moved = PartialLikelihood(start.data, start.beta + np.array([factor * step, 0]))
        changes.append(np.sign(step) * (start.score[0] - moved.score[0]))
        if changes[-1] >= critical_change:
            factors = _FACTOR_GRID[: len(changes)]
            return float(np.interp(critical_change, changes[-2:], factors[-2:]))
    return MAX_SE_INFLATION
