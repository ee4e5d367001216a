"""The base class of the views: captions, and the selection of a table or a figure."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, repeat
from typing import ClassVar

import orjson

from privsurv_reports.charts import (
    Chart,
    FigureChoice,
    FigureKind,
    FigureLayout,
    FigureOptions,
    ForestChart,
    LineChart,
)
from privsurv_reports.document import Block, PresentationError
from privsurv_reports.formatting import format_bounded_count, format_filter, format_p_statement
from privsurv_reports.tidy import Columns
from privsurv_reports.views.evaluation import QueryRunner
from privsurv_reports.views.provenance import SIMULATION_NOTICE, describe_dates, describe_noise
from privsurv_reports.views.series import compute_time_scale
from privsurv_shared.analyses.common import Answer, Interval, Query
from privsurv_shared.analyses.logrank import LogrankAnswer, LogrankQuery

_MAX_REPEATED_QUERY_LENGTH = 500  # Characters. A longer query appears in the first row only.
_FIELDS_IN_COLUMNS = ("at", "times", "predict")  # Query fields that a table has as columns.
_TESTABLE_KINDS: tuple[FigureKind, ...] = (
    "survival",
    "rising",
    "hazard",
    "incidence",
    "differences",
)


class View[A: Answer](ABC):
    route: ClassVar[str]
    remedies: ClassVar[Mapping[FigureKind, str]] = {}  # What would make each figure available.

    def __init__(self, answer: A, options: FigureOptions, run_query: QueryRunner | None) -> None:
        self.answer, self.options, self.run_query = answer, options, run_query
        self.time_unit = options.time_unit or answer.study.time_unit
        self.time_scale = compute_time_scale(answer.study.time_unit, self.time_unit)
        self.capabilities = answer.study.capabilities

    @abstractmethod
    def format_title(self) -> str: ...

    @abstractmethod
    def describe_patients(self) -> str:
        """Describe the number of patients in the analysis."""

    @abstractmethod
    def build_blocks(self) -> list[Block]: ...

    @abstractmethod
    def get_table_builders(self) -> Mapping[str, Callable[[], Columns | Iterator[Columns]]]:
        """Return a builder for each tidy table by name, with the default first."""

    def describe_method(self, kind: FigureKind | None) -> list[str]:
        """Describe the estimator of figure `kind`, or of the whole answer if it is None."""
        return []

    def describe_uncertainty(self) -> list[str]:
        """Describe the confidence bounds."""
        return []

    def list_figures(self) -> list[FigureChoice]:
        return []

    def build_charts(self, kind: FigureKind) -> list[Chart]:
        """Build the panels of figure `kind`, which must be in `list_figures()`."""
        return []

    def explain_missing_figure(self, kind: FigureKind) -> str:
        """Return why figure `kind` is unavailable, and what would make it available."""
        kinds = ", ".join(choice.kind for choice in self.list_figures())
        sentences = f"This answer has no {kind} plot.", self.remedies.get(kind), f"It has: {kinds}."
        return " ".join(filter(None, sentences))

    def build_logrank_query(self, kind: FigureKind) -> LogrankQuery:
        raise PresentationError(
            "`p_value` needs a plot of curves by group for its log-rank test. Omit it."
        )

    def format_patient_count(self, patients: float, bounds: Interval | None = None) -> str:
        prefix = "" if self.capabilities.patient_records else "about "
        return prefix + format_bounded_count(patients, "patient", bounds)

    def build_caption(
        self, kind: FigureKind | None = None, charts: Sequence[Chart] | None = None
    ) -> list[str]:
        """Describe figure `kind`. With `charts`, describe only what they show."""
        study = self.answer.study
        where = Query(where=self.answer.query.get("where", {})).where
        filters = "; ".join(format_filter(name, allowed) for name, allowed in where.items())
        has_bounds = charts is None or any(map(_has_bounds, charts))
        return [
            f"Study {study.name}: {self.describe_patients()}, from {describe_noise(study)}.",
            *describe_dates(study),
            *([f"Only patients with {filters}."] if filters else []),
            *self.describe_method(kind),
            *(self.describe_uncertainty() if has_bounds else []),
        ]

    def get_notice(self) -> str:
        return SIMULATION_NOTICE if self.answer.study.simulation else ""

    def iter_tidy_chunks(self, name: str | None) -> Iterator[Columns]:
        """Yield consecutive rows of the table `name`. The first chunk has every column."""
        tables = self.get_table_builders()
        if name is not None and name not in tables:
            raise PresentationError(
                f"This answer has no such `table`. Choose from: {', '.join(tables)}."
            )
        if name is None and self.options.kind:
            name = self.select_figure().table
        table = tables[name or next(iter(tables))]()
        study = self.answer.study
        query_fields = {
            k: value for k, value in self.answer.query.items() if k not in _FIELDS_IN_COLUMNS
        }
        source = {"study": study.name, "alpha": study.alpha, "time_unit": study.time_unit}
        query = orjson.dumps(source | {self.route: query_fields}).decode()
        repeated = query if len(query) <= _MAX_REPEATED_QUERY_LENGTH else "as above"
        queries = chain([query], repeat(repeated))
        for chunk in [table] if isinstance(table, dict) else table:
            yield chunk | {"query": list(islice(queries, len(next(iter(chunk.values()), ()))))}

    def select_figure(self) -> FigureChoice:
        """Return the figure that the options select."""
        figures = {choice.kind: choice for choice in self.list_figures()}
        if not figures:
            raise PresentationError("This answer has no figure. Only curves and Cox regression do.")
        kind = self.options.kind or next(iter(figures))
        if kind not in figures:
            raise PresentationError(self.explain_missing_figure(kind))
        return figures[kind]

    def build_layout(self) -> FigureLayout:
        options, figure = self.options, self.select_figure()
        charts, warnings = self.build_charts(figure.kind), list(self.answer.warnings)
        if options.p_value and self.run_query:
            if (
                figure.kind not in _TESTABLE_KINDS
                or len(charts) > 1
                or not isinstance(charts[0], LineChart)
            ):
                raise PresentationError("`p_value` needs a single panel of curves. Omit it.")
            test = self.run_query(self.build_logrank_query(figure.kind))
            charts = [
                replace(charts[0], note=f"{get_test_name(test)} {format_p_statement(test.p_value)}")
            ]
            warnings += test.warnings
        caption = [*self.build_caption(figure.kind, charts), *describe_lighter_lines(charts)]
        if options.title is not None:  # The legend omits what the default title states.
            caption.insert(0, f"{figure.title}.")
        limitations = dict.fromkeys(warning.limitation for warning in warnings)
        return FigureLayout(
            title=figure.title if options.title is None else options.title,
            charts=charts,
            caption=caption if options.caption else [],
            warnings=list(limitations) if options.warnings else [],
            notice=self.get_notice(),
        )


def describe_lighter_lines(charts: Sequence[Chart]) -> list[str]:
    has_lighter_line = any(
        line.noisy_from is not None and line.noisy_from <= max(line.x, default=0)
        for chart in charts
        if isinstance(chart, LineChart)
        for line in chart.lines
    )
    sentence = "A curve is lighter once the noise in survival reaches a standard deviation of 0.05."
    return [sentence] if has_lighter_line else []


def _has_bounds(chart: Chart) -> bool:
    if isinstance(chart, LineChart):
        return not chart.stacked and any(line.lower for line in chart.lines)
    return isinstance(chart, ForestChart)


def get_test_name(test: LogrankAnswer) -> str:
    if test.hazard == "subdistribution":
        return "Gray's test"
    return "Cause-specific log-rank test" if test.cause else "Log-rank test"
