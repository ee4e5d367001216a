"""Shared command helpers: opening a study, parsing option values, and printing."""

import csv
import os
import re
import stat
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

import privsurv

if TYPE_CHECKING:
    from pydantic import BaseModel

    from privsurv._results.base import TabularResult

_NUMBER_PATTERN = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"

study_option = click.option("--study", "study_name", required=True, metavar="NAME")
study_argument = click.argument("study_name", metavar="STUDY")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
csv_option = click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")


def open_study(name: str) -> privsurv.Study:
    return privsurv.Client().study(name)


def make_callback(parse: Callable[[Any], object]) -> Callable[[object, object, Any], object]:
    """Wrap `parse` as a click callback that returns None for an omitted option."""
    return lambda _, __, value: None if value in (None, ()) else parse(value)


def parse_pairs(items: Iterable[str]) -> list[tuple[str, str]]:
    partitions = [item.partition("=") for item in items]
    if not all(name.strip() and value.strip() for name, _, value in partitions):
        raise click.BadParameter("expected NAME=VALUE.")
    return [(name.strip(), value.strip()) for name, _, value in partitions]


def parse_cause_codes(
    items: Iterable[str], get_causes: Callable[[], Iterable[str] | None]
) -> dict[str, list[str]]:
    """Group NAME=CODE items by name. Both parts may contain "=", as in `grade >=3=severe`.

    Such an item is split after the longest of the study's causes that it starts with. Without
    one, it is split at the first "=" that is not part of a comparison operator.
    """
    from privsurv_shared.study import normalize_name

    codes: dict[str, list[str]] = {}
    for item in items:
        indices = [match.start() for match in re.finditer("=", item)]
        if len(indices) > 1:
            causes = set(map(normalize_name, get_causes() or ()))
            indices = [i for i in reversed(indices) if normalize_name(item[:i]) in causes] or [
                match.start() for match in re.finditer("(?<![<>!=])=(?!=)", item)
            ]
        name, code = (item[: indices[0]], item[indices[0] + 1 :]) if indices else ("", "")
        if not (name.strip() and code.strip()):
            raise click.BadParameter("expected NAME=CODE.", param_hint="--cause")
        codes.setdefault(name.strip(), []).append(code.strip())
    return codes


def parse_list(text: str) -> list[str]:
    """Split `text` at commas, except within double quotes."""
    return [value.strip() for row in csv.reader([text], skipinitialspace=True) for value in row]


def parse_numbers(text: str) -> list[float]:
    try:
        return parse_sequence(text) or [float(value) for value in parse_list(text)]
    except ValueError:
        raise click.BadParameter("expected comma-separated numbers.") from None


def parse_sequence(text: str) -> list[float] | None:
    """Expand FIRST:LAST:STEP, or return None if `text` has another form."""
    if not re.fullmatch(f"{_NUMBER_PATTERN}:{_NUMBER_PATTERN}:{_NUMBER_PATTERN}", text):
        return None
    first, last, step = map(float, text.split(":"))
    if not (step > 0 and 0 <= (last - first) / step <= 10_000):
        raise click.BadParameter("FIRST:LAST:STEP must be increasing, with at most 10,000 steps.")
    return [round(first + k * step, 10) for k in range(int((last - first) / step + 1e-9) + 1)]


def parse_range(text: str) -> dict[str, float] | None:
    """Parse MIN..MAX, where either bound is optional, or return None for another form."""
    if match := re.fullmatch(f"(?P<min>{_NUMBER_PATTERN})?\\.\\.(?P<max>{_NUMBER_PATTERN})?", text):
        return {end: float(value) for end, value in match.groupdict().items() if value}
    return None


def print_listing(key: str, items: Sequence[BaseModel], fields: list[str], as_json: bool) -> None:
    import orjson

    from privsurv_reports import TextTable
    from privsurv_reports.formatting import MISSING_VALUE_TEXT

    def format_value(value: object) -> str:
        if isinstance(value, datetime):
            return f"{value:%Y-%m-%d %H:%M}"
        return MISSING_VALUE_TEXT if value is None else str(value)

    if as_json:
        print_output(orjson.dumps({key: [item.model_dump(mode="json") for item in items]}) + b"\n")
    else:
        rows = [[format_value(getattr(item, field)) for field in fields] for item in items]
        click.echo(TextTable(fields, rows, len(fields)).render() if rows else f"No {key}.")


def require_one_format(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise click.UsageError("Choose one of --json and --csv.")


def print_result(result: TabularResult, as_json: bool, as_csv: bool) -> None:
    require_one_format(as_json, as_csv)
    if as_csv:
        print_output(result.to_csv())
    else:
        print_output(f"{result.model_dump_json() if as_json else result}\n")


def print_output(content: str | bytes) -> None:
    """Write to standard output. If that is a file and the write fails, remove the partial data."""
    stream = sys.__stdout__
    if stream is None or sys.stdout is not stream or stream.isatty():
        click.echo(content, nl=False)
        return
    descriptor = stream.fileno()
    initial_status = os.fstat(descriptor)
    try:
        # An unbuffered `sys.stdout` would ignore a short write, and truncate the data silently.
        with open(descriptor, "wb", closefd=False) as output:
            output.write(
                content if isinstance(content, bytes) else content.encode(errors="backslashreplace")
            )
    except BrokenPipeError:
        raise  # click exits quietly, as a pipeline expects.
    except OSError as error:
        if stat.S_ISREG(initial_status.st_mode):
            os.ftruncate(descriptor, initial_status.st_size)
        raise click.ClickException(
            f"Cannot write the output: {error.strerror}. Free some space, or redirect it elsewhere."
        ) from None


def print_message(message: str) -> None:
    click.echo(message, err=True)
