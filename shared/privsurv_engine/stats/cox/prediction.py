"""Predicted survival from Breslow's baseline hazard, for one patient or averaged over many."""

from collections.abc import Sequence

import numpy as np
from numpy.polynomial import chebyshev

from privsurv_engine.stats.cox.likelihood import (
    PartialLikelihood,
    compute_relative_risk,
    iter_slices,
)
from privsurv_engine.stats.cox.scaling import ColumnScaling, sample_records
from privsurv_engine.stats.cox.variance import SandwichVariance
from privsurv_engine.stats.estimate import EstimationError
from privsurv_engine.stats.extent import count_curve_times
from privsurv_engine.stats.intervals import compute_log_bounds, compute_normal_quantile
from privsurv_engine.stats.isotonic import NEGLIGIBLE_VARIANCE, IsotonicKnots
from privsurv_engine.stats.regression import Predictors, SurvivalPrediction
from privsurv_engine.stats.series import LAZY_LENGTH_THRESHOLD
from privsurv_engine.stats.strata import StratifiedRiskSet, group_indices_by_code
from privsurv_engine.stats.subdistribution import compute_competing_z
from privsurv_engine.stats.weighted_risk_set import compute_masking_fraction
from privsurv_shared import Floats, Ints
from privsurv_shared.cancellation import check_cancellation
from privsurv_shared.grids import find_last_at_or_before

# The fraction of averaged patients whose stratum's baseline may have ended.
_MAX_EXTRAPOLATED_FRACTION = 0.05
# A noisy curve has knots for at most this many patients × times, with a floor on the knot limit.
_MAX_EVALUATION_SIZE, _MIN_KNOT_LIMIT = 2_000_000, 250
_MAX_RAW_VALUE = 10


class BaselineHazard:
    """One period's cumulative sums by slot. A trailing 0 serves times before the first slot."""

    def __init__(self, likelihood: PartialLikelihood) -> None:
        data, strata, cells = likelihood.data, likelihood.strata, likelihood.strata.cells
        self.beta = likelihood.beta
        # Time weights cancel in the baseline, but not in the score.
        jump = (data.weight > 0) / likelihood.risk_sum
        hazard = strata.sum_cell_values(cells.z) * jump
        self.hazard = _accumulate_padded(strata, hazard)
        self.variance = _accumulate_padded(strata, strata.sum_cell_values(cells.z**2) * jump**2)
        self.variance[:-1] += _compute_competing_noise_variance(likelihood, jump, hazard)
        self.beta_gradient = np.empty((len(self.beta), len(strata) + 1))
        # This covariance is 0 without noise, so single precision suffices.
        self.score_covariance = np.empty_like(self.beta_gradient, np.float32)
        noise, slot_noise = (
            strata.broadcast_cells(cells.noise_variance),
            strata.sum_cell_values(cells.noise_variance),
        )
        for block in data.iter_covariate_blocks():
            mean = likelihood.compute_risk_set_mean(block)
            self.beta_gradient[block] = _accumulate_padded(strata, mean * hazard)
            weighted_deviation = np.array(
                [strata.sum_exits(column * noise) for column in data.x[block]]
            )
            weighted_deviation -= mean * slot_noise
            self.score_covariance[block] = _accumulate_padded(
                strata, weighted_deviation * (jump * data.weight)
            )


def _compute_competing_noise_variance(
    likelihood: PartialLikelihood, jump: Floats, hazard: Floats
) -> Floats | float:
    """Return the Fine-Gray baseline's variance from noise in the competing events.

    A record's competing Z lowers the baseline by w·(b(t) − b(Y)), where w is its risk over G(Y−).
    """
    if not (likelihood.fine_gray and likelihood.data.fine_gray):
        return 0.0
    strata, competing_z = likelihood.strata, compute_competing_z(likelihood.strata.cells)
    w = likelihood.risk / strata.broadcast_slots(likelihood.data.fine_gray.censoring_survival)
    b = strata.accumulate_forward(
        likelihood.fine_gray.censoring_survival * hazard / likelihood.risk_sum
    )
    competing_variance = strata.sum_exits(
        w * w * strata.broadcast_cells(competing_z * (competing_z - 1))
    )
    cross_covariance = (
        strata.sum_exits(w * strata.broadcast_cells(competing_z * strata.cells.z)) * jump
    )
    sums = strata.accumulate_forward(
        np.array(
            [
                competing_variance,
                competing_variance * b + cross_covariance,
                (competing_variance * b + 2 * cross_covariance) * b,
            ]
        )
    )
    variance: Floats = b * b * sums[0] - 2 * b * sums[1] + sums[2]
    return variance


def _accumulate_padded(strata: StratifiedRiskSet, values: Floats) -> Floats:
    return np.insert(strata.accumulate_forward(values.copy()), len(strata), 0, axis=-1)


