"""Reads Excel and OpenDocument workbooks."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import datetime
from itertools import islice
from pathlib import Path

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from privsurv._errors import InputError
from privsurv._options import format_option
from privsurv._sources import limits, ods, xlsx
from privsurv._sources.cells import Cell, Row, as_cell
from privsurv._sources.grid import read_grid
from privsurv._sources.header import Header, find_best_header, locate_columns
from privsurv._sources.header_footer_rows import SAMPLE_ROW_COUNT, NumberedRow
from privsurv._sources.message_formatting import format_row_numbers
from privsurv._sources.sheet_metadata import SheetMetadata
from privsurv._sources.suggestions import OptionError
from privsurv._sources.table import ReadRequest, SourceTable
from privsurv_shared.study import normalize_name

# The OLE stream of an encrypted .xlsx.
_ENCRYPTED_STREAM_NAME = "EncryptedPackage".encode("utf-16-le")
_XLSB_PART = "xl/workbook.bin"
_XLSB_FILTER_NAME = "_FilterDatabase".encode("utf-16-le")
_XLSB_PROPERTIES = re.compile(rb"\x99\x01[\x0c-\x7f](.)", re.DOTALL)  # BrtWbProp. Bit 0 is f1904.
_XML_1904 = re.compile(rb'date1904="(1|true)"|null-date [^>]*"1904-')  # In .xlsx and .ods.


def read_workbook(path: Path, request: ReadRequest) -> SourceTable:
    sheet, header, metadata, uses_1904 = _open_sheet(path, request)
    rows: Iterator[NumberedRow] = islice(
        enumerate(_iter_rows(sheet, metadata), 1), header.index + 1, None
    )
    if request.hidden_rows == "exclude":
        rows = (row for row in rows if row[0] not in metadata.hidden_rows)
    table = read_grid(header, header.index + 1, rows, request)
    first_column = sheet.start[1] if sheet.start else 0
    for name, index in locate_columns(header.cells, request).items():
        if name not in table.columns:
            continue
        column, column_index = table.columns[name], first_column + index
        row_numbers = [n for n in metadata.uncalculated_rows[column_index] if n > header.index + 1]
        _reject_uncalculated_formulas(column.name, sorted(row_numbers), table)
        format_texts = tuple(
            text
            for (text_column, text), last_row in metadata.format_texts.items()
            if text_column == column_index and last_row > header.index + 1
        )
        table.columns[name] = replace(column, format_texts=format_texts)
    _check_hidden_rows(metadata, table, request)
    if uses_1904:
        table.epoch = datetime(1904, 1, 1)
    table.notes.insert(0, f"Read the sheet {sheet.name!r}.")
    return table


def _open_sheet(
    path: Path, request: ReadRequest
) -> tuple[CalamineSheet, Header, SheetMetadata, bool]:
    """Return the chosen sheet, its header and metadata, and whether days count from 1904."""
    is_archive = zipfile.is_zipfile(path)
    with zipfile.ZipFile(path) if is_archive else nullcontext() as archive:
        sizes = {m.filename: m.file_size for m in archive.infolist()} if archive else {}
        size = sum(sizes.values()) or path.stat().st_size
        limits.require_within(size, limits.MAX_WORKBOOK_BYTES, "bytes once unpacked")
        # The XML formats are scanned before calamine allocates their sheets.
        scans = ods.scan_sheets(archive) if archive and ods.CONTENT_PART in sizes else {}
        with _open_workbook(path) as book:
            names = _list_candidate_sheets(book, request)
            if archive and xlsx.WORKBOOK_PART in sizes:
                scans = {name: xlsx.scan_sheet(archive, name) for name in names}
            sheet, header = _choose_sheet(book, names, request, scans)
        if archive and scans:
            part = xlsx.WORKBOOK_PART if xlsx.WORKBOOK_PART in sizes else ods.CONTENT_PART
            return sheet, header, scans[sheet.name], bool(_XML_1904.search(archive.read(part)))
        if archive:
            content = archive.read(_XLSB_PART)
            metadata = SheetMetadata(has_unreadable_filter=_XLSB_FILTER_NAME in content)
            uses_1904 = bool((match := _XLSB_PROPERTIES.search(content)) and match[1][0] & 1)
        else:
            from privsurv._sources import xls

            metadata, uses_1904 = xls.scan_sheet(path, sheet.name)
    _find_empty_results(sheet, metadata)
    return sheet, header, metadata, uses_1904


@contextmanager
def _open_workbook(path: Path) -> Iterator[CalamineWorkbook]:
    try:
        # Given a file object, calamine detects the format from the content and not the suffix.
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            yield book
    except CalamineError as error:
        if isinstance(error, PasswordError) or _ENCRYPTED_STREAM_NAME in path.read_bytes():
            raise InputError("The workbook has a password. Save a copy without one.") from None
        if "limit" in str(error):
            raise InputError(
                "A sheet is too large. Delete stray cells far from the table."
            ) from None
        raise


def _find_empty_results(sheet: CalamineSheet, metadata: SheetMetadata) -> None:
    """The binary formats store an uncalculated formula's result as the empty string."""
    if sheet.start:
        for row_number, row in enumerate(sheet.iter_rows(empty_as_none=True), 1):
            for index in (i for i, value in enumerate(row) if value == "") if "" in row else ():
                metadata.uncalculated_rows[sheet.start[1] + index].append(row_number)


