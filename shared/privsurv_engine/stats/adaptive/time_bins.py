"""Time bins, with a separate bin for each peak: a time with a point mass of exits."""

from bisect import insort
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import xlogy

from privsurv_engine.stats.adaptive.families import BinnedVariable
from privsurv_engine.stats.adaptive.robust_scale import RobustScale
from privsurv_engine.stats.cells import OutcomeCells, find_run_starts, sum_suffixes
from privsurv_shared import Bools, Floats, Ints

_MAX_SPECIAL_TIMES = 48  # Applies separately to peaks and to long gaps.
_MAX_BIN_COUNT = 100
_MIN_SPLIT_GAIN = 8  # In log likelihood.
_LONG_GAP_RATIO = 30  # Relative to the local median gap.
_NEIGHBOR_COUNT = 3  # Distinct times on each side in the local exit rate.
_MIN_TAIL_BIN_SIZE = 4
_CLUSTER_RATE_RATIO = 4  # Of the exit rate in a cluster to that on both sides of it.
_CLUSTER_RISK_FRACTION = 0.25  # Below it, waves of recruitment reach the end of follow-up.


@dataclass(frozen=True)
class TimeBins:
    """Each distinct time represents the gap since the previous one. A bin is a run of gaps."""

    variable: BinnedVariable
    first: Floats  # Each bin's first and last time.
    last: Floats
    width: Floats  # The sum of its gaps.
    gap: Floats  # The mean gap, weighted by exits.
    peaks: Ints  # The bin index of each peak.
    peak_height: Floats  # log(observed / expected exits) at each peak.
    peak_causes: Bools  # (2, peaks): whether each peak is due to events, and to censorings.
    cluster_count: int  # Significant local maxima of the exit rate, as at scheduled visits.

    def find_bins(self, times: Floats) -> Ints:
        return np.searchsorted(self.last[:-1], times)

    def compute_elapsed_fraction(self, times: Floats, bins: Ints) -> Floats:
        """Return the fraction of its bin's hazard at or before each time.

        A one-time bin is a jump.
        """
        elapsed_fraction: Floats = 1 - ((self.last[bins] - times) / self.width[bins]).clip(0, 1)
        return np.where(
            (self.first == self.last)[bins], np.floor(elapsed_fraction), elapsed_fraction
        )


def bin_times(cells: OutcomeCells, record_counts: Floats) -> tuple[TimeBins, Floats]:
    """Bin the times of `cells`, whose `record_counts` must be positive.

    Also return each cell's exposure in its bin before its exit gap.
    """
    times, exits = cells.times, cells.sum_by_time(record_counts)
    gaps, long_gap_ends = _compute_gaps(times)
    compressed_time = np.cumsum(gaps)
    axis = RobustScale.from_values(compressed_time, exits)
    axis = replace(axis, ranks=np.sqrt(axis.ranks))  # Hazards change fastest at first.

    exposure = sum_suffixes(exits) * gaps
    expected = _estimate_expected_exits(exits, exposure)
    peaks = _find_peaks(exits, expected)
    events = cells.sum_by_time(record_counts * cells.z)[peaks]
    noise = cells.sum_by_time(record_counts * cells.noise_variance)[peaks]
    excess = np.array([events, exits[peaks] - events]) - expected[peaks]
    causes = excess > 3 * np.sqrt(noise + expected[peaks])

    bin_count = int(np.clip(7 * exits.sum() ** (1 / 6), 16, 56))
    regular_starts = find_run_starts(axis.assign_bins(compressed_time, bin_count))
    starts = np.r_[
        regular_starts, _find_tail_starts(exits, bin_count), long_gap_ends, peaks, peaks + 1
    ]
    starts = _refine_bins(np.unique(starts[starts < len(times)]), exits, exposure)
    sizes = np.diff(starts, append=len(times))
    width, bin_exits = np.add.reduceat(gaps, starts), np.add.reduceat(exits, starts)
    timeline = TimeBins(
        variable=BinnedVariable(axis, np.cumsum(width) - width / 2, bin_exits / bin_exits.sum()),
        first=times[starts],
        last=times[starts + sizes - 1],
        width=width,
        gap=np.add.reduceat(gaps * exits, starts) / bin_exits,
        peaks=np.searchsorted(starts, peaks),
        peak_height=np.log(exits[peaks] / expected[peaks]),
        peak_causes=causes | ~causes.any(axis=0),  # If neither excess is significant, allow both.
        cluster_count=_count_clusters(bin_exits, np.add.reduceat(exposure, starts)),
    )
    gap_starts = compressed_time - gaps
    return timeline, (gap_starts - np.repeat(gap_starts[starts], sizes)).clip(min=0)[
        cells.time_index
    ]


