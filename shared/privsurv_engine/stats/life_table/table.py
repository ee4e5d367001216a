"""A life table's noisy counts, and the errors of estimates from them by the delta method."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np

from privsurv_engine.stats.cells import find_run_starts
from privsurv_engine.stats.estimate import EstimationError
from privsurv_engine.stats.intervals import compute_normal_quantile
from privsurv_engine.stats.life_table import competing_events
from privsurv_engine.stats.life_table.rounding_excess import compute_rounding_excess
from privsurv_shared import Bools, Floats, Ints
from privsurv_shared.analyses.advice import LOOSEN_FILTERS, WAIT_FOR_PATIENTS
from privsurv_shared.cancellation import check_cancellation

MAX_GRADIENT_ENTRIES = 30_000_000  # Estimates × counts in one array, which bounds memory.
COUNT_TOLERANCE = 1e-9
# An at-risk count is distinguishable from a value that is this many standard deviations away.
MIN_AT_RISK_Z_SCORE = 2
_NEGLIGIBLE_COUNT = 1e-3  # For an event count, and for a noise variance.
# A bias of this many standard errors lowers 95% coverage by 0.7 points, and needs no allowance.
_NEGLIGIBLE_BIAS = 0.25


@dataclass(frozen=True)
class LifeTable:
    """Each row has K event counts for each cause, then K + 1 censoring counts.

    An estimate's gradient holds its derivatives by the counts, in the shape of `counts`.
    """

    edges: Floats
    counts: Floats  # (rows, positions). Noise can make them negative.
    sampling: Floats  # Each count's estimated sampling variance: itself, unless it is weighted.
    noise: Floats  # Each count's noise variance.
    is_proportional: bool  # The censoring rule. Otherwise it is the nearest edge.
    residual_errors: Floats | None = None  # `at_risk_errors`, if the censorings are corrected.

    @property
    def interval_count(self) -> int:
        return len(self.edges) - 1

    @property
    def cause_count(self) -> int:
        return (int(self.counts.shape[1]) - 1) // self.interval_count - 1

    @property
    def has_noise(self) -> bool:
        return bool(self.noise.max() > _NEGLIGIBLE_COUNT)

    @property
    def variance_per_patient(self) -> float:
        """The weights' Σ w² / Σ w over the patients, which is 1 without weights."""
        sampling, total = self.sampling.sum(), self.counts.sum()
        return float(sampling / total) if min(sampling, total) > 0 else 1.0

    @property
    def nbytes(self) -> int:
        return 4 * self.counts.nbytes

    def compute_covariance(self, gradients: Floats, *, sampling: bool = True) -> Floats:
        """Return Σ (N + v)·g·gᵀ for `gradients` g, or the noise's part of it."""
        flat = gradients.reshape(len(gradients), -1)
        variance = np.maximum(self.sampling + self.noise, 0) if sampling else self.noise
        covariance: Floats = (flat * variance.ravel()) @ flat.T
        return covariance

    def compute_variances(self, gradients: Floats) -> tuple[Floats, Floats]:
        """Return each estimate's sampling variance and noise variance."""
        squares = gradients.reshape(len(gradients), self.counts.size) ** 2
        return (squares @ self.sampling.ravel()).clip(0), squares @ self.noise.ravel()

    def compute_standard_errors(self, gradients: Floats) -> Floats:
        """Include the allowance for rounding the censorings."""
        variances = np.add(*self.compute_variances(gradients))
        loadings = self.compute_grouping_loadings(gradients, variances)
        errors: Floats = np.sqrt(variances + np.vecdot(loadings, loadings))
        return errors

    def compute_grouping_loadings(self, gradients: Floats, variances: Floats) -> Floats:
        """Return L, the largest bias of each estimate from each interval's rounded censorings.

        Adding L·Lᵀ to the covariance allows for that bias. It cancels between rows with equal
        follow-up, and the part that is negligible beside `variances` is left out.
        """
        by_at_risk = np.diff(gradients[..., -self.interval_count - 1 :])
        loadings: Floats = np.einsum("erk,rk->ek", by_at_risk, self.at_risk_errors)
        squares = np.maximum(np.vecdot(loadings, loadings), 1e-300)
        excess = compute_grouping_variances(squares, np.abs(loadings).sum(1), variances)
        loadings *= np.sqrt(excess / squares)[:, None]
        return loadings

    def add_grouping_allowance(self, covariance: Floats, gradients: Floats) -> Floats:
        loadings = self.compute_grouping_loadings(gradients, np.diag(covariance))
        allowance: Floats = loadings @ loadings.T
        return covariance + allowance

    @cached_property
    def at_risk_errors(self) -> Floats:
        """Bound the error in each R that comes from counting censorings at edges: (rows, K).

        The nearest edge moves a censoring by up to half an interval.
        """
        if self.residual_errors is not None:
            return self.residual_errors
        first, last = self.count_edge_censorings()
        if self.is_proportional:
            return self.compute_excess(first, last, self.max_hazard_trends)
        # Most of the last count outlived the table, so it takes the previous edge's size.
        last[:, -1] = np.minimum(last[:, -1], first[:, -1])
        errors: Floats = np.maximum(first, last) / 2
        return errors

    @property
    def max_hazard_trends(self) -> Floats:
        """Each interval's trend for a hazard in proportion to time, the steepest that we assume."""
        return 2 * np.diff(self.edges) / (self.edges[:-1] + self.edges[1:])

    def compute_excess(self, first: Floats, last: Floats, trend: Floats | float) -> Floats:
        """Return `compute_rounding_excess` with this table's events and survivors."""
        events = self.count_events()
        return compute_rounding_excess(first, last, events, self.count_at_risk() - events, trend)

    def count_edge_censorings(self) -> tuple[Floats, Floats]:
        """Return the censorings at each interval's start and end, clipped at 0."""
        censored = self.counts[:, -self.interval_count - 1 :]
        return censored[:, :-1].clip(0), censored[:, 1:].clip(0)

    def count_events(self, cause: int | None = None, counts: Floats | None = None) -> Floats:
        """Return D for the one-based `cause`, or all causes: (rows, K).

        `counts` overrides the table's.
        """
        counts = self.counts if counts is None else counts
        by_cause = counts[:, : -self.interval_count - 1].reshape(
            -1, self.cause_count, self.interval_count
        )
        return by_cause.sum(1) if cause is None else by_cause[:, cause - 1]

    def count_at_risk(self, cause: int | None = None, counts: Floats | None = None) -> Floats:
        """Return R: an interval's events plus every count at or after its end.

        A competing event counts for part of its interval in the R of `cause`.
        """
        counts = self.counts if counts is None else counts
        events = self.count_events(None, counts)
        exits = events + counts[:, -self.interval_count :]
        at_risk = exits[:, ::-1].cumsum(1)[:, ::-1]
        if cause is None:
            return at_risk
        return at_risk - competing_events.compute_removed_at_risk(self.stack_exits(cause))

    def stack_exits(self, cause: int) -> Floats:
        """Return each interval's events of `cause`, competing events and survivors."""
        own, events = self.count_events(cause), self.count_events()
        return np.array([own, events - own, self.count_at_risk() - events])

    def compute_gradients(
        self, event_gradient: Floats, at_risk_gradient: Floats, cause: int | None = None
    ) -> Floats:
        """Convert derivatives by D and by R, each (…, rows, K), into derivatives by the counts."""
        own, competing = event_gradient, event_gradient
        if cause is not None:
            slopes = competing_events.differentiate_removed_at_risk(self.stack_exits(cause))
            own = event_gradient + at_risk_gradient * (slopes[2] - slopes[0])
            competing = at_risk_gradient * (slopes[2] - slopes[1])
            at_risk_gradient = at_risk_gradient * (1 - slopes[2])
        survivor_gradient = at_risk_gradient.cumsum(-1)
        by_cause = [
            survivor_gradient + (own if cause in (None, cause_code) else competing)
            for cause_code in range(1, self.cause_count + 1)
        ]
        return np.concatenate(
            [*by_cause, np.zeros_like(survivor_gradient[..., :1]), survivor_gradient], axis=-1
        )

    def mark_supported_intervals(self, least: float) -> Bools:
        """Mark the leading intervals whose R is at least `least` and significantly above 0."""
        threshold = np.maximum(least, self._compute_at_risk_margins()) - COUNT_TOLERANCE
        is_supported: Bools = np.logical_and.accumulate(self.count_at_risk() >= threshold, axis=1)
        return is_supported

    def count_reportable_intervals(self, min_at_risk: int) -> int:
        """Count a one-row table's intervals until R is significantly below `min_at_risk`."""
        upper = self.count_at_risk() + self._compute_at_risk_margins()
        return int(np.logical_and.accumulate(upper[0] >= min_at_risk - COUNT_TOLERANCE).sum())

    def _compute_at_risk_margins(self) -> Floats:
        return MIN_AT_RISK_Z_SCORE * np.sqrt(self.count_at_risk(counts=self.noise))

    def sum_rows(self, group: Ints) -> Self:
        """Sum the rows by zero-based `group`. Rows with group −1 are dropped."""
        return self._remap_counts(group, np.arange(self.counts.shape[1]), self.edges)

    def drop_intervals(self, count: int) -> Self:
        """Return the table of the patients who reach the edge with index `count`."""
        k = self.interval_count
        kept = np.r_[np.tile(np.arange(k), self.cause_count), np.arange(k + 1)] >= count
        counts, sampling, noise = (v[:, kept] for v in (self.counts, self.sampling, self.noise))
        errors = None if self.residual_errors is None else self.residual_errors[:, count:]
        return type(self)(self.edges[count:], counts, sampling, noise, self.is_proportional, errors)

    def swap_events_and_censorings(self) -> Self:
        """Swap the events and censorings of a one-row table, for the reverse Kaplan-Meier estimate.

        An edge's censorings are taken to lie between the midpoints of its two adjacent intervals.
        """
        k = self.interval_count
        events = k + 1 + np.tile(np.arange(k), self.cause_count)
        midpoints = np.r_[0, (self.edges[:-1] + self.edges[1:]) / 2]
        return self._remap_counts(np.zeros(1, int), np.r_[events, np.arange(k), 2 * k], midpoints)

    def _remap_counts(self, new_row: Ints, new_position: Ints, edges: Floats) -> Self:
        """Add each count into the row `new_row[row]` at `new_position[position]`."""
        rows = np.flatnonzero(new_row >= 0)
        row_count, position_count = int(new_row.max()) + 1, int(new_position.max()) + 1
        target = (new_row[rows, None].astype(np.int64) * position_count + new_position).ravel()
        counts, sampling, noise = (
            np.bincount(target, values[rows].ravel(), row_count * position_count)
            .astype(float)
            .reshape(-1, position_count)
            for values in (self.counts, self.sampling, self.noise)
        )
        return type(self)(edges, counts, sampling, noise, self.is_proportional)


