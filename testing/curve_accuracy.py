"""The mean squared error of the curve estimators in a scenario with known survival."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from privsurv._simulation import SimulatedCohort, simulate_study
from privsurv_engine import EstimationError
from privsurv_shared.analyses.curves import CurveQuery
from privsurv_shared.grids import find_last_at_or_before
from privsurv_shared.rounding import round_up
from testing.scenarios import FINE_STEP
from testing.snapshots import define_study, query_snapshot

BANDWIDTHS = np.geomspace(0.05, 4, 14)  # In units of a covariate's range from decile 1 to 9.


@dataclass(frozen=True)
class EvaluationGrid:
    """The covariates' nine deciles, and 40 times up to the 80% quantile of follow-up."""

    points: np.ndarray  # (points, covariates)
    times: np.ndarray

    @classmethod
    def from_cohort(cls, x, time, time_step):
        deciles = np.quantile(x, np.arange(1, 10) / 10, axis=1, method="nearest")
        for j in range(len(x)):  # A Latin square, so that the points are not all on a diagonal.
            deciles[:, j] = deciles[(np.arange(9) * 2**j + 3 * j) % 9, j]
        times = round_up(np.linspace(0, np.quantile(time, 0.8), 41)[1:], time_step)
        return cls(deciles if len(x) else deciles[:1], np.unique(times))

    def estimate_survival(self, snapshot, bandwidth=None, **options):
        """Return survival and its two bounds, each (points, times), with NaN past a curve's end."""
        names = [covariate.name for covariate in snapshot.study.covariates]
        if bandwidth:
            bandwidths = bandwidth * np.ptp(self.points, axis=0)
            options["bandwidth"] = dict(zip(names, bandwidths, strict=True))
        values = np.full((3, len(self.points), len(self.times)), np.nan)
        for index, point in enumerate(self.points.tolist()):
            at = dict(zip(names, point, strict=True))
            with suppress(EstimationError):
                if options.get("method") == "adaptive" and at:
                    query = CurveQuery(at=at, times=self.times.tolist(), **options)
                    values[:, index] = _get_survival(query_snapshot(snapshot, query)["curves"][0])
                else:
                    query = CurveQuery(at=at, monotone=False, **options)
                    values[:, index] = self._estimate_untruncated(snapshot, query)
        return values

    def _estimate_untruncated(self, snapshot, query):
        """The default kernel curve may be truncated, which would inflate its measured error."""
        [curve] = query_snapshot(snapshot, query)["curves"]
        fitted = [isotonic_regression(y, increasing=False).x for y in _get_survival(curve)]
        indices = find_last_at_or_before(curve["time"], self.times)
        values = np.where(indices < 0, 1, np.clip(fitted, 0, 1)[:, indices])
        return np.where(self.times > curve["time"][-1], np.nan, values)


def _get_survival(curve):
    return curve["survival"], curve["survival_lower"], np.minimum(curve["survival_upper"], 1)


class AccuracyExperiment:
    def __init__(self, scenario, first_seed=0):
        self.scenario, self.first_seed = scenario, first_seed
        x, time, event = scenario.sample_cohort(np.random.default_rng(0), 200_000)
        self.grid = grid = EvaluationGrid.from_cohort(x, time, scenario.time_step)
        self.truth = np.array([scenario.compute_survival(grid.times, p) for p in grid.points])
        self.event_fraction = event[time <= grid.times[-1]].mean()

    def compare_estimators(self, patient_count, alpha, draw_count):
        """Return the gains of `adaptive` and `kernel`, and the coverage of `adaptive` in percent.

        A gain is the error at the best fixed bandwidth, divided by the method's error.
        """
        fixed_errors, errors, is_covered = [], [], []
        for snapshot in self._simulate_snapshots(patient_count, alpha, draw_count):
            adaptive, lower, upper = self.grid.estimate_survival(snapshot, method="adaptive")
            kernel = self.grid.estimate_survival(snapshot)[0]
            fixed_errors.append(self._compute_fixed_bandwidth_errors(snapshot, BANDWIDTHS))
            errors.append([self._compute_error(adaptive), self._compute_error(kernel)])
            is_covered.extend(((lower <= self.truth) & (self.truth <= upper))[~np.isnan(adaptive)])
        gains = np.mean(fixed_errors, axis=0).min() / np.mean(errors, axis=0)
        return *gains, 100 * np.mean(is_covered)

    def find_best_bandwidth(self, patient_count, alpha, draw_count):
        """Return the least kernel error and its bandwidth, by quadratic interpolation."""
        bandwidths = np.geomspace(0.04, 0.45, 9)
        errors = [
            self._compute_fixed_bandwidth_errors(snapshot, bandwidths)
            for snapshot in self._simulate_snapshots(patient_count, alpha, draw_count)
        ]
        log_errors = np.log(np.mean(errors, axis=0))
        indices = np.clip(log_errors.argmin(), 1, len(bandwidths) - 2) + np.array([-1, 0, 1])
        parabola = np.polynomial.Polynomial.fit(np.log(bandwidths[indices]), log_errors[indices], 2)
        (log_bandwidth,) = parabola.deriv().roots()
        return np.exp(parabola(log_bandwidth)), np.exp(log_bandwidth) * np.ptp(self.grid.points)

    def _simulate_snapshots(self, patient_count, alpha, draw_count):
        names = [f"x{j}" for j in range(self.grid.points.shape[1])]
        covariates, time_step = [{"name": name} for name in names], self.scenario.time_step
        study = define_study(alpha, time_unit="years", time_step=time_step, covariates=covariates)
        for seed in range(self.first_seed, self.first_seed + draw_count):
            rng = np.random.default_rng([patient_count, round(100 * alpha), seed])
            x, time, event = self.scenario.sample_cohort(rng, patient_count)
            cohort = SimulatedCohort(time, event, dict(zip(names, x, strict=True)))
            yield simulate_study(study, cohort, rng)

    def _compute_fixed_bandwidth_errors(self, snapshot, bandwidths):
        """The paper's exp(−Λ) is biased under heavy ties, so coarse times use the product limit."""
        form = "exponential" if self.scenario.time_step == FINE_STEP else "product"
        fits = (self.grid.estimate_survival(snapshot, b, survival_form=form) for b in bandwidths)
        return [self._compute_error(survival) for survival, _, _ in fits]

    def _compute_error(self, survival):
        """A truncated curve's last value is carried forward, so truncation hides no error."""
        filled = pd.DataFrame(survival).ffill(axis=1).fillna(1).to_numpy()
        return np.nanmean((filled - self.truth) ** 2)
