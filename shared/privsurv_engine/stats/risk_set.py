"""Risk sets: the entry time, exit time and reported status of each record."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from privsurv_engine.stats.cells import OutcomeCells, label_runs, sum_suffixes
from privsurv_shared import Floats, Ints
from privsurv_shared.grids import find_first_at_or_after


@dataclass(frozen=True)
class EntryTimes:
    """Left truncation. A record is at risk at u if entry < u ≤ time. Entry 0 includes u = 0."""

    times: Floats  # Distinct, ascending.
    index: Ints  # Each record's index in `times`.

    @classmethod
    def from_times(cls, entry: Floats) -> EntryTimes:
        return cls(*np.unique(entry, return_inverse=True))

    def __getitem__(self, rows: Ints | slice) -> EntryTimes:
        return EntryTimes(self.times, self.index[rows])

    def compact(self) -> EntryTimes:
        """Drop the entry times that no record uses, if they are the majority."""
        if len(self.times) <= 2 * len(self.index):
            return self
        used, index = np.unique(self.index, return_inverse=True)
        return EntryTimes(self.times[used], index)

    def find_first_at_risk(self, times: Floats) -> Ints:
        """For each distinct entry time, return the first index of sorted `times` after entry."""
        return np.where(self.times > 0, np.searchsorted(times, self.times, side="right"), 0)

    def sum_not_entered(self, times: Floats, weights: Floats | None = None) -> Floats:
        """At each of `times`, return the count or weight of the records that have not entered."""
        entering = np.append(self.sum_by_entry(weights) * (self.times > 0), 0)
        return sum_suffixes(entering)[find_first_at_or_after(self.times, times)]

    def sum_by_entry(self, weights: Floats | None = None) -> Floats:
        """Return the count or weight of the records at each distinct entry time."""
        if weights is None:
            return self._counts
        return np.bincount(self.index, weights, len(self.times)).astype(float, copy=False)

    @cached_property
    def _counts(self) -> Floats:
        return np.bincount(self.index, minlength=len(self.times)).astype(float)


@dataclass(frozen=True)
class RiskSet:
    """Records as exit cell indices and, with left truncation, entry times.

    Arrays are per record or per distinct time. A time index is an index into `times`.
    """

    cells: OutcomeCells
    cell: Ints
    entries: EntryTimes | None = None

    def __len__(self) -> int:
        return len(self.cell)

    def __getitem__(self, rows: Ints | slice) -> RiskSet:
        """Return the records in `rows`, on the same time axis."""
        return RiskSet(self.cells, self.cell[rows], self.entries and self.entries[rows])

    def with_status(self, status: int | None) -> RiskSet:
        """Return a copy whose Z indicates `status`: 0 is censoring, 1 and up a cause, None any."""
        return replace(self, cells=self.cells.with_status(status))

    def compact(self) -> RiskSet:
        """Drop the cells and times at which no record exits."""
        # Sorted: the cost is independent of the cell count.
        if (self.cell[1:] >= self.cell[:-1]).all():
            cells, _ = self.cells.select_occupied(self.cell)
            return RiskSet(cells, label_runs(self.cell), self.entries)
        used = np.bincount(self.cell, minlength=len(self.cells)) > 0
        if used.all():
            return self
        cell = (np.cumsum(used) - 1)[self.cell]
        return RiskSet(self.cells[np.flatnonzero(used)], cell, self.entries)

    @property
    def times(self) -> Floats:
        return self.cells.times

    @cached_property
    def z(self) -> Floats:
        return self.cells.z[self.cell]

    @cached_property
    def exit_time_index(self) -> Ints:
        """The index of the last time at which each record is at risk."""
        return self.cells.time_index[self.cell]

    @cached_property
    def entry_time_index(self) -> Ints | None:
        """The index of the first time at which each record is at risk. None without late entry."""
        entries = self.entries
        return entries.find_first_at_risk(self.times)[entries.index] if entries else None
