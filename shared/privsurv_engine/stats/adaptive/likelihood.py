"""The exact likelihood of the released records, given the log hazards in each bin.

In each gap, a patient at risk has the event with probability 1 − exp(−event hazard × gap), and
otherwise is censored with probability 1 − exp(−censoring hazard × gap). This is the Kaplan-Meier
convention for ties, and it tends to the continuous model as the gaps shrink. The likelihood
factorizes into the noise-free exits and each exit's randomized status.
"""

from functools import cached_property

import numpy as np

from privsurv_engine.stats.adaptive.exposure_table import ExposureTable, sum_by_flat_index
from privsurv_shared import Floats

_PROBABILITY_EPSILON = 1e-10  # Keeps probabilities strictly between 0 and 1.


def compute_gap_hazard(log_hazard: Floats, gap: Floats) -> Floats:
    """Return the hazard integrated over one gap, clipped to prevent overflow and underflow."""
    hazard: Floats = np.exp((log_hazard + np.log(gap)).clip(-60, 5))
    return hazard


class JointLikelihood:
    """The likelihood at `log_hazards` of shape (2, rows, time bins): event, then censoring."""

    def __init__(self, table: ExposureTable, log_hazards: Floats) -> None:
        self._table = table
        self._hazards = compute_gap_hazard(log_hazards, table.timeline.gap)
        self._total = self._hazards.sum(axis=0)
        self._gaps_survived = table.exposure / table.timeline.gap
        self._exit_probability = -np.expm1(-self._total)

        statuses = table.statuses
        self._event, self._censoring = self._hazards.reshape(2, -1)[:, statuses.flat_index]
        event_probability = (
            -np.expm1(-self._event) / self._exit_probability.ravel()[statuses.flat_index]
        )
        self._event_probability = event_probability.clip(
            _PROBABILITY_EPSILON, 1 - _PROBABILITY_EPSILON
        )
        self._reported_event_probability = 0.5 + statuses.signal * (self._event_probability - 0.5)

    @cached_property
    def log(self) -> float:
        table, statuses = self._table, self._table.statuses
        exits = np.sum(
            table.exits * np.log(self._exit_probability) - self._gaps_survived * self._total
        )
        return float(
            exits
            + statuses.ones @ np.log(self._reported_event_probability)
            + statuses.zeros @ np.log1p(-self._reported_event_probability)
        )

    @cached_property
    def derivatives(self) -> tuple[Floats, Floats]:
        """The score (2, rows, bins) and the Fisher information (2, 2, rows, bins).

        Unlike the observed information, the Fisher information is always positive semidefinite.
        """
        table, statuses, hazards = self._table, self._table.statuses, self._hazards
        survival_odds = np.exp(-self._total) / self._exit_probability
        score = hazards * (table.exits * survival_odds - self._gaps_survived)
        trials = self._gaps_survived + table.exits
        information = hazards[:, None] * hazards * (trials * survival_odds)

        # The derivative of P(reported event) by each log hazard, through the event's log odds.
        gradient = (
            statuses.signal * self._event_probability * (1 - self._event_probability)
        ) * np.array(
            [-self._event / np.expm1(-self._event), -self._censoring / np.expm1(self._censoring)]
        )
        residual = statuses.ones / self._reported_event_probability - statuses.zeros / (
            1 - self._reported_event_probability
        )
        precision = (statuses.ones + statuses.zeros) / (
            self._reported_event_probability * (1 - self._reported_event_probability)
        )
        for i in range(2):
            score[i] += self._sum_by_bin(gradient[i] * residual)
            for j in range(2):
                information[i, j] += self._sum_by_bin(gradient[i] * gradient[j] * precision)
        return score, information

    def _sum_by_bin(self, values: Floats) -> Floats:
        return sum_by_flat_index(self._table.statuses.flat_index, values, self._total.shape)
