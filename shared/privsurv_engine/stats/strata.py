"""A stratified risk set, with cumulative sums within each stratum."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from privsurv_engine.stats.cells import find_run_starts
from privsurv_engine.stats.risk_set import RiskSet
from privsurv_shared import Floats, Ints

# A stratum with at least this many slots is accumulated in place, not in a batch.
_IN_PLACE_SLOT_COUNT = 150


class StratifiedRiskSet:
    """Records sorted by stratum, then by time.

    A *slot* is a distinct (stratum, exit time) pair. A *run* is the records of one (stratum, cell)
    pair.
    """

    def __init__(self, risk_set: RiskSet, stratum: Ints | None = None) -> None:
        """`risk_set` must be sorted by cell. `stratum` has a zero-based code per record."""
        cells = self.cells = risk_set.cells
        self.order: Ints | slice = slice(None) if stratum is None else sort_indices_by_code(stratum)
        self.risk_set = risk_set[self.order]
        record_key = self.risk_set.cell
        if stratum is not None:
            record_key = stratum[self.order] * np.int64(len(cells)) + record_key

        # Without ties these arrays have one element per record, so they use int32.
        starts = find_run_starts(record_key).astype(np.int32)
        self.run_sizes: Ints = np.diff(starts, append=np.int32(len(record_key)))
        self.run_cell: Ints = self.risk_set.cell[starts].astype(np.int32)
        run_stratum, run_time_index = (
            record_key[starts] // len(cells),
            cells.time_index[self.run_cell],
        )
        first_run = find_run_starts(self._make_key(run_stratum, run_time_index))
        self.first_run: Ints = first_run.astype(np.int32)  # Per slot.
        self.time_index: Ints = run_time_index[first_run].astype(np.int32)
        self.first_record: Ints = starts[first_run]  # Per slot.
        self.exit_counts: Ints = np.diff(self.first_record, append=np.int32(len(record_key)))
        self.first_slot = find_run_starts(run_stratum[first_run])  # Per non-empty stratum.
        self.slot_counts = np.diff(self.first_slot, append=len(first_run))
        self._codes = run_stratum[first_run[self.first_slot]].astype(np.int32)

    def __len__(self) -> int:
        return len(self.time_index)

    @cached_property
    def stratum(self) -> Ints:
        """The stratum code of each slot."""
        return np.repeat(self._codes, self.slot_counts)

    @cached_property
    def keys(self) -> Ints:
        """An ascending key for each slot, comparable between subsets of one study."""
        return self._make_key(self.stratum, self.time_index)

    @property
    def time(self) -> Floats:
        return self.cells.times[self.time_index]

    @cached_property
    def slot(self) -> Ints:
        """The last slot at which each record is at risk."""
        return self.broadcast_slots(np.arange(len(self)))

    @cached_property
    def entry_slot(self) -> Ints:
        """The first slot at which each record is at risk."""
        if (entry_time_index := self.risk_set.entry_time_index) is None:
            return self.broadcast_slots(np.repeat(self.first_slot, self.slot_counts))
        return np.searchsorted(
            self.keys, self._make_key(self.broadcast_slots(self.stratum), entry_time_index)
        )

    @cached_property
    def pre_entry_slot(self) -> Ints | None:
        """The slot before each record's entry, or `len(self)` if none. None without late entry."""
        if self.risk_set.entries is None:
            return None
        previous_slot = np.arange(-1, len(self) - 1)
        previous_slot[self.first_slot] = len(self)
        return previous_slot[self.entry_slot]

    @cached_property
    def at_risk(self) -> Floats:
        return self.accumulate_backward(self.sum_net_exits(np.ones(len(self.risk_set))))

    def get_stratum_slots(self, stratum: int) -> slice:
        return slice(*np.searchsorted(self.stratum, [stratum, stratum + 1]))

    def broadcast_slots[Scalar: np.generic](self, slot_values: NDArray[Scalar]) -> NDArray[Scalar]:
        return np.repeat(slot_values, self.exit_counts)

    def broadcast_cells(self, values: Floats) -> Floats:
        """Expand per-cell `values` to one value per record."""
        return np.repeat(values[self.run_cell], self.run_sizes)

    def sum_cell_values(self, cell_values: Floats) -> Floats:
        """For each slot, sum `cell_values` over its records."""
        sums: Floats = np.add.reduceat(cell_values[self.run_cell] * self.run_sizes, self.first_run)
        return sums

    def sum_exits(self, record_values: Floats) -> Floats:
        """For each slot, sum `record_values` over the records that exit at it."""
        if len(record_values) > 4 * len(self):  # `reduceat` is faster only for large slots.
            return np.add.reduceat(record_values, self.first_record)
        return np.bincount(self.slot, record_values).astype(float, copy=False)

    def sum_net_exits(self, record_values: Floats) -> Floats:
        """Return exits minus entries, which `accumulate_backward` turns into risk set sums."""
        exits = self.sum_exits(record_values)
        if self.pre_entry_slot is not None:
            exits -= np.bincount(self.pre_entry_slot, record_values, len(self) + 1)[:-1]
        return exits

    def accumulate_forward(self, values: Floats) -> Floats:
        """Take cumulative sums within each stratum along the last axis, in place."""
        return self._accumulate(values, 1)

    def accumulate_backward(self, values: Floats) -> Floats:
        """Take reverse cumulative sums within each stratum along the last axis, in place."""
        return self._accumulate(values, -1)

    def _accumulate(self, values: Floats, direction: int) -> Floats:
        # A global cumulative sum minus offsets would lose precision in small strata.
        for slots in self._batches:
            if isinstance(slots, slice):
                part = values[..., slots][..., ::direction]
                part.cumsum(axis=-1, out=part)
            else:
                slots = slots[:, ::direction]
                values[..., slots] = values.take(slots, axis=-1).cumsum(axis=-1)
        return values

    @cached_property
    def _batches(self) -> list[Ints | slice]:
        """The slot indices of the strata. Short strata of equal length share one index matrix."""
        batches: list[Ints | slice] = []
        for length, stratum_indices in group_indices_by_code(self.slot_counts):
            first_slots = self.first_slot[stratum_indices]
            if length >= _IN_PLACE_SLOT_COUNT or len(first_slots) == 1:
                batches += [slice(first, first + length) for first in first_slots.tolist()]
            else:
                batches.append(first_slots[:, None] + np.arange(length))
        return batches

    def _make_key(self, stratum: Ints, time_index: Ints) -> Ints:
        return stratum * np.int64(len(self.cells.times)) + time_index


def sort_indices_by_code(codes: Ints) -> Ints:
    """Return the stable argsort of non-negative `codes`. A narrow dtype enables radix sort."""
    return np.argsort(codes.astype(np.min_scalar_type(codes.max())), stable=True)


def group_indices_by_code(codes: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each distinct code with the indices at which it occurs."""
    order = sort_indices_by_code(codes)
    for rows in np.split(order, find_run_starts(codes[order])[1:]):
        yield int(codes[rows[0]]), rows
