"""Every number in a report's tables and charts equals the REST answer at the same time."""

import random

import numpy as np
import pytest
from pytest import approx

from tests.client.simulated_studies import CAUSES, DESIGNS, EDGES, get_answer, get_report

MONTHS_PER_UNIT = {"days": 12 / 365.25, "months": 1, "years": 12}
SERIES_BY_KIND = {"hazard": "cumulative_hazard", "incidence": "incidence", "stacked": "incidence"}
BOUND_SUFFIXES = {"y": "", "lower": "_lower", "upper": "_upper"}


def to_array(values):
    return np.array(values, dtype=float)


def format_cell(value, format_spec):
    return "–" if value is None else format(value, format_spec)


class ReportChecker:
    """Compares one report with answers to its query at explicit `times`."""

    def __init__(self, design, route, query, **options):
        self.design, self.route, self.query = design, route, query
        self.kind, self.scale = options["kind"], MONTHS_PER_UNIT[options.get("time_unit", "months")]
        self.report = get_report(design, route, query, **options)
        self.estimate = "incidence" if "cause" in query else "survival"

    def evaluate(self, display_times, *, are_labels=False):
        """A label of an interval's edge is rounded after a unit conversion."""
        times = to_array(display_times) * self.scale
        if are_labels and "intervals" in DESIGNS[self.design]:
            edges = np.array([0, *EDGES])
            nearest = edges[np.abs(edges[:, None] - times).argmin(axis=0)]
            times = np.where(np.abs(nearest - times) <= 0.005 * EDGES[-1], nearest, times)
        return get_answer(self.design, self.route, self.query | {"times": times.tolist()})

    def check_charts(self):
        assert self.report["charts"]
        for panel_index, chart in enumerate(self.report["charts"]):
            if self.kind == "surface":
                curves = self.evaluate(chart["time"])["curves"]
                assert chart["values"] == [curve["at"]["age"] for curve in curves]
                expected = to_array([curve[self.estimate] for curve in curves])
                assert np.isfinite(expected).mean() > 0.3
                assert to_array(chart["z"]) == approx(expected, nan_ok=True)
                continue
            self._check_lines(chart, panel_index, len(self.report["charts"]))
            if self.route == "curves":
                self._check_at_risk(chart, panel_index)

    def _check_lines(self, chart, panel_index, panel_count):
        is_difference = self.kind == "differences"
        name = self.estimate if is_difference else SERIES_BY_KIND.get(self.kind, "survival")
        times = np.unique([x for line in chart["lines"] for x in line["x"]])
        all_series = self.evaluate(times)["differences" if is_difference else "curves"]
        if self.kind in ("survival", "rising") and "cause" in self.query:
            all_series = [s for s in all_series if s["cause"] == self.query["cause"][0]]
        for line, series in zip(chart["lines"], all_series[panel_index::panel_count], strict=True):
            indices = np.searchsorted(times, line["x"][1:])  # The first point is the origin.
            assert len(indices) > 5
            parts = {"y": ""} if self.kind == "stacked" or not line["lower"] else BOUND_SUFFIXES
            values = [to_array(series[name + suffix])[indices] for suffix in parts.values()]
            if self.kind == "rising":
                values = [1 - values[0], *(1 - bound for bound in values[:0:-1])]
            for part, expected in zip(parts, values, strict=True):
                assert to_array(line[part][1:]) == approx(expected, nan_ok=True, abs=1e-9)

    def _check_at_risk(self, chart, panel_index):
        curves = self.evaluate(chart["ticks"], are_labels=True)["curves"]
        by_group = {str(c["at"]): [format_cell(n, ",") for n in c["at_risk"]] for c in curves}
        expected = list(by_group.values())[panel_index :: len(self.report["charts"])]
        assert len(chart["ticks"]) > 2
        assert [row["counts"] for row in chart["at_risk"]] == expected

    def check_tables(self):
        tables = [block for block in self.report["blocks"] if block["kind"] == "table"]
        if tables[0]["header"][0] == "":
            return self._check_overview(tables[0])
        tables = [table for table in tables if table["header"][0] in MONTHS_PER_UNIT]
        labels = sorted({row[0] for table in tables for row in table["rows"]}, key=float)
        answer = self.evaluate(labels, are_labels=True)
        for table, series in zip(
            tables, answer["curves"] + answer.get("differences", []), strict=True
        ):
            assert len(table["rows"]) > 2
            for label, *cells in table["rows"]:
                assert cells == self._format_row(series, labels.index(label))

    def _format_row(self, series, index):
        def format_bounds(name, format_spec):
            bounds = (series[f"{name}_{side}"][index] for side in ("lower", "upper"))
            return " to ".join(format_cell(bound, format_spec) for bound in bounds)

        cells, format_spec = [], "+.3f" if "reference" in series else ".3f"
        if "at_risk" in series:
            cells.append(format_cell(series["at_risk"][index], ","))
        if "at_risk_lower" in series:
            cells.append(format_bounds("at_risk", ","))
        for name in (self.estimate, "cumulative_hazard"):
            if name in series:
                cells.append(format_cell(series[name][index], format_spec))
                cells.append(format_bounds(name, format_spec))
        return cells

    def _check_overview(self, table):
        labels = [
            text.split()[1] for text in table["header"][1 : table["header"].index("patients")]
        ]
        curves = self.evaluate(labels, are_labels=True)["curves"]
        assert len(labels) > 1
        assert [row[1 : len(labels) + 1] for row in table["rows"]] == [
            [format_cell(value, ".3f") for value in curve[self.estimate]] for curve in curves
        ]


