"""Risk sets and fits straight from arrays, for the tests of regression and of groups."""

import json

import numpy as np
import pandas as pd

from privsurv_engine.stats.cells import group
from privsurv_engine.stats.cox import CoxFit
from privsurv_engine.stats.regression import Predictors, chi_square
from privsurv_engine.stats.risk_set import Entries, RiskSet
from tests.support import DATA

COHORT = pd.read_csv(DATA / "hazards.csv")
R = json.loads((DATA / "hazards.json").read_text())  # From hazards.R, beside it.


def in_time_order(frame, alpha=30, causes=2, cause=None, late_entry=False):
    """The risk set of a frame with whole `time` and reported `status`, and its rows in order."""
    time = frame["time"].to_numpy()
    cells, order, cell = group(time, 1.0 * time, frame["status"].to_numpy(int), [alpha], causes)
    frame = frame.iloc[order]
    entries = Entries.of(frame["entry"].to_numpy(float)) if late_entry else None
    return RiskSet(cells, cell, entries).for_status(cause), frame


def predictors(frame, columns, strata=None):
    x = np.array([frame[name] for name in columns], float)
    return Predictors(x, strata and frame[strata].to_numpy())


def fit(ordered, columns=("age", "arm"), strata=None, **options):
    risk_set, frame = ordered
    return CoxFit(risk_set, predictors(frame, columns, strata), min_at_risk=1, **options)


def compare(test, ordered, by, strata=None):
    risk_set, frame = ordered
    groups = frame[by].to_numpy()
    return test.compare(risk_set, groups, groups.max() + 1, strata and frame[strata].to_numpy())


def statistic(comparison):
    return chi_square(comparison.observed - comparison.expected, comparison.variance).statistic
