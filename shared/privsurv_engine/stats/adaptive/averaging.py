"""Model averaging over a mixture prior by collapsed Gibbs sampling.

The likelihood is approximated as Gaussian in the coefficients. The marginal likelihood of every
form and scale of one term, given the other terms, then has a closed form.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from privsurv_engine.stats.adaptive.exposure_table import sum_by_flat_index
from privsurv_engine.stats.adaptive.gaussian import (
    GaussianPosterior,
    MultivariateNormal,
    QuadraticLikelihood,
)
from privsurv_engine.stats.adaptive.prior import TERM_SCALES, MixturePrior, MixtureTerm
from privsurv_shared import Floats, Ints
from privsurv_shared.cancellation import check_cancellation

_SCALE_VARIANCES = TERM_SCALES[:, None] ** 2


@dataclass(frozen=True)
class ModelAverage:
    posterior: MultivariateNormal
    prior_variances: Floats

    @classmethod
    def from_draws(cls, draws: list[GaussianPosterior]) -> ModelAverage:
        means = np.array([draw.compute_mean() for draw in draws])
        covariance = np.cov(means, rowvar=False, bias=True)
        for draw in draws:
            covariance[np.ix_(draw.free, draw.free)] += draw.compute_covariance() / len(draws)
        variances = np.mean([draw.variances for draw in draws], axis=0)
        return cls(MultivariateNormal(means.mean(axis=0), covariance), variances)


class GibbsSampler:
    """The seed is fixed, so the result is deterministic."""

    def __init__(self, prior: MixturePrior) -> None:
        self._terms = prior.terms
        fixed = np.flatnonzero(prior.fixed)
        # The columns and variances of each active term. The key None holds the fixed ones.
        self._active: dict[int | None, tuple[Ints, Floats]] = {None: (fixed, prior.fixed[fixed])}
        self._rng = np.random.default_rng(0)

    def run_sweep(self, likelihood: QuadraticLikelihood) -> GaussianPosterior:
        """Resample each term in turn, reusing the factorization while terms remain inactive."""
        check_cancellation()
        state = None
        for term_index, term in enumerate(self._terms):
            if self._active.pop(term_index, None) is not None or state is None:
                state = self._compute_posterior(likelihood)
            log_odds = (
                compute_log_evidence(state.compute_residual_likelihood(term.distinct_columns), term)
                + term.log_probabilities
            )
            log_odds += self._rng.gumbel(size=log_odds.shape)
            form, scale_index = divmod(int(log_odds.argmax()), len(TERM_SCALES))
            if scale_index:
                self._active[term_index] = (
                    term.columns[form],
                    _SCALE_VARIANCES[scale_index] * term.forms[form],
                )
                state = None
        return state or self._compute_posterior(likelihood)

    def _compute_posterior(self, likelihood: QuadraticLikelihood) -> GaussianPosterior:
        columns, variances = map(np.concatenate, zip(*self._active.values(), strict=True))
        return GaussianPosterior(
            likelihood, sum_by_flat_index(columns, variances, likelihood.shift.shape)
        )


def compute_log_evidence(residual: QuadraticLikelihood, term: MixtureTerm) -> Floats:
    """Return the log Bayes factor of each form and scale against the absence of `term`.

    `residual` has one row per form, or one row for all. With precision A and shift g on the form's
    scale, the result at scale s is (s²·gᵀM⁻¹g − log det M) / 2, where M = I + s²A. Once A is
    tridiagonal and g lies on the last axis, the pivots of M give both parts.
    """
    scale = np.sqrt(term.forms)
    diagonal, off_diagonal = _reduce_to_tridiagonal(
        scale[:, :, None] * residual.precision * scale[:, None], scale * residual.shift
    )
    pivots = 1 + _SCALE_VARIANCES * np.maximum(diagonal, 0)[:, None]
    if pivots.shape[-1] > 1:  # Factorize all forms and scales as one block-diagonal matrix.
        scaled_off_diagonal = _SCALE_VARIANCES * off_diagonal[:, None]
        scaled_off_diagonal[..., -1] = 0
        pivots = lapack.dpttrf(pivots.ravel(), scaled_off_diagonal.ravel()[:-1])[0].reshape(
            pivots.shape
        )
    quadratic_form = (TERM_SCALES * off_diagonal[:, -1:]) ** 2 / pivots[..., -1]
    evidence: Floats = (quadratic_form - np.log(pivots).sum(axis=-1)) / 2
    return evidence


def _reduce_to_tridiagonal(matrices: Floats, vectors: Floats) -> tuple[Floats, Floats]:
    """Return each matrix's tridiagonal form: the diagonal, and the off-diagonal then ±‖vector‖."""
    count, size = vectors.shape
    if size == 1:
        return matrices[:, 0], vectors
    bordered = np.zeros((count, size + 1, size + 1))
    bordered[:, :size, :size], bordered[:, size, :size] = matrices, vectors
    parts = [lapack.dsytrd(matrix.T, overwrite_a=True)[1:3] for matrix in bordered]
    return np.array([diagonal[:-1] for diagonal, _ in parts]), np.array([e for _, e in parts])
