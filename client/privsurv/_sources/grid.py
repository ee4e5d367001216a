"""Reads the rows below a header. Each row is kept, marked malformed, or reported as skipped."""

import re
from array import array
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, count, islice
from operator import itemgetter

import numpy as np

from privsurv._errors import InputError
from privsurv._sources import limits
from privsurv._sources.cells import (
    Cell,
    Row,
    format_cell,
    has_number_or_date,
    list_nonempty_cells,
    normalize_cell,
)
from privsurv._sources.header import Header, locate_columns, normalize_column_name
from privsurv._sources.header_footer_rows import SAMPLE_ROW_COUNT, HeaderFooterDetector, NumberedRow
from privsurv._sources.message_formatting import format_row_numbers
from privsurv._sources.table import ReadRequest, SourceColumn, SourceTable
from privsurv_shared.wording import format_count

_BATCH_SIZE = 100  # Larger batches keep rows alive long enough to trigger the garbage collector.
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")


def read_grid(
    header: Header, header_number: int, rows: Iterator[NumberedRow], request: ReadRequest
) -> SourceTable:
    first_rows = list(islice(rows, SAMPLE_ROW_COUNT))
    row_filter = _RowFilter(header.cells, [row for _, row in first_rows], request)
    table = _build_table(
        row_filter.filter_rows(chain(first_rows, rows)), header.cells, row_filter.column_indices
    )
    detector = HeaderFooterDetector(
        row_filter.head, list(row_filter.tail), row_filter.column_indices, table, request
    )
    subheaders, footers = detector.find_subheaders(), detector.find_footers()
    row_filter.skipped_rows["further header rows"] = list(subheaders)
    row_filter.skipped_rows["totals or notes below the table"] = sorted(footers)
    if dropped := subheaders | footers:
        table.keep_rows(~np.isin(table.row_numbers, list(dropped)))
    table.malformed_rows = {
        n: problem for n, problem in row_filter.malformed_rows.items() if n not in dropped
    }
    table.irregular_rows = {
        n: problem for n, problem in row_filter.irregular.items() if n not in dropped
    }
    # A title has only a first cell, and is not a caption of the column below it.
    caption_rows = [
        row
        for row in header.preceding_rows
        if len(row) == len(header.cells) and list_nonempty_cells(row[1:])
    ]
    for name, index in row_filter.column_indices.items():
        captions = tuple(format_cell(row[index]) for row in [*caption_rows, *subheaders.values()])
        table.columns[name] = replace(table.columns[name], captions=captions)
    if header_number > 1:
        skipped_text = format_count(header_number - 1, "row")
        table.notes.append(
            f"The header is row {header_number}; passed over {skipped_text} above it."
        )
    table.notes += [
        f"Passed over {kind}: {format_row_numbers(n)}."
        for kind, n in row_filter.skipped_rows.items()
        if n
    ]
    return table


def _build_table(
    rows: Iterator[NumberedRow], header: Row, column_indices: dict[str, int]
) -> SourceTable:
    row_numbers = array("q")
    builders = {index: _ColumnBuilder() for index in column_indices.values()}
    while batch := list(islice(rows, _BATCH_SIZE)):
        row_numbers.extend(map(itemgetter(0), batch))
        limits.require_within(len(row_numbers), limits.MAX_ROWS, "rows")
        cells = list(map(itemgetter(1), batch))
        for index, builder in builders.items():
            builder.extend(map(itemgetter(index), cells))
    columns = {
        name: builders[i].build(format_cell(header[i])) for name, i in column_indices.items()
    }
    return SourceTable(columns, np.array(row_numbers), list(map(format_cell, header)))


class _ColumnBuilder:
    """Dictionary-encodes cells, until there are too many distinct values for lookups to pay off."""

    def __init__(self) -> None:
        self._code_by_cell: dict[Cell, int] = defaultdict(count().__next__)
        self._codes = array("q")
        self._overflow_cells: list[Cell] = []

    def extend(self, cells: Iterable[Cell]) -> None:
        if len(self._code_by_cell) < 50_000:
            self._codes.fromlist(list(map(self._code_by_cell.__getitem__, cells)))
        else:
            self._overflow_cells.extend(cells)

    def build(self, name: str) -> SourceColumn:
        values = [*self._code_by_cell, *self._overflow_cells]
        codes = np.concatenate([self._codes, np.arange(len(self._code_by_cell), len(values))])
        return SourceColumn(name, values, codes)