def _compute_gaps(times: Floats) -> tuple[Floats, Ints]:
    """Return the gaps, with long ones shortened to the local median, and the long ones' indices."""
    gaps = np.diff(times, prepend=0)
    if gaps[0] == 0:  # Time 0 has no preceding gap, so use the next one.
        gaps[0] = gaps[1] if len(gaps) > 1 else 1
    median_gaps = median_filter(gaps, 4 * _NEIGHBOR_COUNT + 1, mode="mirror")
    long_gaps = _find_largest(np.where(gaps > _LONG_GAP_RATIO * median_gaps, gaps, 0))
    gaps[long_gaps] = median_gaps[long_gaps]
    return gaps, long_gaps


def _estimate_expected_exits(exits: Floats, exposure: Floats) -> Floats:
    """Return the expected exits at each time, from the exit rate at the neighboring times."""
    if len(exits) == 1:
        return exits
    window = np.r_[np.ones(_NEIGHBOR_COUNT), 0, np.ones(_NEIGHBOR_COUNT)]
    local_exits, local_exposure = (
        np.convolve(values, window)[_NEIGHBOR_COUNT:-_NEIGHBOR_COUNT]
        for values in (exits, exposure)
    )
    expected_exits: Floats = exposure * local_exits / local_exposure
    return expected_exits


def _find_peaks(exits: Floats, expected: Floats) -> Ints:
    """Return the times with far more exits than `expected`, such as 0 or the end of follow-up."""
    excess = exits - 1.5 * expected
    is_significant = excess > np.maximum(4 * np.sqrt(expected + 1), exits.sum() / 2000)
    return _find_largest(np.where(is_significant, excess, 0))


def _count_clusters(exits: Floats, exposure: Floats) -> int:
    """Count the rises and falls of the exit rate by `_CLUSTER_RATE_RATIO`, net of 2 errors."""
    is_early = sum_suffixes(exits) > _CLUSTER_RISK_FRACTION * exits.sum()
    log_rate, margin = np.log(exits / exposure)[is_early], 2 / np.sqrt(exits[is_early])
    direction, extreme, reversal_count = 1, np.inf, 0
    for value, error in zip(log_rate, margin, strict=True):
        if direction * value - error > extreme + np.log(_CLUSTER_RATE_RATIO):
            direction, extreme, reversal_count = -direction, np.inf, reversal_count + 1
        extreme = min(extreme, direction * value + error)
    return reversal_count // 2


def _find_largest(sizes: Floats) -> Ints:
    """Return the sorted indices of up to `_MAX_SPECIAL_TIMES` largest nonzero `sizes`."""
    nonzero = np.flatnonzero(sizes)
    return np.sort(nonzero[np.argsort(-sizes[nonzero], kind="stable")[:_MAX_SPECIAL_TIMES]])


def _find_tail_starts(exits: Floats, bin_count: int) -> Ints:
    """Return geometrically shrinking bins at both ends, where a hazard can change rapidly."""
    total = exits.sum()
    sizes = total / bin_count / 3.0 ** np.arange(4)
    sizes = sizes[sizes >= _MIN_TAIL_BIN_SIZE]
    starts: Ints = np.searchsorted(np.cumsum(exits), np.concatenate([sizes, total - sizes])) + 1
    return starts


def _refine_bins(starts: Ints, exits: Floats, exposure: Floats) -> Ints:
    """Split the bins whose exit rate is significantly non-constant, as around clinic visits."""

    @cache
    def find_best_split(start: int, end: int) -> tuple[float, int]:
        sums = np.array([exits[start:end], exposure[start:end]])
        left, right = (xlogy(n, n / time) for n, time in (sums.cumsum(1), sum_suffixes(sums)))
        gains = np.r_[0, left[:-1] + right[1:] - left[-1]]
        return gains.max(), start + int(gains.argmax())

    edges = [*starts.tolist(), len(exits)]
    while len(edges) <= _MAX_BIN_COUNT:
        gain, split = max(find_best_split(*bounds) for bounds in pairwise(edges))
        if gain < _MIN_SPLIT_GAIN:
            break
        insort(edges, split)
    return np.array(edges[:-1])
