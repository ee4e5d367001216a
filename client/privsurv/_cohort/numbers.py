"""Parsing of numbers with either decimal mark and any thousands separator."""

import re
from collections.abc import Iterable
from contextlib import suppress
from math import nan
from typing import Any

import numpy as np

from privsurv._errors import InputError
from privsurv._sources import SourceColumn, SourceTable
from privsurv._sources.cells import Cell, LabelledCode, is_missing, normalize_cell
from privsurv._sources.message_formatting import format_row_numbers
from privsurv_shared import Floats

_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}([{groups} ']\d{{3}})+)(\{mark}\d*)?(?<=[\d.])(e[+-]?\d+)?"
    )
    for mark, groups in [(".", ","), (",", ".")]
}
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")  # 1,234 is 1.234 or 1234.
_THREE_DECIMALS = re.compile(r"[.,]\d{3}(?!\d)")
_SAMPLE_SIZE = 1000


def read_numbers(column: SourceColumn, table: SourceTable, unit: str = "") -> Floats:
    """Return each row's number, or NaN. The text may end in `unit`."""
    cells = column.values
    if isinstance(cells, np.ndarray):
        return cells[column.codes]
    if (numbers := _parse_plain_numbers(cells, table.separator)) is not None:
        return numbers[column.codes]
    if unit and unit[0] in "".join(_filter_text_cells(cells)).lower():
        suffix = re.compile(rf"(?<=\d)\s*({unit}?|{unit[0]})\s*$", re.IGNORECASE)
        cells = [suffix.sub("", cell) if isinstance(cell, str) else cell for cell in cells]
    numbers = np.fromiter(map(_parse_cell, cells), float, len(cells))
    if ambiguous := {
        i: match for i, cell in enumerate(cells) if (match := _match_ambiguous_number(cell))
    }:
        ambiguous_marks = {match[1] for match in ambiguous.values()}
        mark = _infer_decimal_mark(cells, ambiguous_marks, column.name, table)
        if not mark:
            rows = table.row_numbers[np.isin(column.codes, list(ambiguous))]
            raise InputError(
                f"{column.name!r} has numbers like 1,234 or 1.234, in {format_row_numbers(rows)}, "
                "and nothing shows whether the mark is for decimals or thousands. Export them with "
                "no thousands separator, or as a workbook."
            )
        if mark != "." or table.separator != "," or "," in ambiguous_marks:
            table.notes.append(f"The decimal mark of {column.name!r} is {mark!r}.")
        numbers[list(ambiguous)] = [
            _parse_with_mark(match[0], mark) for match in ambiguous.values()
        ]
    return numbers[column.codes]


def _parse_plain_numbers(cells: list[Any], separator: str | None) -> Floats | None:
    """Fast path for a column of plain numbers with one unambiguous decimal mark. Otherwise None."""
    marks = _find_unambiguous_marks(cells[:_SAMPLE_SIZE])
    with suppress(TypeError, ValueError):
        text = ";".join(cells)
        is_plain_csv = separator == "," and marks == {"."}
        if not is_plain_csv and _THREE_DECIMALS.search(text):
            return None  # The slow path reports the decimal mark.
        if "_" not in text and len(marks) == 1 and not any(m in text for m in {".", ","} - marks):
            texts = text.replace(",", ".").split(";")
            numbers = np.array([nan if cell in ("", "NA") else float(cell) for cell in texts])
            return numbers if len(numbers) == len(cells) else None
    return None


def _filter_text_cells(cells: Iterable[Cell]) -> list[str]:
    return [cell for cell in cells if isinstance(cell, str)]


def _parse_cell(cell: Cell) -> float:
    if isinstance(cell, str):
        try:
            return nan if "_" in cell else float(cell.replace(",", "."))
        except ValueError:
            text = normalize_cell(cell)
            return next((_parse_with_mark(text, mark) for mark in _find_possible_marks(text)), nan)
    if isinstance(cell, LabelledCode):
        return nan if is_missing(cell) else _parse_cell(cell.code)
    if isinstance(cell, int):
        return float(cell) if cell.bit_length() < 1024 else nan
    return cell if isinstance(cell, float) else nan


def _find_possible_marks(text: str) -> list[str]:
    """Return the decimal marks under which `text` is a valid number."""
    has_digits = re.match(r"[+-]?[.,]?\d", text)
    return [
        mark for mark, match in _NUMBER_PATTERNS.items() if has_digits and match.fullmatch(text)
    ]


def _parse_with_mark(text: str, mark: str) -> float:
    return float(re.sub(rf"[^\d{mark}e+-]", "", text).replace(",", "."))


def _match_ambiguous_number(cell: Cell) -> re.Match[str] | None:
    if not isinstance(cell, str):
        return None
    return _AMBIGUOUS_NUMBER.fullmatch(cell.strip() if cell.isascii() else normalize_cell(cell))


def _find_unambiguous_marks(cells: Iterable[Cell]) -> set[str]:
    return {
        marks[0]
        for text in _filter_text_cells(cells)
        if len(marks := _find_possible_marks(normalize_cell(text))) == 1
    }


def _infer_decimal_mark(
    cells: list[Cell], ambiguous_marks: set[str], column_name: str, table: SourceTable
) -> str | None:
    """Return the mark of the column's unambiguous cells, or else the file's, or else None."""
    file_mark = _infer_file_decimal_mark(cells, ambiguous_marks, column_name, table)
    column_marks = _find_unambiguous_marks(cells)
    if not column_marks:
        return file_mark
    # If the two differ, one patient's cell could decide between them for every other patient.
    is_consistent = len(column_marks) == 1 and file_mark in {None, *column_marks}
    return column_marks.pop() if is_consistent else None


def _infer_file_decimal_mark(
    cells: list[Cell], ambiguous_marks: set[str], column_name: str, table: SourceTable
) -> str | None:
    """Other columns or the separator can confirm a decimal mark, never a thousands separator."""
    other_columns = [column for column in table.columns.values() if column.name != column_name]
    file_marks = _find_unambiguous_marks(
        cell for column in other_columns for cell in column.values[:_SAMPLE_SIZE]
    )
    file_marks = file_marks or {"," if table.separator == ";" else "."}
    if file_marks != ambiguous_marks or len(file_marks) > 1:
        return None
    is_plain_csv = table.separator == "," and file_marks == {"."}
    has_hundreds = any(
        re.fullmatch(r"\d{3}", normalize_cell(cell)) for cell in cells
    )  # 987 and 1.234
    return file_marks.pop() if is_plain_csv or not has_hundreds else None
