"""Proportional hazards on a table: the complementary log-log model of Prentice and Gloeckler.

An interval's hazard is μ = λ·exp(βx), with a baseline λ for each stratum and interval, and

    Σ x·(D·φ(μ) − R·μ) = 0        φ(μ) = μ / (1 − e^−μ)

The baseline is λ and not its logarithm, so that an interval with no events, or with a negative
count of them, is no special case.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.special import exprel

from privsurv_engine.stats.estimate import EstimationError
from privsurv_engine.stats.life_table.table import sum_by_group
from privsurv_shared import Floats, Ints
from privsurv_shared.cancellation import check_cancellation

_MAX_ITERATIONS = 50
# The first affects no reported digit. The others are fallbacks for very small samples.
_MIN_PRIOR_PRECISIONS = 1e-8, 1e-2, 1.0
_CONVERGENCE_TOLERANCE = 1e-15  # On a step's squared length, in standard errors.
_FALLBACK_TOLERANCE = 1e-2  # For the final attempt: many negative counts slow convergence.
_MAX_STEP_LENGTH = 2.0  # For a log hazard ratio, plus half of its current magnitude.


@dataclass(frozen=True)
class CloglogSolution:
    """The model at `beta`, with the baseline profiled out.

    The last axes are (strata, K) for the baseline, and otherwise (rows, K).
    """

    beta: Floats
    prior: Floats  # The prior's precision matrix.
    baseline: Floats  # λ at `max_linear_predictor`.
    max_linear_predictor: Floats  # Per stratum. Subtracting it prevents overflow.
    baseline_gradient: Floats  # The derivative of λ by the residual.
    means: Floats  # Of each column in the stratum, weighted by the information on λ.
    centered: Floats  # Each column minus its mean.
    hazard: Floats  # μ
    phi: Floats
    residual: Floats  # D·φ − R·μ
    weight: Floats  # The information on the linear predictor.

    @cached_property
    def information(self) -> Floats:
        """The information matrix. Negative event counts may reduce it by at most half."""
        z, weight = self.centered.reshape(len(self.beta), -1), self.weight.ravel()
        negative = weight < 0
        positive_part: Floats = (z * weight.clip(0)) @ z.T + self.prior
        if negative.any():
            negative_part = (z[:, negative] * -weight[negative]) @ z[:, negative].T
            eigenvalues, eigenvectors = linalg.eigh(negative_part, positive_part)
            projection = positive_part @ eigenvectors
            positive_part -= (projection * eigenvalues.clip(max=0.5)) @ projection.T
        return positive_part


def solve(
    z: Floats, stratum: Ints, events: Floats, at_risk: Floats, prior: Floats
) -> CloglogSolution:
    """Solve for β by Newton's method. `z` has shape (columns, rows, K).

    `prior` is the precision of a normal prior on each log hazard ratio across its column's range.
    Every stratum's interval must have a survivor or be empty.

    The equations are linear in the counts, so they are unbiased as long as negative counts are
    kept. Where those leave no solution, each risk set is raised to its events.
    """
    ranges, raised = np.ptp(z, axis=(1, 2)), np.maximum(at_risk, events.clip(0))
    attempts = [(at_risk, _MIN_PRIOR_PRECISIONS[0])] * bool((raised != at_risk).any())
    for risk_set, min_precision in [*attempts, *((raised, p) for p in _MIN_PRIOR_PRECISIONS)]:
        precision = np.diag(np.maximum(prior, min_precision) * ranges**2)
        beta = np.zeros(len(z))
        with suppress(np.linalg.LinAlgError, FloatingPointError), np.errstate(over="raise"):
            for iteration in range(1, _MAX_ITERATIONS + 1):
                check_cancellation()
                solution = _evaluate_model(beta, z, stratum, events, risk_set, precision)
                score = np.tensordot(solution.centered, solution.residual) - precision @ beta
                step = linalg.cho_solve(linalg.cho_factor(solution.information), score)
                is_last = (
                    iteration == _MAX_ITERATIONS and min_precision == _MIN_PRIOR_PRECISIONS[-1]
                )
                if step @ score < (_FALLBACK_TOLERANCE if is_last else _CONVERGENCE_TOLERANCE):
                    return solution
                relative_length = np.abs(step * ranges) / (
                    _MAX_STEP_LENGTH + np.abs(beta * ranges) / 2
                )
                beta = beta + step / max(relative_length.max(), 1)
    raise EstimationError(
        "The model did not converge: the noise outweighs the counts. Use fewer terms or strata,"
        " or wait for more patients."
    )


def _evaluate_model(
    beta: Floats, z: Floats, stratum: Ints, events: Floats, at_risk: Floats, prior: Floats
) -> CloglogSolution:
    linear = np.where((at_risk != 0) | (events != 0), np.tensordot(beta, z, 1), -np.inf)
    max_linear_predictor = np.full((stratum.max() + 1, events.shape[1]), -1e300)
    np.maximum.at(max_linear_predictor, stratum, linear)
    risk, baseline = (
        np.exp(linear - max_linear_predictor[stratum]),
        np.zeros_like(max_linear_predictor),
    )
    for _ in range(_MAX_ITERATIONS):  # The equation is convex in λ, so no line search is needed.
        hazard = baseline[stratum] * risk
        phi, phi_derivative = _compute_phi(hazard)
        residual = events * phi - at_risk * hazard
        information = risk * (at_risk - events * phi_derivative)
        total = sum_by_group(stratum, information)
        if (total < 0).any():
            raise FloatingPointError("A risk set has a negative weight.")
        baseline_gradient = np.divide(1, total, out=np.zeros_like(total), where=total > 1e-300)
        step = sum_by_group(stratum, residual) * baseline_gradient
        if (np.abs(step) <= 1e-12 * (1e-3 + np.abs(baseline))).all():
            break
        baseline += step
    means = sum_by_group(stratum, z * information) * baseline_gradient
    centered, weight = z - means[:, stratum], information * baseline[stratum]
    return CloglogSolution(
        beta,
        prior,
        baseline,
        max_linear_predictor,
        baseline_gradient,
        means,
        centered,
        hazard,
        phi,
        residual,
        weight,
    )


def _compute_phi(hazard: Floats) -> tuple[Floats, Floats]:
    """Return φ and its derivative."""
    hazard = hazard.clip(-500)
    phi = 1 / exprel(-hazard)
    is_small = np.abs(hazard) < 1e-4
    phi_derivative = phi * (1 - phi + hazard) / np.where(is_small, 1, hazard)
    return phi, np.where(is_small, 0.5 + hazard / 6, phi_derivative)
