"""The patients of a file who may be drawn, indexed for comparison with each release by rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from privsurv._accounting.matching import MIN_MATCH_COUNT, RowMatcher
from privsurv._accounting.patients import Patients
from privsurv._accounting.record_subsets import SortedRecords
from privsurv._accounting.shared_fields import Projection, create_projections
from privsurv_shared import Bools, Ints


@dataclass(repr=False)
class Candidates:
    """The `patients` in `mask`. Each `linked` argument has distinct indices of patients to omit.

    An index serves all studies that share the same fields with the file. Only the last one is kept,
    so releases should be compared in the order of `get_projection`.
    """

    patients: Patients
    mask: Bools
    _matcher: tuple[Projection, RowMatcher] | None = None
    _records: tuple[Projection, SortedRecords] | None = None

    @cached_property
    def _indices(self) -> Ints:
        return np.flatnonzero(self.mask)

    @cached_property
    def distinct_time_count(self) -> int:
        return len(np.unique(self.patients.records["time"][self.mask]))

    def count_unlinked(self, linked: Ints) -> int:
        return len(self._indices) - int(np.count_nonzero(self.mask[linked]))

    def get_projection(self, released: Patients) -> Projection:
        return create_projections(self.patients.study, released.study)[0]

    def has_recurring_rows(self, linked: Ints, released: Patients) -> bool:
        if min(self.count_unlinked(linked), len(released)) < MIN_MATCH_COUNT:
            return False
        ours, theirs = create_projections(self.patients.study, released.study)
        if not self._matcher or self._matcher[0] != ours:
            self._matcher = None  # Free the previous index first.
            self._matcher = ours, RowMatcher(ours.project_fields(self._select_patients()))
        return self._matcher[1].has_recurring_rows(
            self._locate_rows(linked), theirs.project_fields(released)
        )

    def has_record_subset(self, linked: Ints, released: Patients) -> bool:
        """Whether each row of the smaller side matches a distinct row of the larger."""
        ours, theirs = create_projections(self.patients.study, released.study)
        excluded = self._locate_rows(linked)
        if self.count_unlinked(linked) <= len(released):
            unlinked = self.patients[np.delete(self._indices, excluded)]
            return SortedRecords(released, theirs).contains_all(unlinked, ours, excluded[:0])
        if not self._records or self._records[0] != ours:
            self._records = ours, SortedRecords(self._select_patients(), ours)
        return self._records[1].contains_all(released, theirs, excluded)

    def _select_patients(self) -> Patients:
        return self.patients if self.mask.all() else self.patients[self._indices]

    def _locate_rows(self, linked: Ints) -> Ints:
        """Convert indices in the file to indices among the candidates."""
        return np.searchsorted(self._indices, linked[self.mask[linked]])
