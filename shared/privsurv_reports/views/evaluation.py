"""The values of an answer's series, at exactly the times for which the engine computed them.

Nothing here interpolates. A value at any other time needs another query.
"""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from privsurv_shared import Floats
from privsurv_shared.analyses.common import Query
from privsurv_shared.analyses.cox import CoxAnswer, CoxQuery, ModelCurve
from privsurv_shared.analyses.curves import CurveQuery, CurvesAnswer, SurvivalSeries

QueryRunner = Callable[[Query], Any]  # Runs a follow-up query on the same study.
AnySeries = SurvivalSeries | ModelCurve

# Query fields that cost time, and do not affect the series.
_SUMMARY_FIELDS = ("quantiles", "restricted_mean_to", "concordance", "subgroups")


def get_series_key(series: AnySeries) -> Hashable:
    """Identify `series` among the answers to queries that differ only in `times`."""
    at = tuple(series.at.items())
    if isinstance(series, ModelCurve):
        return series.kind, at
    return type(series), at, series.cause, series.dependence


def evaluate_answer(
    answer: CurvesAnswer | CoxAnswer, times: Floats, run_query: QueryRunner
) -> dict[Hashable, AnySeries]:
    """Return the series of `answer` at `times`, by key. Empty if the study has changed since.

    No query is run if `answer` already has those times.
    """
    if all(np.isin(times, series.time).all() for series in _list_series(answer)):
        return {get_series_key(series): series for series in _list_series(answer)}
    fields = {name: value for name, value in answer.query.items() if name not in _SUMMARY_FIELDS}
    fields["times"] = times.tolist()
    if isinstance(answer, CurvesAnswer):
        evaluated = run_query(CurveQuery(**fields))
    else:  # The answer's formula includes any effect that `subgroups` added.
        evaluated = run_query(CoxQuery(**fields | {"formula": answer.formula, "covariates": []}))
    if _get_fingerprint(evaluated) != _get_fingerprint(answer):
        return {}
    return {get_series_key(series): series for series in _list_series(evaluated)}


def _list_series(answer: CurvesAnswer | CoxAnswer) -> list[AnySeries]:
    return [*answer.curves, *getattr(answer, "differences", ())]


def _get_fingerprint(answer: CurvesAnswer | CoxAnswer) -> object:
    """Return values that depend on the data, but not on `times`."""
    if isinstance(answer, CoxAnswer):
        return answer.patients, answer.events
    return answer.study.last_release_date, [curve.patients for curve in answer.curves]


def look_up_values(series: AnySeries, name: str, times: Floats) -> Floats:
    """Return the field `name` of `series` at `times`, with NaN where it was not computed."""
    value_by_time = dict(zip(series.time, getattr(series, name), strict=True))
    return np.array([value_by_time.get(time) for time in times.tolist()], dtype=float)
