"""The fast path for a long text file in which each line is one row.

`grid` classifies the lines at both ends and any irregular ones, and pandas reads all lines that
`grid` did not exclude. If the result could differ from `grid`'s, there is none, and `grid` reads
the whole file.
"""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, BinaryIO, cast

import numpy as np
import pandas as pd

from privsurv._sources.cells import Cell, normalize_cell
from privsurv._sources.grid import read_grid
from privsurv._sources.header import Header, locate_columns, normalize_column_name
from privsurv._sources.header_footer_rows import SAMPLE_ROW_COUNT
from privsurv._sources.table import ReadRequest, SourceColumn, SourceTable

_BLOCK_BYTES = 2**16
_END_LINE_COUNT = 200  # Lines at each end that `grid` searches for extra headers, totals and notes.
_MAX_INSPECTED_LINES = 100_000
_MISSING_NUMBER_MARKERS = ["", "NA", "NULL", "."]
_COMMENT = re.compile(rb'\n[\s"]*#')


def try_read_with_pandas(
    file: BinaryIO,
    separator: str,
    header: Header,
    header_number: int,
    last_line_number: int,
    request: ReadRequest,
) -> SourceTable | None:
    """Return the table, or None if the file needs the row-by-row reader."""
    encoding, width = request.encoding or "utf-8", len(header.cells)
    middle = range(header_number + _END_LINE_COUNT + 1, last_line_number - _END_LINE_COUNT + 1)
    preamble = b"".join(islice(file, header_number))
    if len(preamble.splitlines()) != header_number or b"\0" in preamble:
        return None
    lines = _select_lines_to_inspect(file, header_number + 1, separator.encode(), width, middle)
    texts = (line.decode(encoding) for line in lines.values())
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True)
    rows = dict(zip(lines, reader, strict=True))
    table = read_grid(header, header_number, iter(rows.items()), request)
    kept = set(table.row_numbers.tolist())
    end_row_count = sum(number not in middle for number in kept)
    if end_row_count <= _END_LINE_COUNT or any(len(rows[number]) != width for number in kept):
        return None
    skipped = [number - header_number - 1 for number in rows.keys() - kept]
    table.row_numbers = np.delete(np.arange(header_number, last_line_number) + 1, skipped)
    column_indices = locate_columns(header.cells, request, list(rows.values())[:SAMPLE_ROW_COUNT])
    high_cardinality = {request.id, *request.numeric_columns}
    default_dtypes = {
        i: "object" if name in high_cardinality or name not in request.columns else "category"
        for name, i in column_indices.items()
    }
    fast_dtypes = {
        column_indices[name]: dtype for name, dtype in _infer_fast_dtypes(table, request, separator)
    }
    for dtypes in (default_dtypes | fast_dtypes, default_dtypes):
        na_values: Any = {i: _MISSING_NUMBER_MARKERS for i in dtypes if dtypes[i] == "float64"}
        file.seek(len(preamble))
        with suppress(ValueError):  # A numeric column has text, or an id exceeds its fixed width.
            frame = pd.read_csv(
                file,
                sep=separator,
                encoding=encoding,
                header=None,
                skiprows=skipped,
                usecols=list(dtypes),
                dtype={**dtypes},
                keep_default_na=False,
                na_values=na_values,
                skipinitialspace=True,
                skip_blank_lines=False,
            )
            table.columns = {
                name: _fill_column(table.columns[name], frame[i], dtypes[i])
                for name, i in column_indices.items()
            }
            is_complete = len(frame) == len(table.row_numbers)
            return table if is_complete and _has_only_patients(table, request) else None
    return None


def _select_lines_to_inspect(
    file: BinaryIO, first_line_number: int, separator: bytes, width: int, middle: range
) -> dict[int, bytes]:
    """Return, by line number, the lines of each block that is at an end or has an irregular line.

    The result is empty if rows and lines may not correspond.
    """
    content_bytes = bytes(set(range(256)) - set(separator + b'"\r\n\0'))
    quoted_cell = re.compile(rb'"(?<=[%b\n]")[^"\r\n\0]*+(?<![%b])"' % (separator, separator))
    lines: dict[int, bytes] = {}
    line_numbers = range(first_line_number, first_line_number)
    while block := file.read(_BLOCK_BYTES) + file.readline():
        block = block.replace(b"\r\n", b"\n") if b"\r" in block else block
        block = b"\n" + block.removesuffix(b"\n")
        # Quotes that enclose no separator or line terminator do not affect the structure.
        structure = block.translate(None, content_bytes).replace(b'""', b"")
        if b'"' in structure:
            structure = (
                quoted_cell.sub(b"", block).translate(None, content_bytes).replace(b'""', b"")
            )
        if structure.translate(None, separator + b"\n") or len(lines) > _MAX_INSPECTED_LINES:
            return {}
        line_numbers = range(line_numbers.stop, line_numbers.stop + structure.count(b"\n"))
        is_rectangular = structure == (b"\n" + separator * (width - 1)) * len(line_numbers)
        has_comment = b"#" in block and _COMMENT.search(block)
        if (
            not is_rectangular
            or has_comment
            or line_numbers[0] not in middle
            or line_numbers[-1] not in middle
        ):
            lines.update(zip(line_numbers, block[1:].split(b"\n"), strict=True))
    return lines


def _infer_fast_dtypes(
    sample: SourceTable, request: ReadRequest, separator: str
) -> Iterator[tuple[str, str]]:
    """Yield dtypes that avoid a Python object for each cell, inferred from the file's ends."""
    if request.id and not request.encoding:
        longest = max(len(str(cell).encode()) for cell in sample.columns[request.id].values)
        yield request.id, f"S{min(longest, 100) + 4}"
    for name in request.numeric_columns:
        # With a comma separator, an unquoted number's decimal mark must be a point.
        if separator == "," and len(sample.columns[name].values) > SAMPLE_ROW_COUNT:
            yield name, "float64"


def _fill_column(column: SourceColumn, cells: pd.Series[str], dtype: str) -> SourceColumn:
    if dtype == "float64":
        return replace(column, values=cells.to_numpy(float), codes=np.arange(len(cells)))
    if not dtype.startswith("S"):
        codes, values = pd.factorize(cells)
        return replace(column, values=values.tolist(), codes=codes)
    padded = np.array(cells, dtype).view(np.uint8).reshape(len(cells), -1)
    if padded[:, -1].any():
        raise ValueError("A cell may have been truncated to the fixed width.")
    padded[:, -1] = ord("\n")
    text = padded.tobytes().translate(None, b"\0")[:-1].decode()
    # Ids are case-insensitive. Lowercased here, most need no normalized copy later.
    texts = (text.lower() if text.isascii() else text).split("\n")
    return replace(column, values=cast("list[Cell]", texts), codes=np.arange(len(cells)))


def _has_only_patients(table: SourceTable, request: ReadRequest) -> bool:
    """Whether no row can be empty or a repeated header."""
    status, names = table.columns[request.status], set(map(normalize_column_name, request.columns))
    if status.find_rows(lambda cell: normalize_column_name(cell) in names).any():
        return False
    empty = status.find_rows(lambda cell: not normalize_cell(cell))
    for column in table.columns.values():
        empty = column.find_rows_among(empty, lambda cell: normalize_cell(cell) in ("", "nan"))
    return not empty.any()
