"""Corrections of a life table's risk sets for exits within intervals, with error bounds."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from privsurv_engine.stats.life_table.table import COUNT_TOLERANCE, MIN_AT_RISK_Z_SCORE, LifeTable
from privsurv_shared import Floats


def correct_censorings(table: LifeTable, partitions: Iterable[LifeTable] = ()) -> LifeTable:
    """Remove the excess in R that proportional rounding has under a constant hazard.

    Each of `partitions` divides the patients of a one-row `table` into rows. One that separates
    patients by follow-up locates the censorings better, so each interval uses the tightest.
    Without noise the counts are kept, so that the estimates equal R's.
    """
    if not (table.is_proportional and table.has_noise):
        return table
    best = _estimate_excess(table)
    for partition in partitions:
        candidate = _estimate_excess(partition).sum(1, keepdims=True)
        best = np.where(candidate[0] < best[0], candidate, best)
    _, excess, residual_errors = best
    # Moving a censoring from an interval's end to its start changes only that interval's R.
    counts, interval_count = table.counts.copy(), table.interval_count
    counts[:, -interval_count:] -= excess
    counts[:, -interval_count - 1 : -1] += excess
    return replace(table, counts=counts, residual_errors=residual_errors)


def correct_risk_sets(table: LifeTable, cause: int | None) -> LifeTable:
    """Correct the censorings, and bound the error in the R of `cause` from competing events.

    Hazards whose trends differ by g change that R by about g/12 for each competing event.
    """
    table = correct_censorings(table)
    if cause is None:
        return table
    trend_errors = table.stack_exits(cause)[1].clip(0) * table.max_hazard_trends / 12
    return replace(table, residual_errors=table.at_risk_errors + trend_errors)


def _estimate_excess(table: LifeTable) -> Floats:
    """Return a bound on R's excess, its estimate, and a bound on that estimate's error."""
    first, last = _attribute_censorings(table)
    # Spread times have less excess than one time. This factor is exact to first order for uniform
    # censoring, where it is 2/3, and in the limit of censoring next to either edge.
    factor = 1 / (1 + 2 * first * last / ((first + last) ** 2).clip(COUNT_TOLERANCE))
    excess, largest = table.compute_excess(factor * first, factor * last, 0), table.at_risk_errors
    smallest = table.compute_excess(*table.count_edge_censorings(), -table.max_hazard_trends)
    errors = np.maximum(largest - excess, excess - smallest.clip(max=0))
    return np.array([largest, excess, errors])


def _attribute_censorings(table: LifeTable) -> tuple[Floats, Floats]:
    """Estimate how many of each interval's own censorings are counted at its start and its end."""
    positions = np.s_[:, -table.interval_count - 1 :]
    censored, noise = table.counts[positions], table.noise[positions]
    # Clipping alone would turn the noise of empty counts into a correction.
    censored = np.where(censored > MIN_AT_RISK_Z_SCORE * np.sqrt(noise), censored, 0)

    # An edge's count is divided between its intervals in proportion to their other edges' counts.
    # The outer edges serve one interval each, and the last includes those who outlived the table.
    weights = censored.copy()
    weights[:, 0] *= 2
    weights[:, -1] = np.minimum(2 * censored[:, -1], censored[:, -2])
    padded = np.pad(weights, ((0, 0), (1, 1)))
    per_weight = censored / (padded[:, :-2] + padded[:, 2:]).clip(COUNT_TOLERANCE)
    first, last = per_weight[:, :-1] * weights[:, 1:], per_weight[:, 1:] * weights[:, :-1]
    last[:, -1] = np.minimum(last[:, -1], first[:, -1])
    return first, last
