"""Statistical tests, on rows alone, for patients that a file shares with an earlier release.

Each test estimates its null distribution from the given rows, so coarse times and common values
raise the threshold. The seeds are fixed, so a decision is reproducible.
No released value depends on them.

The file is indexed once, so a test takes time in proportion to the release. The exception is the
shuffle of a file without some rows, which only a release with many matching rows needs.
"""

import math
from functools import cached_property

import numpy as np
import pandas as pd

from privsurv._accounting.shared_fields import AlignedFields, hash_records
from privsurv._accounting.value_counts import (
    HashedRows,
    JointCounts,
    ValueCounts,
    count_occurrences,
)
from privsurv_shared import Floats, Ints

MIN_MATCH_COUNT = 8  # Matching rows, below which nothing is inferred.
_Z_THRESHOLD = 4.5  # The significance level is about 3 in a million.
_MAX_COMPARED_VALUES = 2000  # Distinct values whose counts are compared. More add time, not power.
_MIN_MINORITY_COUNT = 0.75  # A value's expected rows on the smaller side, for a split to be even.
_SIMULATION_COUNT = 50
_LONGEST_TIME_COUNT = 30  # The times that estimate a later data cut's gain in follow-up.


class RowMatcher:
    """A file's rows, indexed for comparison with any release that is aligned with them."""

    def __init__(self, fields: AlignedFields) -> None:
        self._time, self._covariate_count = fields.time, len(fields.covariates)
        time_hashes, covariate_hashes = _hash_times(fields.time), hash_records(fields.covariates)
        self._times, self._covariates, self._rows = (
            ValueCounts(HashedRows(hashes, fields.time))
            for hashes in (
                time_hashes,
                covariate_hashes,
                _combine_hashes(time_hashes, covariate_hashes),
            )
        )
        self._distinct_times, self._time_counts = np.unique(fields.time, return_counts=True)

    def has_recurring_rows(self, excluded: Ints, released: AlignedFields) -> bool:
        """Return whether rows match far more often than those of different patients would.

        The file's rows at the distinct indices `excluded` are left out.
        """
        if min(len(self._time) - len(excluded), len(released.time)) < MIN_MATCH_COUNT:
            return False
        covariates = HashedRows(hash_records(released.covariates), released.time)
        # Cohorts are often matched on a covariate or two, so agreement is only partial evidence.
        covariates_agree = _is_underdispersed(JointCounts(self._covariates, excluded, covariates))
        if covariates_agree and self._covariate_count > 2:
            return True
        # A later data cut keeps event times, and shifts censoring times by a common gain.
        for gain in {0.0, self._estimate_follow_up_gain(excluded, released.time)}:
            times = HashedRows(_hash_times(released.time + gain), released.time + gain)
            if _is_underdispersed(JointCounts(self._times, excluded, times), gain):
                return True
            if self._covariate_count:
                rows = HashedRows(_combine_hashes(times.hashes, covariates.hashes), times.times)
                counts = JointCounts(self._rows, excluded, rows)
                margin = 0.4 if covariates_agree else 1
                if self._has_excess_unique_matches(counts, excluded, rows, margin):
                    return True
                if _is_underdispersed(counts, gain):
                    return True
        return False

    def _has_excess_unique_matches(
        self, counts: JointCounts, excluded: Ints, released: HashedRows, margin: float
    ) -> bool:
        """Test the count of rows that occur exactly once on each side against two expectations.

        One is implied by duplicates within each side, which allows time to depend on covariates.
        The other is the count with times permuted among patients.
        """
        observed = counts.count_unique_matches()
        new_size, old_size = len(self._time) - len(excluded), len(released.hashes)
        duplicates = counts.count_pairs() - observed
        from_duplicates = duplicates * 2 * new_size * old_size / (new_size**2 + old_size**2)
        if not exceeds_chance(observed, from_duplicates, margin):
            return False
        if len(excluded):
            hashes = self._shuffle_rows(excluded)
            shuffled = np.sort(hashes[pd.Index(hashes).isin(released.hashes)])
        else:
            shuffled = self._all_shuffled_rows
        distinct, released_counts = np.unique(released.hashes, return_counts=True)
        shuffled_counts = count_occurrences(shuffled, distinct[released_counts == 1])
        return exceeds_chance(observed, int(np.count_nonzero(shuffled_counts == 1)), margin)

    @cached_property
    def _all_shuffled_rows(self) -> Ints:
        return np.sort(self._shuffle_rows(np.empty(0, int)))

    def _shuffle_rows(self, excluded: Ints) -> Ints:
        """Permute the times with no fixed point, since one would count a true match as chance."""
        time_hashes, covariate_hashes = (
            np.delete(index.rows.hashes, excluded) for index in (self._times, self._covariates)
        )
        order = np.random.default_rng(0).permutation(len(time_hashes))
        return _combine_hashes(np.roll(time_hashes[order], 1), covariate_hashes[order])

    def _estimate_follow_up_gain(self, excluded: Ints, released_times: Floats) -> float:
        start = -_LONGEST_TIME_COUNT - len(excluded)
        times = self._distinct_times[start:]
        excluded_counts = count_occurrences(np.sort(self._time[excluded]), times)
        remaining = times[self._time_counts[start:] > excluded_counts]
        differences = np.subtract.outer(
            remaining[-_LONGEST_TIME_COUNT:], np.unique(released_times)[-_LONGEST_TIME_COUNT:]
        )
        gains, counts = np.unique(differences, return_counts=True)
        return float(gains[counts.argmax()])


