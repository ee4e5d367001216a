"""The log-rank test on Z, with the privacy noise in its variance."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from privsurv_engine.stats.cells import sum_suffixes
from privsurv_engine.stats.regression import GroupComparison
from privsurv_engine.stats.risk_set import RiskSet
from privsurv_engine.stats.strata import StratifiedRiskSet, sort_indices_by_code
from privsurv_shared import Floats, Ints
from privsurv_shared.cancellation import check_cancellation

_BLOCK_SIZE = 100_000  # Groups × slots per block, which bounds memory.
# Up to this count, one pass per group is faster than `np.bincount`.
_MAX_GROUPS_FOR_SEPARATE_PASSES = 3


def compare_groups(
    risk_set: RiskSet, group: Ints, group_count: int, stratum: Ints | None
) -> GroupComparison:
    """Run the log-rank test. `risk_set` is sorted by cell. `group` and `stratum` are per record."""
    strata = StratifiedRiskSet(risk_set, stratum)
    observed, expected, variance = (
        np.zeros(group_count),
        np.zeros(group_count),
        np.zeros((group_count, group_count)),
    )
    for at_risk, events, noise in _iter_risk_tables(strata, group[strata.order], group_count):
        check_cancellation()
        total_at_risk, total_events, total_noise = (
            at_risk.sum(axis=0),
            events.sum(axis=0),
            noise.sum(axis=0),
        )
        risk_fraction = at_risk / total_at_risk
        observed += events.sum(axis=1)
        expected += risk_fraction @ total_events
        # The hypergeometric variance. Adding the noise makes d(R − d) unbiased.
        hypergeometric = total_events * (total_at_risk - total_events) + total_noise
        hypergeometric /= np.where(total_at_risk > 1, total_at_risk - 1, np.inf)
        # Add Σ σ²(e − p)(e − p)ᵀ over the records, expanded into one matrix product.
        half_covariance = (
            risk_fraction * ((total_noise - hypergeometric) / 2) - noise
        ) @ risk_fraction.T
        variance += (
            np.diag(risk_fraction @ hypergeometric + noise.sum(axis=1))
            + half_covariance
            + half_covariance.T
        )
    return GroupComparison(observed, expected, variance)


def _iter_risk_tables(
    strata: StratifiedRiskSet, group: Ints, group_count: int
) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Yield at-risk counts, ΣZ and Σσ² by (group, slot), in blocks of slots from last to first.

    Counts are exact, so one cumulative sum serves all strata: each record is subtracted at its
    entry slot.
    """
    entry_slots, entry_groups = _sort_entries(strata, group)
    first_run = np.concatenate([strata.first_run, [len(strata.run_cell)]])
    first_record = np.concatenate([strata.first_record, [len(group)]])
    at_risk = np.zeros((group_count, 1))
    for stop, first in pairwise(
        [len(strata), *range(0, len(strata), _BLOCK_SIZE // group_count)[::-1]]
    ):
        runs, shape = slice(first_run[first], first_run[stop]), (group_count, stop - first)
        block_groups = group[first_record[first] : first_record[stop]]
        code, run, count = _count_by_group_and_run(
            block_groups, group_count, strata.run_sizes[runs]
        )
        slot = np.repeat(np.arange(stop - first), np.diff(first_run[first : stop + 1]))[run]
        cell = strata.run_cell[runs][run]
        exits, events, noise = (
            _sum_into_table(shape, code, slot, count * value)
            for value in (1.0, strata.cells.z[cell], strata.cells.noise_variance[cell])
        )
        block_entries = slice(*np.searchsorted(entry_slots, [first + 1, stop + 1]))
        exits -= _sum_into_table(
            shape, entry_groups[block_entries], entry_slots[block_entries] - (first + 1)
        )
        at_risk = at_risk[:, :1] + sum_suffixes(exits)
        yield at_risk, events, noise


def _count_by_group_and_run(
    group: Ints, group_count: int, run_sizes: Ints
) -> tuple[Ints, Ints, Ints]:
    """Return the group code, run index and record count of each non-empty (group, run) pair."""
    if group_count <= _MAX_GROUPS_FOR_SEPARATE_PASSES:
        starts = np.cumsum(run_sizes) - run_sizes
        others = [
            np.add.reduceat(group == k, starts, dtype=np.int32) for k in range(1, group_count)
        ]
        counts = np.array([run_sizes - sum(others), *others])
    else:
        key = np.repeat(np.arange(len(run_sizes)) * group_count, run_sizes)
        key += group
        counts = np.bincount(key, minlength=len(run_sizes) * group_count).reshape(-1, group_count).T
    code, run = counts.nonzero()
    return code, run, counts[code, run]


def _sum_into_table(
    shape: tuple[int, int], row: Ints, column: Ints, values: Floats | None = None
) -> Floats:
    table = np.bincount(row * np.int64(shape[1]) + column, values, shape[0] * shape[1])
    return table.astype(float, copy=False).reshape(shape)


def _sort_entries(strata: StratifiedRiskSet, group: Ints) -> tuple[Ints, Ints]:
    """Return the sorted entry slots and their groups. Entries at slot 0 may be omitted."""
    if strata.pre_entry_slot is not None:
        order = sort_indices_by_code(strata.entry_slot)
        return strata.entry_slot[order], group[order]
    return (
        (strata.entry_slot, group) if len(strata.first_slot) > 1 else (np.empty(0, int), group[:0])
    )