def compute_grouping_variances(squares: Floats, total: Floats, variances: Floats) -> Floats:
    """Return the allowance for biases with this sum of `squares` and absolute `total`."""
    # A 95% interval never needs to grow by more than the sum of the biases.
    widest = np.sqrt(variances) + total / compute_normal_quantile(0.95)
    excess: Floats = np.minimum(squares - _NEGLIGIBLE_BIAS**2 * variances, widest**2 - variances)
    return excess.clip(0)


def find_distinct_rows(*columns: Floats | Ints) -> tuple[Ints, Ints]:
    """Group rows that are equal in all `columns`. Return the first rows and each row's group."""
    keys, key_count = np.zeros(columns[0].shape[-1], np.int64), 1
    for column in chain.from_iterable(map(np.atleast_2d, columns)):
        check_cancellation()
        values = np.unique(column)
        if key_count * len(values) > 2**62:
            distinct_keys, keys = np.unique(keys, return_inverse=True)
            key_count = len(distinct_keys)
        keys = keys * len(values) + values.searchsorted(column)
        key_count *= len(values)
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    return first, group


def sum_by_group(group: Ints, values: Floats) -> Floats:
    """Sum `values` by `group` along axis −2. No group may be empty."""
    order = np.argsort(group, stable=True)
    return np.add.reduceat(values[..., order, :], find_run_starts(group[order]), axis=-2)


def require_events(table: LifeTable, cause: int | None) -> None:
    """Raise only if events and noise are both negligible: noise can make the count negative."""
    if (
        max(table.count_events(cause).sum(), table.count_events(cause, table.noise).sum())
        < _NEGLIGIBLE_COUNT
    ):
        raise EstimationError(
            "There is nothing to estimate: these patients show no events.",
            advice=[LOOSEN_FILTERS, WAIT_FOR_PATIENTS],
        )


def require_gradient_size(entry_count: int, remedy: str) -> None:
    if entry_count > MAX_GRADIENT_ENTRIES:
        raise EstimationError(
            f"The query is too large: estimates × counts is {entry_count:,}, and the limit"
            f" is {MAX_GRADIENT_ENTRIES:,}.",
            advice=[remedy],
        )