class _RowFilter:
    """Yields the readable rows, and records why each other row was excluded.

    Each row is classified by its own cells and the header, never by another patient's row.
    """

    def __init__(self, header: Row, first_rows: list[Row], request: ReadRequest) -> None:
        self._request = request
        self._names = set(map(normalize_column_name, request.columns))
        self.column_indices = locate_columns(header, request, first_rows)
        self._header_width = len(header)
        # The header may have a trailing separator that the rows lack.
        self._named_width = max(
            i for i, cell in enumerate(header, 1) if list_nonempty_cells([cell])
        )
        self.skipped_rows: dict[str, list[int]] = defaultdict(list)
        self.malformed_rows: dict[int, str] = {}
        self.irregular: dict[int, str] = {}
        self.head: list[NumberedRow] = []
        self.tail: deque[NumberedRow] = deque(maxlen=SAMPLE_ROW_COUNT)

    def filter_rows(self, rows: Iterable[NumberedRow]) -> Iterator[NumberedRow]:
        header_width = self._header_width
        status_index = self.column_indices[self._request.status]
        # A row with a status already seen is not a repeated header.
        seen_statuses: set[Cell] = set()
        for numbered_row in rows:
            number, row = numbered_row
            # Fast path for the typical row.
            is_plain = len(row) == header_width and row[status_index] in seen_statuses
            is_readable = True
            if not is_plain or "#" in str(row[0]):
                if reason := self._find_skip_reason(number, row):
                    self.skipped_rows[reason].append(number)
                    continue
                is_readable = self._has_valid_width(row)
                if problem := self._describe_layout_problems(row):
                    (self.irregular if is_readable else self.malformed_rows)[number] = problem
                elif (
                    normalize_cell(row[status_index])
                    and normalize_column_name(row[status_index]) not in self._names
                ):
                    seen_statuses.add(row[status_index])
            if len(self.head) < SAMPLE_ROW_COUNT:
                self.head.append(numbered_row)
            self.tail.append(numbered_row)
            if is_readable:
                yield numbered_row

    def _find_skip_reason(self, number: int, row: Row) -> str | None:
        if not any(cell != "" and normalize_cell(cell) for cell in row):
            return "empty rows"
        if _starts_with_hash(row) and not (
            self._has_valid_width(row) and has_number_or_date(row[1:])
        ):
            return "comments"
        has_no_status = (
            self._has_valid_width(row) and row[self.column_indices[self._request.status]] == ""
        )
        if not has_no_status and self._names <= set(map(normalize_column_name, row)):
            if locate_columns(row, self._request).items() - self.column_indices.items():
                raise InputError(
                    f"Row {number} is a second header, with the columns in another order. "
                    "Put the tables in one order, or in a file each."
                )
            return "repeats of the header"
        return None

    def _has_valid_width(self, row: Row) -> bool:
        """Whether `row` has the header's width, apart from trailing empty cells on either."""
        return len(row) == self._header_width or (
            len(row) >= self._named_width and not list_nonempty_cells(row[self._named_width :])
        )

    def _describe_layout_problems(self, row: Row) -> str:
        problems = []
        if len(row) != self._header_width:
            problems.append(
                f"the row has too {'many' if len(row) > self._header_width else 'few'} cells "
                f"({len(row)}), so values may be in the wrong columns (look for a lost or "
                "unquoted separator)"
            )
        if _starts_with_hash(row):
            problems.append("the row begins with #, and may be a comment or a patient")
        return "; ".join(problems)


def _starts_with_hash(row: Row) -> bool:
    first = format_cell(row[0])
    return first.startswith("#") and not _SPREADSHEET_ERROR.fullmatch(first)
