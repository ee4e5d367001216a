"""The linear algebra of a Gaussian likelihood under a prior with independent coefficients."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack

from privsurv_shared import Floats, Ints


@dataclass(frozen=True)
class QuadraticLikelihood:
    """The log likelihood constant + shiftᵀβ − βᵀ·precision·β / 2."""

    precision: Floats
    shift: Floats
    constant: float = 0.0

    def get_submatrix(self, rows: Ints, columns: Ints) -> Floats:
        """Return a submatrix of `precision`, or a stack of submatrices."""
        return self.precision.take(len(self.shift) * rows[..., None] + columns[..., None, :])

    def evaluate(self, point: Floats) -> float:
        return float(self.constant + (self.shift - self.precision @ point / 2) @ point)


@dataclass(frozen=True)
class MultivariateNormal:
    mean: Floats
    covariance: Floats


class GaussianPosterior:
    """The posterior. A coefficient with prior variance 0 is fixed at 0, and the rest are free.

    LAPACK is called directly, because a fit computes thousands of these small factorizations.
    """

    def __init__(self, likelihood: QuadraticLikelihood, variances: Floats) -> None:
        self._likelihood = likelihood
        self.variances = variances
        self.free = np.flatnonzero(variances)
        precision = likelihood.get_submatrix(self.free, self.free)
        precision.flat[:: len(self.free) + 1] += 1 / variances[self.free]
        self._factor, _ = lapack.dpotrf(precision.T, lower=True, overwrite_a=True)
        self._shift = blas.dtrsv(self._factor, likelihood.shift[self.free], lower=True)

    def compute_mean(self) -> Floats:
        mean = np.zeros_like(self.variances)
        mean[self.free] = blas.dtrsv(self._factor, self._shift, lower=True, trans=True)
        return mean

    def compute_covariance(self) -> Floats:
        """Return the covariance of the free coefficients."""
        inverse, _ = lapack.dtrtri(self._factor, lower=True)
        covariance: Floats = inverse.T @ inverse
        return covariance

    def compute_residual_likelihood(self, columns: Ints) -> QuadraticLikelihood:
        """Return the marginal likelihood of additional coefficients, for each row of `columns`."""
        likelihood = self._likelihood
        cross_precision = likelihood.get_submatrix(self.free, columns.ravel())
        whitened = blas.dtrsm(1, self._factor, cross_precision.T, side=1, lower=True, trans_a=True)
        whitened = whitened.reshape(*columns.shape, -1)
        block_precision = likelihood.get_submatrix(columns, columns)
        return QuadraticLikelihood(
            block_precision - whitened @ whitened.mT,
            likelihood.shift[columns] - whitened @ self._shift,
        )
