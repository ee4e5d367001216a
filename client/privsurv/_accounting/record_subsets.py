"""Whether one set of records contains another, up to the rounding of their times."""

import numpy as np
from numpy.typing import NDArray

from privsurv._accounting.patients import Patients
from privsurv._accounting.shared_fields import OPEN_STEP_FRACTION, Projection, hash_records
from privsurv_shared import Ints

type _SortKeys = NDArray[np.complex128]


class SortedRecords:
    """Records sorted by their projected covariates, and then by time or by entry."""

    def __init__(self, patients: Patients, projection: Projection) -> None:
        self._patients = patients
        hashes = hash_records(projection.project_fields(patients).covariates)
        self._hashes, groups = np.unique(hashes, return_inverse=True)
        self._keys = _compute_sort_keys(patients, groups)
        self._sorted_keys = [np.sort(keys) for keys in self._keys]

    def contains_all(self, others: Patients, projection: Projection, excluded: Ints) -> bool:
        """Whether each of `others` matches a distinct record whose index is not in `excluded`."""
        hashes = hash_records(projection.project_fields(others).covariates)
        groups = np.searchsorted(self._hashes, hashes)
        if (self._hashes.take(groups, mode="clip") != hashes).any():
            return False
        lower = 1j * OPEN_STEP_FRACTION * others.step_in_days
        upper = 1j * OPEN_STEP_FRACTION * self._patients.step_in_days
        # Entries are compared only if both studies have them.
        for required, keys, available in zip(
            map(np.sort, _compute_sort_keys(others, groups)),
            self._keys,
            self._sorted_keys,
            strict=False,
        ):
            unavailable = np.sort(keys[excluded])
            first, last = (
                available.searchsorted(bounds) - unavailable.searchsorted(bounds)
                for bounds in (required - lower, required + upper)
            )
            # Greedy matching: in sorted order, each row takes the first unused equal row.
            ranks = np.arange(len(required))
            if (np.maximum.accumulate(first - ranks) + ranks >= last).any():
                return False
        return True


def _compute_sort_keys(patients: Patients, groups: Ints) -> list[_SortKeys]:
    """Complex numbers sort by their real part first. Entries round down, so they are negated."""
    keys = [groups + 1j * patients.get_days()]
    return [*keys, groups - 1j * patients.get_days("entry")] if patients.study.late_entry else keys
