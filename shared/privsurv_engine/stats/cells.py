"""Released records grouped into cells by time, α and reported status.

Records in one cell differ only in their covariates and entry time. Each record is stored as a cell
index, so one weighted count per cell gives every sum that an estimator needs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privsurv_shared import Floats, Ints
from privsurv_shared.mechanisms import RandomizedResponse

CENSORED = 0  # Status code. Causes are numbered from 1.
# Below this fraction of tied cells, `np.add.at` is faster than `np.bincount`.
_SPARSE_TIE_FRACTION = 0.1


@dataclass(frozen=True)
class OutcomeCells:
    """The cells of a record study, sorted by time."""

    time: Floats
    kind: Ints  # (causes + 1) × (index in `mechanisms`) + reported status.
    mechanisms: Sequence[RandomizedResponse]
    status: int | None = None  # The status that `z` indicates. None means any cause.

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, selection: Ints | slice) -> OutcomeCells:
        """Return the cells in `selection`, which must be ascending."""
        time = self.time[selection]
        return (
            self if len(time) == len(self) else replace(self, time=time, kind=self.kind[selection])
        )

    def with_status(self, status: int | None) -> OutcomeCells:
        return self if status == self.status else replace(self, status=status)

    @cached_property
    def z(self) -> Floats:
        """The debiased status indicator Z, whose expectation is the true indicator."""
        return self.compute_z(self.status)

    def compute_z(self, status: int | None) -> Floats:
        """Return Z for `status` without constructing another instance."""
        statuses = np.arange(self._cause_count + 1)
        is_indicated = statuses != CENSORED if status is None else statuses == status
        z = [m.compute_debiased_values(int(is_indicated.sum())) for m in self.mechanisms]
        return np.reshape(z, (-1, 2))[:, is_indicated.astype(int)].take(self.kind)

    @cached_property
    def noise_variance(self) -> Floats:
        """Z(Z − 1): an unbiased estimate of σ², the variance of Z given the true status."""
        return self.z * (self.z - 1)

    @cached_property
    def null_noise_variance(self) -> Floats:
        """σ² for a record without the event. It depends only on α, not on the reported status."""
        status_count = self._cause_count if self.status is None else 1
        noise = [mechanism.compute_noise_variance(0, status_count) for mechanism in self.mechanisms]
        variances: Floats = np.repeat(noise, self._cause_count + 1).take(self.kind)
        return variances

    @property
    def efficiency(self) -> Floats:
        """Each cell's contribution per record to the effective sample size."""
        return compute_efficiency(self.null_noise_variance)

    @property
    def _cause_count(self) -> int:
        return self.mechanisms[0].causes if self.mechanisms else 1

    @cached_property
    def first_cell_of_time(self) -> Ints:
        """The index of the first cell of each distinct time."""
        return find_run_starts(self.time)

    @cached_property
    def times(self) -> Floats:
        """The distinct times."""
        return self.time[self.first_cell_of_time]

    @cached_property
    def time_index(self) -> Ints:
        """Each cell's index in `times`."""
        return label_runs(self.time)

    def sum_by_time(self, values: Floats) -> Floats:
        """Sum per-cell `values` over the cells that share a time."""
        if len(self.times) == len(self):
            return values
        if _SPARSE_TIE_FRACTION * len(self) < len(self) - len(self.times):
            return np.bincount(self.time_index, values).astype(float, copy=False)
        sums, (tied_cells, time_index) = values.take(self.first_cell_of_time), self._ties
        np.add.at(sums, time_index, values[tied_cells])
        return sums.astype(float, copy=False)

    @cached_property
    def _ties(self) -> tuple[Ints, Ints]:
        """The indices of the cells tied with their predecessor, and their time indices."""
        tied_cells = np.flatnonzero(self.time[1:] == self.time[:-1])
        return tied_cells + 1, tied_cells - np.arange(len(tied_cells))

    def broadcast_to_cells(self, values: Floats) -> Floats:
        """Expand per-time `values` to one value per cell."""
        return values if len(self.times) == len(self) else values.take(self.time_index)

    def select_occupied(self, cell: Ints) -> tuple[OutcomeCells, Floats]:
        """Return the cells that occur in the sorted indices `cell`, and their record counts."""
        starts = find_run_starts(cell)
        return self[cell.take(starts)], np.diff(starts, append=len(cell)).astype(float)

    def sum_by_cell(self, cell: Ints, weights: Floats | None = None) -> Floats:
        """Return each cell's record count, or its sum of `weights`, over the indices `cell`."""
        return np.bincount(cell, weights, len(self)).astype(float, copy=False)


def group_records(
    steps: Ints, time: Floats, kind: Ints, alphas: list[float], cause_count: int = 1
) -> tuple[OutcomeCells, Ints, Ints]:
    """Return the cells, the permutation that sorts records by cell, and the sorted cell indices.

    `steps` is the time in integer time steps. `kind` encodes α and the reported status.
    """
    key = steps * ((cause_count + 1) * len(alphas)) + kind
    order = np.argsort(key, kind="stable")  # Releases are presorted, so this is a merge.
    starts = find_run_starts(key[order])
    first = order[starts]
    cell = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(key)))
    mechanisms = [RandomizedResponse(alpha, cause_count) for alpha in alphas]
    return OutcomeCells(time[first], kind[first].astype(np.intp), mechanisms), order, cell


def compute_efficiency(null_noise_variance: Floats) -> Floats:
    """Return a record's relative efficiency, which is (1 − 2q)² with one cause."""
    return 1 / (1 + 4 * null_noise_variance)


def find_run_starts(sorted_values: Floats | Ints) -> Ints:
    """Return the start index of each run of equal values."""
    is_run_start = np.ones(len(sorted_values), dtype=bool)
    np.not_equal(sorted_values[1:], sorted_values[:-1], out=is_run_start[1:])
    return np.flatnonzero(is_run_start)


def label_runs(sorted_values: Floats | Ints) -> Ints:
    """Return the zero-based run index of each value."""
    is_run_start = np.zeros(len(sorted_values), dtype=np.intp)
    np.not_equal(sorted_values[1:], sorted_values[:-1], out=is_run_start[1:])
    return is_run_start.cumsum(out=is_run_start)


def find_range_slice(sorted_values: NDArray[Any], low: float, high: float) -> slice:
    """Return the slice of `sorted_values` in the closed interval [`low`, `high`]."""
    to_dtype = sorted_values.dtype.type  # A bound of another dtype would cast the whole array.
    return slice(
        sorted_values.searchsorted(to_dtype(low)),
        sorted_values.searchsorted(to_dtype(high), side="right"),
    )


def sum_suffixes(values: Floats, axis: int = -1) -> Floats:
    """Return the reverse cumulative sum along `axis`, which turns exits into at-risk counts."""
    reversed_values = values.swapaxes(axis, -1)[..., ::-1]
    return np.cumsum(reversed_values, axis=-1)[..., ::-1].swapaxes(axis, -1)
