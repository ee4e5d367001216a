"""The figures of a regression."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from privsurv_reports.charts import (
    MAX_AXIS_RATIO,
    Chart,
    FigureKind,
    FigureOptions,
    ForestChart,
    ForestRow,
    Line,
    LineChart,
)
from privsurv_reports.document import PresentationError
from privsurv_reports.formatting import (
    format_exact,
    format_p_value,
    format_percent,
    format_point,
    format_ratio,
    format_short_point,
    format_time,
)
from privsurv_reports.views.series import TimeAxis, choose_colours, compute_time_scale
from privsurv_shared.analyses.common import Series, disambiguate_terms, format_variable_name
from privsurv_shared.analyses.cox import (
    CoxAnswer,
    CoxTerm,
    Period,
    Ratio,
    SplineCurve,
    SubgroupEffect,
    TermPart,
)
from privsurv_shared.study import TimeUnit

_CURVES_REMEDY = "Request curves with `predict` or `standardize`."
REMEDIES: dict[FigureKind, str] = {
    "survival": _CURVES_REMEDY,
    "rising": _CURVES_REMEDY,
    "incidence": f"{_CURVES_REMEDY} Only Fine and Gray's model gives an incidence.",
    "spline": "Add a spline to `formula`, such as ns(age, df = 3).",
    "subgroups": "Add `subgroups` to the query.",
}


def build_charts(answer: CoxAnswer, kind: FigureKind, time_axis: TimeAxis) -> list[Chart]:
    options = time_axis.options
    if kind == "forest":
        rows = list(_iter_term_rows(answer, options.time_unit))
        return [ForestChart(_format_ratio_title(answer), _build_header(answer), rows)]
    if kind == "subgroups":
        return [*build_subgroup_charts(answer, options.time_unit)]
    if kind == "spline":
        return _build_spline_charts(answer, options)
    return [_build_curve_chart(answer, kind, time_axis)]


def get_series_name(answer: CoxAnswer) -> str:
    """Return the name of the series in the model's curves."""
    return "incidence" if answer.hazard == "subdistribution" else "survival"


def format_period(answer: CoxAnswer, period: Period | None, unit: TimeUnit | None = None) -> str:
    """Format `period` as a suffix for a term's name."""
    if period is None:
        return ""
    unit = unit or answer.study.time_unit
    scale = compute_time_scale(answer.study.time_unit, unit)
    start = max(period.start, answer.query.get("from_time") or 0)
    if period.end is None:
        return f", after {unit[:-1]} {format_time(start, scale)}"
    return f", {unit} {format_time(start, scale)} to {format_time(period.end, scale)}"


def format_step(effect: Ratio) -> str:
    return "unit" if effect.per == 1 else f"{effect.per:,.15g}"


def _format_ratio_title(answer: CoxAnswer) -> str:
    return f"{answer.hazard.capitalize()} hazard ratio" if answer.cause else "Hazard ratio"


def _build_header(answer: CoxAnswer) -> list[str]:
    return ["patients", f"ratio ({format_percent(answer.confidence)} interval)", "p-value"]


def _build_forest_row(name: str, effect: Ratio, indented: bool) -> ForestRow:
    value, lower, upper = (bound for _, bound in effect.scaled)
    texts = [format_ratio(x, effect.se * effect.per) for x in (value, lower, upper)]
    has_too_few_patients = effect.p_value is None
    patients = (
        "too few" if has_too_few_patients else f"{effect.patients:,}" if effect.patients else ""
    )
    cells = [patients, "{} ({} to {})".format(*texts), format_p_value(effect.p_value)]
    return ForestRow(name, cells, value, lower, upper, indented, hollow=has_too_few_patients)


def _format_part_name(part: TermPart) -> str:
    if part.level is None:
        return format_variable_name(part.variable)
    return format_point({part.variable: part.level}) + (
        f" (against {part.reference})" if part.reference else ""
    )


def _format_term_name(term: CoxTerm) -> str:
    is_number = any(part.level is None for part in term.parts)
    step = f", per {format_step(term)}" if is_number else ""
    return " × ".join(map(_format_part_name, term.parts)) + step


def _iter_term_rows(answer: CoxAnswer, unit: TimeUnit | None) -> Iterator[ForestRow]:
    """Indent a category's levels under its name. A spline gets only its joint test."""
    joint_p_values = {test.term: format_p_value(test.p_value) for test in answer.tests}
    for name in dict.fromkeys(term.formula_term for term in answer.terms):
        terms = [term for term in answer.terms if term.formula_term == name]
        parts = terms[0].parts
        if any(part.basis for part in parts):
            yield ForestRow(name, ["", "a curve", joint_p_values[name]])
        elif len(parts) == 1 and parts[0].reference:
            heading = f"{format_variable_name(parts[0].variable)}, against {parts[0].reference}"
            yield ForestRow(heading, ["", "", joint_p_values[name] if len(terms) > 1 else ""])
            for term in terms:
                yield _build_forest_row(
                    f"{term.parts[0].level}{format_period(answer, term.period, unit)}", term, True
                )
        else:
            for term in terms:
                yield _build_forest_row(
                    _format_term_name(term) + format_period(answer, term.period, unit), term, False
                )