def list_cases():
    for design, fields in DESIGNS.items():
        kinds = ["survival", "rising", "hazard", "differences", "surface", "predicted"]
        for kind in kinds + ["incidence", "stacked"] * ("causes" in fields):
            yield design, kind


def draw_query(design, kind, rng):
    fields = DESIGNS[design]
    query = rng.choice([{}, {"where": {"sex": "F"}}])
    if kind == "predicted":
        start = {"from_time": 12} if "late_entry" in fields else {}
        curves = rng.choice([{"standardize": "stage"}, {"predict": [{"stage": "II", "age": 60}]}])
        return "cox", query | start | curves | {"formula": "stage + age"}
    query |= {"max_times": rng.choice([120, 300])} | rng.choice([{}, {"monotone": False}])
    if "causes" in fields:
        query["cause"] = CAUSES if kind == "stacked" else rng.choice([CAUSES[:1], CAUSES[1:]])
    if kind == "surface":
        ages = rng.choice([[50, 65, 80], list(range(48, 75, 2))])
        return "curves", query | {"at": {"age": ages}, "bandwidth": {"age": rng.choice([12, 20])}}
    return "curves", query | {"by": "stage", "differences": kind == "differences"}


@pytest.mark.parametrize(("design", "kind"), list(list_cases()))
def test_report_equals_answer_at_same_times(design, kind):
    rng = random.Random(f"{design} {kind}")
    route, query = draw_query(design, kind, rng)
    unit = rng.choice(list(MONTHS_PER_UNIT))
    options = rng.choice([{}, {}, {"until": 48 / MONTHS_PER_UNIT[unit]}]) | {"time_unit": unit}
    figure_kind = "survival" if kind == "predicted" else kind
    checker = ReportChecker(design, route, query, kind=figure_kind, **options)
    checker.check_charts()
    checker.check_tables()


@pytest.mark.parametrize(
    ("changes", "unit"),
    [
        ({"where": {"stage": "III"}}, "months"),
        ({"bandwidth": {"age": 6}}, "months"),
        ({"method": "adaptive"}, "months"),
        ({}, "years"),
    ],
)
def test_surface_rows_are_evaluated_at_chart_times(changes, unit):
    query = {"at": {"age": [45, 65, 85]}, "max_times": 120} | changes
    ReportChecker("records", "curves", query, kind="surface", time_unit=unit).check_charts()


def test_table_of_thinned_curves_equals_answer():
    query = {"by": "stage", "max_times": 300}
    assert len(get_answer("records", "curves", {"by": "stage"})["curves"][0]["time"]) > 300
    checker = ReportChecker("records", "curves", query, kind="survival")
    checker.check_tables()
    assert [row[0] for row in checker.report["blocks"][0]["rows"][:3]] == ["0", "24", "48"]


def test_table_shows_same_band_as_answer():
    [curve] = get_answer("records", "curves", {"bands": True})["curves"]
    rows = get_report("records", "curves", {"bands": True})["blocks"][0]["rows"]
    assert len(rows) > 5
    for time, _, _, band, *_ in rows:
        index = curve["time"].index(float(time))
        lower, upper = curve["survival_lower"][index], curve["survival_upper"][index]
        assert band == f"{lower:.3f} to {upper:.3f}"
