"""Presents an answer as a report, a tidy table or a figure, for the SDK, the CLI and the server.

Each view in `views` handles one answer type, and describes its figures with the dataclasses in
`charts`. `drawing` renders those with Matplotlib; the web page renders them with Plotly.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from privsurv_reports.advice import ParameterFormatter, format_warning, rewrite_parameters
from privsurv_reports.charts import FigureKind, FigureLayout, FigureOptions
from privsurv_reports.document import Block, Paragraph, PresentationError, Report, TextTable
from privsurv_reports.tidy import Columns, concatenate_blocks, encode_csv
from privsurv_reports.views import AnyAnswer, QueryRunner, create_view
from privsurv_reports.views.base import describe_lighter_lines
from privsurv_reports.views.reference import add_reference_charts
from privsurv_shared.analyses.cox import CoxQuery
from privsurv_shared.analyses.curves import CurveQuery, CurvesAnswer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = [
    "AnyAnswer",
    "Block",
    "Columns",
    "FigureKind",
    "FigureOptions",
    "PresentationError",
    "QueryRunner",
    "Report",
    "TextTable",
    "build_report",
    "build_tidy_csv",
    "build_tidy_table",
    "draw_figure",
    "encode_tidy_csv",
    "format_warning",
    "render_image",
    "rewrite_parameters",
]


def build_report(
    answer: AnyAnswer,
    options: FigureOptions | None = None,
    run_query: QueryRunner | None = None,
    format_parameter: ParameterFormatter | None = None,
) -> Report:
    """Build the answer's text and tables, and the charts that `options` selects, if given.

    `run_query` evaluates the answer at the report's times. Without it, the report has only times
    of the answer. `format_parameter` words the advice in warnings.
    """
    view = create_view(answer, options, run_query)
    figures = view.list_figures()
    charts = view.build_layout().charts if options and figures else []
    caption = view.build_caption(view.select_figure().kind if charts else None)
    warnings = (format_warning(warning, format_parameter) for warning in answer.warnings)
    return Report(
        title=view.format_title(),
        caption=[*filter(None, [view.get_notice()]), *caption, *describe_lighter_lines(charts)],
        blocks=[
            Paragraph(block) if isinstance(block, str) else block for block in view.build_blocks()
        ],
        warnings=list(dict.fromkeys(warnings)),
        tables=list(view.get_table_builders()),
        figures=figures,
        charts=charts,
    )


def build_tidy_table(
    answer: AnyAnswer, table: str | None = None, kind: FigureKind | None = None
) -> Columns:
    """Build `table` in full precision. The default is figure `kind`'s, or else the main result."""
    chunks = create_view(answer, FigureOptions(kind=kind)).iter_tidy_chunks(table)
    return concatenate_blocks(({}, chunk) for chunk in chunks)


def build_tidy_csv(
    answer: AnyAnswer, table: str | None = None, kind: FigureKind | None = None
) -> str:
    return encode_tidy_csv(answer, table, kind).decode()


def encode_tidy_csv(
    answer: AnyAnswer, table: str | None = None, kind: FigureKind | None = None
) -> bytes:
    return encode_csv(create_view(answer, FigureOptions(kind=kind)).iter_tidy_chunks(table))


def draw_figure(
    answer: AnyAnswer,
    options: FigureOptions,
    run_query: QueryRunner | None = None,
    create_figure: Callable[..., Figure] | None = None,
    *,
    reference: QueryRunner | None = None,
) -> Figure:
    """Draw on a figure from `create_figure`, such as `pyplot.figure`.

    `run_query` runs the figure's follow-up queries: its own times, and any log-rank test.
    `reference` runs queries on a simulation's noise-free data, whose result is drawn too.
    """
    from privsurv_reports import drawing  # Matplotlib takes half a second to import.

    return drawing.draw(_build_layout(answer, options, run_query, reference), create_figure)


def render_image(
    answer: AnyAnswer,
    options: FigureOptions,
    format: str,
    run_query: QueryRunner | None = None,
    *,
    reference: QueryRunner | None = None,
) -> bytes:
    """Render the figure at print quality. `format` is Matplotlib's, such as png, svg or pdf."""
    from privsurv_reports import drawing

    return drawing.render(_build_layout(answer, options, run_query, reference), format)


def _build_layout(
    answer: AnyAnswer,
    options: FigureOptions,
    run_query: QueryRunner | None,
    reference: QueryRunner | None,
) -> FigureLayout:
    view = create_view(answer, options, run_query)
    layout = view.build_layout()
    if reference is None:
        return layout
    query_type = CurveQuery if isinstance(answer, CurvesAnswer) else CoxQuery
    options = options.model_copy(update={"kind": view.select_figure().kind, "p_value": False})
    reference_view = create_view(reference(query_type(**answer.query)), options, reference)
    charts = add_reference_charts(layout.charts, reference_view.build_layout().charts)
    return replace(layout, charts=charts)
