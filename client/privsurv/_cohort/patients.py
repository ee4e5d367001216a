"""Grouping of rows by patient, and reductions over each patient's rows."""

import numpy as np

from privsurv._options import format_option
from privsurv._sources.message_formatting import format_list, format_row_numbers
from privsurv._sources.suggestions import OptionError
from privsurv_shared import Bools, Floats, Ints
from privsurv_shared.wording import format_count


class PatientIndex:
    """Every argument and result has one element per row. A row with no id is its own patient."""

    def __init__(self, ids: list[str] | None, rows: int) -> None:
        self._row_indices = self._first_rows = np.arange(
            rows
        )  # The first row of each row's patient.
        hashes = np.sort(np.fromiter(map(hash, ids or ()), np.int64))  # Faster than a set.
        if ids and (hashes[1:] == hashes[:-1]).any():
            first_row_by_id: dict[str, int] = {}
            first_rows = (
                first_row_by_id.setdefault(id_, row) if id_ else row for row, id_ in enumerate(ids)
            )
            self._first_rows = np.fromiter(first_rows, np.int64, rows)
        self.has_repeats = bool((self._first_rows != self._row_indices).any())

    def count(self, rows: Bools) -> int:
        """Count the patients who have any of `rows`."""
        return int(np.count_nonzero(np.bincount(self._first_rows[rows])))

    def has_any(self, rows: Bools) -> Bools:
        if not self.has_repeats:
            return rows
        return np.bincount(self._first_rows[rows], minlength=len(rows))[self._first_rows] > 0

    def compute_max(self, values: Floats) -> Floats:
        """Return each patient's maximum, ignoring NaN unless all their values are NaN."""
        if not self.has_repeats:
            return values
        maxima = np.full(len(values), np.nan)
        np.fmax.at(maxima, self._first_rows, values)
        return maxima[self._first_rows]

    def compute_min(self, values: Floats) -> Floats:
        return -self.compute_max(-values)

    def find_first_row(self, rows: Bools) -> Ints:
        """Return the index of the patient's first row in `rows`, or else the row's own index."""
        first = self.compute_min(np.where(rows, self._row_indices, np.nan))
        return np.where(np.isnan(first), self._row_indices, first).astype(np.int64)

    def find_source_rows(self, rows: Bools) -> Ints:
        """Return the index to copy from, for a value that only `rows` have."""
        return (
            np.where(rows, self._row_indices, self.find_first_row(rows))
            if self.has_repeats
            else self._row_indices
        )

    def find_conflicts(self, values: Floats) -> Bools:
        """Mask all rows of the patients who have two different `values`."""
        return self.compute_max(values) > self.compute_min(values)

    def select_longest_rows(self, time: Floats, status: Ints, usable: Bools) -> tuple[Bools, Ints]:
        """Return a mask of each patient's longest row, and statuses in which an event wins ties.

        Of rows that tie the first is kept, so that the covariates do not depend on the status.
        """
        if not self.has_repeats:
            return usable, status
        tied = usable & (time == self.compute_max(np.where(usable, time, np.nan)))
        return tied & (self.find_first_row(tied) == self._row_indices), status[
            self.find_first_row(tied & (status > 0))
        ]

    def reject_repeats(self, row_numbers: Ints) -> None:
        repeated = np.flatnonzero(np.bincount(self._first_rows) > 1)
        groups = (
            f"({format_row_numbers(row_numbers[self._first_rows == first])})" for first in repeated
        )
        if len(repeated):
            raise OptionError(
                f"Several rows have the same id, for {format_count(len(repeated), 'patient')}: "
                f"{format_list(groups, len(repeated), 3)}. Letter case, spaces and leading zeros "
                f"do not tell ids apart. Check {format_option('id')}. If the rows are different "
                f"endpoints, keep one with {format_option('where')}. If they are visits, keep each "
                f"patient's longest follow-up with {format_option('repeats', 'longest')}.",
                {"repeats": "longest"},
            )
