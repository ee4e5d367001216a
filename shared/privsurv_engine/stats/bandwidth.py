"""Bandwidth selection by cross-validation on released records, which has no privacy cost.

Records are binned once. Each fold's survival curves are scored against pseudo-outcomes whose mean
approximates the true survival. Sums are kept per (fold, covariate bin) pair.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from privsurv_engine.stats.cells import OutcomeCells, find_run_starts, sum_suffixes
from privsurv_engine.stats.kernel import KERNELS, get_support_radius
from privsurv_shared import Floats, Ints
from privsurv_shared.analyses.curves import Kernel
from privsurv_shared.cancellation import check_cancellation

_FOLD_COUNT = 10
_TIME_BIN_COUNT = 30
_CANDIDATE_COUNT = 14
_MIN_NEIGHBOR_COUNT = 10
_BINS_BY_COVARIATE_COUNT = {1: 64, 2: 20, 3: 10}  # Bins per covariate.


@dataclass(frozen=True)
class BandwidthSearch:
    bandwidths: Floats  # (candidate, covariate), from narrow to wide.
    error: Floats  # Mean squared error of survival, minus its minimum.

    @property
    def best(self) -> int:
        return int(np.flatnonzero(self.error <= 1e-15)[-1])

    @property
    def is_at_limit(self) -> bool:
        return len(self.error) > 2 and self.best in (0, len(self.error) - 1)


def compute_robust_range(sorted_values: Floats) -> float:
    """Estimate the range of `sorted_values`, ignoring outliers."""
    low, high = _find_trimmed_bounds(sorted_values)
    return (high - low) / 0.98 or float(sorted_values[-1] - sorted_values[0]) or 1.0


def search_bandwidths(
    cells: OutcomeCells,
    cell: Ints,
    x: Sequence[Floats],
    fixed: Sequence[float | None],
    kernel: Kernel,
) -> BandwidthSearch:
    """Score a grid of multipliers of each covariate's range, unless its bandwidth is `fixed`."""
    count = cells.sum_by_cell(cell)
    effective_size = float(count @ cells.efficiency)
    rate = effective_size ** (-1 / (4 + len(x)))
    min_multiplier = min(0.04, 0.2 * rate) if len(x) == 1 else 1 / _BINS_BY_COVARIATE_COUNT[len(x)]
    bin_count = (
        max(_BINS_BY_COVARIATE_COUNT[len(x)], min(round(2.5 / min_multiplier), 160))
        if len(x) == 1
        else _BINS_BY_COVARIATE_COUNT[len(x)]
    )
    axes = [_BinnedCovariate.from_values(values, bin_count) for values in x]
    folds = _FoldTables.from_records(cells, cell, count, axes)
    risk, events = folds.held_out

    def fit_training(bandwidths: Floats) -> tuple[Floats, Floats]:
        """Return each pair's at-risk counts and hazard increments, from the training folds."""
        weights = [
            axis.compute_weights(h, kernel) for axis, h in zip(axes, bandwidths, strict=True)
        ]
        local_risk, local_events = folds.smooth_training(weights)
        return local_risk, np.minimum(local_events / np.maximum(local_risk, 1e-12), 1)

    pilot_risk, pilot_increment = fit_training(np.array([2.34 * axis.sd * rate for axis in axes]))
    surviving_fraction = pilot_risk / np.maximum(pilot_risk[0], 1e-12) * (1 - pilot_increment)
    residual_sum = np.cumsum(
        (events - risk * pilot_increment) / np.maximum(surviving_fraction, 0.05), axis=0
    )
    # An isolated record has an unstable pseudo-outcome.
    is_scored = pilot_risk[0] >= _MIN_NEIGHBOR_COUNT
    patients = risk[0] * is_scored
    # Summed over each bin.
    pseudo_outcomes = _compute_survival(pilot_increment) * (patients - residual_sum * is_scored)

    def compute_loss(bandwidths: Floats) -> float:
        check_cancellation()
        curve = _compute_survival(fit_training(bandwidths)[1])
        return float(
            np.vdot(curve, patients * curve - 2 * pseudo_outcomes) / (len(cell) * len(risk))
        )

    multipliers = np.geomspace(min_multiplier, 1, _CANDIDATE_COUNT)
    columns = [axis.list_candidates(multipliers, h) for axis, h in zip(axes, fixed, strict=True)]
    candidates = np.unique(np.column_stack(columns), axis=0)
    losses = np.array([compute_loss(candidate) for candidate in candidates])
    return BandwidthSearch(candidates, losses - losses.min())


