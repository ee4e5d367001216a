"""Reads delimited text. The separator is the one that gives a header with the requested names."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from privsurv._errors import InputError
from privsurv._options import format_option
from privsurv._sources import limits
from privsurv._sources.cells import has_number_or_date
from privsurv._sources.grid import read_grid
from privsurv._sources.header import Header, find_best_header
from privsurv._sources.header_footer_rows import NumberedRow
from privsurv._sources.suggestions import OptionError
from privsurv._sources.table import ReadRequest, SourceTable

if TYPE_CHECKING:
    from _csv import Reader

_HEADER_SEARCH_CHARACTERS = 2**22
# Above this line count, pandas saves more time than its import takes.
_FAST_PATH_MIN_LINES = 50_000


def read_delimited(path: Path, request: ReadRequest) -> SourceTable:
    line_count, is_unterminated = 0, False  # The last line may have no line terminator.
    with path.open("rb") as raw:  # Counting lines is much faster than parsing up to the limit.
        while block := raw.read(2**20):
            line_count, is_unterminated = line_count + block.count(b"\n"), not block.endswith(b"\n")
            limits.require_within(line_count, limits.MAX_ROWS, "rows")
    encoding = codecs.lookup(request.encoding or "utf-8").name
    try:
        with path.open(
            encoding="utf-8-sig" if encoding == "utf-8" else encoding, newline=""
        ) as file:
            separator, header = _find_header(file.read(_HEADER_SEARCH_CHARACTERS), request)
            file.seek(0)
            reader = _create_reader(file, separator)
            next(islice(reader, header.index, None))
            line_number, rows = reader.line_num, _iter_numbered_rows(reader, header)
            table = None
            if line_count > _FAST_PATH_MIN_LINES and separator != " ":
                from privsurv._sources.csv_fast_path import try_read_with_pandas

                with path.open("rb") as raw:
                    table = try_read_with_pandas(
                        raw, separator, header, line_number, line_count + is_unterminated, request
                    )
            table = table or read_grid(header, line_number, rows, request)
    except UnicodeError:
        raise OptionError(
            f"The file is not {encoding} text. If it is text, give its "
            f"{format_option('encoding')}: usually cp1252 from Windows, or utf-16 for Excel's "
            "Unicode text. Otherwise export it as CSV.",
            {"encoding": "ENCODING"},
            {},
        ) from None
    table.separator = separator
    if separator != ",":
        table.notes.append(f"The field separator is {separator!r}.")
    return table


def _create_reader(lines: Iterable[str], separator: str) -> Reader:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _find_header(prefix: str, request: ReadRequest) -> tuple[str, Header]:
    if not prefix.strip():
        raise InputError("The file is empty. Export it again.")
    headers = {}
    for separator in ",;\t| ":
        rows: list[list[str]] = []
        with suppress(csv.Error):  # With the wrong separator, quotes may be unbalanced.
            reader = _create_reader(io.StringIO(prefix, newline=""), separator)
            rows.extend(islice(reader, limits.MAX_ROWS_ABOVE_HEADER))
        header = find_best_header(rows, request)
        # Split at spaces, any title would look like a header.
        if header.is_complete or separator != " ":
            headers[separator] = header
        if header.is_certain:
            break
    separator, header = max(headers.items(), key=lambda item: item[1].rank)
    if not header.is_complete and re.search(r"(?im)^ *@relation\s", prefix[: 2**16]):
        raise InputError("The file is in Weka's ARFF format: export the data as CSV.")
    if not header.is_complete and "\0" in prefix:
        raise UnicodeError
    header.require_complete(request)
    return separator, header


def _iter_numbered_rows(reader: Reader, header: Header) -> Iterator[NumberedRow]:
    """Yield each row with the number of its first line."""
    line_number = reader.line_num + 1
    with suppress(csv.Error):
        for row in reader:
            last = reader.line_num
            if last > line_number and _contains_other_rows(
                row, reader.dialect.delimiter, len(header.cells)
            ):
                break
            yield line_number, row
            line_number = last + 1
        else:
            return
    raise InputError(
        f'A cell in row {line_number} spans too many lines, as when a quote (") is not closed. '
        "Close or remove the quote, or export the file without its free-text columns."
    )


def _contains_other_rows(row: list[str], separator: str, width: int) -> bool:
    """Whether an unbalanced quote has merged other patients' rows into a multiline cell."""
    first, *later = (line.split(separator) for line in re.split(r"\r\n?|\n", separator.join(row)))
    return len(first) >= width and any(
        len(line) >= width and has_number_or_date(line) for line in later
    )
