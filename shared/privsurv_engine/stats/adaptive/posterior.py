"""The posterior of the event and censoring log hazards, by Laplace approximation."""

from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from privsurv_engine.stats.adaptive.averaging import GibbsSampler, ModelAverage
from privsurv_engine.stats.adaptive.design import TensorDesign
from privsurv_engine.stats.adaptive.exposure_table import ExposureTable
from privsurv_engine.stats.adaptive.gaussian import (
    GaussianPosterior,
    MultivariateNormal,
    QuadraticLikelihood,
)
from privsurv_engine.stats.adaptive.likelihood import JointLikelihood
from privsurv_engine.stats.adaptive.prior import MixturePrior
from privsurv_shared import Bools, Floats
from privsurv_shared.cancellation import check_cancellation

_ROUND_COUNTS = (8, 8, 6, 6)  # Indexed by covariate count. Each round has its own approximation.
_BURN_IN_ROUNDS = 2
_SWEEPS_PER_ROUND = 4
_MAX_APPROXIMATION_ERROR = 5.0  # In log likelihood. A draw with a larger error is discarded.
_MAX_NEWTON_STEPS = 25
_CONVERGENCE_TOLERANCE = 1.0  # In log posterior. The posterior mean adds one more Newton step.
_BIAS_VARIANCE_FRACTION = 0.4


@dataclass(frozen=True)
class HazardRegression:
    """Each log hazard is the intercept plus the design times its half of the coefficients."""

    table: ExposureTable
    design: TensorDesign
    prior: MixturePrior

    def average(self) -> ModelAverage:
        """Re-expand the approximation each round: one around a rougher fit biases rates up."""
        sampler, rounds = GibbsSampler(self.prior), []
        quadratic = self._approximate_at_mode(
            self.prior.initial, self.prior.fixed + self.prior.smooth_variances
        )
        for _ in range(_ROUND_COUNTS[len(self.table.covariates)]):
            *others, last = (sampler.run_sweep(quadratic) for _ in range(_SWEEPS_PER_ROUND))
            accepted = [
                draw
                for draw in others
                if self._compute_approximation_error(quadratic, draw.compute_mean())
                < _MAX_APPROXIMATION_ERROR
            ]
            quadratic = self._approximate_at_mode(last.compute_mean(), last.variances)
            rounds.append([*accepted, GaussianPosterior(quadratic, last.variances)])
        return ModelAverage.from_draws(
            [draw for draws in rounds[_BURN_IN_ROUNDS:] for draw in draws]
        )

    def fit_undersmoothed(self, average: ModelAverage) -> MultivariateNormal:
        """Return a low-bias fit for confidence intervals, under a wider prior than `average`.

        A posterior covariance is the sampling covariance plus the prior expectation of the squared
        bias. This prior is deliberately wide, so only a fraction of that bias is included.
        """
        variances = 2 * average.prior_variances + self.prior.smooth_variances / 2
        reduced, mask = self._drop_zero_coefficients(variances)
        *_, quadratic = reduced._find_mode(average.posterior.mean[mask], variances[mask])
        fit, free = GaussianPosterior(quadratic, variances[mask]), np.flatnonzero(variances)
        posterior = fit.compute_covariance()
        bias = (posterior / variances[free]) @ posterior
        mean, covariance = np.zeros_like(variances), np.zeros((len(variances), len(variances)))
        mean[mask] = fit.compute_mean()
        covariance[np.ix_(free, free)] = posterior - (1 - _BIAS_VARIANCE_FRACTION) * bias
        return MultivariateNormal(mean, covariance)

    def _approximate_at_mode(self, start: Floats, variances: Floats) -> QuadraticLikelihood:
        """Return the quadratic approximation at the posterior mode under the prior `variances`."""
        reduced, mask = self._drop_zero_coefficients(variances)
        mode = np.zeros_like(start)
        mode[mask], likelihood, _ = reduced._find_mode(start[mask], variances[mask])
        return self._approximate(likelihood, mode)

    def _drop_zero_coefficients(self, variances: Floats) -> tuple[HazardRegression, Bools]:
        """Drop most coefficients with prior variance 0. Also return the mask of those retained."""
        event, censoring = variances.reshape(2, -1)
        design, columns = self.design.select_columns(event + censoring > 0)
        mask = np.tile(columns, 2)
        prior = MixturePrior(self.prior.fixed[mask], [], self.prior.initial[mask])
        return HazardRegression(self.table, design, prior), mask

    def _find_mode(
        self, start: Floats, variances: Floats
    ) -> tuple[Floats, JointLikelihood, QuadraticLikelihood]:
        """Return the mode by Fisher scoring, with the likelihood and its approximation there."""
        penalty = np.divide(0.5, variances, out=np.zeros_like(variances), where=variances > 0)

        def evaluate_point(point: Floats) -> tuple[float, Floats, JointLikelihood]:
            likelihood = self._evaluate_likelihood(point)
            return likelihood.log - float(penalty @ point**2), point, likelihood

        best = max(evaluate_point(start), evaluate_point(self.prior.initial), key=itemgetter(0))
        for _ in range(_MAX_NEWTON_STEPS):
            check_cancellation()
            log_posterior, current, likelihood = best
            quadratic = self._approximate(likelihood, current)
            step = GaussianPosterior(quadratic, variances).compute_mean() - current
            if step @ quadratic.precision @ step / 2 + penalty @ step**2 < _CONVERGENCE_TOLERANCE:
                break
            trials = (evaluate_point(current + step / 2**halvings) for halvings in range(30))
            if not (
                improved := next((trial for trial in trials if trial[0] > log_posterior), None)
            ):
                break
            best = improved
        return current, likelihood, quadratic

    def _compute_approximation_error(
        self, quadratic: QuadraticLikelihood, coefficients: Floats
    ) -> float:
        return quadratic.evaluate(coefficients) - self._evaluate_likelihood(coefficients).log

    def _evaluate_likelihood(self, coefficients: Floats) -> JointLikelihood:
        effects = self.design.multiply(coefficients.reshape(2, -1))
        return JointLikelihood(self.table, self.table.intercept + effects)

    def _approximate(
        self, likelihood: JointLikelihood, coefficients: Floats
    ) -> QuadraticLikelihood:
        score, information = likelihood.derivatives
        precision = np.empty((len(coefficients), len(coefficients)))
        quadrants = precision.reshape(2, len(coefficients) // 2, 2, -1).swapaxes(1, 2)
        for pair in (0, 0), (0, 1), (1, 1):
            self.design.compute_gram(information[pair], out=quadrants[pair])
        quadrants[1, 0] = quadrants[0, 1]
        gradient = np.concatenate([self.design.project(part) for part in score])
        precision_product = precision @ coefficients
        constant = likelihood.log - (gradient + precision_product / 2) @ coefficients
        return QuadraticLikelihood(precision, gradient + precision_product, float(constant))