def exceeds_chance(observed: float, expected: float, margin: float = 1) -> bool:
    """Compare two Poisson counts, of which `expected` is itself an estimate."""
    return bool(
        observed >= expected + margin * (MIN_MATCH_COUNT + _Z_THRESHOLD * np.sqrt(2 * expected))
    )


def _hash_times(times: Floats) -> Ints:
    return hash_records(times[None])


def _combine_hashes(time_hashes: Ints, covariate_hashes: Ints) -> Ints:
    return time_hashes + covariate_hashes * np.uint64(3)


def _is_underdispersed(joint_counts: JointCounts, gain: float = 0) -> bool:
    """Return whether each value's rows split between the sides more evenly than at random.

    Independent cohorts have at least binomial dispersion, whatever their distributions. Shared
    patients count on both sides, which causes underdispersion however coarse the values are.
    """
    fraction = joint_counts.compute_file_fraction()
    if not (minority_fraction := min(fraction, 1 - fraction)):
        return False
    min_total = math.floor(_MIN_MINORITY_COUNT / minority_fraction)
    min_total += min_total * minority_fraction < _MIN_MINORITY_COUNT
    values, new_counts, total = joint_counts.select_frequent_values(min_total)
    if not len(total):
        return False
    # The values are sampled in the order of their hashes with the release's own times.
    hashes = values.hashes
    if gain:
        hashes = hashes - _hash_times(values.times) + _hash_times(values.times - gain)
    sample = np.argsort(hashes)[:_MAX_COMPARED_VALUES]
    new_counts, total = new_counts[sample], total[sample]

    def compute_dispersion(counts: Ints) -> Floats:
        """Return clipped squared residuals, so that real differences cannot mask the rest."""
        squares: Floats = (counts - fraction * total) ** 2 / (total * fraction * (1 - fraction))
        return squares.clip(max=1)

    simulated = compute_dispersion(
        np.random.default_rng(0).binomial(total, fraction, (_SIMULATION_COUNT, len(total)))
    )
    expected, spread = simulated.mean(axis=0).sum(), np.sqrt(simulated.var(axis=0).sum())
    return bool(
        expected - compute_dispersion(new_counts).sum()
        > max(_Z_THRESHOLD * spread, 0.15 * expected)
    )
