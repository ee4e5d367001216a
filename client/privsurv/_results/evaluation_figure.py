"""Draws an evaluation as a dot plot: a row for each estimate, and a panel for each measure."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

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
from privsurv_shared.mechanisms import MECHANISMS

if TYPE_CHECKING:
    from privsurv._results.evaluation import EvaluationRow

# Lengths are in inches.
_MAX_LABEL_WIDTH = 2.2
_MIN_ROW_HEIGHT = 0.3
_PANEL_GAP = 0.38
_MARKERS = dict(
    zip(MECHANISMS, [("#0072B2", "o"), ("#D55E00", "s"), ("#009E73", "D")], strict=True)
)
_MEASURE_TITLES = {
    "inflation": "Inflation",
    "bias": "Bias",
    "coverage": "Coverage",
    "power": "Power",
}


def draw_evaluation(rows: Sequence[EvaluationRow], caption: list[str], figure: Figure) -> Figure:
    builder = FigureBuilder(figure)
    builder.add_paragraph("The cost of privacy, in simulation", size=11, bold=True)
    left = MARGIN
    for mechanism in dict.fromkeys(row.mechanism for row in rows):
        (colour, marker), name = _MARKERS[mechanism], f"{MECHANISMS[mechanism].noun} study"
        symbol = {"o": "●", "s": "■", "D": "◆"}[marker]
        builder.add_text(left, builder.top + 0.1, f"{symbol} {name}", color=colour)
        left += measure_width(name) + 0.35
    builder.add_text(left, builder.top + 0.1, "| without privacy", color=GREY)
    builder.advance(0.3)
    label_width = min(max(measure_width(row._format_label()) for row in rows), _MAX_LABEL_WIDTH)
    for quantity in dict.fromkeys(row.quantity for row in rows):
        builder.add_paragraph(quantity.removesuffix(" p-value").capitalize(), bold=True)
        _draw_quantity(builder, [row for row in rows if row.quantity == quantity], label_width)
    builder.add_paragraph(" ".join(caption), size=7.5, colour=GREY)
    return builder.finish()


def _draw_quantity(builder: FigureBuilder, rows: list[EvaluationRow], label_width: float) -> None:
    labels = list(dict.fromkeys(row._format_label() for row in rows))
    wrapped = [wrap_to_width(label, label_width + 0.01) for label in labels]
    row_height = max(_MIN_ROW_HEIGHT, *map(measure_height, wrapped))
    for index, label in enumerate(wrapped):
        builder.add_text(MARGIN, builder.top + (index + 0.5) * row_height, label)
    measures = [m for m in _MEASURE_TITLES if any(getattr(row, m) is not None for row in rows)]
    left = MARGIN + label_width + 0.15
    pitch = (FIGURE_WIDTH - MARGIN - left + _PANEL_GAP / 2) / max(len(measures), 1)
    for index, measure in enumerate(measures):
        start = left + index * pitch
        axes = builder.add_axes(start, start + pitch - _PANEL_GAP, row_height * len(labels))
        _draw_measure(axes, rows, labels, measure)
    builder.advance(row_height * len(labels) + 0.55)


def _draw_measure(axes: Axes, rows: list[EvaluationRow], labels: list[str], measure: str) -> None:
    mechanisms = list(dict.fromkeys(row.mechanism for row in rows))
    for row in rows:
        if (value := getattr(row, measure)) is None:
            continue
        y = labels.index(row._format_label())
        offset = 0.25 * (mechanisms.index(row.mechanism) - (len(mechanisms) - 1) / 2)
        colour, marker = _MARKERS[row.mechanism]
        axes.plot(value, y + offset, marker, color=colour, markersize=4, clip_on=False)
        if measure == "power" and row.reference_power is not None:
            axes.plot([row.reference_power] * 2, [y - 0.45, y + 0.45], color=GREY, linewidth=1)
    axes.set(ylim=(len(labels) - 0.5, -0.5), yticks=[])
    axes.set_xlabel(_MEASURE_TITLES[measure], size=9)
    axes.spines["left"].set_visible(False)
    axes.tick_params(labelsize=8)
    axes.grid(axis="x", color="#E5E5E5")
    for boundary in range(1, len(labels)):
        axes.axhline(boundary - 0.5, color="#E5E5E5", linewidth=0.6)
    if measure == "inflation":
        axes.axvline(1, color=GREY, linewidth=1)
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        axes.set_xlim(min(low, 0.9), max(high, 2.1))
        set_log_ticks(axes.xaxis, 5)
    elif measure == "bias":
        axes.axvline(0, color=GREY, linewidth=1)
        axes.xaxis.set_major_locator(MaxNLocator(2))
    else:
        lowest = min(v for row in rows if (v := getattr(row, measure)) is not None)
        axes.set_xlim(0 if measure == "power" else min(0.8, lowest - 0.02), 1.01)
        axes.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
