"""Harrell's C with Z as the event indicator, in O(n log n).

A pair is comparable if one record exits while the other is at risk in the same stratum. Its weight
is the first record's Z. At a tied time the other must be censored, so the weight is Zᵢ·(1 − Zⱼ).
"""

from collections.abc import Iterable

import numpy as np

from privsurv_engine.stats.cells import find_run_starts, label_runs
from privsurv_engine.stats.series import sum_prefixes
from privsurv_engine.stats.strata import StratifiedRiskSet
from privsurv_shared import Floats, Ints
from privsurv_shared.cancellation import check_cancellation

_SCORE_TOLERANCE = 1e-12  # Equal covariates can give scores that differ by rounding.


def compute_concordance(
    strata: StratifiedRiskSet, periods: Iterable[tuple[Floats, Floats]]
) -> tuple[float, float]:
    """Return C and its jackknife standard error, from each period's Z and linear predictors."""
    net_concordant, pairs = np.zeros((2, len(strata.risk_set)))
    for z, scores in periods:
        net_concordant += _sum_net_concordant_pairs(strata, z, scores)
        pairs += _sum_comparable_pairs(strata, z)
    total = pairs.sum() / 2  # Each pair is counted for both of its records.
    if not total > 1e-6:
        return np.nan, np.nan
    somers_d = net_concordant.sum() / 2 / total
    return (1 + somers_d) / 2, float(np.linalg.norm(net_concordant - somers_d * pairs) / total / 2)


def _sum_comparable_pairs(strata: StratifiedRiskSet, z: Floats) -> Floats:
    """For each record, sum the weights of its comparable pairs."""
    events, slot = strata.sum_exits(z), strata.slot
    cumulative_events = sum_prefixes(events)
    tied = events[slot] - z
    as_first = z * (strata.at_risk[slot] - 1 - tied)
    as_second = cumulative_events[slot + 1] - cumulative_events[strata.entry_slot] - z - z * tied
    pairs: Floats = as_first + as_second
    return pairs


def _sum_net_concordant_pairs(strata: StratifiedRiskSet, z: Floats, scores: Floats) -> Floats:
    """For each record, return concordant minus discordant weight. Zᵢ·Zⱼ cancels at a tie."""
    rank, slot, count = _rank_scores(scores), strata.slot, np.ones(len(z))
    if len(strata.first_slot) > 1:
        rank += strata.broadcast_slots(strata.stratum) * np.int64(len(z))
    late = np.empty(0, np.intp)
    if (pre_entry := strata.pre_entry_slot) is not None:
        # A late entry is a negative exit in the preceding slot.
        late = np.flatnonzero(pre_entry < len(strata))
        rank, slot = np.concatenate([rank, rank[late]]), np.concatenate([slot, pre_entry[late]])
        count = np.concatenate([count, -count[late]])

    # Records with equal rank and slot form one point.
    keys, point = np.unique(rank * len(strata) + slot, return_inverse=True)
    point_rank, point_slot = np.divmod(keys, len(strata))
    exits, entries = np.split(point, [len(z)])
    as_first, as_second = _sum_signed_weights(
        strata, point_rank, point_slot, np.bincount(point, count), np.bincount(exits, z, len(keys))
    )
    net: Floats = z * as_first[exits] - as_second[exits]
    net[late] += as_second[entries]
    return net


def _rank_scores(scores: Floats) -> Ints:
    order = np.argsort(scores)
    rank = np.empty(len(scores), np.int64)
    rank[order] = np.cumsum(np.diff(scores[order], prepend=scores[order[0]]) > _SCORE_TOLERANCE)
    return rank


def _sum_signed_weights(
    strata: StratifiedRiskSet, rank: Ints, slot: Ints, count: Floats, z: Floats
) -> tuple[Floats, Floats]:
    """For each point, return the weight at lower ranks minus that at higher ranks in its stratum.

    The first sum is of `count` from the point's slot on, and the second of `z` up to its slot.
    The points are sorted by stratum, `rank` and `slot`.
    """
    slot_count, slot_z = (np.bincount(slot, weights, len(strata)) for weights in (count, z))
    # A last point in each slot cancels the slot's total.
    lower_count, lower_z = _sum_preceding_weights(
        np.concatenate([slot, np.arange(len(strata))]),
        np.concatenate([count, -slot_count]),
        np.concatenate([z, -slot_z]),
    )[:, : len(slot)]
    earlier_strata_z = np.repeat(sum_prefixes(slot_z)[strata.first_slot], strata.slot_counts)
    as_first = 2 * lower_count - strata.accumulate_backward(slot_count)[slot]
    as_second = 2 * lower_z - (np.cumsum(slot_z) + earlier_strata_z)[slot]

    # Remove the points of equal rank, which were counted as lower or higher by their position.
    run, edges = label_runs(rank), np.concatenate([find_run_starts(rank), [len(rank)]])
    cumulative_count, cumulative_z = sum_prefixes(count), sum_prefixes(z)
    as_first += cumulative_count[edges[1:]][run] - cumulative_count[:-1]
    as_second += z - (cumulative_z[:-1] - cumulative_z[edges[:-1]][run])
    return as_first, as_second


def _sum_preceding_weights(slot: Ints, count: Floats, z: Floats) -> Floats:
    """Over each point's predecessors, sum `count` from its slot on, and `z` up to its slot.

    This is a wavelet matrix. The points are stably partitioned by each bit of `slot`, from the
    highest, and each side adds the other's preceding weight. Points whose higher bits differ add
    nothing, provided that both weights sum to 0 in each slot.
    """
    positions = np.arange(len(slot))
    index_bits = len(slot).bit_length()
    keys, lower_count, lower_z = slot << index_bits | positions, *np.zeros((2, len(slot)))
    for bit in reversed(range(int(slot.max()).bit_length())):
        check_cancellation()
        is_late = keys & 1 << bit + index_bits != 0
        early, late = np.flatnonzero(~is_late), np.flatnonzero(is_late)
        order, split = np.concatenate([early, late]), len(early)
        keys, count, z = keys.take(order), count.take(order), z.take(order)
        lower_count, lower_z = lower_count.take(order), lower_z.take(order)
        lower_count[:split] += sum_prefixes(count[split:]).take(early - positions[:split])
        lower_z[split:] += sum_prefixes(z[:split]).take(late - positions[: len(late)])
    sums, index = np.empty((2, len(slot))), keys & (1 << index_bits) - 1
    sums[0][index] = lower_count + sum_prefixes(count)[:-1]
    sums[1][index] = lower_z + sum_prefixes(z)[:-1]
    return sums
