"""The bias and coverage of a record study's default curve, against a cohort's noise-free curve."""

import numpy as np

from privsurv._simulation import SimulatedCohort, simulate_study
from privsurv_shared.analyses.curves import CurveQuery
from testing.snapshots import define_study, query_snapshot

MIN_REPORTED_FRACTION = 0.5  # Coverage is evaluated where this fraction of resamples have a value.
MIN_BIAS_LIMIT = 0.02  # The limit is this, or half the raw estimate's standard error if larger.
NO_MEDIAN_SURVIVAL = 0.55  # A median is false if the noise-free curve stays above this.


class CurveExperiment:
    """With competing causes, the curve is the cumulative incidence of the first."""

    def __init__(self, time, status, alpha, first_seed=0):
        self.cohort, self.first_seed = SimulatedCohort(time, status), first_seed
        causes = [f"cause {k}" for k in range(status.max())] if status.max() > 1 else None
        self.study = define_study(alpha, causes=causes)
        self.series = "incidence" if causes else "survival"
        self.times, time_index = np.unique(time, return_inverse=True)
        self.query = CurveQuery(times=self.times.tolist(), cause=causes and causes[0])
        at_risk = np.bincount(time_index)[::-1].cumsum()[::-1]
        survival = np.cumprod(1 - np.bincount(time_index, status > 0) / at_risk)
        cause_hazard = np.bincount(time_index, status == 1) / at_risk
        self.truth = np.cumsum(np.r_[1, survival[:-1]] * cause_hazard) if causes else survival
        self.at_risk = at_risk
        self.min_survival = survival[at_risk >= self.study.min_at_risk][-1]

    def sample_curves(self, draw_count, resampled, monotone=True):
        """Yield a curve for each draw of the noise and, if `resampled`, of the patients."""
        query = self.query.model_copy(update={"monotone": monotone})
        for seed in range(self.first_seed, self.first_seed + draw_count):
            rng = np.random.default_rng([round(100 * self.study.alpha), seed])
            cohort = self.cohort.resample_rows(rng) if resampled else self.cohort
            yield query_snapshot(simulate_study(self.study, cohort, rng), query)["curves"][0]

    def measure_bias(self, draw_count):
        """Return the largest bias as a fraction of its limit, and the percentage of false medians.

        The raw estimate is unbiased, so its noise is subtracted as a control variate.
        """
        curves = list(self.sample_curves(draw_count, resampled=False))
        raw_curves = list(self.sample_curves(draw_count, resampled=False, monotone=False))
        shown, raw, raw_se = (
            np.array([curve[self.series + suffix] for curve in source])
            for source, suffix in ((curves, ""), (raw_curves, ""), (raw_curves, "_se"))
        )
        limit = np.maximum(np.sqrt(np.mean(raw_se**2, axis=0)) / 2, MIN_BIAS_LIMIT)
        median_rate = np.mean([curve["median"]["estimate"] is not None for curve in curves])
        return {
            "bias ratio": np.nanmax(np.abs(np.mean(shown - raw, axis=0)) / limit),
            "false medians": 100 * median_rate if self.min_survival > NO_MEDIAN_SURVIVAL else 0.0,
            "most at risk unreported": self.at_risk[np.isnan(shown).any(axis=0)].max(initial=0),
        }

    def measure_coverage(self, draw_count):
        """Return percentages over all evaluated times, and at each draw's last time."""
        curves = list(self.sample_curves(draw_count, resampled=True))
        lower, upper = (
            np.array([curve[self.series + end] for curve in curves]) for end in ("_lower", "_upper")
        )
        is_covered, is_reported = (lower <= self.truth) & (self.truth <= upper), ~np.isnan(lower)
        # The width is 0 before a sample's first exit, as in R.
        is_included = (lower < upper) & (is_reported.mean(axis=0) >= MIN_REPORTED_FRACTION)
        last_index = is_reported.sum(axis=1) - 1
        return {
            "coverage": 100 * is_covered[is_included].mean(),
            "at the end": 100 * is_covered[np.arange(draw_count), last_index].mean(),
        }
