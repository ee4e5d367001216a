"""Draws curves with confidence bounds, a legend above and an at-risk table below."""

import math
from typing import Any, Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from privsurv_reports.charts import Line, LineChart
from privsurv_reports.drawing.figure_builder import (
    FIGURE_WIDTH,
    FONT_SIZE,
    GREY,
    MARGIN,
    FigureBuilder,
    measure_height,
    measure_width,
    set_log_ticks,
    set_plain_tick_labels,
    wrap_to_width,
)

_LEFT, _RIGHT = 0.85, FIGURE_WIDTH - 0.4
_SWATCH_WIDTH = 0.22  # The colour swatch of an at-risk row.
_HALF_COUNT_WIDTH = 0.42  # An at-risk count is centred on its tick.
_MAX_INLINE_LABEL_WIDTH = 1.4  # A wider label goes above its row of counts.
_LEGEND_HANDLE_WIDTH = 0.5
_MAX_LEGEND_ENTRIES = 12
_TABLE_FONT_SIZE = 8.5
_NOISY_OPACITY = 0.35


def draw_lines(builder: FigureBuilder, chart: LineChart, height: float) -> None:
    label_width = max(
        (measure_width(row.label, _TABLE_FONT_SIZE) for row in chart.at_risk), default=0
    )
    has_inline_labels = label_width <= _MAX_INLINE_LABEL_WIDTH
    left = (
        max(_LEFT, MARGIN + _SWATCH_WIDTH + label_width + _HALF_COUNT_WIDTH)
        if has_inline_labels and label_width
        else _LEFT
    )

    # With many groups, the at-risk table replaces the legend if it has a row for each line.
    table_is_legend = len(chart.lines) == len(chart.at_risk) > _MAX_LEGEND_ENTRIES
    needs_legend = not table_is_legend and any(line.label for line in chart.lines)
    labels = [
        wrap_to_width(line.label, _RIGHT - left - _LEGEND_HANDLE_WIDTH)
        for line in chart.lines
        if needs_legend
    ]
    column_width = _LEGEND_HANDLE_WIDTH + max(map(measure_width, labels), default=0)
    column_count = max(min(int((FIGURE_WIDTH - left) / column_width), len(labels)), 1)
    row_height = max(map(measure_height, labels), default=0) + 0.04
    total_height = sum(measure_height(text) + 0.04 for text in labels)
    builder.advance(
        total_height if column_count == 1 else math.ceil(len(labels) / column_count) * row_height
    )
    builder.advance(0.1)

    axes = builder.add_axes(left, _RIGHT, height)
    handles = [
        _draw_area(axes, line)
        if chart.stacked
        else _draw_curve(axes, line, _compute_dodge_offset(chart, index))
        for index, line in enumerate(chart.lines)
    ]
    if labels:
        axes.legend(
            handles,
            labels,
            loc="lower left",
            bbox_to_anchor=(0, 1.01),
            ncols=column_count,
            frameon=False,
            fontsize=FONT_SIZE,
            borderpad=0,
            borderaxespad=0.2,
            labelspacing=0.4,
            columnspacing=1.4,
            handlelength=1.8,
            handletextpad=0.5,
        )
    _configure_axes(axes, chart)
    axes.set_ylabel(wrap_to_width(chart.y_title, height + 0.2), size=FONT_SIZE)
    builder.advance(height)
    builder.label_x(axes, chart.x_title)
    if chart.at_risk:
        _draw_at_risk_table(builder, chart, axes, left, has_inline_labels)


def _compute_dodge_offset(chart: LineChart, index: int) -> float:
    """Return a horizontal offset for line `index`, so that error bars do not overlap."""
    start, end = chart.x_range or (0, 0)
    count = len(chart.lines)
    return (index - (count - 1) / 2) * (end - start) * min(0.01, 0.04 / count)


