"""Output options of the query commands: text, JSON, CSV and figures."""

from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, cast

import click

from privsurv._cli.common import (
    csv_option,
    json_option,
    print_message,
    print_output,
    require_one_format,
)
from privsurv._errors import ServerError
from privsurv._options import format_option

if TYPE_CHECKING:
    from privsurv._results.answers import PlottableResult, QueryResult
    from privsurv_reports import AnyAnswer

_IMAGE_FORMATS = ("png", "pdf", "svg", "eps", "jpg", "jpeg", "tif", "tiff")
_table_option = click.option(
    "--table", metavar="NAME", help="Print another of the result's tables as CSV, such as tests."
)


class _FigurePath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if param and Path(value).suffix.lower()[1:] not in _IMAGE_FORMATS:
            raise click.UsageError(
                f"{param.opts[0]} must end in .png, .pdf, .svg, .eps, .jpg or .tif."
            )
        return super().convert(value, param, ctx)


FIGURE_PATH = _FigurePath(dir_okay=False, path_type=Path)


def add_format_options(run_query: Callable[..., QueryResult]) -> Callable[..., None]:
    """Print the command's result. Apply directly to the function, or above `add_plot_options`."""

    @json_option
    @csv_option
    @_table_option
    @wraps(run_query)
    def run_command(as_json: bool, as_csv: bool, table: str | None, **query: Any) -> None:
        from privsurv_reports import format_warning, rewrite_parameters

        require_one_format(as_json, as_csv or bool(table))
        try:
            result = run_query(**query)
        except ServerError as error:
            raise ServerError(rewrite_parameters(str(error), format_option), error.status) from None
        if as_csv or table:
            print_output(result.to_csv(table))
            for warning in result.warnings:  # CSV has no field for warnings.
                print_message(f"Warning: {format_warning(warning, format_option)}")
        else:
            print_output(f"{result.model_dump_json() if as_json else result}\n")

    return run_command


def add_plot_options(
    *kinds: str,
) -> Callable[[Callable[..., PlottableResult]], Callable[..., PlottableResult]]:
    """Add --plot, and a --plot-* option for each keyword of the result's `plot` method."""

    def decorate(run_query: Callable[..., PlottableResult]) -> Callable[..., PlottableResult]:
        @click.option("--plot", type=FIGURE_PATH, help="Save a figure as PNG, PDF or SVG.")
        @click.option(
            "--plot-kind", type=click.Choice(kinds), help="Default: depends on the query."
        )
        @click.option("--plot-time-unit", metavar="U", help="Such as years. Default: the study's.")
        @click.option("--plot-until", type=float, metavar="T", help="The time axis limit.")
        @click.option("--plot-title", metavar="TEXT")
        @click.option("--plot-caption/--no-plot-caption", default=None, help="Default: shown.")
        @click.option("--plot-warnings/--no-plot-warnings", default=None, help="Default: shown.")
        @wraps(run_query)
        def run_command(plot: Path | None, **arguments: Any) -> PlottableResult:
            plot_names = [name for name in arguments if name.startswith("plot_")]
            figure_arguments = {
                name.removeprefix("plot_"): arguments.pop(name) for name in plot_names
            }
            if plot is None and any(value is not None for value in figure_arguments.values()):
                raise click.UsageError("The --plot-* options require --plot FILE.")
            result = run_query(**arguments)
            if plot:
                save_figure(result, figure_arguments, plot)
            return result

        return run_command

    return decorate


def save_figure(result: PlottableResult, figure_arguments: dict[str, Any], path: Path) -> None:
    import privsurv_reports as reports
    from privsurv._requests import validate_arguments
    from privsurv._results.answers import translate_report_errors

    options = validate_arguments(reports.FigureOptions, figure_arguments, prefix="plot_")
    answer, link = cast("AnyAnswer", result), result._server_link
    with translate_report_errors():
        write_image(
            path,
            partial(
                reports.render_image,
                answer,
                options,
                run_query=link.run_query,
                reference=link.run_reference_query,
            ),
        )


def write_image(path: Path, render: Callable[[str], bytes]) -> None:
    """Write `render(format)` atomically, so that a failure leaves no partial file."""
    image, target = render(path.suffix.lower()[1:]), path.resolve()
    try:
        if target.exists() and not target.is_file():  # A device or a pipe cannot be replaced.
            target.write_bytes(image)
        else:
            with TemporaryDirectory(dir=target.parent) as directory:
                (temporary_path := Path(directory, target.name)).write_bytes(image)
                temporary_path.replace(target)
    except OSError as error:
        raise click.ClickException(
            f"Cannot write {path}: {error.strerror}. Check the path and the disk's free space."
        ) from None
    print_message(f"Saved {path}.")
