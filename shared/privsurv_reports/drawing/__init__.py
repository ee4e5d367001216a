"""Renders a figure for print with Matplotlib."""

import io
import math
import threading
from collections.abc import Callable

import matplotlib
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.text import Text

from privsurv_reports.charts import FigureLayout, ForestChart, LineChart
from privsurv_reports.drawing.figure_builder import GREY, FigureBuilder
from privsurv_reports.drawing.forest import draw_forest
from privsurv_reports.drawing.lines import draw_lines
from privsurv_reports.drawing.surface import draw_surface
from privsurv_shared.cancellation import check_cancellation

_DPI = 300
_MAX_PIXELS = 20e6
_NOTICE_COLOUR = "#9A3412"
_MATPLOTLIB_LOCK = threading.Lock()  # Matplotlib's settings and caches are global.


def draw(layout: FigureLayout, create_figure: Callable[..., Figure] | None = None) -> Figure:
    builder = FigureBuilder((create_figure or Figure)(dpi=150))
    builder.add_paragraph(layout.notice, bold=True, colour=_NOTICE_COLOUR)
    builder.add_paragraph(layout.title, size=11, bold=True)
    height = 3.4 if len(layout.charts) == 1 else 2.2
    for chart in layout.charts:
        builder.advance(0.1)
        builder.add_paragraph(chart.title, bold=True)
        if isinstance(chart, LineChart):
            draw_lines(builder, chart, height)
        elif isinstance(chart, ForestChart):
            draw_forest(builder, chart)
        else:
            draw_surface(builder, chart, height)
    builder.advance(0.12)
    builder.add_paragraph(" ".join(layout.caption), size=7.5, colour=GREY)
    for warning in layout.warnings:
        builder.add_paragraph(f"Warning: {warning}", size=7.5, colour=GREY)
    return builder.finish()


def render(layout: FigureLayout, format: str) -> bytes:
    """Return the image file. Vector formats keep text as text, so it is searchable and editable."""
    buffer = io.BytesIO()
    with _MATPLOTLIB_LOCK, matplotlib.rc_context({"pdf.fonttype": 42, "svg.fonttype": "none"}):
        figure = draw(layout)
        for text in figure.findobj(Text):  # Text dominates the rendering time with many groups.
            text.draw = _make_cancellable(text.draw)  # type: ignore[method-assign]
        dpi = min(_DPI, math.sqrt(_MAX_PIXELS / figure.get_size_inches().prod()))
        figure.savefig(buffer, format=format, dpi=dpi)
    return buffer.getvalue()


def _make_cancellable(draw: Callable[[RendererBase], None]) -> Callable[..., None]:
    def draw_unless_cancelled(renderer: RendererBase) -> None:
        check_cancellation()
        draw(renderer)

    return draw_unless_cancelled
