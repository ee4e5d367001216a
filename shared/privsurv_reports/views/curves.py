"""The report and tables of curves."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from privsurv_reports.charts import (
    Chart,
    FigureChoice,
    FigureKind,
    FigureLayout,
    FigureOptions,
)
from privsurv_reports.document import Block, PresentationError, TextTable
from privsurv_reports.formatting import (
    format_exact,
    format_number,
    format_percent,
    format_point,
    format_quantile,
    format_significant,
    format_time,
    format_with_interval,
    scale_interval,
)
from privsurv_reports.tidy import Columns, build_columns_from_rows, stack_series
from privsurv_reports.views import curve_charts
from privsurv_reports.views.base import View
from privsurv_reports.views.evaluation import QueryRunner
from privsurv_reports.views.series import TimeAxis, get_estimate_columns
from privsurv_shared.analyses.curves import (
    MAX_DEPENDENCE_VALUES,
    Curve,
    CurveQuery,
    CurvesAnswer,
    RestrictedMean,
    SurvivalSeries,
)
from privsurv_shared.analyses.logrank import LogrankQuery
from privsurv_shared.wording import format_count

_TABLE_BY_FIGURE = {"differences": "differences", "bandwidth": "bandwidth"}  # Otherwise "curves".
_MAX_CURVE_TABLES = 12  # With more curves, each is printed as one row.


class CurvesView(View[CurvesAnswer]):
    route = "curves"
    remedies = curve_charts.REMEDIES

    def __init__(
        self, answer: CurvesAnswer, options: FigureOptions, run_query: QueryRunner | None
    ) -> None:
        super().__init__(answer, options, run_query)
        self.time_axis = TimeAxis(answer, options, run_query)
        self.query = CurveQuery(**answer.query)
        self.nonempty_curves = curve_charts.select_nonempty_curves(answer)
        self.smoothed_covariates = [
            n for n in self.query.at if any(n in c.bandwidth for c in self.nonempty_curves)
        ]
        self.is_local = bool(self.smoothed_covariates)
        self.is_adaptive = self.is_local and answer.method == "adaptive"
        self.estimate = "incidence" if self.query.cause else "survival"

    def format_title(self) -> str:
        return curve_charts.format_title(self.answer, self.estimate)

    def describe_patients(self) -> str:
        counts = list({format_point(c.at): c.patients or 0 for c in self.nonempty_curves}.values())
        if not self.is_local or len(counts) == 1:
            return self.format_patient_count(sum(counts))
        lower_end = f"{min(counts):,} to " if min(counts) < max(counts) else ""
        prefix = "" if self.capabilities.patient_records else "about "
        return f"{prefix}{lower_end}{format_count(max(counts), 'patient')} for each curve"

    def describe_method(self, kind: FigureKind | None) -> list[str]:
        query = self.query
        name = "Kaplan-Meier" if self.capabilities.patient_records else "Life-table"
        if self.is_adaptive:
            name = "Adaptive"
        elif any(query.dependence):
            name = "Copula-graphic"
        elif kind == "hazard" or query.survival_form == "exponential":
            name = "Nelson-Aalen"
        elif query.cause and kind not in ("survival", "rising"):
            name = "Aalen-Johansen"
        correction = (
            "" if self.answer.study.simulation == "reference" else ", corrected for the noise"
        )
        adjustment = "" if query.monotone else ", without monotone adjustment"
        lines = [f"{name} estimate{correction}{adjustment}."]
        if self.smoothed_covariates:
            widths = "; ".join(map(self._describe_bandwidth, self.smoothed_covariates))
            kernel = f"{query.kernel.capitalize()} kernel, with bandwidth"
            lines.append(
                f"{'Patients are counted within' if self.is_adaptive else kernel} {widths}."
            )
        if not self.capabilities.patient_records:
            lines.append("Between interval edges, values are interpolated and bounds are wider.")
        lines += self._describe_exact_matches()
        if start := self.nonempty_curves[0].from_time:
            lines.append(
                f"Given no event by {format_time(start, self.time_scale)} {self.time_unit}."
            )
        if any(query.dependence):
            lines.append(
                "τ is the assumed association between event and censoring times (Kendall's τ of a"
                " Frank copula). It is not identifiable from the data."
            )
        return lines

    def describe_uncertainty(self) -> list[str]:
        level = format_percent(self.answer.confidence)
        if not self.answer.bands:
            return [f"Bounds are pointwise {level} confidence intervals."]
        exception = ", but pointwise intervals for differences" if self.answer.differences else ""
        return [f"Bounds are simultaneous {level} confidence bands{exception}."]

    def _describe_exact_matches(self) -> Iterator[str]:
        for name in self.query.at:
            curves = (curve for curve in self.nonempty_curves if name not in curve.bandwidth)
            values = {curve.at[name] for curve in curves if isinstance(curve.at[name], float)}
            if values:
                listed = " or ".join(map(format_exact, sorted(values)))
                yield f"Patients with {name} = {listed} are matched exactly, without smoothing."

    def _describe_bandwidth(self, name: str) -> str:
        widths = [
            curve.bandwidth[name] for curve in self.nonempty_curves if name in curve.bandwidth
        ]
        was_searched = any(curve.bandwidth_search for curve in self.nonempty_curves)
        source = " (cross-validated)" if was_searched and name not in self.query.bandwidth else ""
        return f"{name} ± {_format_min_to_max(widths, format_significant)}{source}"

    def build_blocks(self) -> list[Block]:
        if len(self.answer.curves) > _MAX_CURVE_TABLES:
            differences = self.answer.differences
            overview = self._build_overview_table(self.nonempty_curves, self.estimate)
            return (
                [overview, self._build_overview_table(differences, "differences")]
                if differences
                else [overview]
            )
        blocks = [
            block for curve in self.nonempty_curves for block in self._iter_curve_blocks(curve)
        ]
        return [*blocks, *self._iter_difference_blocks()]

    def _format_label(self, series: SurvivalSeries) -> str:
        return curve_charts.format_series_label(self.answer, series)

    def _iter_curve_blocks(self, curve: Curve) -> Iterator[Block]:
        answer = self.answer
        patients = self.format_patient_count(curve.patients or 0, curve.patients_interval)
        title = f"{self._format_label(curve)}: {patients}"
        if curve.bandwidth:
            widths = (
                f"{name} ± {format_significant(width)}" for name, width in curve.bandwidth.items()
            )
            title += f" within {', '.join(widths)}"
        bounds = f"{format_percent(answer.confidence)} {'band' if answer.bands else 'interval'}"
        names = {self.estimate: self.estimate, "cumulative_hazard": "cum. hazard"}
        yield self.time_axis.build_table(curve, title, names, bounds)
        summaries = [f"{name} {text}" for name, text in self._format_quantiles(curve).items()]
        if curve.restricted_mean:
            summaries.append(", ".join(self._format_restricted_mean(curve.restricted_mean)))
        yield f"{self._summary_heading}: {'; '.join(summaries)}."

    @property
    def _summary_heading(self) -> str:
        """Quantiles and restricted means are for any event, even in a query for one cause."""
        event = "any event" if self.answer.study.causes else "the event"
        return f"{self.time_unit.capitalize()} to {event}"

    def _format_quantiles(self, curve: Curve) -> dict[str, str]:
        quantiles = {f"{format_percent(q.probability)} by": q for q in curve.quantiles}
        return {
            name: format_quantile(scale_interval(quantile, self.time_scale))
            for name, quantile in {"median": curve.median, **quantiles}.items()
        }

    def _format_restricted_mean(self, mean: RestrictedMean) -> tuple[str, str]:
        """Return the name and the value."""
        name = f"restricted mean to {format_time(mean.to, self.time_scale)}"
        return name, format_with_interval(scale_interval(mean, self.time_scale))

    def _iter_difference_blocks(self) -> Iterator[Block]:
        bounds = f"{format_percent(self.answer.confidence)} interval"
        for difference in self.answer.differences:
            title = curve_charts.format_difference_label(self.answer, difference)
            names = {self.estimate: f"difference in {self.estimate}"}
            yield self.time_axis.build_table(difference, title, names, bounds, "+.3f")
            if mean := difference.restricted_mean:
                name, value = self._format_restricted_mean(mean)
                yield f"{self._summary_heading}: difference in {name}, {value}."

    def _build_overview_table(self, series: Sequence[SurvivalSeries], kind: str) -> TextTable:
        """Build a table with a row for each series, evaluated at a few times."""
        times = self.time_axis.choose_overview_times()

        def build_row(item: SurvivalSeries) -> dict[str, str]:
            cells = {"": self._format_label(item)}
            values = self.time_axis.get_values(item, self.estimate, times)
            for time, value in zip(times, values, strict=True):
                heading = f"{self.time_unit[:-1]} {format_time(time, self.time_scale)}"
                cells[heading] = format_number(value)
            if isinstance(item, Curve):
                cells |= {"patients": f"{item.patients:,}", **self._format_quantiles(item)}
            if item.restricted_mean:
                cells.update([self._format_restricted_mean(item.restricted_mean)])
            return cells

        rows = [build_row(item) for item in series]
        title = f"{curve_charts.format_title(self.answer, kind)}. The tidy table has the intervals."
        if kind != "differences" or self.query.restricted_mean_to:
            title += f" Quantiles and means are in {self._summary_heading.lower()}."
        return TextTable(list(rows[0]), [list(cells.values()) for cells in rows], 1, title)

    def get_table_builders(self) -> dict[str, Callable[[], Columns]]:
        tables = {"curves": self._build_curves_table, "summaries": self._build_summaries_table}
        if self.query.differences:
            tables["differences"] = self._build_differences_table
        if any(curve.bandwidth_search for curve in self.nonempty_curves):
            tables["bandwidth"] = self._build_bandwidth_table
        return tables

    def _build_bandwidth_table(self) -> Columns:
        """Build the table of the cross-validation, with a row for each candidate and covariate."""
        return stack_series(
            (group, {"covariate": name}, {"bandwidth": widths, "error": search.error})
            for group, _, search in curve_charts.list_bandwidth_searches(self.nonempty_curves)
            for name, widths in search.bandwidth.items()
        )

    def _get_key_columns(self, series: SurvivalSeries) -> dict[str, Any]:
        used = {
            "cause": self.query.cause,
            "dependence": any(self.query.dependence),
            "from_time": any(curve.from_time for curve in self.answer.curves),
        }
        return {name: getattr(series, name) for name, is_used in used.items() if is_used}

    def _build_curves_table(self) -> Columns:
        """Build the curves' table, with each row's difference from the reference if requested."""
        differences = {
            self._format_label(difference): difference for difference in self.answer.differences
        }

        def build_columns(curve: Curve) -> Columns:
            table: Columns = {"time": curve.time, "at_risk": curve.at_risk}
            if curve.at_risk_lower and curve.at_risk_upper:
                table |= {
                    "at_risk_lower": curve.at_risk_lower,
                    "at_risk_upper": curve.at_risk_upper,
                }
            for name in ("survival", "cumulative_hazard"):
                table |= get_estimate_columns(curve, name)
            table |= {
                "distribution": curve.distribution,
                **get_estimate_columns(curve, "incidence"),
            }
            if difference := differences.get(self._format_label(curve)):
                table["reference"] = [format_point(difference.reference)] * len(curve.time)
                index_by_time = {time: row for row, time in enumerate(difference.time)}
                rows = [index_by_time.get(time, -1) for time in curve.time]
                for name, values in _get_difference_columns(difference).items():
                    table[name] = [*map([*values, None].__getitem__, rows)]
            return table

        return stack_series(
            (c.at, self._get_key_columns(c), build_columns(c)) for c in self.answer.curves
        )

    def _build_differences_table(self) -> Columns:
        return stack_series(
            (
                difference.at,
                self._get_key_columns(difference)
                | {"reference": format_point(difference.reference)},
                {"time": difference.time, **_get_difference_columns(difference)},
            )
            for difference in self.answer.differences
        )

    def _build_summaries_table(self) -> Columns:
        """Build the table of medians, quantiles and restricted means."""
        parts = []
        # These refer to an event of any cause, so they are the same for every requested cause.
        first_cause, any_cause = (
            self.answer.curves[0].cause,
            {"cause": "any"} if self.query.cause else {},
        )
        for curve in (curve for curve in self.answer.curves if curve.cause == first_cause):
            rows = [{"quantity": "median", **curve.median.model_dump(), "probability": 0.5}]
            rows += [{"quantity": "quantile", **q.model_dump()} for q in curve.quantiles]
            if mean := curve.restricted_mean:
                rows.append({"quantity": "restricted_mean", **mean.model_dump()})
            parts.append(
                (curve.at, self._get_key_columns(curve) | any_cause, build_columns_from_rows(rows))
            )
        for difference in self.answer.differences:
            if difference.cause == first_cause and (mean := difference.restricted_mean):
                row = {"quantity": "restricted_mean_difference", **mean.model_dump()}
                row["reference"] = format_point(difference.reference)
                parts.append(
                    (
                        difference.at,
                        self._get_key_columns(difference) | any_cause,
                        build_columns_from_rows([row]),
                    )
                )
        return stack_series(parts)

    def list_figures(self) -> list[FigureChoice]:
        kinds = curve_charts.list_figure_kinds(self.answer)
        return [
            FigureChoice(
                kind=k,
                title=curve_charts.format_title(self.answer, k),
                table=_TABLE_BY_FIGURE.get(k, "curves"),
            )
            for k in kinds
        ]

    def explain_missing_figure(self, kind: FigureKind) -> str:
        if kind == "differences" and self.query.differences:
            reasons = [w.message for w in self.answer.warnings if w.code == "no_patients"]
            cause = " ".join(reasons) or "The filters leave only one."
            return f"A difference needs two groups with enough patients. {cause}"
        return super().explain_missing_figure(kind)

    def build_charts(self, kind: FigureKind) -> list[Chart]:
        return curve_charts.build_charts(self.answer, kind, self.time_axis)

    def build_layout(self) -> FigureLayout:
        """Add the independent-censoring curve to any curves under dependent censoring."""
        dependences, options, run_query = self.query.dependence, self.options, self.run_query
        if run_query and 0 not in dependences and len(dependences) < MAX_DEPENDENCE_VALUES:
            with_independence = CurveQuery(
                **self.answer.query | {"dependence": [0.0, *dependences]}
            )
            return CurvesView(run_query(with_independence), options, run_query).build_layout()
        layout = super().build_layout()
        if options.p_value and options.caption and self.nonempty_curves[0].from_time:
            layout = replace(layout, caption=[*layout.caption, "The test uses the full follow-up."])
        return layout

    def build_logrank_query(self, kind: FigureKind) -> LogrankQuery:
        """Build the test for exactly the patients and outcome in figure `kind`."""
        query, groups = self.query, {format_point(curve.at) for curve in self.answer.curves}
        is_one_split = query.by and len(groups) == len({c.at[query.by] for c in self.answer.curves})
        if query.by is None or not is_one_split or self.is_local:
            raise PresentationError(
                "The log-rank test compares the whole groups of `by`. Set it to a category, and"
                " select patients with `where` instead of `at`."
            )
        cause = None if kind in ("survival", "rising") else query.cause
        if query.from_time or any(query.dependence) or len(cause or ()) > 1:
            raise PresentationError(
                "The log-rank test needs one cause, the full follow-up and independent"
                " censoring. Omit `p_value`, or omit `from_time`, `dependence` and other causes."
            )
        fixed = {
            name: value for name, value in self.nonempty_curves[0].at.items() if name != query.by
        }
        uses_grays_test = cause and kind != "hazard" and self.capabilities.subdistribution_hazard
        return LogrankQuery(
            by=query.by,
            where=query.where | fixed,
            cause=cause[0] if cause else None,
            hazard="subdistribution" if uses_grays_test else "cause-specific",
        )


def _get_difference_columns(difference: SurvivalSeries) -> Columns:
    return {
        column.replace(name, f"{name}_difference"): values
        for name in ("survival", "incidence")
        for column, values in get_estimate_columns(difference, name).items()
    }


def _format_min_to_max(values: list[float], format_value: Callable[[float], str]) -> str:
    return " to ".join(dict.fromkeys(map(format_value, (min(values), max(values)))))
