"""Survival, cumulative hazard and cumulative incidence at the edges of a one-row life table."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import digamma, polygamma

from privsurv_engine.stats.life_table.series_gradient import SeriesGradient
from privsurv_engine.stats.life_table.table import COUNT_TOLERANCE, LifeTable
from privsurv_shared import Bools, Floats

_COUNT_EPSILON = 1e-6  # An event count below this is a removable singularity.


@dataclass(frozen=True)
class RatioSeries:
    """An estimate at each interval's end, as the ratio of two noisy counts, and its errors."""

    value: Floats
    sampling_variance: Floats
    noise_variance: Floats
    grouping_variance: Floats  # The allowance for rounding the censorings.
    denominator: Floats
    denominator_variance: Floats  # The noise variance of log `denominator`.
    denominator_covariance: Floats  # The noise covariance of `value` and log `denominator`.

    @property
    def se(self) -> Floats:
        return np.sqrt(self.sampling_variance + self.noise_variance)


@dataclass(frozen=True)
class LifeTableCurve:
    """The curves of `table`, up to the last interval with a positive risk set.

    Survival is Π (1 − D/R). Standard errors use the delta method.
    """

    table: LifeTable
    cause: int | None = None
    exponential: bool = False  # Use exp(−Λ) instead of the product-limit form.

    @cached_property
    def interval_count(self) -> int:
        at_risk, events = self.table.count_at_risk()[0], self.table.count_events()[0]
        is_defined = np.minimum(at_risk, np.r_[1, (at_risk - events)[:-1]]) > COUNT_TOLERANCE
        return int(np.logical_and.accumulate(is_defined).sum())

    @cached_property
    def effective_size(self) -> Floats:
        """R / survival at each interval's start: the patients whom censoring has not removed."""
        return self._at_risk / self._product_limit[:-1]

    @cached_property
    def survival(self) -> RatioSeries:
        if self.exponential:
            value = np.exp(-np.cumsum(self._events * self._increment_per_event))
            earlier = self._all_cause_gradients
            current = -value * earlier
        else:
            value, earlier = self._product_limit[1:], self._log_decrement_gradients
            current = -self._product_limit[:-1] * self._risk_gradients
        return self._create_series(value, self._create_gradient([-value], [earlier], current))

    @cached_property
    def incidence(self) -> RatioSeries:
        before, cause_hazard = self._product_limit[:-1], self._cause_events / self._at_risk
        value, ones = np.cumsum(before * cause_hazard), np.ones(self.interval_count)
        added = np.array([0 * ones, -cause_hazard, ones]) * before / self._at_risk
        # An interval's events reduce the incidence of later intervals only.
        lost = self._log_decrement_gradients
        gradient = self._create_gradient([ones, -value], [added + value * lost, lost], added)
        return self._create_series(value, gradient)

    @cached_property
    def hazard(self) -> RatioSeries:
        """The Nelson-Aalen estimate, which is cause-specific if there is a `cause`."""
        increment, (by_events, by_at_risk, _) = self._increment_per_event, self._all_cause_gradients
        fraction = self._cause_events / np.where(self._has_events, self._events, np.inf)
        terms = np.array([fraction * (by_events - increment), fraction * by_at_risk, increment])
        gradient = self._create_gradient([np.ones(self.interval_count)], [terms], terms)
        value = np.cumsum(self._cause_events * increment)
        return self._create_series(value, gradient, is_probability=False)

    def compute_weighted_se(self, weights: Floats) -> float:
        """Return the standard error of Σ `weights` × log survival, over the intervals' ends."""
        terms = self._all_cause_gradients if self.exponential else self._log_decrement_gradients
        terms = terms * weights[::-1].cumsum()[::-1]
        gradient = self._create_gradient([np.ones(self.interval_count)], [terms], terms)
        variances = [gradient.compute_variance(v) for v in (self.table.sampling, self.table.noise)]
        return float(np.sqrt(np.array(variances)[:, -1:].sum()))

    def _create_series(
        self, value: Floats, gradient: SeriesGradient, is_probability: bool = True
    ) -> RatioSeries:
        """A probability's denominator is the effective size, and a hazard's is the risk set."""
        table, ones = self.table, np.ones(self.interval_count)
        log_gradient = self._create_gradient(
            [is_probability * ones],
            [self._log_decrement_gradients],
            np.array([0 * ones, 1 / self._at_risk, 0 * ones]),
        )
        sampling, noise = (gradient.compute_variance(v) for v in (table.sampling, table.noise))
        return RatioSeries(
            value,
            sampling,
            noise,
            gradient.compute_grouping_variance(sampling + noise),
            self.effective_size if is_probability else self._at_risk,
            log_gradient.compute_variance(table.noise),
            log_gradient.compute_covariance(gradient, table.noise),
        )

    def _create_gradient(
        self, scales: list[Floats], earlier: list[Floats], current: Floats
    ) -> SeriesGradient:
        return SeriesGradient(self.table, self.cause, np.array(scales), np.array(earlier), current)

    @cached_property
    def _events(self) -> Floats:
        return self.table.count_events()[0, : self.interval_count]

    @cached_property
    def _cause_events(self) -> Floats:
        return self.table.count_events(self.cause)[0, : self.interval_count]

    @cached_property
    def _at_risk(self) -> Floats:
        return self.table.count_at_risk()[0, : self.interval_count]

    @cached_property
    def _survivors(self) -> Floats:
        return np.maximum(self._at_risk - self._events, 0)

    @cached_property
    def _has_events(self) -> Bools:
        return np.abs(self._events) > _COUNT_EPSILON

    @cached_property
    def _product_limit(self) -> Floats:
        """Survival at each edge, from the first."""
        return np.cumprod(np.r_[1, 1 - self._events / self._at_risk])

    @cached_property
    def _risk_gradients(self) -> Floats:
        """The derivatives of each interval's D/R, in the layout of `SeriesGradient.current`."""
        by_events = 1 / self._at_risk
        return np.array([by_events, -self._events * by_events**2, 0 * by_events])

    @cached_property
    def _log_decrement_gradients(self) -> Floats:
        """The derivatives of −log(1 − D/R), or 0 for a last interval without survivors."""
        survivors = np.where(self._survivors > 0, self._survivors, np.inf)
        return self._risk_gradients * self._at_risk / survivors

    @cached_property
    def _increment_per_event(self) -> Floats:
        """The mean of 1/R, 1/(R − 1), …: the Nelson-Aalen increments without ties."""
        jumps = digamma(self._at_risk + 1) - digamma(self._survivors + 1)
        limit: Floats = self._all_cause_gradients[0].copy()
        np.divide(jumps, self._events, out=limit, where=self._has_events)
        return limit

    @cached_property
    def _all_cause_gradients(self) -> Floats:
        """The derivatives of each interval's all-cause Nelson-Aalen increment."""
        by_events = polygamma(1, self._survivors + 1)
        return np.array([by_events, polygamma(1, self._at_risk + 1) - by_events, 0 * by_events])