@dataclass(frozen=True)
class _BinnedCovariate:
    """One binned covariate."""

    bin_index: Ints
    centers: Floats
    robust_range: float
    sd: float
    median_spacing: float  # Between distinct values. A much narrower window could be empty.

    @classmethod
    def from_values(cls, values: Floats, bin_count: int) -> _BinnedCovariate:
        is_sorted = not (values[1:] < values[:-1]).any()
        sorted_values = values if is_sorted else np.sort(values)
        distinct = sorted_values[find_run_starts(sorted_values)]
        knots = sorted_values[np.linspace(0, len(sorted_values) - 1, 1001).astype(int)]
        low, high = _find_trimmed_bounds(sorted_values)
        if len(distinct) <= bin_count:
            edges = distinct
        else:
            # Average equal-frequency and equal-width binning, which also suits skewed covariates.
            rank = np.linspace(0, 1, 1001) + (knots.clip(low, high) - low) / (high - low or 1)
            inner = knots[
                np.searchsorted(rank, np.linspace(0, rank[-1], bin_count, endpoint=False))
            ]
            margin = 0.05 * (high - low)  # Keeps outliers out of the outer bins' centers.
            edges = np.unique([*inner, max(low - margin, sorted_values[0]), high + margin])
        inner_edges: Floats = edges[edges <= sorted_values[-1]]
        starts = np.unique(sorted_values.searchsorted(inner_edges))
        sizes = np.diff(starts, append=len(sorted_values))
        return cls(
            bin_index=np.repeat(np.arange(len(starts)), sizes)
            if is_sorted
            else np.searchsorted(sorted_values[starts[1:]], values, side="right"),
            centers=np.add.reduceat(sorted_values, starts) / sizes,
            robust_range=compute_robust_range(sorted_values),
            sd=float(knots.clip(low, high).std()) or compute_robust_range(sorted_values),
            median_spacing=float(np.median(np.diff(distinct[:10_000])))
            if len(distinct) > 1
            else 0.0,
        )

    def list_candidates(self, multipliers: Floats, fixed: float | None) -> list[float]:
        widths = np.maximum(
            multipliers * self.robust_range, 0.99 * min(self.median_spacing, self.robust_range)
        )
        return [fixed or float(f"{width:.3g}") for width in widths]

    def compute_weights(self, bandwidth: float, kernel: Kernel) -> Floats:
        u = (self.centers[:, None] - self.centers) / bandwidth
        return np.where(np.abs(u) <= get_support_radius(kernel), KERNELS[kernel](u.clip(-1, 1)), 0)


def _find_trimmed_bounds(sorted_values: Floats) -> tuple[float, float]:
    """Return the 1st and 99th percentiles, limited by fences around the central 90%."""
    outer, inner = (
        sorted_values[[k, -1 - k]] for k in (len(sorted_values) // 100, len(sorted_values) // 20)
    )
    fence = 2 * (inner[1] - inner[0]) or np.inf
    first, stop = np.searchsorted(sorted_values, [inner[0] - fence, inner[1] + fence])
    return float(max(outer[0], sorted_values[first])), float(
        min(outer[1], sorted_values[max(stop, 1) - 1])
    )


@dataclass(frozen=True)
class _FoldTables:
    """At-risk counts and sums of Z, up to the 80th percentile of the exit times."""

    held_out: Floats  # (2, time bin, pair), for the non-empty pairs.
    training: Floats  # Summed over the other folds: (fold, covariate bin, 2 × time bin).
    occupied_bins: list[Ints]  # The non-empty bins of each fold.

    @classmethod
    def from_records(
        cls, cells: OutcomeCells, cell: Ints, count: Floats, axes: Sequence[_BinnedCovariate]
    ) -> _FoldTables:
        quantile_levels = np.linspace(0, 0.8, _TIME_BIN_COUNT + 1)[1:]
        ends = np.unique(cells.time[np.searchsorted(np.cumsum(count), quantile_levels * len(cell))])
        time_bin_count, bin_count = len(ends) + 1, math.prod(len(axis.centers) for axis in axes)
        key = ((cells.z > 0) * time_bin_count + np.searchsorted(ends, cells.time))[cell]
        for axis in axes:
            key *= len(axis.centers)
            key += axis.bin_index
        exits = np.bincount(key)
        keys = np.flatnonzero(exits)
        mean_z = np.bincount(key, cells.z[cell])[keys] / exits[keys]

        # A multinomial split of each count equals random fold assignment, and does not depend on
        # the order of the records.
        fold_counts = np.random.default_rng(0).multinomial(
            exits[keys], np.full(_FOLD_COUNT, 1 / _FOLD_COUNT)
        )
        key_index, fold = np.nonzero(fold_counts)
        time, bin_index = np.divmod(keys[key_index] % (time_bin_count * bin_count), bin_count)
        is_occupied = np.zeros((_FOLD_COUNT, bin_count), dtype=bool)
        is_occupied[fold, bin_index] = True
        pair_count = int(is_occupied.sum())
        flat_index = time * pair_count + is_occupied.cumsum()[fold * bin_count + bin_index] - 1
        exit_counts, events = (
            np.bincount(
                flat_index, fold_counts[key_index, fold] * weight, time_bin_count * pair_count
            ).astype(float, copy=False)
            for weight in (1.0, mean_z[key_index])
        )
        held_out = np.reshape([exit_counts, events], (2, time_bin_count, pair_count))
        held_out[0] = sum_suffixes(held_out[0], axis=0)
        held_out = held_out[:, :-1]
        training = np.zeros((_FOLD_COUNT, bin_count, 2 * len(ends)))
        training[is_occupied] = held_out.reshape(-1, pair_count).T
        np.subtract(training.sum(axis=0), training, out=training)
        return cls(held_out, training, [np.flatnonzero(row) for row in is_occupied])

    def smooth_training(self, weights: Sequence[Floats]) -> Floats:
        """Return each pair's kernel-weighted training sums, given bin-to-bin `weights`."""
        parts = []
        # One fold's table fits in the CPU cache.
        for table, occupied in zip(self.training, self.occupied_bins, strict=True):
            leading_size = 1
            for weight in weights:
                table = weight @ table.reshape(leading_size, len(weight), -1)
                leading_size *= len(weight)
            parts.append(table.reshape(leading_size, -1)[occupied])
        return np.ascontiguousarray(np.concatenate(parts).T).reshape(self.held_out.shape)


def _compute_survival(increment: Floats) -> Floats:
    survival = 1 - increment
    for step in range(1, len(survival)):  # Much faster than `cumprod` on axis 0.
        survival[step] *= survival[step - 1]
    return survival.clip(0, 1, out=survival)
