"""The figures of curves."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from privsurv_reports.charts import (
    DASHES,
    AtRiskRow,
    Chart,
    FigureKind,
    FigureOptions,
    Line,
    LineChart,
    SurfaceChart,
)
from privsurv_reports.formatting import (
    format_exact,
    format_point,
    format_short_point,
    format_significant,
)
from privsurv_reports.views.series import TimeAxis, choose_colours
from privsurv_shared.analyses.common import Point, format_variable_name
from privsurv_shared.analyses.curves import (
    BandwidthSearch,
    Curve,
    CurvesAnswer,
    Difference,
    SurvivalSeries,
)

_TIME_DECIMALS = 12  # Removes the rounding error of a unit conversion.
_GREY = "#999999"
_CAUSE_REMEDY = "Add `cause` to the query."
REMEDIES: dict[FigureKind, str] = {
    "incidence": _CAUSE_REMEDY,
    "stacked": "List the study's causes in `cause`, and omit `times`.",
    "differences": "Set `differences`, with patients in two or more groups of `by`.",
    "surface": "A surface needs several values of exactly one numeric covariate in `at`.",
    "bandwidth": "Query a kernel curve with a numeric covariate in `at`, and omit `bandwidth`.",
}


def list_figure_kinds(answer: CurvesAnswer) -> list[FigureKind]:
    """Return the figure kinds available for `answer`, with the default first."""
    curves = select_nonempty_curves(answer)
    has_cause = curves[0].cause is not None
    availability: dict[FigureKind, object] = {
        "incidence": has_cause,
        "stacked": has_cause and TimeAxis(answer, FigureOptions()).shape != "points",
        "survival": True,
        "rising": True,
        "hazard": True,
        "differences": answer.differences,
        "surface": _find_surface_covariate(answer),
        "bandwidth": any(curve.bandwidth_search for curve in curves),
    }
    return [kind for kind, is_available in availability.items() if is_available]


def format_title(answer: CurvesAnswer, kind: str) -> str:
    causes = list(dict.fromkeys(curve.cause for curve in answer.curves if curve.cause))
    of_cause = f" of {causes[0]}" if len(causes) == 1 else ""
    if kind == "bandwidth":
        return "Choice of bandwidth"
    quantity = _format_quantity(answer, kind) + ("" if kind in ("survival", "rising") else of_cause)
    varying, at = _find_varying_covariates(answer), answer.curves[0].at
    fixed = {covariate: value for covariate, value in at.items() if covariate not in varying}
    by = " and ".join(map(format_variable_name, varying))
    return quantity + (f" by {by}" if by else "") + (f" at {format_point(fixed)}" if fixed else "")


def _find_varying_covariates(answer: CurvesAnswer) -> list[str]:
    """Return the covariates whose values differ between the curves."""
    multivalued = [
        name for name, values in answer.query.get("at", {}).items() if np.size(values) > 1
    ]
    return [*multivalued, *filter(None, [answer.query.get("by")])]


def _format_quantity(answer: CurvesAnswer, kind: str) -> str:
    has_cause = answer.curves[0].cause is not None
    survival = "Event-free survival" if answer.study.causes else "Survival"
    estimate = "Cumulative incidence" if has_cause else survival
    return {
        "survival": survival,
        "rising": f"Probability of {'any' if answer.study.causes else 'the'} event",
        "hazard": "Cumulative cause-specific hazard" if has_cause else "Cumulative hazard",
        "stacked": "Stacked cumulative incidence",
        "differences": f"Difference in {estimate.lower()}",
    }.get(kind, estimate)


def format_group_label(answer: CurvesAnswer, at: Point) -> str:
    """Label a group, omitting what the title states: shared values and a long covariate name."""
    varying = _find_varying_covariates(answer)
    varying_values = {covariate: value for covariate, value in at.items() if covariate in varying}
    if varying_values:
        return format_short_point(varying_values)
    return format_point(at) if at or "where" not in answer.query else "selected patients"


def format_series_label(
    answer: CurvesAnswer, series: SurvivalSeries, *, with_cause: bool = True
) -> str:
    """Label a series by its group, cause and assumed dependence."""
    tau_label = f"τ = {format_exact(series.dependence)}" if "dependence" in answer.query else None
    cause = series.cause if with_cause and len(answer.query.get("cause", ())) > 1 else None
    parts = format_group_label(answer, series.at) if series.at else None, cause, tau_label
    return ", ".join(filter(None, parts)) or format_group_label(answer, {})


def format_difference_label(answer: CurvesAnswer, difference: Difference) -> str:
    reference = format_group_label(answer, difference.reference)
    return f"({format_series_label(answer, difference)}) minus ({reference})"


def build_charts(answer: CurvesAnswer, kind: FigureKind, time_axis: TimeAxis) -> list[Chart]:
    curves = select_nonempty_curves(answer)
    if kind == "bandwidth":
        return [_build_bandwidth_chart(curves)]
    if kind == "surface":
        return _build_surface_charts(answer, time_axis)
    if kind == "differences":
        return [_build_difference_chart(answer, time_axis)]
    if kind in ("survival", "rising"):  # These are the same for every cause.
        curves = [c for c in curves if c.cause == curves[0].cause]
    if kind == "stacked":
        panels = _group_by(curves, lambda c: format_series_label(answer, c, with_cause=False))
        panel_charts = [_build_stacked_chart(answer, panel, time_axis) for panel in panels.values()]
    else:
        varies_dependence = len({curve.dependence for curve in curves}) > 1
        panels = _group_by(
            curves, lambda curve: format_group_label(answer, curve.at) if varies_dependence else ""
        )
        panel_charts = [
            _build_curve_chart(answer, panel, kind, time_axis) for panel in panels.values()
        ]
    if len(panel_charts) == 1 and not (_find_varying_covariates(answer) and any(panels)):
        return [*panel_charts]
    return [
        replace(chart, title=heading) for heading, chart in zip(panels, panel_charts, strict=True)
    ]


def select_nonempty_curves(answer: CurvesAnswer) -> list[Curve]:
    return [curve for curve in answer.curves if curve.patients is not None]


def _group_by[S: SurvivalSeries](
    series: Iterable[S], key: Callable[[S], str]
) -> dict[str, list[S]]:
    groups: dict[str, list[S]] = {}
    for item in series:
        groups.setdefault(key(item), []).append(item)
    return groups


def _build_curve_chart(
    answer: CurvesAnswer, curves: list[Curve], kind: str, time_axis: TimeAxis
) -> LineChart:
    """Encode groups by colour and causes by dash. With one group, encode causes by colour."""
    field = {"hazard": "cumulative_hazard", "incidence": "incidence"}.get(kind, "survival")
    groups = _group_by(curves, lambda curve: format_group_label(answer, curve.at))
    colour_by_label = (
        dict(zip(groups, choose_colours(len(groups)), strict=True)) if len(groups) > 1 else {}
    )
    varies_dependence = len({curve.dependence for curve in curves}) > 1
    lines = []
    for curve, colour in zip(curves, choose_colours(len(curves)), strict=True):
        label = format_series_label(answer, curve, with_cause=field != "survival")
        line = time_axis.build_line(curve, field, label, colour, rising=kind == "rising")
        if (group_label := format_group_label(answer, curve.at)) in colour_by_label:
            dash = DASHES[groups[group_label].index(curve) % len(DASHES)]
            line = replace(line, colour=colour_by_label[group_label], dash=dash)
        if varies_dependence and curve.dependence:
            line = replace(line, dash="dashed", lower=None, upper=None)
        elif varies_dependence:
            line = replace(line, label=f"{line.label} (independent censoring)", colour="#000000")
        if len(groups) == len(curves):
            sign = "=" if answer.study.capabilities.patient_records else "≈"
            line = replace(line, label=f"{line.label} (n {sign} {curve.patients:,})")
        lines.append(line)
    return time_axis.build_chart(
        _format_quantity(answer, kind),
        lines,
        y_range=(0, 1 if kind == "survival" else None),
        at_risk=_build_at_risk_rows(answer, curves, colour_by_label, time_axis),
    )


def _build_at_risk_rows(
    answer: CurvesAnswer,
    curves: Sequence[Curve],
    colour_by_label: dict[str, str],
    time_axis: TimeAxis,
) -> list[AtRiskRow]:
    """Return a row for each group, or none if the curves were computed at too few common times."""
    ticks = time_axis.choose_tick_times()
    if len(ticks) < 2:
        return []
    groups = _group_by(curves, lambda curve: format_group_label(answer, curve.at))
    return [
        AtRiskRow(label, colour_by_label.get(label), time_axis.format_at_risk(first, ticks))
        for label, (first, *_) in groups.items()
    ]


def _build_stacked_chart(
    answer: CurvesAnswer, curves: list[Curve], time_axis: TimeAxis
) -> LineChart:
    """Stack one group's causes. Causes that the query omits form one more layer."""
    causes = answer.study.causes or []
    colour_by_label = dict(zip(causes, choose_colours(len(causes)), strict=True))
    times = time_axis.choose_common_times(curves)
    layers = {str(c.cause): time_axis.get_values(c, "incidence", times) for c in curves}
    if omitted := [cause for cause in causes if cause not in layers]:
        remainder = 1 - time_axis.get_values(curves[0], "survival", times) - sum(layers.values())
        layers[" or ".join(omitted)] = remainder.clip(0)
    x = (np.r_[curves[0].from_time or 0, times] * time_axis.scale).tolist()
    layers = {cause: np.r_[0, incidence] for cause, incidence in layers.items()}
    lines, baseline = [], np.zeros(len(x))
    for cause, incidence in layers.items():
        bounds = baseline.tolist(), (baseline := baseline + incidence).tolist()
        colour = colour_by_label.get(cause, _GREY)
        lines.append(Line(cause, colour, x, incidence.tolist(), *bounds, time_axis.shape))
    return time_axis.build_chart(
        "Cumulative incidence",
        lines,
        y_range=(0, 1),
        stacked=True,
        at_risk=_build_at_risk_rows(answer, curves, {}, time_axis),
    )


