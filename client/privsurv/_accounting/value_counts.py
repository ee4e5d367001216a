"""Counts of a file's hashed values, which a release is compared with in time linear in its size."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from privsurv_shared import Bools, Floats, Ints


@dataclass(frozen=True, repr=False)
class HashedRows:
    """A hash of some fields of each row, and the row's time."""

    hashes: Ints
    times: Floats


class ValueCounts:
    """An index of the distinct hashes of `rows`."""

    def __init__(self, rows: HashedRows) -> None:
        self.rows, self.sorted_hashes = rows, np.sort(rows.hashes)
        repeats = self.sorted_hashes[1:][self.sorted_hashes[1:] == self.sorted_hashes[:-1]]
        hashes, counts = np.unique(repeats, return_counts=True)
        order = np.argsort(counts)
        # The values that occur more than once, from the least frequent.
        self.repeated_hashes, self.repeated_counts = hashes[order], counts[order] + 1
        self.pair_count = int(np.count_nonzero(counts == 1))  # Values that occur exactly twice.

    @cached_property
    def repeated_times(self) -> Floats:
        """The time of one row with each of `repeated_hashes`."""
        times = np.empty(len(self.repeated_hashes) + 1)  # The last is for index −1: not repeated.
        times[pd.Index(self.repeated_hashes).get_indexer(pd.Index(self.rows.hashes))] = (
            self.rows.times
        )
        return times[:-1]


def count_occurrences(sorted_values: Ints | Floats, queries: Ints | Floats) -> Ints:
    search = sorted_values.searchsorted
    return np.asarray(search(queries, "right") - search(queries, "left"))


class JointCounts:
    """Each value's count in a file without its `excluded` rows, and in the file plus `released`.

    Only the values of `excluded` and `released` are *explicit*. The index has the others' counts.
    """

    def __init__(self, index: ValueCounts, excluded: Ints, released: HashedRows) -> None:
        self._index = index
        hashes = np.concatenate([released.hashes, index.rows.hashes[excluded]])
        self._hashes, codes = np.unique(hashes, return_inverse=True)
        self._times = np.empty(len(self._hashes))
        self._times[codes] = np.concatenate([released.times, index.rows.times[excluded]])
        released_counts, excluded_counts = (
            np.bincount(part, minlength=len(self._hashes))
            for part in (codes[: len(released.hashes)], codes[len(released.hashes) :])
        )
        self._indexed_counts = count_occurrences(index.sorted_hashes, self._hashes)
        self._file_counts = self._indexed_counts - excluded_counts
        self._totals = self._file_counts + released_counts

    def count_unique_matches(self) -> int:
        """Count the values that occur exactly once on each side."""
        return int(np.count_nonzero((self._totals == 2) & (self._file_counts == 1)))

    def count_pairs(self) -> int:
        """Count the values that occur exactly twice on both sides together."""
        implicit_count = self._index.pair_count - np.count_nonzero(self._indexed_counts == 2)
        return int(implicit_count + np.count_nonzero(self._totals == 2))

    def compute_file_fraction(self) -> float:
        """Return the file's mean fraction of a repeated value's rows, or 1 if none is repeated."""
        implicit_count = len(self._index.repeated_counts) - np.count_nonzero(
            self._indexed_counts > 1
        )
        is_repeated = self._totals > 1
        fractions = self._file_counts[is_repeated] / self._totals[is_repeated]
        value_count = implicit_count + len(fractions)
        return float((implicit_count + fractions.sum()) / value_count) if value_count else 1

    def select_frequent_values(self, min_total: int) -> tuple[HashedRows, Ints, Ints]:
        """Return the values with `min_total` (2 or more) rows, their file counts and totals."""
        index, is_frequent = self._index, self._totals >= min_total
        start = index.repeated_counts.searchsorted(min_total)
        hashes = index.repeated_hashes[start:]
        is_implicit: Bools = (
            self._hashes.take(self._hashes.searchsorted(hashes), mode="clip") != hashes
        )
        counts = index.repeated_counts[start:][is_implicit]
        times = index.repeated_times[start:][is_implicit] if len(counts) else np.empty(0)
        return (
            HashedRows(
                np.concatenate([self._hashes[is_frequent], hashes[is_implicit]]),
                np.concatenate([self._times[is_frequent], times]),
            ),
            np.concatenate([self._file_counts[is_frequent], counts]),
            np.concatenate([self._totals[is_frequent], counts]),
        )
