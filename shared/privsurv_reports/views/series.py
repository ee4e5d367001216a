"""Chooses the times of a report's tables and charts, and has the engine evaluate at them."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from privsurv_reports.charts import COLOURS, FigureOptions, Line, LineChart, Shape
from privsurv_reports.document import PresentationError, TextTable
from privsurv_reports.formatting import format_number, format_range, format_time
from privsurv_reports.views.evaluation import (
    AnySeries,
    QueryRunner,
    evaluate_answer,
    get_series_key,
    look_up_values,
)
from privsurv_shared import Floats
from privsurv_shared.analyses.cox import CoxAnswer
from privsurv_shared.analyses.curves import Curve, CurvesAnswer, Difference
from privsurv_shared.grids import RELATIVE_TOLERANCE, make_round_grid
from privsurv_shared.study import DAYS_PER_UNIT, TimeUnit

_COLUMN_SUFFIXES = ("", "_se", "_lower", "_upper")
_MAX_LISTED_TIMES = 30  # Up to this, all times are printed, and explicit times are points.
_MAX_TABLE_STEPS, _MAX_OVERVIEW_STEPS = 12, 6
_MAX_GRID_STEPS = 400
_MAX_TICK_STEPS, _MAX_WIDE_TICK_STEPS = 8, 5  # Six-digit numbers at risk need the wider spacing.
_COLOUR_RAMP = np.array([(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (200, 190, 30)])


def get_estimate_columns(series: AnySeries, name: str) -> dict[str, list[Any]]:
    """Return the estimate `name` with its standard error and bounds, or {} if it is absent."""
    is_present = getattr(series, name, None) is not None
    return {name + part: getattr(series, name + part) for part in _COLUMN_SUFFIXES if is_present}


def get_start_time(series: AnySeries) -> float:
    return series.from_time or 0.0


def _get_initial_value(series: AnySeries, name: str) -> float:
    return float(name.startswith("survival") and not isinstance(series, Difference))


def compute_time_scale(study_unit: TimeUnit, display_unit: TimeUnit | None) -> float:
    """Return the factor from `study_unit` to `display_unit`."""
    return DAYS_PER_UNIT[study_unit] / DAYS_PER_UNIT[display_unit or study_unit]


def _select_nearest(candidates: Floats, targets: Floats) -> Floats:
    return np.unique(candidates[np.abs(candidates[:, None] - targets).argmin(axis=0)])


def choose_colours(count: int) -> list[str]:
    """Return the categorical palette if it has `count` colours, and otherwise a sequential ramp."""
    if count <= len(COLOURS):
        return COLOURS[:count]
    stops, positions = np.arange(len(_COLOUR_RAMP)), np.linspace(0, len(_COLOUR_RAMP) - 1, count)
    channels = np.column_stack([np.interp(positions, stops, channel) for channel in _COLOUR_RAMP.T])
    return [f"#{bytes(colour.tolist()).hex()}" for colour in channels.round().astype(int)]


@dataclass(frozen=True)
class TimeAxis:
    """The times of one report. They are in the study's unit, except in a chart or a table.

    One follow-up query evaluates every series at all of them. Without `run_query`, or if the study
    has changed since `answer`, the report uses only the answer's own times.
    """

    answer: CurvesAnswer | CoxAnswer
    options: FigureOptions
    run_query: QueryRunner | None = None

    @cached_property
    def _curves(self) -> Sequence[AnySeries]:
        return [c for c in self.answer.curves if getattr(c, "patients", 0) is not None]

    @property
    def unit(self) -> TimeUnit:
        return self.options.time_unit or self.answer.study.time_unit

    @property
    def title(self) -> str:
        return f"Time ({self.unit})"

    @property
    def scale(self) -> float:
        return compute_time_scale(self.answer.study.time_unit, self.unit)

    @cached_property
    def _display_span(self) -> tuple[float, float]:
        start = min(map(get_start_time, self._curves)) * self.scale
        last = max(max(series.time, default=0) for series in self._curves) * self.scale
        if self.options.until and self.options.until <= start:
            raise PresentationError(
                f"The curves start at {start:.4g} {self.unit}. Choose a later `until`."
            )
        end = self.options.until or last
        return start, end if end > start else start + 1

    @property
    def _has_explicit_times(self) -> bool:
        return "times" in self.answer.query

    @property
    def _has_time_dependent_bounds(self) -> bool:
        """Whether the bounds cover only the query's times, so that other times would alter them."""
        return "bands" in self.answer.query and self.answer.study.capabilities.patient_records

    @property
    def shape(self) -> Shape:
        if self._has_explicit_times and len(self._curves[0].time) < _MAX_LISTED_TIMES:
            return "points"  # A line would imply values between the requested times.
        return "steps" if self.answer.study.capabilities.patient_records else "line"

    def _make_round_times(self, max_steps: int) -> Floats:
        start, end = self._display_span
        step_unit = 12 if self.unit == "months" and end - start > 4 * max_steps else 1
        times = make_round_grid(start / step_unit, end / step_unit, max_steps) * step_unit
        return times / self.scale

    def _select_spaced_times(self, candidates: Floats, max_steps: int) -> Floats:
        """Return the start, and well-spaced `candidates` near round times."""
        start, end = min(map(get_start_time, self._curves)), self._display_span[1] / self.scale
        is_inside = (start <= candidates) & (candidates <= end * (1 + RELATIVE_TOLERANCE))
        candidates = np.union1d(candidates[is_inside], [start])
        if len(candidates) > max_steps + 1:
            candidates = _select_nearest(candidates, self._make_round_times(max_steps))
        spaced = [candidates[0]]
        for time in candidates:
            if time - spaced[-1] >= (end - start) / (1.3 * max_steps):
                spaced.append(time)
        return np.array(spaced)

    @cached_property
    def _own_times(self) -> Floats:
        return np.unique(np.concatenate([series.time for series in self._curves]))

    def _plan_times(self, max_steps: int) -> Floats:
        """Prefer round times, but interval edges for a life table and the times of points."""
        if self.shape == "steps":
            return self._make_round_times(max_steps)
        return self._select_spaced_times(self._own_times, max_steps)

    @property
    def _has_dense_lines(self) -> bool:
        """Whether lines need more than their own times.

        A life table's bounds are wider between its edges, and a thinned curve has few times on a
        shortened axis.
        """
        is_sparse = self.shape == "line" or bool(self.options.until)
        return is_sparse and not (self._has_explicit_times or self._has_time_dependent_bounds)

    @cached_property
    def _grid_times(self) -> Floats:
        """The dense times of a surface, a stack or `_has_dense_lines`. Other figures have none."""
        needs_grid = self.options.kind in ("surface", "stacked") or self._has_dense_lines
        if self._has_explicit_times or not needs_grid:
            return np.empty(0)
        step_count = min(self.answer.query.get("max_times", math.inf), _MAX_GRID_STEPS)
        return make_round_grid(*self._display_span, step_count) / self.scale

    @property
    def _tick_steps(self) -> int:
        is_large = any(getattr(curve, "patients", 0) >= 1e5 for curve in self._curves)
        return _MAX_WIDE_TICK_STEPS if is_large else _MAX_TICK_STEPS

    @cached_property
    def _evaluated(self) -> dict[Hashable, AnySeries]:
        if self.run_query is None:
            return {}
        step_counts = _MAX_TABLE_STEPS, _MAX_OVERVIEW_STEPS, self._tick_steps
        times = np.unique(np.concatenate([self._grid_times, *map(self._plan_times, step_counts)]))
        return evaluate_answer(self.answer, times, self.run_query)

    def _choose_shared_times(self, max_steps: int) -> Floats:
        """Return times at which every curve was computed, unless it ended earlier."""
        if self._evaluated:
            return self._plan_times(max_steps)
        times = self._own_times
        for curve in self._curves:
            times = times[np.isin(times, curve.time) | (times > max(curve.time, default=0))]
        return self._select_spaced_times(times, max_steps)

    def choose_tick_times(self) -> Floats:
        return self._choose_shared_times(self._tick_steps)

    def choose_overview_times(self) -> Floats:
        if self.shape == "points":
            return np.array(self._curves[0].time)
        return self._choose_shared_times(_MAX_OVERVIEW_STEPS)[1:]

    def choose_surface_times(self) -> Floats:
        if self._has_explicit_times:
            return self._own_times
        if not self._evaluated:
            raise PresentationError(
                "A surface needs its curves at common times, and this result is a copy or older"
                " than the study's data. Run the query again, or give `times`."
            )
        return self._grid_times

    def choose_common_times(self, group: Sequence[AnySeries]) -> Floats:
        """Return the times at which all of `group` were computed, up to the earliest end."""
        times = np.array(group[0].time)
        for series in group:
            times = np.intersect1d(times, series.time)
        if len(self._grid_times) and self._evaluated:
            times = np.union1d(times, self._grid_times)
        start, end = get_start_time(group[0]), min(max(series.time, default=0) for series in group)
        return times[(start <= times) & (times <= end)]

    def get_values(self, series: AnySeries, name: str, times: Floats) -> Floats:
        """Return the field `name` at `times` from a `choose_*` method. NaN is no estimate."""
        values, is_own = look_up_values(series, name, times), np.isin(times, series.time)
        if not is_own.all() and (evaluated := self._evaluated.get(get_series_key(series))):
            values[~is_own] = look_up_values(evaluated, name, times[~is_own])
        return values

    def format_at_risk(self, curve: Curve, times: Floats) -> list[str]:
        return [format_number(count, ",.0f") for count in self.get_values(curve, "at_risk", times)]

    def build_line(
        self, series: AnySeries, name: str, label: str, colour: str, *, rising: bool = False
    ) -> Line:
        """Build a line with its bounds. `rising` plots 1 − survival."""
        start, until = get_start_time(series), self.options.until or math.inf
        times, shape = np.unique(series.time), self.shape
        if self._has_dense_lines and self._evaluated:
            times = self.choose_common_times([series])
        elif self._has_dense_lines and shape == "line":
            shape = "points"
        times = times[times >= start]
        # Points beyond `until` would still affect the y limits.
        times = times[np.r_[start, times][:-1] * self.scale <= until]
        parts = [self.get_values(series, name + part, times) for part in ("", "_lower", "_upper")]
        if shape != "points":
            times = np.r_[start, times]
            parts = [np.r_[_get_initial_value(series, name), values] for values in parts]
        value, lower, upper = ((1 - values if rising else values).tolist() for values in parts)
        if rising:
            lower, upper = upper, lower
        x = (times * self.scale).tolist()
        noisy_from = series.noisy_from and series.noisy_from * self.scale
        return Line(label, colour, x, value, lower, upper, shape, noisy_from=noisy_from)

    def build_chart(self, y_title: str, lines: list[Line], **extras: Any) -> LineChart:
        """Build a chart. An `at_risk` table must have its counts at `choose_tick_times()`."""
        if len(lines) > len(COLOURS) and not extras.get("stacked"):  # Bands would overlap.
            lines = [replace(line, lower=None, upper=None) for line in lines]
        has_table, (start, end) = extras.get("at_risk"), self._display_span
        times = self.choose_tick_times() if has_table else self._make_round_times(_MAX_TICK_STEPS)
        ticks = times * self.scale
        if self.scale != 1:  # Day 365 is year 1, and not 0.9993.
            ticks = np.round(ticks, 2 - math.floor(math.log10(end - start)))
        x_range = min([start, *ticks.tolist()]), end + 0.025 * (end - start)
        return LineChart(
            self.title, y_title, lines, ticks=ticks.tolist(), x_range=x_range, **extras
        )

    def _choose_table_times(self, series: AnySeries) -> Floats:
        """Return the series' own times if they are few, and otherwise round times."""
        own_times = np.array(series.time)
        if self._has_explicit_times or len(own_times) <= _MAX_LISTED_TIMES:
            return own_times
        times = self._plan_times(_MAX_TABLE_STEPS)
        times = times[times <= own_times[-1]]
        is_evaluated = not self._has_time_dependent_bounds and self._evaluated
        return times if is_evaluated else _select_nearest(own_times, times)

    def _format_bounds(
        self, series: AnySeries, name: str, times: Floats, format_spec: str
    ) -> list[str]:
        lower, upper = (self.get_values(series, name + p, times) for p in ("_lower", "_upper"))
        return [format_range(*pair, format_spec) for pair in zip(lower, upper, strict=True)]

    def build_table(
        self,
        series: AnySeries,
        title: str,
        names: dict[str, str],
        bounds_heading: str,
        format_spec: str = ".3f",
    ) -> TextTable:
        times = self._choose_table_times(series)
        header, cells = [str(self.unit)], [[format_time(time, self.scale) for time in times]]
        if isinstance(series, Curve):
            header.append("at risk")
            cells.append(self.format_at_risk(series, times))
            if series.at_risk_lower:
                header.append("95% interval")
                cells.append(self._format_bounds(series, "at_risk", times, ",.0f"))
        for name, heading in names.items():
            value = self.get_values(series, name, times)
            header += [heading, bounds_heading]
            cells.append([format_number(estimate, format_spec) for estimate in value])
            cells.append(self._format_bounds(series, name, times, format_spec))
        return TextTable(header, [list(row) for row in zip(*cells, strict=True)], 0, title)
