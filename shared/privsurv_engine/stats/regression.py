"""The input and result types of regressions and group tests, shared by all mechanisms."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, ndtri

from privsurv_engine.stats.intervals import compute_normal_quantile, compute_survival_intervals
from privsurv_shared import Bools, Floats, Ints

TEST_CONFIDENCE = 0.95  # `RegressionFit.covariance` is calibrated at this level.
MAX_SE_INFLATION = 3
WEAK_SE = 2.0  # A log hazard ratio with a larger standard error is weakly identified.


@dataclass(frozen=True)
class Predictors:
    """A design matrix and stratum codes, for a study's rows or for a prediction."""

    x: Floats  # (columns, rows), in the units that the coefficients are reported in.
    stratum: Ints | None = None  # A zero-based code per row. Codes need not be contiguous.

    def get_stratum_codes(self) -> Ints:
        return np.zeros(self.x.shape[1], np.int8) if self.stratum is None else self.stratum


@dataclass(frozen=True)
class ChiSquare:
    statistic: float
    df: int

    @property
    def p_value(self) -> float:
        return float(chdtrc(self.df, self.statistic)) if self.df else np.nan


def compute_chi_square(values: Floats, covariance: Floats) -> ChiSquare:
    """Run the Wald test that `values` have mean 0, with df equal to the rank of `covariance`."""
    variances = np.diag(covariance)
    has_variance = variances > 0
    scale = np.sqrt(variances[has_variance])  # The rank must not depend on the values' units.
    eigenvalues, eigenvectors = np.linalg.eigh(
        covariance[has_variance][:, has_variance] / np.outer(scale, scale)
    )
    is_nonzero = eigenvalues > 1e-10
    projection = values[has_variance] / scale @ eigenvectors[:, is_nonzero]
    return ChiSquare(float(projection**2 @ (1 / eigenvalues[is_nonzero])), int(is_nonzero.sum()))


def compute_se_inflation(relative_error: Floats, confidence: float = TEST_CONFIDENCE) -> Floats:
    """Return the inflation factor for the standard error of a log count with `relative_error`."""
    relative_error = relative_error.clip(1e-9)
    bound = -np.log((1 - ndtri(confidence) * relative_error).clip(1e-9))
    wald_bound = compute_normal_quantile(confidence) * relative_error
    factor: Floats = np.where(relative_error < 1, bound / wald_bound, np.inf)
    return factor.clip(1, MAX_SE_INFLATION)


@dataclass(frozen=True)
class SurvivalPrediction:
    """Survival at the requested times. Noise can make it non-monotone or greater than 1."""

    estimate: Floats
    se: Floats

    def compute_intervals(self, confidence: float) -> Floats:
        """Return rows of monotone survival, standard error and both bounds. NaN is preserved."""
        series = np.full((4, len(self.estimate)), np.nan)
        if (known := np.isfinite(self.estimate + self.se)).any():
            z = compute_normal_quantile(confidence)
            bounded = compute_survival_intervals(self.estimate[known], self.se[known], z)
            series[:, known] = bounded.value, bounded.se, bounded.lower, bounded.upper
        return series


class RegressionFit(ABC):
    """A fitted proportional hazards model, with Wald intervals for any contrast.

    With periods, the coefficients are ordered by period, then by column.
    """

    coefficients: Floats
    covariance: Floats
    weak: Bools  # Weakly identified coefficients, whose variance is very large.
    variance_inflation: Floats  # Per coefficient, relative to noise-free statuses. NaN if unknown.

    def compute_interval_covariance(self, confidence: float) -> Floats:
        """Return the covariance that gives Wald intervals a coverage of `confidence`."""
        return self.covariance

    def find_influential_values(self) -> dict[int, Floats]:
        """Return, by design column, the extreme values that dominate its coefficient's variance."""
        return {}

    def predict_intervals(
        self, rows: Predictors, times: Floats, confidence: float, is_population: bool
    ) -> Floats:
        """Return rows of survival, standard error and both bounds, with NaN past the curve's end.

        `times` is ascending. With `is_population`, survival is standardized over `rows`.
        """
        predict = self.standardize_survival if is_population else self.predict_survival
        return predict(rows, times).compute_intervals(confidence)

    @abstractmethod
    def check_proportional_hazards(self, terms: Sequence[Sequence[int]]) -> list[ChiSquare]:
        """For each set of coefficients in `terms`, run the score test of a constant effect."""

    @abstractmethod
    def predict_survival(self, patient: Predictors, times: Floats) -> SurvivalPrediction:
        """Predict survival for one row."""

    @abstractmethod
    def standardize_survival(self, population: Predictors, times: Floats) -> SurvivalPrediction:
        """Average predicted survival over `population`: the fitted rows, with new covariates."""

    @abstractmethod
    def compute_concordance(self) -> tuple[float, float]:
        """Return Harrell's C and its standard error."""


@dataclass(frozen=True)
class GroupComparison:
    """Each group's observed events, and its expected events under equal hazards."""

    observed: Floats
    expected: Floats
    variance: Floats  # Of observed minus expected: (groups, groups).
