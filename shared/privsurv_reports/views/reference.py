"""Adds the noise-free reference of a simulated answer to its charts."""

from collections.abc import Iterator
from dataclasses import replace

from privsurv_reports.charts import Chart, ForestChart, ForestRow, LineChart

_LABEL = "without noise"


def add_reference_charts(charts: list[Chart], references: list[Chart]) -> list[Chart]:
    """Overlay each panel's reference, or put it below a panel that is filled with colour."""
    if [chart.title for chart in charts] != [chart.title for chart in references]:
        return [*charts, *map(_label_panel, references)]
    return [panel for pair in zip(charts, references, strict=True) for panel in _combine(*pair)]


def _label_panel(chart: Chart) -> Chart:
    return replace(chart, title=f"{chart.title}, {_LABEL}" if chart.title else _LABEL.capitalize())


def _combine(chart: Chart, reference: Chart) -> list[Chart]:
    match chart, reference:
        case LineChart(stacked=False), LineChart():
            lines = [
                replace(
                    line,
                    label=", ".join(filter(None, [line.label, _LABEL])),
                    dash="dotted",
                    lower=None,
                    upper=None,
                    noisy_from=None,
                )
                for line in reference.lines
            ]
            return [replace(chart, lines=[*chart.lines, *lines])]
        case ForestChart(), ForestChart() if _list_labels(chart) == _list_labels(reference):
            return [replace(chart, rows=list(_interleave_rows(chart, reference)))]
    return [chart, _label_panel(reference)]


def _list_labels(chart: ForestChart) -> list[str]:
    return [row.label for row in chart.rows]


def _interleave_rows(chart: ForestChart, reference: ForestChart) -> Iterator[ForestRow]:
    for row, reference_row in zip(chart.rows, reference.rows, strict=True):
        yield row
        if reference_row.estimate is not None:
            yield replace(reference_row, label=_LABEL, indented=True, hollow=True)
