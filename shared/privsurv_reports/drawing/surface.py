"""Draws curves at many values of a covariate as a heat map."""

import numpy as np
from matplotlib.ticker import FuncFormatter, MaxNLocator

from privsurv_reports.charts import SurfaceChart
from privsurv_reports.drawing.figure_builder import (
    FIGURE_WIDTH,
    FONT_SIZE,
    MARGIN,
    FigureBuilder,
    format_ticks,
    measure_height,
    measure_width,
    set_plain_tick_labels,
    wrap_to_width,
)

_RIGHT = FIGURE_WIDTH - 1.15


def draw_surface(builder: FigureBuilder, chart: SurfaceChart, height: float) -> None:
    """Give every row the same height, so that a skewed covariate stays readable."""
    y_title, labels = (
        wrap_to_width(chart.y_title, height),
        format_ticks(chart.values),
    )
    left = MARGIN + measure_height(y_title) + max(map(measure_width, labels)) + 0.2
    builder.advance(0.08)
    axes = builder.add_axes(left, _RIGHT, height)
    time_edges = np.append(chart.time, chart.time[-1] + np.diff([0, *chart.time])[-1])
    row_edges = np.arange(len(labels) + 1) - 0.5
    mesh = axes.pcolormesh(time_edges, row_edges, chart.z, vmin=0, vmax=1, rasterized=True)
    set_plain_tick_labels(axes.xaxis)
    label_by_row = dict(enumerate(labels))
    axes.yaxis.set_major_locator(MaxNLocator(9, integer=True))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda row, _: label_by_row.get(round(row), "")))
    axes.set_ylabel(y_title, size=FONT_SIZE)
    colorbar = builder.figure.colorbar(
        mesh, cax=builder.add_axes(_RIGHT + 0.12, _RIGHT + 0.27, height)
    )
    colorbar.set_label(wrap_to_width(chart.z_title, height), size=FONT_SIZE)
    builder.advance(height)
    builder.label_x(axes, chart.x_title)
