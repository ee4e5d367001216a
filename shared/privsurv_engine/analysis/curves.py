"""A query for curves: one for each value in `at`, cause, dependence and level of `by`."""

from collections import defaultdict
from dataclasses import replace
from itertools import product
from math import prod

import numpy as np

from privsurv_engine.analysis.answer_warnings import (
    Json,
    create_warning,
    get_advice,
    warn_late_start,
    warn_missing_covariate,
)
from privsurv_engine.analysis.curve_fit import CurveFit, CurveRequest, Formatter
from privsurv_engine.analysis.curve_formatting import CurveFormatter, format_empty_curve
from privsurv_engine.analysis.estimators import get_estimators
from privsurv_engine.analysis.selection import (
    Condition,
    TooFewPatientsError,
    as_list,
    encode_value,
    find_binned_covariate,
    get_cause_status,
    get_group_values,
    resolve_scope,
)
from privsurv_engine.analysis.snapshot import Snapshot
from privsurv_engine.stats.estimate import EstimationError
from privsurv_shared import limits
from privsurv_shared.analyses.advice import LOOSEN_FILTERS, Advice
from privsurv_shared.analyses.common import Point, format_equality
from privsurv_shared.analyses.curves import CurveQuery
from privsurv_shared.cancellation import check_cancellation

_MAX_LISTED = 3  # Curve names in one warning, and messages with one code.
# Named in a warning if the curves differ in them.
_FIELD_LABELS = {"cause": "cause", "dependence": "τ"}
type _PlannedCurve = tuple[Point, CurveRequest]


