"""A table study's Cox regression."""

from collections.abc import Sequence
from functools import partial
from typing import NoReturn

import numpy as np

from privsurv_engine.analysis.selection import Selection, get_cause_status
from privsurv_engine.analysis.tables.edges import find_edge_index
from privsurv_engine.analysis.tables.snapshot import get_table_snapshot
from privsurv_engine.stats.estimate import EstimationError
from privsurv_engine.stats.life_table.cox import LifeTableCoxFit
from privsurv_engine.stats.regression import Predictors, RegressionFit
from privsurv_shared.analyses.logrank import Hazard


def refuse_from_time(_rows: Selection, _from_time: float) -> NoReturn:
    raise EstimationError(
        "A table study's model cannot start at `from_time`. Use `split_at` for the hazard ratios"
        " after an interval's end."
    )


def fit_table(
    rows: Selection,
    predictors: Predictors,
    *,
    cause: str | None = None,
    hazard: Hazard = "cause-specific",
    split_at: Sequence[float] = (),
    efficient: bool = False,
) -> RegressionFit:
    """The capabilities allow only the defaults of `hazard` and `efficient`."""
    snapshot = get_table_snapshot(rows)
    starts = [find_edge_index(snapshot.edges, time, "split_at") for time in split_at]
    period = np.searchsorted(starts, np.arange(len(snapshot.edges) - 1), side="right")
    tabulate = partial(snapshot.sum_rows, rows.rows)
    status = get_cause_status(snapshot, cause)
    return LifeTableCoxFit(tabulate, predictors, status, period, snapshot.study.min_at_risk)