def _draw_curve(axes: Axes, line: Line, offset: float) -> Artist:
    """Draw the whole line, lighter if it has a noisy tail, and then the part before that tail."""
    x, y = np.add(line.x, offset if line.shape == "points" else 0), np.array(line.y)
    style: dict[str, Any] = {"color": line.colour}
    if line.shape == "points":
        fill = line.colour if line.dash == "solid" else "white"
        style |= {"marker": "o", "linestyle": "none", "markersize": 4.5, "markerfacecolor": fill}
        if line.lower and line.upper:
            axes.vlines(x, line.lower, line.upper, color=line.colour, linewidth=1.2)
    else:
        drawstyle = "steps-post" if line.shape == "steps" else "default"
        style |= {"drawstyle": drawstyle, "linestyle": line.dash, "linewidth": 1.5}
        if line.lower and line.upper:
            _draw_area(axes, line, opacity=0.15)
    [artist] = axes.plot(x, y, **style)
    if line.noisy_from is not None and (is_noisy := np.array(line.x) >= line.noisy_from).any():
        artist.set_alpha(_NOISY_OPACITY)
        x, y = x[~is_noisy], y[~is_noisy]
        if line.shape == "steps" and len(x):
            x, y = np.r_[x, line.noisy_from], np.r_[y, y[-1]]
        [artist] = axes.plot(x, y, **style)
    return artist


def _draw_area(axes: Axes, line: Line, opacity: float = 0.85) -> Artist:
    lower, upper = np.array(line.lower, dtype=float), np.array(line.upper, dtype=float)
    step: Literal["post"] | None = "post" if line.shape == "steps" else None
    return axes.fill_between(
        line.x, lower, upper, step=step, color=line.colour, alpha=opacity, lw=0
    )


def _configure_axes(axes: Axes, chart: LineChart) -> None:
    axes.grid(axis="y", color="#e5e5e5", linewidth=0.6)
    set_plain_tick_labels(axes.xaxis)
    set_plain_tick_labels(axes.yaxis)
    if chart.no_effect is not None:
        axes.axhline(chart.no_effect, color=GREY, linewidth=0.8, linestyle="--")
    if chart.ticks is not None:
        axes.set_xticks(chart.ticks)
    if chart.x_range:
        axes.set_xlim(*chart.x_range)
    if chart.y_range:
        low, high = chart.y_range
        axes.set_ylim(low, high and high * 1.02)
    if chart.log_x:
        axes.set_xscale("log")
        set_log_ticks(axes.xaxis, 14)
    if chart.log_y:
        axes.set_yscale("log")
        set_log_ticks(axes.yaxis, 12)
    if chart.note:
        is_decreasing = chart.y_range == (0, 1)  # Survival leaves the lower left corner empty.
        position = (0.02, 0.04) if is_decreasing else (0.02, 0.93)
        axes.text(*position, chart.note, size=FONT_SIZE, transform=axes.transAxes)


def _draw_at_risk_table(
    builder: FigureBuilder, chart: LineChart, curve_axes: Axes, left: float, has_inline_labels: bool
) -> None:
    builder.add_paragraph("Number at risk", size=_TABLE_FONT_SIZE, bold=True)
    top, line_height, row_centers = builder.top, measure_height("", _TABLE_FONT_SIZE) + 0.03, []
    for row in chart.at_risk:
        label = wrap_to_width(
            row.label, FIGURE_WIDTH - 2 * MARGIN - _SWATCH_WIDTH, _TABLE_FONT_SIZE
        )
        if row.colour:
            xs, ys = [MARGIN, MARGIN + _SWATCH_WIDTH - 0.07], [builder.top + line_height / 2] * 2
            swatch = Line2D(xs, ys, color=row.colour, linewidth=3, transform=builder.inches)
            builder.figure.add_artist(swatch)
        label_height = measure_height(label, _TABLE_FONT_SIZE) + 0.03
        builder.add_text(
            MARGIN + (_SWATCH_WIDTH if row.colour else 0),
            builder.top + label_height / 2,
            label,
            _TABLE_FONT_SIZE,
        )
        builder.advance(line_height if has_inline_labels else label_height + line_height)
        row_centers.append(builder.top - line_height / 2)
    table = builder.add_axes(left, _RIGHT, builder.top - top, top)
    table.set(xlim=curve_axes.get_xlim(), ylim=(builder.top, top))
    table.set_axis_off()
    for row, y in zip(chart.at_risk, row_centers, strict=True):
        for tick, count in zip(chart.ticks or (), row.counts, strict=True):
            table.text(tick, y, count, ha="center", va="center", size=_TABLE_FONT_SIZE)
