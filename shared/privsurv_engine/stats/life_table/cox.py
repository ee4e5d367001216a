"""Proportional hazards regression on a life table, with diagnostics and predictions."""

from collections.abc import Callable, Sequence
from typing import override

import numpy as np

from privsurv_engine.stats.intervals import compute_normal_quantile
from privsurv_engine.stats.life_table import cloglog
from privsurv_engine.stats.life_table.censoring import correct_risk_sets
from privsurv_engine.stats.life_table.curve_estimate import locate_times
from privsurv_engine.stats.life_table.table import (
    COUNT_TOLERANCE,
    LifeTable,
    find_distinct_rows,
    require_events,
    require_gradient_size,
    sum_by_group,
)
from privsurv_engine.stats.regression import (
    TEST_CONFIDENCE,
    WEAK_SE,
    ChiSquare,
    Predictors,
    RegressionFit,
    SurvivalPrediction,
    compute_chi_square,
    compute_se_inflation,
)
from privsurv_shared import Floats, Ints
from privsurv_shared.cancellation import check_cancellation

# Noise can make a level's event count negative, so a normal prior keeps its log hazard ratio
# finite. These precisions are scaled to 0 as the noise vanishes.
_PRIOR_PRECISION, _WEAK_PRIOR_PRECISION = 1 / 5**2, 1.0
_MIN_SANDWICH_RATIO = 0.5  # Of the sandwich variance to the model-based variance.
_INFINITE_HAZARD = 1e6
_UNIDENTIFIED_SE = 20.0  # A much larger standard error would overflow a confidence bound.
_BATCH_SIZE = 4_000_000  # Gradient entries per batch of prediction times.


# Returns a table with one row for each group of the study's rows.
type Tabulate = Callable[[Ints], LifeTable]


