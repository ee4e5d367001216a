"""The sufficient statistics of the adaptive fit: a table of covariate bins by time bins."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from privsurv_engine.stats.adaptive.families import BinnedVariable
from privsurv_engine.stats.adaptive.robust_scale import RobustScale
from privsurv_engine.stats.adaptive.time_bins import TimeBins, bin_times
from privsurv_engine.stats.cells import OutcomeCells, find_run_starts, sum_suffixes
from privsurv_shared import Floats, Ints

_BINS_BY_COVARIATE_COUNT = {1: 60, 2: 18, 3: 9}  # Bins per covariate.


@dataclass(frozen=True)
class StatusCounts:
    """Counts of reported statuses, pooled by table bin and by approximately equal α."""

    flat_index: Ints  # An index into the flattened table.
    ones: Floats
    zeros: Floats
    signal: Floats  # The mean of 1 − 2q.


@dataclass(frozen=True)
class ExposureTable:
    timeline: TimeBins
    covariates: list[BinnedVariable]
    points: Floats  # (rows, covariates): the non-empty combinations of bin centers.
    exits: Floats  # (rows, time bins)
    exposure: Floats  # (rows, time bins): person-time at risk, excluding the exit gap.
    statuses: StatusCounts

    @cached_property
    def intercept(self) -> float:
        """The log of half the crude exit rate: the initial value of both log hazards."""
        at_risk = self.exposure + self.exits * self.timeline.gap
        return float(np.log(self.exits.sum() / at_risk.sum() / 2))


def tabulate(cells: OutcomeCells, cell: Ints, x: Sequence[Floats]) -> ExposureTable:
    covariates, points, row = _bin_covariates(x, len(cell))
    record_counts = cells.sum_by_cell(cell)
    occupied = np.flatnonzero(record_counts)
    timeline, partial_exposure = bin_times(cells[occupied], record_counts[occupied])

    # Sorting makes every later sum bitwise independent of the order of the records.
    keys, count = np.unique(row * len(cells) + cell, return_counts=True)
    row, cell = np.divmod(keys, len(cells))
    cells, cell = cells[occupied], (np.cumsum(record_counts > 0) - 1)[cell]
    shape = len(points), len(timeline.width)
    flat_index = row * shape[1] + timeline.find_bins(cells.time)[cell]

    exits = sum_by_flat_index(flat_index, count, shape)
    exposure = (sum_suffixes(exits) - exits) * timeline.width
    exposure += sum_by_flat_index(flat_index, count * partial_exposure[cell], shape)
    return ExposureTable(
        timeline,
        covariates,
        points,
        exits,
        exposure,
        _count_statuses(cells, cell, flat_index, count),
    )


def sum_by_flat_index(flat_index: Ints, values: Floats | Ints, shape: tuple[int, ...]) -> Floats:
    """Sum `values` by `flat_index` into an array of `shape`."""
    return np.bincount(flat_index, values, prod(shape)).reshape(shape).astype(float, copy=False)


def _bin_covariates(
    x: Sequence[Floats], record_count: int
) -> tuple[list[BinnedVariable], Floats, Ints]:
    """Return the binned covariates, the table's points, and each record's row index."""
    covariates = []
    code = np.zeros(record_count, dtype=np.int64)
    for column in x:
        distinct, counts = np.unique(column, return_counts=True)
        values = distinct.astype(float)
        axis = RobustScale.from_values(values, counts)
        starts = find_run_starts(axis.assign_bins(values, _BINS_BY_COVARIATE_COUNT[len(x)]))
        sizes = np.add.reduceat(counts, starts)
        centers = np.add.reduceat(values * counts, starts) / sizes
        covariates.append(BinnedVariable(axis, centers, sizes / record_count))
        code = code * len(starts) + np.searchsorted(distinct[starts[1:]], column, side="right")
    occupied = np.bincount(code) > 0
    points = np.empty((occupied.sum(), len(x)))
    rest = np.flatnonzero(occupied)
    for j in reversed(range(len(x))):
        rest, bins = np.divmod(rest, len(covariates[j].centers))
        points[:, j] = covariates[j].centers[bins]
    return covariates, points, (np.cumsum(occupied) - 1)[code]


def _count_statuses(cells: OutcomeCells, cell: Ints, flat_index: Ints, count: Ints) -> StatusCounts:
    """P(reported event) is linear in 1 − 2q, so pooling at its mean is unbiased."""
    noise_class = np.log(1 + 100 * cells.noise_variance).astype(int)
    noise_class_count = noise_class.max() + 1
    key = flat_index * noise_class_count + noise_class[cell]
    total = np.bincount(key, count)
    occupied = np.flatnonzero(total)
    ones = np.bincount(key, count * (cells.z > 0)[cell])[occupied].astype(float)
    signal = np.bincount(key, count * np.sqrt(cells.efficiency)[cell])[occupied] / total[occupied]
    return StatusCounts(occupied // noise_class_count, ones, total[occupied] - ones, signal)
