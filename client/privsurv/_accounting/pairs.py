"""Compares the current records of previously released patients with their released records."""

from dataclasses import dataclass

import numpy as np

from privsurv._accounting.matching import exceeds_chance
from privsurv._accounting.patients import Patients
from privsurv._accounting.shared_fields import OPEN_STEP_FRACTION, align_shared_fields
from privsurv_shared import Bools, Floats

_MIN_MATCH_COUNT = 10  # With fewer matched ids, differences are treated as corrections.
# Above this fraction of mismatched records, the ids denote other patients.
_MAX_MISMATCH_FRACTION = 0.3


@dataclass(frozen=True, repr=False)
class RecordPairs:
    """The current and the released records of the same ids, in the file's order."""

    current: Patients
    released: Patients

    def compute_added_days(self) -> Floats:
        """Return the days of follow-up added since the release, or 0 if within rounding error."""
        days = self.current.get_days() - self.released.get_days()
        return np.where(self._is_within_rounding(days), 0, days)

    def find_changed_times(self) -> Bools:
        is_different: Bools = self.compute_added_days() != 0
        if self.current.study.late_entry and self.released.study.late_entry:  # Entries round down.
            is_different |= ~self._is_within_rounding(
                self.released.get_days("entry") - self.current.get_days("entry")
            )
        return is_different

    def find_changed_records(self) -> Bools:
        current, released = (
            side.covariates for side in align_shared_fields(self.current, self.released)
        )
        is_same = (current == released) | (np.isnan(current) & np.isnan(released))
        return np.asarray(self.find_changed_times() | ~is_same.all(axis=0))

    def has_agreeing_times(self) -> bool:
        """Whether times agree beyond chance, as event times do in any later export of a cohort."""
        current, released = (side.time for side in align_shared_fields(self.current, self.released))
        # Adjacent rows estimate the chance agreement, even if both files are sorted by time.
        chance_match_count = max(
            np.count_nonzero(current == np.roll(released, step)) for step in (-1, 1)
        )
        return exceeds_chance(int(np.count_nonzero(current == released)), int(chance_match_count))

    def has_different_patients(self) -> bool:
        """Whether the records differ by more than added follow-up or a correction explains."""
        if len(self.current) < _MIN_MATCH_COUNT:
            return False
        current, released = (
            side.covariates for side in align_shared_fields(self.current, self.released)
        )
        covariate_tolerance = np.array(list(map(_compute_standard_deviation, released))) / 4

        def find_covariate_mismatches(shift: int) -> Bools:
            differences = np.abs(current - np.roll(released, shift, axis=1))
            return np.asarray((differences > covariate_tolerance[:, None]).any(axis=0))

        added_days = self.compute_added_days()
        time_tolerance = _compute_standard_deviation(self.released.get_days()) / 10
        is_mismatch = (np.abs(added_days) > time_tolerance) & find_covariate_mismatches(0)
        # The covariates rarely distinguish patients, so use the times alone too.
        if find_covariate_mismatches(len(added_days) // 2).mean() < 0.6:
            is_mismatch |= added_days < -time_tolerance
        return bool(is_mismatch.mean() > _MAX_MISMATCH_FRACTION)

    def _is_within_rounding(self, days: Floats) -> Bools:
        """Whether rounding up can explain `days`, the current minus the released time."""
        lower, upper = (
            -OPEN_STEP_FRACTION * self.released.step_in_days,
            OPEN_STEP_FRACTION * self.current.step_in_days,
        )
        return (lower < days) & (days < upper)


def _compute_standard_deviation(values: Floats) -> float:
    nonmissing = values[~np.isnan(values)]
    return float(nonmissing.std()) if len(nonmissing) else 0.0
