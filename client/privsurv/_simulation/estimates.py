"""Extracts an answer's estimates, by labels that identify them across draws."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from privsurv_reports.formatting import format_exact, format_point
from privsurv_shared.analyses.common import Query, disambiguate_terms
from privsurv_shared.analyses.cox import CoxQuery
from privsurv_shared.analyses.curves import CurveQuery
from privsurv_shared.analyses.logrank import LogrankQuery
from privsurv_shared.analyses.summary import SummaryQuery

type _Fields = Mapping[str, Any]

EVENT_COUNT = "events"  # Its interval is for the sample's own count, not for a population value.
LOGRANK_P_VALUE = "log-rank p-value"


class EstimateKey(NamedTuple):
    quantity: str
    label: str  # The group or the term.
    time: float | None = None


class Estimate(NamedTuple):
    """None or NaN is a value that the answer withholds."""

    value: float | None
    lower: float | None = None
    upper: float | None = None
    p_value: float | None = None


type _Estimates = Iterator[tuple[EstimateKey, Estimate]]


def extract_estimates(answer: _Fields, query: Query) -> dict[EstimateKey, Estimate]:
    return dict(_EXTRACTORS[type(query)](answer, query))


def _extract_curves(answer: _Fields, query: CurveQuery) -> _Estimates:
    for curve in answer["curves"]:
        yield from _extract_series(curve, _label_curve(curve), "")
        for quantile in curve["quantiles"] if query.quantiles else ():
            if quantile["probability"] in query.quantiles:
                quantity = f"{format_exact(quantile['probability'])} quantile"
                yield EstimateKey(quantity, _label_curve(curve)), _read_interval(quantile)
    for difference in answer["differences"]:
        label = f"{_label_curve(difference)} minus {format_point(difference['reference'])}"
        yield from _extract_series(difference, label, " difference")


def _label_curve(curve: _Fields) -> str:
    dependence = curve.get("dependence") and f"τ = {curve['dependence']:g}"
    start = curve["from_time"] and f"from {format_exact(curve['from_time'])}"
    return ", ".join(
        filter(None, [format_point(curve["at"]), curve.get("cause"), dependence, start])
    )


def _extract_series(curve: _Fields, label: str, suffix: str) -> _Estimates:
    name = "survival" if curve["incidence"] is None else "incidence"
    series = curve["time"], curve[name], curve[f"{name}_lower"], curve[f"{name}_upper"]
    for time, *interval in zip(*series, strict=True):
        yield EstimateKey(name + suffix, label, float(time)), Estimate(*interval)
    if mean := curve.get("restricted_mean"):
        yield EstimateKey(f"restricted mean{suffix}", label, mean["to"]), _read_interval(mean)


def _extract_model(answer: _Fields, query: CoxQuery) -> _Estimates:
    for term in [*answer["terms"], *answer["subgroups"]]:
        label = disambiguate_terms(term["term"])
        if "by" in term:
            label += f" in {format_point({term['by']: term['level']})}"
        if term["period"]:
            label += f", from {format_exact(term['period']['start'])}"
        with np.errstate(divide="ignore"):
            bounds = np.log(
                np.array([term["hazard_ratio_lower"], term["hazard_ratio_upper"]], float)
            )
        yield (
            EstimateKey("log hazard ratio", label),
            Estimate(term["coefficient"], bounds[0], bounds[1], term["p_value"]),
        )
    for curve in answer["curves"]:
        yield from _extract_series(curve, f"{curve['kind']}, {_label_curve(curve)}", "")
    if answer["concordance"]:
        yield EstimateKey("concordance", "all patients"), _read_interval(answer["concordance"])


def _extract_test(answer: _Fields, query: LogrankQuery) -> _Estimates:
    p_value = answer["p_value"]
    yield EstimateKey(LOGRANK_P_VALUE, answer["by"]), Estimate(p_value, p_value=p_value)


def _extract_summary(answer: _Fields, query: SummaryQuery) -> _Estimates:
    for group in [answer, *answer["groups"]]:
        label = format_point(group.get("at", {}))
        yield EstimateKey(EVENT_COUNT, label), _read_interval(group["events"])
        yield EstimateKey("median follow-up", label), _read_interval(group["follow_up"])


def _read_interval(interval: _Fields) -> Estimate:
    return Estimate(interval["estimate"], interval["lower"], interval["upper"])


_EXTRACTORS: dict[type[Query], Callable[[_Fields, Any], _Estimates]] = {
    CurveQuery: _extract_curves,
    CoxQuery: _extract_model,
    LogrankQuery: _extract_test,
    SummaryQuery: _extract_summary,
}
