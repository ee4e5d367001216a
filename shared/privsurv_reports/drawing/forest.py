"""Draws a forest plot: labels on the left, ratios on a log axis, and values on the right."""

from itertools import accumulate

import numpy as np
from matplotlib.axes import Axes

from privsurv_reports.charts import COLOURS, MAX_AXIS_RATIO, ForestChart, ForestRow
from privsurv_reports.drawing.figure_builder import (
    FIGURE_WIDTH,
    GREY,
    MARGIN,
    FigureBuilder,
    measure_height,
    measure_width,
    set_log_ticks,
    wrap_to_width,
)

_FONT_SIZE = 8.0
_COLUMN_GAP = 0.14
_INDENT = 0.15
_MIN_AXIS_WIDTH = 1.6


def draw_forest(builder: FigureBuilder, chart: ForestChart) -> None:
    header = [
        wrap_to_width(heading, 1.3 if "(" in heading else 0.75, _FONT_SIZE, True)
        for heading in chart.header
    ]
    widths = [
        _COLUMN_GAP
        + max(
            measure_width(heading, _FONT_SIZE, True),
            *(measure_width(r.cells[i], _FONT_SIZE) for r in chart.rows),
        )
        for i, heading in enumerate(header)
    ]
    right = FIGURE_WIDTH - MARGIN - sum(widths)
    column_ends = list(accumulate(widths, initial=right))[1:]
    label_width = max(
        measure_width(row.label, _FONT_SIZE) + _INDENT * row.indented for row in chart.rows
    )
    left = max(min(MARGIN + label_width + _COLUMN_GAP + 0.01, right - _MIN_AXIS_WIDTH), 1.2)

    builder.advance(max(measure_height(heading, _FONT_SIZE) for heading in header))
    for end, heading in zip(column_ends, header, strict=True):
        builder.add_text(
            end, builder.top, heading, _FONT_SIZE, ha="right", va="bottom", weight="bold"
        )
    builder.advance(0.05)
    top, row_centers = builder.top, []
    for row in chart.rows:
        start = MARGIN + _INDENT * row.indented
        label = wrap_to_width(row.label, left - _COLUMN_GAP - start, _FONT_SIZE)
        height = measure_height(label, _FONT_SIZE) + 0.08
        row_centers.append(middle := builder.top + height / 2)
        builder.add_text(start, middle, label, _FONT_SIZE)
        for end, cell in zip(column_ends, row.cells, strict=True):
            builder.add_text(end, middle, cell, _FONT_SIZE, ha="right")
        builder.advance(height)

    axes = builder.add_axes(left, right, builder.top - top, top)
    low, high = _compute_axis_limits(chart.rows)
    axes.set(xscale="log", xlim=(low, high), ylim=(builder.top, top), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.tick_params(labelsize=_FONT_SIZE)
    axes.axvline(1, color=GREY, linewidth=0.8, linestyle="--")
    set_log_ticks(axes.xaxis, max((right - left) / 0.27, 4))
    for row, y in zip(chart.rows, row_centers, strict=True):
        _draw_interval(axes, row, y, low, high)
    builder.label_x(axes, chart.x_title)


def _compute_axis_limits(rows: list[ForestRow]) -> tuple[float, float]:
    """Return limits that include 1 and every interval, except the nearly unbounded ones."""
    informative = [
        bound
        for row in rows
        if row.lower and row.upper and row.upper / row.lower < MAX_AXIS_RATIO * 10
        for bound in (row.lower, row.upper)
    ]
    log_bounds = np.log(
        np.clip([1, *(informative or [0.2, 5])], 1 / MAX_AXIS_RATIO, MAX_AXIS_RATIO)
    )
    margin = 0.06 * max(np.ptp(log_bounds), 0.01)
    return float(np.exp(log_bounds.min() - margin)), float(np.exp(log_bounds.max() + margin))


def _draw_interval(axes: Axes, row: ForestRow, y: float, low: float, high: float) -> None:
    if row.estimate is None:
        return
    colour = GREY if row.hollow else COLOURS[0]
    if row.lower is not None:
        upper = np.inf if row.upper is None else row.upper
        axes.plot(np.clip([row.lower, upper], low, high), [y, y], color=colour, linewidth=1.3)
        for is_clipped, end, arrow in ((row.lower < low, low, "<"), (upper > high, high, ">")):
            if is_clipped:
                axes.plot(end, y, arrow, color=colour, markersize=4, clip_on=False)
    if low <= row.estimate <= high:
        fill = "white" if row.hollow else colour
        axes.plot(row.estimate, y, "s", markersize=5, markerfacecolor=fill, markeredgecolor=colour)