def build_subgroup_charts(answer: CoxAnswer, unit: TimeUnit | None = None) -> list[ForestChart]:
    """Build a panel for each term of the effect, with a block for each subgroup variable."""
    panels: dict[str, list[SubgroupEffect]] = {}
    for effect in answer.subgroups:
        contrast = (
            f"against {effect.reference}" if effect.reference else f"per {format_step(effect)}"
        )
        period = format_period(answer, effect.period, unit)
        title = f"{disambiguate_terms(effect.term)}, {contrast}{period}"
        panels.setdefault(title, []).append(effect)

    def iter_rows(effects: list[SubgroupEffect]) -> Iterator[ForestRow]:
        for (by, p), levels in groupby(effects, lambda e: (e.by, e.interaction_p_value)):
            yield ForestRow(format_variable_name(by), ["", "", "", format_p_value(p)])
            for effect in levels:
                row = _build_forest_row(effect.level, effect, indented=True)
                yield replace(row, cells=[*row.cells, ""])

    header = [*_build_header(answer), "p for interaction"]
    return [
        ForestChart(_format_ratio_title(answer), header, list(iter_rows(e)), t)
        for t, e in panels.items()
    ]


def _build_spline_charts(answer: CoxAnswer, options: FigureOptions) -> list[Chart]:
    covariates = list(dict.fromkeys(spline.covariate for spline in answer.splines))
    if options.term and options.term not in covariates:
        raise PresentationError(f"`term` has no spline. Choose from: {', '.join(covariates)}.")

    def to_floats(values: Series) -> list[float]:
        return list(np.array(values, dtype=float).tolist())

    def build_line(spline: SplineCurve, colour: str) -> Line:
        period = format_period(answer, spline.period, options.time_unit)
        name = format_point(spline.at) + period if spline.at else period.removeprefix(", ")
        bounds = to_floats(spline.hazard_ratio_lower), to_floats(spline.hazard_ratio_upper)
        return Line(name, colour, spline.values, to_floats(spline.hazard_ratio), *bounds, "line")

    panels: list[Chart] = []
    for covariate in [options.term] if options.term else covariates:
        splines = [spline for spline in answer.splines if spline.covariate == covariate]
        lines = list(map(build_line, splines, choose_colours(len(splines)), strict=True))
        x_title = f"{covariate} (against {format_exact(splines[0].reference)})"
        panel = LineChart(x_title, _format_ratio_title(answer), lines, log_y=True, no_effect=1)
        bounds = [bound for line in lines for bound in (*(line.lower or ()), *(line.upper or ()))]
        low, high = np.nanmin([1, *bounds]), np.nanmax([1, *bounds])
        if low < 1 / MAX_AXIS_RATIO or high > MAX_AXIS_RATIO:
            panel = replace(
                panel, y_range=(max(low, 1 / MAX_AXIS_RATIO), min(high, MAX_AXIS_RATIO))
            )
        panels.append(panel)
    return panels


def _build_curve_chart(answer: CoxAnswer, kind: FigureKind, time_axis: TimeAxis) -> LineChart:
    lines = []
    title, names = _build_legend(answer)
    for curve, name, colour in zip(answer.curves, names, choose_colours(len(names)), strict=True):
        lines.append(
            time_axis.build_line(
                curve, get_series_name(answer), name, colour, rising=kind == "rising"
            )
        )
    y_title = {"survival": "Survival", "rising": "Probability of the event"}
    return time_axis.build_chart(
        y_title.get(kind, "Cumulative incidence"),
        lines,
        title=title,
        y_range=(0, 1 if kind == "survival" else None),
    )


def _build_legend(answer: CoxAnswer) -> tuple[str, list[str]]:
    """Return a heading with the shared covariate values, and a label for each curve."""
    curves, first = answer.curves, answer.curves[0].at
    if len({curve.kind for curve in curves}) > 1:
        return "", [f"{format_point(curve.at)}, {curve.kind}" for curve in curves]
    varying = [name for name in first if any(curve.at[name] != first[name] for curve in curves)]
    if not varying:
        return "", [format_point(curve.at) for curve in curves]
    shared = {name: value for name, value in first.items() if name not in varying}
    by = f"By {' and '.join(map(format_variable_name, varying))}"
    names = [format_short_point({name: curve.at[name] for name in varying}) for curve in curves]
    if shared:
        return f"{by}, at {format_point(shared)}", names
    return ("" if names[0] == format_point(first) else by), names
