"""Patients as the ledger stores them: a key and a record for each, and never a true status."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from privsurv_shared import Bools, Floats, Ints
from privsurv_shared.records import RecordArray, get_covariate_field, make_record_dtype
from privsurv_shared.study import DAYS_PER_UNIT, StudyDefinition


@dataclass(repr=False, eq=False)
class Patients:
    """Hashed by identity. Releases of identical patients share one instance."""

    study: StudyDefinition
    _keys: Ints | Callable[[], Ints]  # A function, while the ids are hashed in the background.
    records: RecordArray

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, selection: Ints | Bools) -> Self:
        rows = np.flatnonzero(selection) if selection.dtype == bool else selection
        keys = (lambda: self.keys[rows]) if callable(self._keys) else self._keys[rows]
        return replace(self, _keys=keys, records=self.records.take(rows))

    @property
    def keys(self) -> Ints:
        """Keyed hashes of the ids. They stay in the ledger."""
        if callable(self._keys):
            self._keys = self._keys()
        return self._keys

    def is_identical(self, other: Self) -> bool:
        """Compare the stored bytes, in which missing values are equal."""
        return (
            np.array_equal(self.keys, other.keys)
            and self.study == other.study
            and self.records.tobytes() == other.records.tobytes()
        )

    @property
    def step_in_days(self) -> float:
        return get_step_in_days(self.study)

    def get_days(self, field: str = "time") -> Floats:
        days: Floats = self.records[field] * DAYS_PER_UNIT[self.study.time_unit]
        return days

    def get_covariate(self, index: int) -> Floats:
        """Return the numbers or level indices, with NaN for missing values."""
        values = self.records[get_covariate_field(index)]
        is_level = self.study.covariates[index].levels
        return np.where(values < 0, np.nan, values) if is_level else values


def get_step_in_days(study: StudyDefinition) -> float:
    return study.time_step * DAYS_PER_UNIT[study.time_unit]


def concatenate_patients(parts: list[Patients]) -> Patients:
    """The parts must be of one study."""
    if len(parts) == 1:
        return parts[0]
    keys, records = [part.keys for part in parts], [part.records for part in parts]
    return Patients(parts[0].study, np.concatenate(keys), np.concatenate(records))


def make_records(
    study: StudyDefinition, time: Floats, entry: Floats | None, covariates: list[Floats]
) -> RecordArray:
    """Return records of the times and covariates. A noisy status field is left at 0."""
    records = np.zeros(len(time), make_record_dtype(study))
    records["time"] = time + 0.0  # −0.0 would be distinguishable.
    if entry is not None:
        records["entry"] = entry + 0.0
    for index, (covariate, values) in enumerate(zip(study.covariates, covariates, strict=True)):
        missing = -1 if covariate.levels else np.nan
        records[get_covariate_field(index)] = np.where(np.isnan(values), missing, values + 0.0)
    return records


def derive_rank_keys(fingerprint: str, records: RecordArray) -> Ints:
    """Without ids, a patient's key is their rank in a file with this fingerprint."""
    keys = np.empty(len(records), "<u8")
    keys[np.argsort(rank_records(records))] = np.arange(len(records))
    return keys ^ np.uint64(int(fingerprint[:16], 16))


def rank_records(records: RecordArray) -> Ints:
    """Return an integer for each record that is equal for equal records, and sorts as they do.

    The order is by each clear field, with missing values last, and then by the noisy status.
    The ranks are below 2³¹.
    """
    ranks: Ints = np.zeros(len(records), np.int64)
    size = 1
    for field in sorted(records.dtype.names or (), key=lambda name: name == "noisy_event"):
        codes, count = _encode_ordinal(records[field])
        if size * count >= 2**63:
            ranks, size = _rank_densely(ranks)
            if size == len(records):
                break
        ranks, size = ranks * count + codes, size * count
    return ranks if size <= 2**31 else _rank_densely(ranks)[0]


def _encode_ordinal(values: Floats | Ints) -> tuple[Ints, int]:
    """Return order-preserving codes from 0, with missing values last, and their upper bound."""
    if values.dtype.kind == "f":
        return _rank_densely(values)
    missing = int(values.max(initial=0)) + 1
    return np.where(values < 0, missing, values), missing + 1


def _rank_densely(values: Floats | Ints) -> tuple[Ints, int]:
    distinct, codes = np.unique(values, return_inverse=True)
    return codes, len(distinct)
