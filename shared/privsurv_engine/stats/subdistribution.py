"""Fine-Gray risk sets, which retain records with a competing event, and Gray's test.

A record remains after its exit time Y with weight Z_other × G(u−)/G(Y−), where G is the censoring
survival function.
"""

from dataclasses import dataclass

import numpy as np

from privsurv_engine.stats.cells import CENSORED, OutcomeCells
from privsurv_engine.stats.estimate import EstimationError
from privsurv_engine.stats.regression import GroupComparison
from privsurv_engine.stats.risk_set import RiskSet
from privsurv_engine.stats.strata import StratifiedRiskSet, group_indices_by_code
from privsurv_shared import Floats, Ints
from privsurv_shared.cancellation import check_cancellation

MAX_GRAY_TABLE_SIZE = 10_000_000  # Groups × slots. The test allocates several arrays of this size.


def compute_competing_z(cells: OutcomeCells) -> Floats:
    """Return Z for all causes other than the status of `cells`."""
    return cells.compute_z(None) - cells.z


@dataclass(frozen=True)
class CensoringCurve:
    """The Kaplan-Meier estimate of censoring in each stratum. At a tie, events come first."""

    at_risk: Floats  # The number at risk of censoring at each slot.
    survival: Floats  # G just before each slot.

    @classmethod
    def from_strata(cls, strata: StratifiedRiskSet) -> CensoringCurve:
        # A last slot's factor is never used.
        survivors = np.maximum(strata.at_risk - strata.exit_counts, 1)
        # Noise can make the estimated censorings negative enough to empty a small risk set.
        at_risk = np.maximum(
            survivors + strata.sum_cell_values(strata.cells.compute_z(CENSORED)), survivors / 2
        )
        log_increments = np.log(survivors / at_risk)
        return cls(
            at_risk, np.exp(strata.accumulate_forward(log_increments.copy()) - log_increments)
        )


def compare_groups(
    risk_set: RiskSet, group: Ints, group_count: int, stratum: Ints | None
) -> GroupComparison:
    """Run Gray's test of equal cumulative incidence, with a censoring curve for each group."""
    pooled = StratifiedRiskSet(risk_set, stratum)
    if group_count * len(pooled) > MAX_GRAY_TABLE_SIZE:
        raise EstimationError(
            f"This test is too large: the limit is {MAX_GRAY_TABLE_SIZE:,} for groups ×"
            " the strata's distinct times. Use fewer groups or strata."
        )
    gray_groups = [
        _GrayGroup(
            code,
            StratifiedRiskSet(risk_set[rows], None if stratum is None else stratum[rows]),
            pooled,
        )
        for code, rows in group_indices_by_code(group)
    ]
    risk_fraction = np.zeros((group_count, len(pooled)))
    for gray_group in gray_groups:
        check_cancellation()
        risk_fraction[gray_group.code] = gray_group.get_pooled_weights(pooled)
    total = risk_fraction.sum(axis=0)
    risk_fraction /= total
    hazard = pooled.sum_cell_values(pooled.cells.z) / total
    cumulative = pooled.accumulate_forward(risk_fraction * hazard)

    observed, expected, variance = (
        np.zeros(group_count),
        np.zeros(group_count),
        np.zeros((group_count, group_count)),
    )
    for gray_group in gray_groups:
        check_cancellation()
        observed[gray_group.code] = gray_group.events.sum()
        expected[gray_group.code] = risk_fraction[gray_group.code] @ (total * hazard)
        variance += gray_group.compute_variance(risk_fraction, cumulative, hazard)
    return GroupComparison(observed, expected, variance)


class _GrayGroup:
    """One group's records. Its risk set weight changes only at its own slots."""

    def __init__(self, code: int, strata: StratifiedRiskSet, pooled: StratifiedRiskSet) -> None:
        self.code, self.strata = code, strata
        self.pooled_slot = np.searchsorted(pooled.keys, strata.keys)
        self.events = strata.sum_cell_values(strata.cells.z)
        self.competing_events = strata.sum_cell_values(compute_competing_z(strata.cells))
        self.censoring = CensoringCurve.from_strata(strata)
        censoring_survival = self.censoring.survival
        self.retained_weight = strata.accumulate_forward(self.competing_events / censoring_survival)
        retained = self.retained_weight * censoring_survival - self.competing_events
        # Noise can make the retained weight negative, so bound the risk set below.
        self.weight = np.maximum(strata.at_risk + retained, strata.at_risk / 2)

    def get_pooled_weights(self, pooled: StratifiedRiskSet) -> Floats:
        next_slot = np.searchsorted(self.pooled_slot, np.arange(len(pooled)))
        is_present = np.concatenate([self.strata.stratum, [-1]])[next_slot] == pooled.stratum
        return np.where(is_present, np.append(self.weight, 0)[next_slot], 0)

    def compute_variance(self, risk_fraction: Floats, cumulative: Floats, hazard: Floats) -> Floats:
        """Return this group's contribution to the covariance of observed minus expected events."""
        strata, censoring_survival = self.strata, self.censoring.survival
        # Per group: the pooled hazard since the previous slot, weighted by `risk_fraction`.
        cumulative_at_slot = cumulative[:, self.pooled_slot]
        steps = np.diff(cumulative_at_slot, prepend=0)
        steps[:, strata.first_slot] = cumulative_at_slot[:, strata.first_slot]
        expected = steps.sum(axis=0) * self.weight
        # The derivative of the scores by the weight that is retained after a slot.
        steps[self.code] -= steps.sum(axis=0)
        steps *= censoring_survival
        later_sum = strata.accumulate_backward(steps.copy()) - steps
        # An uncensored record raises G, and hence the weight of all retained records.
        censoring_gradient = later_sum * (self.retained_weight / self.censoring.at_risk)
        event_gradient = censoring_gradient - risk_fraction[:, self.pooled_slot]
        event_gradient[self.code] += 1
        competing_gradient = censoring_gradient + later_sum / censoring_survival

        # The variances of the event and competing counts under the null hypothesis.
        z, competing_z = strata.cells.z, compute_competing_z(strata.cells)
        tied = (hazard[self.pooled_slot] * self.weight / strata.at_risk).clip(0, 1) * (
            strata.exit_counts > 1
        )
        squares = strata.sum_cell_values(competing_z * competing_z)
        event_variance = expected * (1 - tied) + strata.sum_cell_values(strata.cells.noise_variance)
        competing_variance = squares - (self.competing_events**2 - squares) / np.maximum(
            strata.at_risk - 1, 1
        )
        cross_covariance = strata.sum_cell_values(z * competing_z) - tied * self.competing_events
        variance: Floats = (
            event_gradient * event_variance + competing_gradient * cross_covariance
        ) @ event_gradient.T
        variance += (
            event_gradient * cross_covariance + competing_gradient * competing_variance
        ) @ competing_gradient.T
        return variance