def _check_hidden_rows(metadata: SheetMetadata, table: SourceTable, request: ReadRequest) -> None:
    include, exclude = (format_option("hidden_rows", value) for value in ("include", "exclude"))
    if metadata.has_unreadable_filter and request.hidden_rows != "include":
        raise OptionError(
            "The .xlsb workbook has a filter, which may hide rows. Read every row with "
            f"{include}, or save it as .xlsx to leave hidden rows out.",
            {"hidden_rows": "include"},
        )
    if not metadata.hidden_rows:
        return
    if request.hidden_rows:
        table.notes.append(f"Hidden rows are {request.hidden_rows}d.")
    elif hidden := metadata.hidden_rows.intersection(table.row_numbers.tolist()):
        raise OptionError(
            f"The sheet hides {len(hidden):,} of its {len(table.row_numbers):,} rows, as a filter "
            f"does: {format_row_numbers(sorted(hidden))}. Read only the rows that show with "
            f"{exclude}, or every row with {include}.",
            {"hidden_rows": "CHOICE"},
            {"hidden_rows": "include"},
        )


def _reject_uncalculated_formulas(name: str, row_numbers: list[int], table: SourceTable) -> None:
    """Such a cell would be read as empty or 0. A few below the table are allowed, as totals."""
    last_row_number = table.row_numbers[-1] if len(table.row_numbers) else float("inf")
    if row_numbers and (row_numbers[0] <= last_row_number or len(row_numbers) > SAMPLE_ROW_COUNT):
        raise InputError(
            f"{name!r} has formulas that are empty or were never calculated, in "
            f"{format_row_numbers(row_numbers)}. Open the workbook in a spreadsheet program, "
            "recalculate it and save it as .xlsx."
        )


def _list_candidate_sheets(book: CalamineWorkbook, request: ReadRequest) -> list[str]:
    names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if request.sheet:
        named = [name for name in names if normalize_name(name) == normalize_name(request.sheet)]
        numbered = [name for i, name in enumerate(names, 1) if str(i) == request.sheet]
        if not named and not numbered:
            raise InputError(f"There is no sheet {request.sheet!r}. The sheets are {names}.")
        return named or numbered
    return names


def _choose_sheet(
    book: CalamineWorkbook, names: list[str], request: ReadRequest, scans: dict[str, SheetMetadata]
) -> tuple[CalamineSheet, Header]:
    sheets = [
        (
            sheet,
            find_best_header(
                list(
                    islice(_iter_rows(sheet, scans.get(sheet.name)), limits.MAX_ROWS_ABOVE_HEADER)
                ),
                request,
            ),
        )
        for sheet in (_load_sheet(book, name) for name in names)
    ]
    matching_names = [sheet.name for sheet, header in sheets if header.is_complete]
    if len(matching_names) > 1:
        raise OptionError(
            f"The sheets {matching_names} all have the columns. Give one as "
            f"{format_option('sheet')}.",
            {"sheet": "SHEET_NAME"},
            {"sheet": matching_names[0]},
        )
    sheet, header = max(sheets, key=lambda pair: pair[1].rank)
    header.require_complete(request)
    visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    if sheet.name not in visible and not request.sheet:
        raise OptionError(
            f"Only the hidden sheet {sheet.name!r} has the columns, and it may be out of date. "
            f"Check the column names, or read it with {format_option('sheet', sheet.name)}.",
            {"sheet": "SHEET_NAME"},
            {"sheet": sheet.name},
        )
    return sheet, header


def _load_sheet(book: CalamineWorkbook, name: str) -> CalamineSheet:
    try:
        return book.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:
        return book.get_sheet_by_name(name, load_merged_cells=False)


def _iter_rows(sheet: CalamineSheet, metadata: SheetMetadata | None) -> Iterator[Row]:
    """Yield rows from row 1. A vertically merged cell's value is repeated in each row."""
    if sheet.start is None:
        return
    merged_columns_by_row = defaultdict(list)
    ranges = metadata.merged_ranges if metadata else []
    with suppress(MergedCellsNotSupported):
        ranges = [
            (left, top + 1, bottom + 1) for (top, left), (bottom, _) in sheet.merged_cell_ranges
        ]
    for column_index, first_row, last_row in ranges:
        for index in range(first_row, min(last_row, sheet.start[0] + sheet.height)):
            merged_columns_by_row[index].append(column_index - sheet.start[1])
    previous_row: Row = []
    rows: Iterator[Sequence[object]] = sheet.iter_rows(preserve_errors=True)
    for index, values in enumerate(rows):
        row = list(map(_convert_cell, values))
        for column_index in merged_columns_by_row.get(index, ()):
            if 0 <= column_index < len(row):
                row[column_index] = previous_row[column_index]
        yield row
        previous_row = row


def _convert_cell(value: object) -> Cell:
    if isinstance(value, str | float):
        return value
    if isinstance(value, bool):  # True equals 1.0, so the dictionary encoding would merge them.
        return str(value)
    if isinstance(value, CellError):
        return value.value
    # A workbook stores floats, even where calamine returns an int.
    return float(value) if type(value) is int else as_cell(value)
