"""Nelson-Aalen, Kaplan-Meier and Aalen-Johansen estimators on Z, with jackknife errors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from privsurv_engine.stats.cells import sum_suffixes
from privsurv_engine.stats.series import Series, accumulate_series, combine_series, sum_prefixes
from privsurv_engine.stats.weighted_risk_set import (
    EventSums,
    Influence,
    WeightedRiskSet,
    to_standard_error,
)
from privsurv_shared import Floats

_ZERO_SURVIVAL_TOLERANCE = 1e-9  # 1 − dΛ is not exactly 0 at the last death, even at a large α.
_MIN_CUMULATIVE_HAZARD = -100  # At a small α, lower values would overflow exp(−Λ).
_MAX_TYPICAL_JUMP = 5  # Signed weights can make the cumulant ratio unstable.


@dataclass(frozen=True)
class ProductLimit:
    """A `RawCurve` over the first `length` distinct times. The arrays span all the times."""

    records: WeightedRiskSet
    events: EventSums
    at_risk: Floats  # R
    hazard_increment: Floats  # dΛ = ΣwZ / R, and 0 from index `length` on.
    length: int
    exponential: bool = False  # Use exp(−Λ) instead of the product-limit form.

    incidence = incidence_se = None

    @property
    def time(self) -> Floats:
        return self.records.cells.times[: self.length]

    @property
    def z(self) -> Floats:
        return self.events.cells.z

    @cached_property
    def hazard(self) -> Series:
        return accumulate_series(self.hazard_increment[: self.length])

    @cached_property
    def hazard_se(self) -> Series:
        return self._compute_standard_error(1 / self.at_risk)

    @cached_property
    def survival(self) -> Series:
        if self.exponential:
            return combine_series(
                lambda hazard: np.exp(-hazard.clip(_MIN_CUMULATIVE_HAZARD)), self.hazard
            )
        return accumulate_series(self._conditional_survival[: self.length], np.multiply)

    @cached_property
    def survival_se(self) -> Series:
        relative_se = self._compute_standard_error(self.log_survival_gradient)
        return combine_series(
            lambda survival, se: np.abs(survival) * se, self.survival, relative_se
        )

    def compute_area_se(self, horizon: float) -> float:
        widths = np.diff(np.minimum(self.records.cells.times, horizon), append=horizon)
        area_after = sum_suffixes(self.padded_survival * widths)
        se = self._compute_standard_error(self.log_survival_gradient * area_after)
        return float(se[self.length - 1 :][0])

    @cached_property
    def padded_survival(self) -> Floats:
        return np.pad(self.survival[:], (0, len(self.hazard_increment) - self.length), "edge")

    @property
    def log_survival_gradient(self) -> Floats:
        """The derivative of −log survival by the event count at each time."""
        survivors = self.at_risk * (1 if self.exponential else self._conditional_survival)
        survivors[survivors == 0] = np.inf
        gradient: Floats = np.reciprocal(survivors, out=survivors)
        return gradient

    @cached_property
    def typical_jump(self) -> Series:
        """The hazard's third cumulant over its variance."""
        records, squared_risk = self.records, self.at_risk**2
        cubes = records.cells.sum_by_time(records.squared_weight * self.z**2 * self.z)
        second, third = (
            self.events.squared_weighted_events / squared_risk,
            cubes / squared_risk / self.at_risk,
        )

        def compute_ratio(third: Floats, second: Floats) -> Floats:
            return (records.typical_weight * third / (second + 1e-300)).clip(
                -_MAX_TYPICAL_JUMP, _MAX_TYPICAL_JUMP
            )

        return combine_series(
            compute_ratio, *(accumulate_series(terms[: self.length]) for terms in (third, second))
        )

    def compute_influence(self, gradient: Floats) -> Influence:
        return self.records.compute_influence(self.z, self.hazard_increment, gradient)

    @cached_property
    def _conditional_survival(self) -> Floats:
        probability = 1 - self.hazard_increment
        near_zero = np.flatnonzero(probability < _ZERO_SURVIVAL_TOLERANCE)
        probability[near_zero[probability[near_zero] > -_ZERO_SURVIVAL_TOLERANCE]] = 0
        return probability

    @cached_property
    def _residuals(self) -> tuple[Floats | None, Floats]:
        return self.records.sum_residuals(self.events, self.hazard_increment)

    def _compute_standard_error(self, gradient: Floats) -> Series:
        """Return the standard error of a sum with derivative `gradient` in each event count."""
        if self.records.late:
            return to_standard_error(
                self.records.compute_variance(self.compute_influence(gradient))[: self.length]
            )
        # Without left truncation, all records at risk have the same influence, so the variance is a
        # cumulative sum. With unit weights and no noise, this is Greenwood's formula.
        first, second = self._residuals
        terms = second * gradient
        if first is not None:
            terms -= 2 * first * sum_prefixes(gradient * self.hazard_increment)[:-1]
        terms *= gradient
        return combine_series(to_standard_error, accumulate_series(terms[: self.length]))


@dataclass(frozen=True)
class AalenJohansen:
    """A `RawCurve` for one competing cause: F = Σ S(u−)·dΛ, where S is all-cause survival."""

    cause: ProductLimit
    any_cause: ProductLimit

    @property
    def time(self) -> Floats:
        return self.cause.time

    @property
    def hazard(self) -> Series:
        return self.cause.hazard

    @property
    def hazard_se(self) -> Series:
        return self.cause.hazard_se

    @property
    def survival(self) -> Series:
        return self.any_cause.survival

    @property
    def survival_se(self) -> Series:
        return self.any_cause.survival_se

    def compute_area_se(self, horizon: float) -> float:
        return self.any_cause.compute_area_se(horizon)

    @property
    def incidence(self) -> Floats:
        return self._padded_incidence[: self.cause.length]

    @cached_property
    def incidence_se(self) -> Floats:
        """An event of the cause at u adds S(u−)/R. Any event scales F(t) − F(u), as it does S."""
        incidence, gradient = self._padded_incidence, self.any_cause.log_survival_gradient
        direct = self.cause.compute_influence(self._survival_before / self.cause.at_risk)
        indirect = self.any_cause.compute_influence(gradient * incidence)
        combined = Influence(
            direct.at_exit + indirect.at_exit, direct.compensator + indirect.compensator
        )
        variance = self.cause.records.compute_shifted_variance(
            combined, self.any_cause.compute_influence(gradient), incidence
        )
        return to_standard_error(variance[: self.cause.length])

    @property
    def _survival_before(self) -> Floats:
        return np.append(1, self.any_cause.padded_survival[:-1])

    @cached_property
    def _padded_incidence(self) -> Floats:
        return np.cumsum(self._survival_before * self.cause.hazard_increment)