def _build_difference_chart(answer: CurvesAnswer, time_axis: TimeAxis) -> LineChart:
    differences = answer.differences
    lines = [
        time_axis.build_line(
            difference,
            "incidence" if difference.cause else "survival",
            format_difference_label(answer, difference),
            colour,
        )
        for difference, colour in zip(differences, choose_colours(len(differences)), strict=True)
    ]
    at_risk = _build_at_risk_rows(answer, select_nonempty_curves(answer), {}, time_axis)
    return time_axis.build_chart(
        _format_quantity(answer, "differences"), lines, no_effect=0, at_risk=at_risk
    )


def _find_surface_covariate(answer: CurvesAnswer) -> str | None:
    varying = [
        covariate
        for covariate, value in answer.curves[0].at.items()
        if isinstance(value, float)
        and covariate != answer.query.get("by")
        and len({curve.at[covariate] for curve in answer.curves}) > 1
    ]
    return varying[0] if len(varying) == 1 else None


def _build_surface_charts(answer: CurvesAnswer, time_axis: TimeAxis) -> list[Chart]:
    covariate = str(_find_surface_covariate(answer))

    def format_panel_title(curve: Curve) -> str:
        rest = {other: value for other, value in curve.at.items() if other != covariate}
        return format_series_label(answer, curve.model_copy(update={"at": rest}))

    times = time_axis.choose_surface_times()
    field = "incidence" if answer.curves[0].cause else "survival"
    panels = _group_by(
        sorted(answer.curves, key=lambda curve: float(curve.at[covariate])), format_panel_title
    )
    return [
        SurfaceChart(
            title=heading if len(panels) > 1 else "",
            x_title=time_axis.title,
            y_title=covariate,
            z_title=f"{_format_quantity(answer, field)} (blank: too few patients)",
            time=np.round(times * time_axis.scale, _TIME_DECIMALS).tolist(),
            values=[float(curve.at[covariate]) for curve in curves],
            z=[time_axis.get_values(curve, field, times).tolist() for curve in curves],
        )
        for heading, curves in panels.items()
    ]


def list_bandwidth_searches(curves: list[Curve]) -> list[tuple[Point, Curve, BandwidthSearch]]:
    """Return each group with a curve and its search, which all of the group's curves share."""
    searches = {}
    for curve in curves:
        if curve.bandwidth_search:
            group = {name: value for name, value in curve.at.items() if name not in curve.bandwidth}
            searches[format_point(group)] = group, curve, curve.bandwidth_search
    return list(searches.values())


def _build_bandwidth_chart(curves: list[Curve]) -> LineChart:
    searches, lines = list_bandwidth_searches(curves), []
    for (group, curve, search), colour in zip(searches, choose_colours(len(searches)), strict=True):
        group_label = format_point(group)
        candidates = search.bandwidth
        covariate = max(candidates, key=lambda key: len(set(candidates[key])))
        line_label = f"{group_label} (chosen: {format_significant(curve.bandwidth[covariate])})"
        lines.append(Line(line_label, colour, candidates[covariate], search.error, shape="line"))
    y_title = "Cross-validated error above the smallest"
    return LineChart(f"Bandwidth for {covariate}", y_title, lines, log_x=True)
