"""The copula-graphic estimator of survival under dependent censoring, with Frank's copula.

Z replaces the event indicator. With H the fraction at risk just before u, and φ the copula's
generator: φ(S(t)) = Σ φ(H·(1 − dΛ)) − φ(H).
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.integrate import quad
from scipy.optimize import brentq
from scipy.special import exprel

from privsurv_engine.stats.cells import sum_suffixes
from privsurv_engine.stats.extent import count_leading_true
from privsurv_engine.stats.product_limit import ProductLimit
from privsurv_engine.stats.weighted_risk_set import Influence, to_standard_error
from privsurv_shared import Floats

_MIN_FRACTION = 1e-12  # The generator is infinite at 0.
# Noise can raise raw survival above 1, toward the limit of the generator's domain.
_MAX_SURVIVAL = 1.1
_MAX_THETA = 50  # Kendall's τ is 0.92 there.
# Frank's generator is nearly linear while θ × the survival error is below this.
_LINEAR_RANGE = 0.3
_SMALL_TAU = 1e-3  # Below this, θ is 9τ to six digits.


@dataclass(frozen=True)
class FrankCopula:
    theta: float

    @classmethod
    def from_tau(cls, tau: float) -> FrankCopula:
        return cls(float(np.copysign(_solve_theta(abs(tau)), tau)))

    def evaluate_generator(self, s: Floats) -> Floats:
        difference = np.exp(-self.theta) * np.expm1(self.theta * (1 - s))
        value: Floats = -np.log1p(difference / np.expm1(-self.theta))
        return value

    def compute_negative_derivative(self, s: Floats) -> Floats:
        """Return −φ'(s)."""
        value: Floats = 1 / (s * exprel(self.theta * s))
        return value

    def invert_generator(self, y: Floats) -> Floats:
        value: Floats = -np.log1p(np.exp(-y) * np.expm1(-self.theta)) / self.theta
        return value


@cache
def _solve_theta(tau: float) -> float:
    """Solve τ = 1 − 4·(1 − D(θ))/θ for θ, where D is the first Debye function."""
    if tau < _SMALL_TAU:
        return max(9 * tau, _MIN_FRACTION)

    def compute_tau_error(theta: float) -> float:
        debye = quad(lambda t: 1 / exprel(t), 0, theta)[0] / theta
        return float(1 - 4 * (1 - debye) / theta - tau)

    return float(brentq(compute_tau_error, _SMALL_TAU, _MAX_THETA))


@dataclass(frozen=True)
class CopulaGraphic:
    """A `RawCurve` that converges to `independent` as θ tends to 0."""

    independent: ProductLimit
    copula: FrankCopula

    incidence = incidence_se = None

    @property
    def time(self) -> Floats:
        return self.independent.time

    @cached_property
    def hazard(self) -> Floats:
        return np.cumsum(1 - self.survival / np.append(1, self.survival[:-1]))

    @property
    def hazard_se(self) -> Floats:
        return self.survival_se / self.survival

    @property
    def survival(self) -> Floats:
        return self._padded_survival[: len(self.time)]

    @cached_property
    def survival_se(self) -> Floats:
        individual, common = self._compute_influence(np.ones(len(self._fraction_before)))
        variance = self.independent.records.compute_shifted_variance(
            individual, self._unit_influence, common
        )
        return (to_standard_error(variance) / self._negative_derivative)[: len(self.time)]

    def compute_area_se(self, horizon: float) -> float:
        records = self.independent.records
        widths = np.diff(np.minimum(records.cells.times, horizon), append=horizon)
        individual, common = self._compute_influence(
            sum_suffixes(widths / self._negative_derivative)
        )
        return float(
            to_standard_error(
                records.compute_shifted_variance(individual, self._unit_influence, common)
            )[-1]
        )

    def count_linear_times(self) -> int:
        """Return the number of leading times at which the delta method holds under the noise.

        The generator's curvature at the estimate decides this, so it depends on the statuses.
        """
        previous_survival = np.append(1, self.survival[:-1])
        noise_sd = previous_survival * np.sqrt(self.compute_noise_variance())
        return max(count_leading_true(abs(self.copula.theta) * noise_sd <= _LINEAR_RANGE), 1)

    def compute_noise_variance(self) -> Floats:
        """Return the privacy noise's contribution to the variance of log survival."""
        records, patient_count = self.independent.records, self.independent.at_risk[0]
        noise = records.cells.sum_by_time(
            records.squared_weight * records.cells.null_noise_variance
        )
        variance = np.cumsum(
            noise
            * (self.copula.compute_negative_derivative(self._fraction_before) / patient_count) ** 2
        )
        relative_variance: Floats = (
            variance / (self._negative_derivative * self._padded_survival) ** 2
        )
        return relative_variance[: len(self.time)]

    @cached_property
    def _fraction_before(self) -> Floats:
        fraction: Floats = self.independent.at_risk / self.independent.at_risk[0]
        return fraction.clip(_MIN_FRACTION)

    @cached_property
    def _fraction_after(self) -> Floats:
        """The fraction at risk after each time's events and before its censorings."""
        return (self._fraction_before * (1 - self.independent.hazard_increment)).clip(
            _MIN_FRACTION, _MAX_SURVIVAL
        )

    @cached_property
    def _padded_survival(self) -> Floats:
        generator = self.copula.evaluate_generator
        total = np.cumsum(generator(self._fraction_after) - generator(self._fraction_before))
        return self.copula.invert_generator(total.clip(generator(np.array(_MAX_SURVIVAL)))).clip(
            _MIN_FRACTION
        )

    @cached_property
    def _negative_derivative(self) -> Floats:
        return self.copula.compute_negative_derivative(self._padded_survival)

    @property
    def _unit_influence(self) -> Influence:
        """An influence of 1 for every record at every time."""
        return Influence(np.zeros(len(self.independent.z)), -np.ones(len(self._fraction_before)))

    def _compute_influence(self, weight: Floats) -> tuple[Influence, Floats]:
        """Return the influence on the sum for φ(S), with each time's term scaled by `weight`.

        The second value is common to all records, because each is in the fractions' denominator.
        """
        path = self.independent
        weight = weight * (self._fraction_after > _MIN_FRACTION) / path.at_risk[0]
        before, after = (
            weight * self.copula.compute_negative_derivative(s)
            for s in (self._fraction_before, self._fraction_after)
        )
        individual = Influence(
            path.z * path.records.cells.broadcast_to_cells(after), np.cumsum(after - before)
        )
        return individual, np.cumsum(before * self._fraction_before - after * self._fraction_after)
