"""The delta method for a cumulative series of a one-row life table, in linear time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from privsurv_engine.stats.life_table.table import LifeTable, compute_grouping_variances
from privsurv_shared import Floats


@dataclass(frozen=True)
class SeriesGradient:
    """The derivatives of a series at each interval's end t, by the counts of each interval k.

    They are Σⱼ `scales[j, t]`·`earlier[j, :, k]` for k < t, `current[:, t]` for k = t, and 0 for
    k > t. The axis of length 3 is by all events, by the risk set, and by the events of `cause`.
    """

    table: LifeTable
    cause: int | None
    scales: Floats
    earlier: Floats
    current: Floats

    def compute_covariance(self, other: SeriesGradient, variances: Floats) -> Floats:
        """Return the covariance with `other` at each t, for counts with these `variances`."""
        count = self.scales.shape[1]
        by_exit = np.delete(variances[0], -self.table.interval_count - 1).reshape(
            -1, self.table.interval_count
        )
        weights, later = by_exit[:, :count], _sum_earlier(by_exit.sum(0)[::-1])[::-1][:count]
        earlier, current = self._count_gradients
        other_earlier, other_current = other._count_gradients
        products = _sum_earlier(np.einsum("ick,jck,ck->ijk", earlier, other_earlier, weights))
        # A later exit is at risk in the same intervals up to t as a censoring at t's end.
        covariance: Floats = (
            np.einsum("it,jt,ijt->t", self.scales, other.scales, products)
            + (current * other_current * weights).sum(0)
            + current[-1] * other_current[-1] * later
        )
        return covariance

    def compute_variance(self, variances: Floats) -> Floats:
        return self.compute_covariance(self, variances).clip(0)

    def compute_grouping_variance(self, variances: Floats) -> Floats:
        """Return the allowance for rounded censorings, for a series with these `variances`."""
        errors = self.table.at_risk_errors[0, : len(variances)]
        earlier, current = self.earlier[:, 1] * errors, self.current[1] * errors
        products = _sum_earlier(earlier[:, None] * earlier)
        squares = np.einsum("it,jt,ijt->t", self.scales, self.scales, products) + current**2
        total = (np.abs(self.scales) * _sum_earlier(np.abs(earlier))).sum(0) + np.abs(current)
        return compute_grouping_variances(squares, total, variances)

    @cached_property
    def _count_gradients(self) -> tuple[Floats, Floats]:
        """`earlier` and `current` by each cause's events, and then by the censorings at the end."""
        exits = np.arange(1, self.table.cause_count + 2)
        is_event = exits < exits[-1]
        is_cause = is_event if self.cause is None else exits == self.cause
        conversion: Floats = np.c_[is_event, np.ones(len(exits)), is_cause]
        carried = _sum_earlier(self.earlier[:, 1])  # An exit is at risk in every earlier interval.
        return (
            conversion @ self.earlier + carried[:, None],
            conversion @ self.current + (self.scales * carried).sum(0),
        )


def _sum_earlier(values: Floats) -> Floats:
    """Return the exclusive cumulative sum along the last axis."""
    sums: Floats = np.cumulative_sum(values, axis=-1, include_initial=True)[..., :-1]
    return sums
