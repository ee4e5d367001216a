"""The report and tables of a regression."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

from privsurv_reports.charts import Chart, FigureChoice, FigureKind
from privsurv_reports.document import Block, TextTable
from privsurv_reports.formatting import (
    format_bounded_count,
    format_number,
    format_p_value,
    format_percent,
    format_point,
    format_ratio,
    format_time,
    format_with_interval,
)
from privsurv_reports.tidy import Columns, build_columns_from_rows, stack_series
from privsurv_reports.views import cox_charts
from privsurv_reports.views.base import View
from privsurv_reports.views.cox_charts import format_period
from privsurv_reports.views.series import TimeAxis, get_estimate_columns
from privsurv_shared.analyses.common import disambiguate_terms, format_variable_name
from privsurv_shared.analyses.cox import CoxAnswer, Period, Ratio, TermTest

_TABLE_BY_FIGURE = {"forest": "terms", "spline": "splines", "subgroups": "subgroups"}
_RATIO_FIELDS = ("hazard_ratio", "hazard_ratio_lower", "hazard_ratio_upper")


class CoxView(View[CoxAnswer]):
    route = "cox"
    remedies = cox_charts.REMEDIES

    @cached_property
    def time_axis(self) -> TimeAxis:
        return TimeAxis(self.answer, self.options, self.run_query)

    def format_title(self) -> str:
        answer = self.answer
        model = "Fine and Gray" if answer.hazard == "subdistribution" else "Cox"
        return f"{model} regression" + (f" for {answer.cause}" if answer.cause else "")

    def describe_patients(self) -> str:
        answer = self.answer
        patients = self.format_patient_count(answer.patients, answer.patients_interval)
        events = format_bounded_count(answer.events, "event", answer.events_interval)
        return f"{patients} and about {events}"

    def describe_method(self, kind: FigureKind | None) -> list[str]:
        answer = self.answer
        weighting = ", with efficient weighting" if answer.weighting == "efficient" else ""
        lines = [f"{self.format_title()} on {answer.formula}{weighting}."]
        if splits := answer.query.get("split_at"):
            times = ", ".join(format_time(time, self.time_scale) for time in splits)
            lines.append(f"Time is split at {times} {self.time_unit}.")
        if start := answer.query.get("from_time"):
            lines.append(
                f"Given no event by {format_time(start, self.time_scale)} {self.time_unit}."
            )
        if answer.cause:
            lines.append(f"The ratios are of {answer.hazard} hazards.")
        elif answer.study.causes:
            lines.append("The event is any cause.")
        return lines

    def describe_uncertainty(self) -> list[str]:
        level = format_percent(self.answer.confidence)
        return [f"Bounds are {level} confidence intervals, from errors that include the noise."]

    def build_blocks(self) -> list[Block]:
        answer = self.answer
        blocks: list[Block] = [
            self._build_terms_table(),
            _build_tests_table("Joint test of each term", answer.tests),
            _build_tests_table("Test of proportional hazards", answer.proportional_hazards),
        ]
        if answer.concordance:
            blocks.append(
                f"Concordance (Harrell's C): {format_with_interval(answer.concordance, '.3f')}."
            )
        for forest in cox_charts.build_subgroup_charts(answer, self.time_unit):
            rows = [[("  " if r.indented else "") + r.label, *r.cells] for r in forest.rows]
            blocks.append(
                TextTable(["subgroup", *forest.header], rows, 1, f"Effect of {forest.title}")
            )
        for curve in answer.curves:
            name = cox_charts.get_series_name(answer)
            title = f"{curve.kind.capitalize()} {name}: {format_point(curve.at)}"
            blocks.append(
                self.time_axis.build_table(curve, title, {name: name}, self._bounds_heading)
            )
        return blocks

    @property
    def _bounds_heading(self) -> str:
        return f"{format_percent(self.answer.confidence)} interval"

    def _build_terms_table(self) -> TextTable:
        def format_ratio_cells(values: Sequence[float | None], se: float) -> list[str]:
            estimate, lower, upper = (format_ratio(value, se) for value in values)
            return [estimate, f"{lower} to {upper}"]

        def iter_rows() -> Iterator[list[str]]:
            for term in self.answer.terms:
                reference_note = f" (against {term.reference})" if term.reference else ""
                yield [
                    disambiguate_terms(term.term)
                    + reference_note
                    + format_period(self.answer, term.period, self.time_unit),
                    f"{term.coefficient:#.4g}",
                    f"{term.se:#.3g}",
                    *format_ratio_cells([getattr(term, name) for name in _RATIO_FIELDS], term.se),
                    format_p_value(term.p_value),
                    format_number(term.variance_inflation, ".1f"),
                ]
                if term.per != 1:
                    scaled = format_ratio_cells(
                        [value for _, value in term.scaled], term.se * term.per
                    )
                    yield [f"  per {cox_charts.format_step(term)}", "", "", *scaled, "", ""]

        header = [
            "term",
            "coefficient",
            "se",
            "hazard ratio",
            self._bounds_heading,
            "p-value",
            "inflation",
        ]
        return TextTable(header, list(iter_rows()))

    def get_table_builders(self) -> dict[str, Callable[[], Columns]]:
        answer = self.answer

        def build_curves_table() -> Columns:
            name = cox_charts.get_series_name(answer)
            return stack_series(
                (
                    curve.at,
                    {"kind": curve.kind},
                    {"time": curve.time, **get_estimate_columns(curve, name)},
                )
                for curve in answer.curves
            )

        def build_splines_table() -> Columns:
            return stack_series(
                (
                    spline.at,
                    {"covariate": spline.covariate, "reference": spline.reference}
                    | _get_period_columns(spline.period),
                    {"value": spline.values}
                    | {name: getattr(spline, name) for name in _RATIO_FIELDS},
                )
                for spline in answer.splines
            )

        def build_covariance_table() -> Columns:
            names = [term.term + format_period(answer, term.period) for term in answer.terms]
            return build_columns_from_rows(
                [
                    {"term": first, "other_term": second, "covariance": value}
                    for first, row in zip(names, answer.covariance, strict=True)
                    for second, value in zip(names, row, strict=True)
                ]
            )

        def make_ratio_builder(
            rows: Sequence[Ratio], leading_columns: list[str]
        ) -> Callable[[], Columns]:
            return lambda: build_columns_from_rows(
                [_build_ratio_row(row, leading_columns) for row in rows]
            )

        def make_row_builder(rows: Sequence[Any]) -> Callable[[], Columns]:
            return lambda: build_columns_from_rows([row.model_dump() for row in rows])

        candidates: list[tuple[str, object, Callable[[], Columns]]] = [
            ("curves", answer.curves, build_curves_table),
            (
                "subgroups",
                answer.subgroups,
                make_ratio_builder(answer.subgroups, ["by", "level", "term"]),
            ),
            ("terms", True, make_ratio_builder(answer.terms, ["term", "reference"])),
            ("tests", True, make_row_builder(answer.tests)),
            ("proportional_hazards", True, make_row_builder(answer.proportional_hazards)),
            ("splines", answer.splines, build_splines_table),
            ("concordance", answer.concordance, make_row_builder([answer.concordance])),
            ("covariance", True, build_covariance_table),
        ]
        return {name: table for name, is_available, table in candidates if is_available}

    def list_figures(self) -> list[FigureChoice]:
        answer, titles = self.answer, dict[FigureKind, str]()
        if answer.curves:
            curve_kinds = " and ".join(
                dict.fromkeys(curve.kind for curve in answer.curves)
            ).capitalize()
            if cox_charts.get_series_name(answer) == "incidence":
                titles["incidence"] = f"{curve_kinds} cumulative incidence of {answer.cause}"
            else:
                titles |= {
                    "survival": f"{curve_kinds} survival",
                    "rising": f"{curve_kinds} probability of the event",
                }
        if answer.subgroups:
            titles["subgroups"] = (
                f"Effect of {format_variable_name(answer.query['subgroups']['effect'])} by subgroup"
            )
        titles["forest"] = self.format_title()
        if answer.splines:
            names = dict.fromkeys(spline.covariate for spline in answer.splines)
            titles["spline"] = f"Hazard ratio by {' and '.join(names)}"
        if all(any(part.basis for part in term.parts) for term in answer.terms):
            titles["forest"] = titles.pop("forest")  # It has no ratio to show, so it goes last.
        return [
            FigureChoice(kind=kind, title=title, table=_TABLE_BY_FIGURE.get(kind, "curves"))
            for kind, title in titles.items()
        ]

    def build_charts(self, kind: FigureKind) -> list[Chart]:
        return cox_charts.build_charts(self.answer, kind, self.time_axis)


def _build_tests_table(title: str, tests: list[TermTest]) -> TextTable:
    rows = [
        [t.term, format_number(t.statistic, ".2f"), str(t.df), format_p_value(t.p_value)]
        for t in tests
    ]
    return TextTable(["term", "chi-square", "df", "p-value"], rows, 1, title)


def _get_period_columns(period: Period | None) -> dict[str, float | None]:
    return {"period_start": period.start, "period_end": period.end} if period else {}


def _build_ratio_row(row: Ratio, leading_columns: list[str]) -> dict[str, Any]:
    scaled = {f"scaled_{name}": value for name, value in row.scaled}
    fields = row.model_dump(exclude={"scaled", "period", "parts"})
    return (
        {name: fields[name] for name in leading_columns}
        | fields
        | scaled
        | _get_period_columns(row.period)
    )
