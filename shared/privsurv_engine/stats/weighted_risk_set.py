"""Weighted risk sets, and infinitesimal jackknife variances from influence functions."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from privsurv_engine.stats.cells import OutcomeCells
from privsurv_engine.stats.risk_set import EntryTimes
from privsurv_engine.stats.series import Series, accumulate_series, combine_series, sum_prefixes
from privsurv_shared import Floats, Ints
from privsurv_shared.grids import find_first_at_or_after

_MASKING_NOISE_VARIANCE = 0.05  # σ² at α ≈ 3. Below it, noise rarely masks an event.


@dataclass(frozen=True)
class LateEntry:
    """Per-record entry times, which the per-cell sums do not retain."""

    entries: EntryTimes
    cell: Ints  # Each record's cell index, in [0, cell_count).
    cell_count: int
    used_cells: Ints | slice  # The cells that the sums cover.
    time_count: int  # The number of distinct times in `used_cells`.
    entry_time_index: Ints  # Per distinct entry: its first time index at risk.
    weights: Floats | None = None  # None means unit weights.

    def sum_not_entered(self, weights: Floats | None) -> Floats:
        """At each time index, return the weight of the records that have not entered."""
        return _sum_suffixes_padded(self.sum_by_entry_index(self.entries.sum_by_entry(weights)))[
            1:-1
        ]

    def sum_by_entry_index(self, values: Floats) -> Floats:
        """Sum per-entry `values` by entry time index. The last bin follows the last time."""
        return np.bincount(self.entry_time_index, values, self.time_count + 1).astype(
            float, copy=False
        )

    @cached_property
    def squared_weights(self) -> Floats | None:
        return None if self.weights is None else self.weights**2


@dataclass(frozen=True)
class Influence:
    """The influence function of an estimate that is a cumulative sum over time.

    A record's influence at time t is its weight × (`at_exit` if it has exited by t, minus the
    increase in `compensator` over its time at risk).
    """

    at_exit: Floats  # For each cell.
    compensator: Floats  # For each time.


@dataclass(frozen=True)
class EventSums:
    """The risk table of one status: weighted sums over the exits at each time."""

    cells: OutcomeCells
    weight: Floats  # Σw in each cell.
    squared_weight: Floats  # Σw²
    at_risk: Floats

    @cached_property
    def sums(self) -> Floats:
        """Σw, Σw², ΣwZ and Σw²σ² over all the times."""
        noise = self.squared_weight @ self.cells.null_noise_variance
        return np.array(
            [self.weight.sum(), self.squared_weight.sum(), self.weighted_events.sum(), noise]
        )

    @cached_property
    def weighted_events(self) -> Floats:
        """ΣwZ"""
        return self.cells.sum_by_time(self.weight * self.cells.z)

    @cached_property
    def squared_weighted_events(self) -> Floats:
        """Σw²Z²"""
        return self.cells.sum_by_time(self.squared_weight * self.cells.z * self.cells.z)

    @cached_property
    def noise(self) -> Floats:
        """Σw²σ²/R², which does not depend on the reported statuses."""
        risk = np.maximum(self.at_risk, 1e-9)
        risk *= risk
        return np.divide(
            self.cells.sum_by_time(self.squared_weight * self.cells.null_noise_variance),
            risk,
            out=risk,
        )

    @cached_property
    def cumulative_noise(self) -> Floats:
        variance = sum_prefixes(self.noise)[1:]
        variance += 1e-300
        return variance

    def compute_mean_jump(self, weight: float) -> Series:
        """Return the hazard of an event of `weight`, as a noise-weighted mean up to each time."""
        return combine_series(
            lambda total, variance: weight * total / variance,
            accumulate_series(self._noise_over_risk),
            self.cumulative_noise,
        )

    @cached_property
    def masking_fraction(self) -> float:
        return compute_masking_fraction(self.cells)

    @cached_property
    def _noise_over_risk(self) -> Floats:
        risk = np.maximum(self.at_risk, 1e-9)
        return np.divide(self.noise, risk, out=risk)


@dataclass(frozen=True)
class WeightedRiskSet:
    """Record weights w, summed by exit cell. Every time has at least one exit."""

    cells: OutcomeCells
    total: Floats  # Σw
    squared_weight: Floats  # Σw²
    late: LateEntry | None = None
    typical_weight: float = 1.0  # Σw³ / Σw² over all records.

    @cached_property
    def at_risk(self) -> Floats:
        """R = Σw over the records at risk at each time."""
        remaining = self._remaining_weight[:-1]
        return remaining - self.late.sum_not_entered(self.late.weights) if self.late else remaining

    def count_at_risk(self, times: Floats) -> Floats:
        not_entered = (
            self.late.entries.sum_not_entered(times, self.late.weights) if self.late else 0
        )
        return self._remaining_weight[find_first_at_or_after(self.cells.times, times)] - not_entered

    def get_event_sums(self, cause: int | None = None) -> EventSums:
        """Return the sums for `cause`, or by default for the status of `cells`."""
        if cause is None:
            return self._default_event_sums
        return replace(self._default_event_sums, cells=self.cells.with_status(cause))

    def sum_residuals(
        self, events: EventSums, hazard_increment: Floats
    ) -> tuple[Floats | None, Floats]:
        """Return Σw²·(Z − dΛ) and Σw²·(Z − dΛ)² over each risk set, with Z = 0 for non-exits.

        With unit weights the first sum is 0 by the definition of dΛ, and None is returned for it.
        """
        if self.squared_weight is self.total:
            second = events.weighted_events * hazard_increment
            return None, np.subtract(events.squared_weighted_events, second, out=second)
        observed = self.cells.sum_by_time(self.squared_weight * events.cells.z)
        first = observed - self._remaining_squared_weight[:-1] * hazard_increment
        return first, events.squared_weighted_events - hazard_increment * (observed + first)

    def compute_influence(self, z: Floats, hazard_increment: Floats, gradient: Floats) -> Influence:
        """Return the influence function of a sum with derivative `gradient` in each event count."""
        return Influence(
            z * self.cells.broadcast_to_cells(gradient), np.cumsum(gradient * hazard_increment)
        )

    def compute_variance(self, influence: Influence) -> Floats:
        return self.compute_covariance(influence, influence)

    def compute_covariance(self, a: Influence, b: Influence) -> Floats:
        """At each time, sum the product of the influences `a` and `b` over the records."""
        cells = self.cells
        exit_influence_a = a.at_exit - cells.broadcast_to_cells(a.compensator)
        exit_influence_b = (
            exit_influence_a if b is a else b.at_exit - cells.broadcast_to_cells(b.compensator)
        )
        total = np.cumsum(
            cells.sum_by_time(self.squared_weight * exit_influence_a * exit_influence_b)
        )
        total += self._surviving_squared_weight * a.compensator * b.compensator
        if self.late:
            correction = self._compute_truncation_correction(self.late, a, b, exit_influence_b)
            total += (
                2 * correction
                if b is a
                else correction
                + self._compute_truncation_correction(self.late, b, a, exit_influence_a)
            )
        return total

    def compute_shifted_variance(self, a: Influence, b: Influence, factor: Floats) -> Floats:
        """Return the variance for the influence `a` − `factor` × `b`, with `factor` per time."""
        return self.compute_variance(a) - factor * (
            2 * self.compute_covariance(a, b) - factor * self.compute_variance(b)
        )

    @cached_property
    def _default_event_sums(self) -> EventSums:
        return EventSums(self.cells, self.total, self.squared_weight, self.at_risk)

    @cached_property
    def _remaining_weight(self) -> Floats:
        """Σw over the records that have not exited, entered or not, with a trailing 0."""
        return _sum_suffixes_padded(self.cells.sum_by_time(self.total))

    @cached_property
    def _remaining_squared_weight(self) -> Floats:
        return _sum_suffixes_padded(self.cells.sum_by_time(self.squared_weight))

    @cached_property
    def _surviving_squared_weight(self) -> Floats:
        """Σw² over the records that are at risk at each time and do not exit at it."""
        after_exit = self._remaining_squared_weight[1:]
        return (
            after_exit - self.late.sum_not_entered(self.late.squared_weights)
            if self.late
            else after_exit
        )

    def _compute_truncation_correction(
        self, late_entry: LateEntry, a: Influence, b: Influence, exit_influence: Floats
    ) -> Floats:
        """Return the covariance term that cancels the compensator of `a` before each entry.

        `exit_influence` is the influence on `b` of exited records, ignoring left truncation.
        """
        cells, entries = self.cells, late_entry.entries
        pre_entry_a, pre_entry_b = (
            np.append(0, influence.compensator)[late_entry.entry_time_index] for influence in (a, b)
        )
        pre_entry = pre_entry_a[entries.index]
        if late_entry.squared_weights is not None:
            pre_entry *= late_entry.squared_weights
        by_exit = np.bincount(late_entry.cell, pre_entry, late_entry.cell_count)[
            late_entry.used_cells
        ].astype(float, copy=False)
        by_entry = entries.sum_by_entry(late_entry.squared_weights) * pre_entry_a

        def accumulate_entries(values: Floats) -> Floats:
            return np.cumsum(late_entry.sum_by_entry_index(values)[:-1])

        exited = np.cumsum(cells.sum_by_time(by_exit * exit_influence))
        at_risk = accumulate_entries(by_entry) - np.cumsum(cells.sum_by_time(by_exit))
        correction: Floats = exited - at_risk * b.compensator
        return correction + accumulate_entries(by_entry * pre_entry_b) / 2


def compute_masking_fraction(cells: OutcomeCells) -> float:
    """Return 1 if noise often masks an event, and a value that tends to 0 without noise."""
    return min(float(cells.null_noise_variance.max()) / _MASKING_NOISE_VARIANCE, 1)


def to_standard_error(variance: Floats) -> Floats:
    """Return the square root of `variance`, clipping negative rounding error to 0."""
    return np.sqrt(np.maximum(variance, 0))


def _sum_suffixes_padded(values: Floats) -> Floats:
    """Return the reverse cumulative sum of `values`, with a trailing 0."""
    return np.ascontiguousarray(sum_prefixes(values[::-1])[::-1])