class LifeTableCoxFit(RegressionFit):
    def __init__(
        self,
        tabulate: Tabulate,
        predictors: Predictors,
        cause: int | None,
        period: Ints,
        min_at_risk: int,
    ) -> None:
        """`period` has a zero-based code per interval."""
        self._strata, stratum = np.unique(predictors.get_stratum_codes(), return_inverse=True)
        first, self._group = find_distinct_rows(predictors.x, stratum)
        self._tabulate, self._cause, self._stratum = tabulate, cause, stratum[first]
        self._in_period = period == np.arange(period.max() + 1)[:, None]
        table = self._table = correct_risk_sets(tabulate(self._group), cause)
        column_count = len(predictors.x) * len(self._in_period)
        require_gradient_size(
            2 * column_count * table.counts.size, "Use fewer terms, periods or strata."
        )
        require_events(table, cause)
        self._z = self._expand_by_period(predictors.x[:, first])

        strata = table.sum_rows(self._stratum)
        self._survivors = sum_by_group(
            self._stratum, table.count_at_risk(cause) - table.count_events(cause)
        )
        # End the curve where noise may mask the survivors, instead of reporting a certain 0.
        is_masked = (self._survivors <= COUNT_TOLERANCE) & table.has_noise
        self._reported_interval_count = np.logical_and.accumulate(
            strata.mark_supported_intervals(min_at_risk) & ~is_masked, 1
        ).sum(1)
        # An interval with no survivor has an infinite λ and no information on β.
        self._is_informative = (
            strata.mark_supported_intervals(1) & (self._survivors > COUNT_TOLERANCE)
        )[self._stratum]
        events = table.count_events(cause) * self._is_informative
        at_risk = table.count_at_risk(cause) * self._is_informative
        self._pooled_hazard = (events.sum(0) / np.maximum(at_risk.sum(0), 1)).clip(0, 1)

        ranges = np.tile(np.ptp(predictors.x, axis=1), len(self._in_period))
        noise_fraction = float(table.noise.max() / (1 + table.noise.max()))
        self._fit(events, at_risk, np.full(column_count, noise_fraction * _PRIOR_PRECISION))
        variances = np.diag(self.covariance)
        if (is_weak := np.sqrt(variances) * ranges > WEAK_SE).any():
            # Shrink weakly identified estimates toward 0, but keep their standard errors.
            missing_events = np.abs(self.coefficients) * ranges * _PRIOR_PRECISION
            weak_precision = np.maximum(_WEAK_PRIOR_PRECISION, missing_events / WEAK_SE)
            self._fit(
                events,
                at_risk,
                noise_fraction * np.where(is_weak, weak_precision, _PRIOR_PRECISION),
            )
            variances = np.minimum(variances, (_UNIDENTIFIED_SE / ranges) ** 2)
            self.covariance += np.diag(is_weak * (variances - np.diag(self.covariance)).clip(0))
        noise = np.diag(table.compute_covariance(self._gradients, sampling=False))
        sampling = np.diag(self.covariance) - noise
        self.variance_inflation = 1 + noise / np.where(sampling > 0, sampling, np.nan)
        self._wald_covariance = self.covariance
        self._relative_noise = self._compute_max_relative_noise() * ranges
        self.covariance = self.compute_interval_covariance(TEST_CONFIDENCE)
        self.weak = np.sqrt(np.diag(self.covariance)) * ranges > WEAK_SE

    @override
    def compute_interval_covariance(self, confidence: float) -> Floats:
        factors = compute_se_inflation(self._relative_noise, confidence)
        covariance = self._wald_covariance * np.outer(factors, factors)
        return self._table.add_grouping_allowance(covariance, self._gradients)

    @override
    def predict_intervals(
        self, rows: Predictors, times: Floats, confidence: float, is_population: bool
    ) -> Floats:
        """Between edges, the lower bound is the next edge's and the upper the previous edge's."""
        edges, z = self._table.edges, compute_normal_quantile(confidence)
        survival, se, lower, upper = super().predict_intervals(
            rows, edges, confidence, is_population
        )
        if self._table.has_noise or self.weak.any():
            # An uncertain hazard ratio multiplies the hazard, so its bounds are on the log scale.
            hazard = -np.log(survival.clip(np.finfo(float).tiny, 1))
            relative_se = se / (survival * np.where(hazard > 0, hazard, np.inf)).clip(1e-300)
            factor = np.exp((z * relative_se).clip(max=50))
            log_log_lower: Floats = np.exp(-hazard * factor)
            log_lower: Floats = survival * np.exp(-z * se)
            model_lower: Floats = np.minimum(log_log_lower, log_lower)
            lower = np.minimum.accumulate(np.minimum(lower, model_lower))
            upper = np.fmax.accumulate(np.maximum(upper, np.exp(-hazard / factor))[::-1])[::-1]
        before, after, fraction = locate_times(edges, times)
        value = survival[before] ** (1 - fraction) * survival[after] ** fraction
        se = se[before] + fraction * (se[after] - se[before])
        return np.where(np.isnan(se), np.nan, [value, se, lower[after], upper[before]])

    def _compute_max_relative_noise(self) -> Floats:
        """Return the larger relative error of the two counts in each log hazard ratio."""
        sides = (self._gradients.clip(0), self._gradients.clip(max=0))
        variances = [
            np.diag(self._table.compute_covariance(side, sampling=False)) for side in sides
        ]
        errors: Floats = np.sqrt(np.max(variances, axis=0))
        return errors

    def _fit(self, events: Floats, at_risk: Floats, prior: Floats) -> None:
        solution = self._solution = cloglog.solve(self._z, self._stratum, events, at_risk, prior)
        inverse = self._inverse_information = np.linalg.inv(solution.information)
        self._gradients = self._compute_score_gradients(np.tensordot(inverse, solution.centered, 1))
        covariance = (
            self._table.compute_covariance(self._gradients) + inverse @ solution.prior @ inverse
        )
        # The sandwich variance degenerates in very small samples. Use the model-based one then.
        sandwich_variance, model_variance = np.diag(covariance), np.diag(inverse)
        self.covariance = covariance + np.diag(
            (sandwich_variance < _MIN_SANDWICH_RATIO * model_variance)
            * (model_variance - sandwich_variance)
        )
        self.coefficients = solution.beta

    def check_proportional_hazards(self, terms: Sequence[Sequence[int]]) -> list[ChiSquare]:
        """Use the Kaplan-Meier time transform, the default of R's `cox.zph`."""
        solution, hazard = self._solution, self._pooled_hazard
        time_transform = np.cumprod(np.r_[1, 1 - hazard[:-1]]) * (1 - hazard / 2)
        informative = self._in_period & solution.weight.any(0)
        period_mean = informative @ time_transform / np.maximum(informative.sum(1), 1)
        interaction = solution.centered * (period_mean @ self._in_period - time_transform)
        cross_information = np.tensordot(
            interaction * solution.weight, solution.centered, ((1, 2), (1, 2))
        )
        interaction -= np.tensordot(
            cross_information @ self._inverse_information, solution.centered, 1
        )
        interaction[self.weak] = 0
        table, gradients = self._table, self._compute_score_gradients(interaction)
        score = np.tensordot(gradients, table.counts)
        covariance = table.add_grouping_allowance(table.compute_covariance(gradients), gradients)
        return [compute_chi_square(score[list(t)], covariance[np.ix_(t, t)]) for t in terms]

    def predict_survival(self, patient: Predictors, times: Floats) -> SurvivalPrediction:
        def predict_batch(times: Floats) -> list[Floats]:
            survival, gradients, weak_se, _ = self._compute_mean_survival(
                patient, np.ones(1), times
            )
            return [survival, np.hypot(self._table.compute_standard_errors(gradients), weak_se)]

        return self._predict_in_batches(predict_batch, times, self._table.counts.size)

    def standardize_survival(self, population: Predictors, times: Floats) -> SurvivalPrediction:
        first, group = find_distinct_rows(population.x, self._group)
        table, rows = (
            correct_risk_sets(self._tabulate(group), self._cause),
            Predictors(population.x[:, first], population.get_stratum_codes()[first]),
        )
        patients = table.counts.sum(1)

        def predict_batch(times: Floats) -> list[Floats]:
            survival, gradients, weak_se, by_row = self._compute_mean_survival(
                rows, patients / patients.sum(), times
            )
            # The row weights are also estimated.
            weight_gradients = (by_row - survival).T[:, :, None] / patients.sum()
            se = table.compute_standard_errors(gradients[:, self._group[first]] + weight_gradients)
            return [survival, np.hypot(se, weak_se)]

        return self._predict_in_batches(
            predict_batch, times, table.counts.size + len(self._z) * len(first)
        )

    def compute_concordance(self) -> tuple[float, float]:
        """Events in one interval are tied, so a comparable pair is an event and a survivor."""
        table, cause = self._table, self._cause
        events = table.count_events(cause)
        survivors = table.count_at_risk(cause) - events
        risk = np.tensordot(self.coefficients, self._z, 1)
        lower, higher = (
            self._count_lower_risk(risk, survivors),
            self._count_lower_risk(-risk, events),
        )
        stratum_survivors, stratum_events = (
            sum_by_group(self._stratum, n)[self._stratum] for n in (survivors, events)
        )
        if (pairs := np.vdot(events, stratum_survivors)) <= 0:
            return np.nan, np.nan  # Noise can mask every pair without invalidating the fit.
        c = np.vdot(events, lower) / pairs
        survivor_gradient = (higher - c * stratum_events) / pairs
        event_gradient = (lower - c * stratum_survivors) / pairs - survivor_gradient
        gradients = table.compute_gradients(event_gradient, survivor_gradient, cause)
        return float(np.clip(c, 0, 1)), float(table.compute_standard_errors(gradients[None])[0])

    def _expand_by_period(self, x: Floats) -> Floats:
        """Return `x` within each period and 0 outside it: (periods × columns, rows, K)."""
        z: Floats = self._in_period[:, None, None, :] * x[:, :, None]
        return z.reshape(-1, *z.shape[2:])

    def _compute_score_gradients(self, z: Floats) -> Floats:
        """Return the gradients of Σ z × residual in the counts, with the parameters fixed."""
        solution = self._solution
        return self._table.compute_gradients(
            z * (solution.phi * self._is_informative), -z * solution.hazard, self._cause
        )

    def _predict_in_batches(
        self, predict_batch: Callable[[Floats], list[Floats]], times: Floats, entries_per_time: int
    ) -> SurvivalPrediction:
        """Call `predict_batch` on batches of `times`, to bound memory."""
        entry_count = len(times) * entries_per_time
        batches = []
        for batch_times in np.array_split(times, min(entry_count // _BATCH_SIZE + 1, len(times))):
            check_cancellation()
            batches.append(predict_batch(batch_times))
        return SurvivalPrediction(*np.hstack(batches))

    def _compute_mean_survival(
        self, rows: Predictors, weights: Floats, times: Floats
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Return mean survival, its gradients, its error from weak terms, and survival by row.

        Survival is NaN past a stratum's end. The gradients miss a weak term's error, since its
        prior holds it in place.
        """
        table, solution = self._table, self._solution
        stratum = np.searchsorted(self._strata, rows.get_stratum_codes()).clip(
            max=len(self._strata) - 1
        )
        reported_count = np.where(
            self._strata[stratum] == rows.get_stratum_codes(),
            self._reported_interval_count[stratum],
            0,
        )
        z = self._expand_by_period(rows.x)
        linear = np.tensordot(self.coefficients, z, 1) - solution.max_linear_predictor[stratum]
        risk = np.exp(linear.clip(max=50)) * (solution.baseline_gradient[stratum] > 0)
        terminal_hazard = np.where(self._survivors[stratum] > COUNT_TOLERANCE, 0, _INFINITE_HAZARD)
        hazard = solution.baseline[stratum] * risk
        elapsed_fraction = ((times[:, None] - table.edges[:-1]) / np.diff(table.edges)).clip(0, 1)
        by_row = np.exp(-((hazard + terminal_hazard) @ elapsed_fraction.T).clip(-50))
        weighted = by_row * weights[:, None]

        # Differentiate through β, and through each λ with β fixed.
        beta_gradient = np.einsum(
            "jrt,rt->tj", ((z - solution.means[:, stratum]) * hazard) @ elapsed_fraction.T, weighted
        )
        baseline_gradient = np.zeros((len(times), *solution.baseline.shape))
        for code in np.unique(stratum):
            check_cancellation()
            in_stratum = stratum == code
            baseline_gradient[:, code] = (
                weighted[in_stratum].T
                @ risk[in_stratum]
                * elapsed_fraction
                * solution.baseline_gradient[code]
            )
        gradients = self._compute_score_gradients(baseline_gradient[:, self._stratum])
        gradients += np.tensordot(beta_gradient, self._gradients, 1)
        is_past_end = times > table.edges[reported_count[weights > 0].min()]
        weak_se = np.sqrt(beta_gradient**2 @ (self.weak * np.diag(self.covariance)))
        return np.where(is_past_end, np.nan, weighted.sum(0)), -gradients, weak_se, by_row

    def _count_lower_risk(self, risk: Floats, patients: Floats) -> Floats:
        """Count the `patients` with lower `risk` in each row's stratum and interval.

        Ties count half.
        """
        below = np.zeros_like(patients)
        for in_period in self._in_period:
            check_cancellation()
            _, rank = np.unique(risk[:, in_period.argmax()].round(12), return_inverse=True)
            keys, tie_group = np.unique(self._stratum * len(rank) + rank, return_inverse=True)
            tied = sum_by_group(tie_group, patients[:, in_period])
            before = tied.cumsum(0) - tied
            first = np.searchsorted(keys, keys - keys % len(rank))
            below[:, in_period] = (before - before[first] + tied / 2)[tie_group]
        return below
