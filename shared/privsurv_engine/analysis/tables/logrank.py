"""A table study's log-rank test."""

import numpy as np

from privsurv_engine.analysis.selection import Selection, get_cause_status
from privsurv_engine.analysis.tables.snapshot import get_table_snapshot
from privsurv_engine.stats.life_table import logrank
from privsurv_engine.stats.life_table.censoring import correct_risk_sets
from privsurv_engine.stats.life_table.table import find_distinct_rows
from privsurv_engine.stats.regression import GroupComparison
from privsurv_shared import Ints
from privsurv_shared.analyses.logrank import Hazard


def compare_cells(
    rows: Selection,
    group: Ints,
    group_count: int,
    stratum: Ints | None,
    *,
    cause: str | None,
    hazard: Hazard,
) -> GroupComparison:
    """`group` and `stratum` have a code for each of the rows."""
    _, stratum = find_distinct_rows(np.zeros_like(group) if stratum is None else stratum)
    first, combination = find_distinct_rows(group, stratum)
    snapshot = get_table_snapshot(rows)
    status = get_cause_status(snapshot, cause)
    table = correct_risk_sets(snapshot.sum_rows(rows.rows, combination), status)
    return logrank.compare_groups(table, group[first], group_count, stratum[first], status)