def run_curve_query(snapshot: Snapshot, query: CurveQuery) -> Json:
    """Return the fields of `CurvesAnswer`, with arrays for lists and NaN for null."""
    scope = resolve_scope(snapshot, query, [*query.at, *filter(None, [query.by])])
    _validate_query(snapshot, query)
    comparisons = _plan_curves(snapshot, query, scope.conditions)
    requests = [request for group in comparisons for _, request in group]
    estimators = get_estimators(snapshot.study)
    start = estimators.prepare_curves(snapshot, requests)
    max_times = min(query.max_times, limits.VALUES_PER_QUERY // len(requests))

    answers, differences, failures = [], [], []
    for comparison in comparisons:
        reference = None
        for at, request in comparison:
            check_cancellation()
            request = replace(request, from_time=start)
            try:
                fit = estimators.fit_curve(snapshot, request)
                formatter: Formatter = (
                    CurveFormatter(snapshot, at, request, fit, max_times)
                    if isinstance(fit, CurveFit)
                    else fit.create_formatter(at, max_times)
                )
            except TooFewPatientsError as failure:
                failures.append(failure)
                answers.append(format_empty_curve(snapshot, at, request, failure))
                continue
            answers.append(formatter.format_curve())
            if query.differences and reference:
                differences.append(formatter.format_difference(reference))
            reference = reference or formatter
    if len(failures) == len(requests):
        raise failures[0]
    start_warnings = (
        warn_late_start(start, snapshot.study.time_unit)
        if start and query.from_time is None
        else []
    )
    return {
        "curves": answers,
        "differences": differences,
        "time_unit": snapshot.study.time_unit,
        "method": query.method,
        "confidence": query.confidence,
        "bands": query.bands,
        "excluded": scope.excluded,
        "warnings": warn_missing_covariate(scope.excluded)
        + start_warnings
        + _gather_warnings(answers),
    }


def _gather_warnings(answers: list[Json]) -> list[Json]:
    """Merge the curves' warnings into the answer's, without duplicates."""
    curves_by_warning: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    settings = [
        [*c["at"].items(), *((label, c[key]) for key, label in _FIELD_LABELS.items())]
        for c in answers
    ]
    advice: dict[str, list[Advice]] = {}
    shared = set.intersection(*map(set, settings))
    for curve, curve_settings in zip(answers, settings, strict=True):
        for warning in curve["warnings"]:
            name = ", ".join(
                format_equality(*setting) for setting in curve_settings if setting not in shared
            )
            curves_by_warning[warning["code"]][warning["limitation"]].append(name)
            advice[warning["limitation"]] = get_advice(warning)

    def prefix_curve_names(message: str, curve_names: list[str]) -> str:
        names = list(dict.fromkeys(curve_names))
        if len(curve_names) == len(answers):
            return message
        suffix = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
        return f"For {'; '.join(names[:_MAX_LISTED])}{suffix}: {message}"

    warnings = []
    for code, messages in curves_by_warning.items():
        texts = [prefix_curve_names(*each) for each in messages.items()]
        if len(texts) > _MAX_LISTED:
            other_count = sum(map(len, list(messages.values())[1:]))
            texts = [f"{texts[0]} {other_count} more curves have such a warning."]
        for text, limitation in zip(texts, messages, strict=False):
            warnings += create_warning(code, text, *advice[limitation])
    return warnings


def _plan_curves(
    snapshot: Snapshot, query: CurveQuery, filters: tuple[Condition, ...]
) -> list[list[_PlannedCurve]]:
    """List the curves in answer order. Those in one inner list differ only in `by`."""
    smoothed_ranges = {name for name in query.bandwidth if find_binned_covariate(snapshot, name)}
    levels = {name: names for name, names in snapshot.levels.items() if name not in smoothed_ranges}

    def encode_point_value(name: str, value: float | str) -> float:
        if name not in smoothed_ranges:
            return encode_value(snapshot, name, value)
        if isinstance(value, str):
            raise EstimationError(
                f"With a `bandwidth`, {name} in `at` must be a number, not a range."
            )
        return value

    values = {
        name: [encode_point_value(name, value) for value in as_list(given)]
        for name, given in query.at.items()
    }
    causes = [get_cause_status(snapshot, cause) for cause in query.cause] or [None]
    groups = _list_groups(snapshot, query, filters)
    curve_count = (
        prod(map(len, values.values())) * len(causes) * len(query.dependence) * len(groups)
    )
    if (
        curve_count > limits.CURVES_PER_QUERY
        or curve_count * len(query.times or ()) > limits.VALUES_PER_QUERY
    ):
        raise EstimationError(
            f"A query may ask for {limits.CURVES_PER_QUERY} curves, and"
            f" {limits.VALUES_PER_QUERY:,} times over all of them. Split it into several."
        )

    def plan_curve(point: dict[str, float], cause: int | None, dependence: float) -> _PlannedCurve:
        smoothed = {name for name in query.at if _is_smoothed(snapshot, query, name, point[name])}
        smoothed_at = {name: point[name] for name in snapshot.columns if name in smoothed}
        exact = [Condition(name, x, x) for name, x in point.items() if name not in smoothed_at]
        at: Point = {
            name: levels[name][int(x)] if name in levels else x for name, x in point.items()
        }
        return at, CurveRequest(query, (*exact, *filters), smoothed_at, cause, dependence)

    return [
        [
            plan_curve(dict(zip(values, at, strict=True)) | group, cause, dependence)
            for group in groups
        ]
        for at, cause, dependence in product(product(*values.values()), causes, query.dependence)
    ]


def _is_smoothed(snapshot: Snapshot, query: CurveQuery, name: str, value: float) -> bool:
    """A value of a few-valued covariate is matched exactly, unless smoothing is requested."""
    if name in snapshot.levels:
        return name in query.bandwidth
    if name in query.bandwidth or query.method == "adaptive":
        return True
    few_values = snapshot.get_few_values(name)
    return few_values is None or value not in few_values


def _list_groups(
    snapshot: Snapshot, query: CurveQuery, filters: tuple[Condition, ...]
) -> list[dict[str, float]]:
    """List the levels of `by` that the filters allow."""
    if query.by is None:
        return [{}]
    values = np.array(get_group_values(snapshot, query.by))
    for condition in filters:
        if condition.name == query.by:
            values = values[condition.evaluate(values)]
    if not len(values):
        raise TooFewPatientsError(
            f"No patient has such a value of {query.by}.", advice=[LOOSEN_FILTERS]
        )
    return [{query.by: value} for value in values.tolist()]


def _validate_query(snapshot: Snapshot, query: CurveQuery) -> None:
    if query.by in query.at:
        raise EstimationError(f"{query.by} is in both `at` and `by`. Keep one of them.")
    if query.differences and query.by is None:
        raise EstimationError("Differences are between groups. Name the category in `by`.")
    numeric_names = [
        name
        for name in query.at
        if name not in snapshot.levels or find_binned_covariate(snapshot, name)
    ]
    if unused := [name for name in query.bandwidth if name not in numeric_names]:
        remedy = "Add its value to `at`, or remove" if unused[0] not in query.at else "Remove"
        raise EstimationError(
            f"A bandwidth is given for {unused[0]!r}, which is not a numeric covariate in `at`."
            f" {remedy} the bandwidth."
        )
    if query.cause and query.survival_form == "exponential":
        raise EstimationError(
            "Incidence needs the product form of survival. Leave out `survival_form`."
        )
    if query.restricted_mean_to and query.restricted_mean_to <= (query.from_time or 0):
        raise EstimationError(
            "`restricted_mean_to` must come after `from_time`. Choose a later one."
        )
