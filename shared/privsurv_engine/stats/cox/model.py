"""A Cox or Fine-Gray model, fitted separately in each period."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from privsurv_engine.stats.concordance import compute_concordance
from privsurv_engine.stats.cox.likelihood import CoxData, FineGrayWeights
from privsurv_engine.stats.cox.prediction import SurvivalPredictor
from privsurv_engine.stats.cox.scaling import ColumnScaling
from privsurv_engine.stats.cox.solution import (
    LARGE_FIT_SETTINGS,
    PILOT_SETTINGS,
    PRECISE_SETTINGS,
    CoxSolution,
    solve,
)
from privsurv_engine.stats.cox.variance import SandwichVariance, compute_sandwich_variance
from privsurv_engine.stats.estimate import EstimationError
from privsurv_engine.stats.regression import (
    TEST_CONFIDENCE,
    ChiSquare,
    Predictors,
    RegressionFit,
    SurvivalPrediction,
    compute_chi_square,
)
from privsurv_engine.stats.risk_set import RiskSet
from privsurv_engine.stats.strata import StratifiedRiskSet
from privsurv_engine.stats.subdistribution import CensoringCurve, compute_competing_z
from privsurv_shared import Floats, Ints
from privsurv_shared.cancellation import check_cancellation

_LARGE_DESIGN_SIZE = 1_000_000  # Records × coefficients.
# A large fit is initialized from a pilot fit on a subsample, if the pilot is precise.
_PILOT_STRIDE, _MIN_PILOT_INFORMATION = 16, 100


class CoxFit(RegressionFit):
    def __init__(
        self,
        risk_set: RiskSet,
        predictors: Predictors,
        *,
        min_at_risk: int,
        split_at: Sequence[float] = (),
        subdistribution: bool = False,
        efficient: bool = False,
    ) -> None:
        """`risk_set` must be sorted by cell.

        `predictors.x` must have full rank, and is overwritten.
        """
        self._min_at_risk, self._subdistribution = min_at_risk, subdistribution
        self._strata = strata = StratifiedRiskSet(risk_set, predictors.stratum)
        self._scaling = ColumnScaling.from_design(x := predictors.x)
        self._scaling.apply(x)
        if predictors.stratum is not None:
            for column in x:
                check_cancellation()
                column[:] = column[strata.order]

        pooled = strata if predictors.stratum is None else StratifiedRiskSet(risk_set)
        # Each slot's index in `pooled`.
        slot_index = np.searchsorted(pooled.time_index, strata.time_index)
        fine_gray = (
            _compute_fine_gray_weights(strata, pooled, slot_index) if subdistribution else None
        )
        weight = (
            _compute_efficient_weights(pooled)[slot_index]
            if efficient
            else np.broadcast_to(1.0, len(strata))
        )
        self._time_transform = _compute_time_transform(pooled)[slot_index]
        del pooled, slot_index
        mean = x.mean(axis=1)
        x_covariance = x @ x.T / x.shape[1] - np.outer(mean, mean)
        period_data = [
            CoxData(strata, x, period_weight, fine_gray)
            for period_weight in _split_weights_by_period(weight, strata, split_at)
        ]
        is_large = x.size * len(period_data) >= _LARGE_DESIGN_SIZE
        with np.errstate(all="ignore"):  # An overflow causes the line search to reject the step.
            self._solutions = [_solve_period(data, x_covariance, is_large) for data in period_data]
        self._variances: dict[float, SandwichVariance] = {}
        self._variance = self._get_variance(TEST_CONFIDENCE)

        self._unit = np.tile(self._scaling.unit, len(self._solutions))
        self.coefficients = np.concatenate([each.beta for each in self._solutions]) / self._unit
        self.covariance = self.compute_interval_covariance(TEST_CONFIDENCE)
        self.weak, self.variance_inflation = self._variance.weak, self._variance.inflation

    def compute_interval_covariance(self, confidence: float) -> Floats:
        units: Floats = np.outer(self._unit, self._unit)
        return self._get_variance(confidence).covariance / units

    def find_influential_values(self) -> dict[int, Floats]:
        center, unit = self._scaling.center, self._scaling.unit
        by_column = self._variance.influential_values.items()
        return {column: center[column] + unit[column] * values for column, values in by_column}

    def check_proportional_hazards(self, terms: Sequence[Sequence[int]]) -> list[ChiSquare]:
        score, covariance = (
            self._variance.time_interaction_score,
            self._variance.time_interaction_covariance,
        )
        return [
            compute_chi_square(score[list(term)], covariance[np.ix_(term, term)]) for term in terms
        ]

    def predict_survival(self, patient: Predictors, times: Floats) -> SurvivalPrediction:
        return self._predictor.predict_mean(patient, times, self._variance)

    def standardize_survival(self, population: Predictors, times: Floats) -> SurvivalPrediction:
        return self._predictor.predict_mean(population, times, self._variance)

    def predict_intervals(
        self, rows: Predictors, times: Floats, confidence: float, is_population: bool
    ) -> Floats:
        variance = self._get_variance(confidence)
        return self._predictor.predict_intervals(rows, times, variance, confidence)

    def compute_concordance(self) -> tuple[float, float]:
        if self._subdistribution:
            raise EstimationError(
                "Concordance is not available for the subdistribution hazard. Leave it out, or"
                " use the cause-specific hazard."
            )
        strata = self._strata
        z = strata.broadcast_cells(strata.cells.z)
        period_data = ((solution.beta, solution.likelihood.data) for solution in self._solutions)
        periods = (
            (z * strata.broadcast_slots(s.weight > 0), beta @ s.x) for beta, s in period_data
        )
        return compute_concordance(strata, periods)

    @cached_property
    def _predictor(self) -> SurvivalPredictor:
        likelihoods = [solution.likelihood for solution in self._solutions]
        return SurvivalPredictor(likelihoods, self._scaling, self._min_at_risk)

    def _get_variance(self, confidence: float) -> SandwichVariance:
        if confidence not in self._variances:
            with np.errstate(all="ignore"):  # A divergent coefficient may overflow.
                self._variances[confidence] = compute_sandwich_variance(
                    self._solutions, self._time_transform, confidence
                )
        return self._variances[confidence]


def _solve_period(data: CoxData, x_covariance: Floats, is_large: bool) -> CoxSolution:
    if not is_large:
        return solve(data, x_covariance, PRECISE_SETTINGS)
    pilot = solve(_select_pilot_data(data), x_covariance, PILOT_SETTINGS)
    is_precise = (
        pilot.eigenvalues > _MIN_PILOT_INFORMATION * pilot.step_scale**2
    ) & ~pilot.is_unidentified
    pilot = replace(pilot, eigenvalues=pilot.eigenvalues * _PILOT_STRIDE)
    return solve(data, x_covariance, LARGE_FIT_SETTINGS, pilot if is_precise.all() else None)


def _select_pilot_data(data: CoxData) -> CoxData:
    rows = slice(None, None, _PILOT_STRIDE)
    slot = data.strata.slot[rows]
    strata = StratifiedRiskSet(data.strata.risk_set[rows], data.strata.stratum[slot])
    slot_index = slot[strata.first_record]
    fine_gray = data.fine_gray and FineGrayWeights(
        data.fine_gray.weight[rows], data.fine_gray.censoring_survival[slot_index]
    )
    return CoxData(strata, data.x[:, rows].copy(), data.weight[slot_index], fine_gray)


def _split_weights_by_period(
    weight: Floats, strata: StratifiedRiskSet, split_at: Sequence[float]
) -> list[Floats]:
    """Return a copy of the per-slot `weight` for each period, with 0 outside that period."""
    if not len(split_at):
        return [weight]
    period = np.searchsorted(split_at, strata.time)
    if not np.bincount(period, minlength=len(split_at) + 1).all():
        raise EstimationError(
            "A period of `split_at` has no patient's time in it. Choose splits that lie apart,"
            " within the follow-up."
        )
    return [weight * (period == period_index) for period_index in range(len(split_at) + 1)]


def _compute_fine_gray_weights(
    strata: StratifiedRiskSet, pooled: StratifiedRiskSet, slot_index: Ints
) -> FineGrayWeights:
    censoring_survival = CensoringCurve.from_strata(pooled).survival[slot_index]
    weight = strata.broadcast_cells(compute_competing_z(strata.cells)) / strata.broadcast_slots(
        censoring_survival
    )
    return FineGrayWeights(weight, censoring_survival)


def _compute_time_transform(pooled: StratifiedRiskSet) -> Floats:
    """Return g(t) for the proportional hazards test: survival just before each time."""
    hazard = pooled.sum_cell_values(pooled.cells.z) / pooled.at_risk
    survival: Floats = np.exp(hazard - np.cumsum(hazard))
    return survival


def _compute_efficient_weights(pooled: StratifiedRiskSet) -> Floats:
    """Return π/(π + σ²) in a few time bins, which downweights bins with few events."""
    cells, record_count = pooled.cells, len(pooled.risk_set)
    bin_count = int(np.clip(pooled.sum_cell_values(cells.efficiency).sum() // 40, 2, 8))
    edges = np.searchsorted(
        np.cumsum(pooled.exit_counts), np.arange(1, bin_count) * record_count / bin_count
    )
    bin_index = np.searchsorted(np.unique(edges[edges > 0]), np.arange(len(pooled)), side="right")
    size = np.bincount(bin_index, pooled.exit_counts)
    fraction = (np.bincount(bin_index, pooled.sum_cell_values(cells.z)) / size).clip(0.05, 0.95)
    noise = np.bincount(bin_index, pooled.sum_cell_values(cells.noise_variance)) / size
    weights: Floats = fraction / (fraction + noise)
    return weights[bin_index]
