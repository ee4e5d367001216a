"""Curves with delta-method standard errors, from the log hazard in each time bin."""

import numpy as np

from privsurv_engine.stats.adaptive.gaussian import MultivariateNormal
from privsurv_engine.stats.adaptive.likelihood import compute_gap_hazard
from privsurv_engine.stats.adaptive.time_bins import TimeBins
from privsurv_shared import Floats


class AdaptiveCurve:
    """`hazard` sums each gap's event probability, and `survival` multiplies the complements.

    These match the definitions of the Nelson-Aalen and Kaplan-Meier estimators.
    """

    incidence = incidence_se = None

    def __init__(self, timeline: TimeBins, log_hazard: MultivariateNormal, time: Floats) -> None:
        self.time = time
        self._covariance = log_hazard.covariance
        self._bin = timeline.find_bins(time)
        self._elapsed_fraction = timeline.compute_elapsed_fraction(time, self._bin)

        gap_hazard, gap_counts = (
            compute_gap_hazard(log_hazard.mean, timeline.gap),
            timeline.width / timeline.gap,
        )
        self._bin_hazard = gap_counts * gap_hazard
        self.hazard = self._accumulate(gap_counts * -np.expm1(-gap_hazard))
        self.hazard_se = self._accumulate_se(self._bin_hazard * np.exp(-gap_hazard))
        self.survival = np.exp(-self._accumulate(self._bin_hazard))
        self.survival_se = self.survival * self._accumulate_se(self._bin_hazard)

    def compute_area_se(self, horizon: float) -> float:
        areas = self.survival * np.diff(np.minimum(self.time, horizon), append=horizon)
        bin_areas, partial_areas = (
            np.bincount(self._bin, values, len(self._bin_hazard))
            for values in (areas, areas * self._elapsed_fraction)
        )
        gradients = self._bin_hazard * (bin_areas.sum() - np.cumsum(bin_areas) + partial_areas)
        return float(np.sqrt(max(gradients @ self._covariance @ gradients, 0)))

    def _accumulate(self, per_bin: Floats) -> Floats:
        total: Floats = (
            _sum_preceding(per_bin)[self._bin] + per_bin[self._bin] * self._elapsed_fraction
        )
        return total

    def _accumulate_se(self, gradients: Floats) -> Floats:
        """Return the standard error of a cumulative sum, given its per-bin `gradients`."""
        covariance = self._covariance * np.outer(gradients, gradients)
        variance, cross_covariance = np.diag(covariance), 2 * np.tril(covariance, -1).sum(axis=1)
        within = (
            cross_covariance[self._bin] + variance[self._bin] * self._elapsed_fraction
        ) * self._elapsed_fraction
        se: Floats = np.sqrt(
            (_sum_preceding(variance + cross_covariance)[self._bin] + within).clip(min=0)
        )
        return se


def _sum_preceding(values: Floats) -> Floats:
    return np.append(0, np.cumsum(values[:-1]))