class SurvivalPredictor:
    def __init__(
        self,
        likelihoods: Sequence[PartialLikelihood],
        scaling: ColumnScaling,
        min_at_risk: int,
    ) -> None:
        """A stratum's baseline ends where fewer than `min_at_risk` records are at risk."""
        self.strata, self.scaling = likelihoods[0].strata, scaling
        self.baselines = [BaselineHazard(likelihood) for likelihood in likelihoods]
        self.time, self.mean_risk = self.strata.time, likelihoods[0].risk.mean()
        self.is_supported = (
            self.strata.accumulate_forward((self.strata.at_risk < min_at_risk).astype(float)) == 0
        )
        self.beta = np.array([baseline.beta for baseline in self.baselines])
        # The last element is for unknown strata.
        self.last_supported_time = np.full(self.strata.stratum[-1] + 2, -np.inf)
        np.maximum.at(
            self.last_supported_time,
            self.strata.stratum[self.is_supported],
            self.time[self.is_supported],
        )
        if self.strata.pre_entry_slot is not None and not self.is_supported.any():
            raise EstimationError(
                f"Fewer than {min_at_risk} patients had entered by the first exit, so the baseline"
                " hazard is unreliable. Start later with `from_time`, or ask for hazard ratios"
                " alone."
            )

    def predict_mean(
        self, patients: Predictors, times: Floats, sandwich: SandwichVariance
    ) -> SurvivalPrediction:
        """Return the raw mean survival of `patients`."""
        is_reported = times <= self._find_end_time(patients)
        estimate, se = np.full((2, len(times)), np.nan)
        if is_reported.any():
            estimate[is_reported], se[is_reported] = self._compute_mean(
                patients, times[is_reported], sandwich
            )
        return SurvivalPrediction(estimate, se)

    def predict_intervals(
        self, patients: Predictors, times: Floats, sandwich: SandwichVariance, confidence: float
    ) -> Floats:
        """Return `RegressionFit.predict_intervals`, with the end and fit of an ordinary curve."""
        axis, variance, masked_increment = self._compute_noise_variance(patients)
        supported_count = int(axis.searchsorted(self._find_end_time(patients), side="right"))
        if not supported_count or variance[-1] < NEGLIGIBLE_VARIANCE:
            return self.predict_mean(patients, times, sandwich).compute_intervals(confidence)
        reported_count, fitted_count = count_curve_times(variance, supported_count)
        max_knots = max(_MAX_EVALUATION_SIZE // max(patients.x.shape), _MIN_KNOT_LIMIT)
        knots = IsotonicKnots.from_counts(
            variance, reported_count, fitted_count, min(max_knots, LAZY_LENGTH_THRESHOLD)
        )
        # Noise can make the baseline negative, and an extreme patient's survival then overflows.
        survival, se = np.nan_to_num(
            self._compute_mean(patients, axis[knots.fitted], sandwich), nan=_MAX_RAW_VALUE
        ).clip(max=_MAX_RAW_VALUE)
        reported, indices = slice(len(knots.reported)), find_last_at_or_before(axis, times)
        known = indices.clip(0, reported_count - 1)
        value = knots.fit_estimate(survival, False, known).clip(0, 1)
        lower, upper = (
            knots.fit_bound(bound.clip(0, 1), False, known)
            for bound in compute_log_bounds(
                survival[reported],
                se[reported],
                compute_normal_quantile(confidence),
                0.0,
                masked_increment[knots.reported],
            )
        )
        se = knots.interpolate(se[reported], known)
        series = np.array([value, se, np.minimum(lower, value), np.maximum(upper, value)])
        series[:, indices < 0] = np.c_[[1, 0, 1, 1]]
        series[:, times > axis[reported_count - 1]] = np.nan
        return series

    def _find_end_time(self, patients: Predictors) -> float:
        ends = np.sort(self.last_supported_time.take(patients.get_stratum_codes(), mode="clip"))
        return float(ends[int(_MAX_EXTRAPOLATED_FRACTION * len(ends))])

    def _compute_noise_variance(self, patients: Predictors) -> tuple[Floats, Floats, Floats]:
        """Return the exit times in the strata of `patients`, and two values for their mean curve.

        These are V, which depends on the clear fields only, and a masked event's hazard increment.
        """
        strata, codes = self.strata, patients.get_stratum_codes()
        fraction = np.bincount(codes, minlength=strata.stratum[-1] + 1)[strata.stratum] / len(codes)
        noise = strata.sum_cell_values(strata.cells.with_status(None).null_noise_variance)
        used, jump = fraction > 0, fraction / strata.at_risk
        axis, time_index = np.unique(self.time[used], return_inverse=True)
        variance, third_moment = (
            np.cumsum(np.bincount(time_index, (noise * jump**power)[used]), dtype=float)
            for power in (2, 3)
        )
        risk = compute_relative_risk(
            self.beta[0] @ self.scaling.apply(sample_records(patients.x).copy())
        )
        scale = compute_masking_fraction(strata.cells) * np.median(risk) / self.mean_risk
        return axis, variance, scale * third_moment / (variance + 1e-300)

    @np.errstate(all="ignore")  # An extreme patient's curve may overflow.
    def _compute_mean(
        self, patients: Predictors, times: Floats, sandwich: SandwichVariance
    ) -> tuple[Floats, Floats]:
        """The variance has terms for the baselines, the coefficients and patient sampling."""
        x, strata = patients.x, group_indices_by_code(patients.get_stratum_codes())
        patient_count = x.shape[1]
        total, squares, variance = np.zeros((3, len(times)))
        gradient, score_covariance = np.zeros((2, *self.beta.shape, len(times)))
        for stratum, rows in strata:
            check_cancellation()
            slots = self.strata.get_stratum_slots(stratum)
            elapsed_slots = np.searchsorted(self.time[slots], times, side="right")
            slot_index = np.where(elapsed_slots > 0, slots.start + elapsed_slots - 1, -1)
            hazards = np.array([baseline.hazard[slot_index] for baseline in self.baselines])
            sums = self._sum_survival(x, rows, hazards)
            total += sums[0]
            squares += sums[1]
            moments = sums[2:].reshape(len(hazards), -1, len(times))
            # The derivative of −Σ survival by each period's baseline.
            baseline_gradients = moments[:, 0]
            gradient += moments[:, 1:] * hazards[:, None]
            for period, (baseline, baseline_gradient) in enumerate(
                zip(self.baselines, baseline_gradients, strict=True)
            ):
                variance += baseline_gradient**2 * baseline.variance[slot_index]
                gradient[period] -= baseline_gradient * baseline.beta_gradient[:, slot_index]
                score_covariance[period] += (
                    baseline_gradient * baseline.score_covariance[:, slot_index]
                )
        variance += sandwich.propagate(np.vstack(gradient), np.vstack(score_covariance))
        variance += squares - total**2 / patient_count
        return total / patient_count, np.sqrt(variance.clip(0)) / patient_count

    def _sum_survival(self, x: Floats, rows: Ints, hazards: Floats) -> Floats:
        """For each column of `hazards`, sum S, S², and each period's r·S and r·x·S over `rows`."""
        chunks = [rows[c] for c in iter_slices(len(rows), max(hazards.shape[1], len(x)), 2**18)]
        interpolation = None
        if len(chunks) > 1 and len(hazards) == 1:
            max_predictor = max((self.beta @ self.scaling.apply(x[:, c])).max() for c in chunks)
            max_risk = compute_relative_risk(np.array([max_predictor])).item()
            hazards, interpolation = _select_hazard_nodes(hazards, max_risk)
        sums = np.zeros((2 + len(hazards) * (1 + len(x)), hazards.shape[1]))
        moments = sums[2:].reshape(len(hazards), 1 + len(x), -1)
        for chunk in chunks:
            check_cancellation()
            scaled = self.scaling.apply(x[:, chunk])
            risks = compute_relative_risk(self.beta @ scaled)
            survival = np.exp(np.dot(-risks.T, hazards))
            sums[0] += survival.sum(axis=0)
            sums[1] += np.einsum("it,it->t", survival, survival)
            moments[:, 0] += risks @ survival
            moments[:, 1:] += (risks[:, None] * scaled) @ survival
        return sums if interpolation is None else sums @ interpolation


def _select_hazard_nodes(hazards: Floats, max_risk: float) -> tuple[Floats, Floats | None]:
    """Return fewer baseline hazards, and the matrix that interpolates sums of exp(−r·H) from them.

    With a = `max_risk` × the range of H, the k-th Chebyshev coefficient of exp(−2r·H) is about
    exp(−k²/2a), so the error is at rounding level. Return `hazards` and None if that saves nothing.
    """
    low, width = hazards.min(), np.ptp(hazards)
    node_count = 8 * np.sqrt(max_risk * width) + 10
    # A negative hazard gives survival above 1, which would scale the rounding error.
    if not (width > 0 and node_count < hazards.shape[1] and low * max_risk > -1):
        return hazards, None
    nodes = chebyshev.chebpts1(int(node_count))
    at_nodes, at_hazards = (
        chebyshev.chebvander(u, len(nodes) - 1).T
        for u in (nodes, 2 * (hazards[0] - low) / width - 1)
    )
    return low + width * (1 + nodes[None]) / 2, np.linalg.solve(at_nodes, at_hazards)
