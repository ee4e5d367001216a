"""The canonical form of a patient id.

Ledgers store hashes of this form permanently. If it changes, known patients are released again.
"""

import re
import string
from collections.abc import Collection
from contextlib import suppress
from decimal import Decimal
from typing import Any, cast

import numpy as np

from privsurv._sources import SourceColumn
from privsurv._sources.cells import Cell, LabelledCode, is_missing, normalize_cell

# A column is normalized as one string, which is many times faster than per id. This character
# delimits the ids. Unlike a newline, `tidy` preserves it.
_DELIMITER = "\x01"
_IRREGULAR_ID = re.compile(
    rf"{_DELIMITER}(?![a-z_-]*+\d[\w-]*+{_DELIMITER})([^{_DELIMITER}]+)", re.ASCII
)
_ID_LETTERS = f"{string.ascii_lowercase}_-".encode()
_LEADING_ZEROS = re.compile(rf"{_DELIMITER}0+(?=\d+{_DELIMITER})")
_TEXT_WRAPPER = re.compile(r"=\"(.*)\"|'(.*)")  # Preserves leading zeros in a spreadsheet.
_INTEGER = re.compile(r"\+?([1-9]\d{0,2}(?:,\d{3})+|\d[\d ]*)([.,]0+)?")
_EXPONENT = re.compile(r"\d(?:[.,](\d+)e\+?|e\+)(\d{1,3})")
_CORRUPTED = re.compile(r"-?inf|#+|#[a-z/0]+[!?]|[1-9]\d{0,2}\.000")  # 17.000 is ambiguous.


def read_ids(column: SourceColumn) -> list[str]:
    ids = normalize_ids(column.values, column.exact_integer_limit)
    if np.array_equal(column.codes, np.arange(len(ids))):
        return ids
    return [ids[code] for code in column.codes.tolist()]


def normalize_ids(cells: Collection[Cell], exact_below: float = 1e15) -> list[str]:
    """Return each cell's canonical id, or an empty string if it is missing or corrupted."""
    raw_text = _join_text_cells(cells)
    text = raw_text or _join_text_cells([_format_id(cell, exact_below) for cell in cells])
    if not _has_only_regular_ids(text):
        text = _IRREGULAR_ID.sub(
            lambda match: _DELIMITER + _strip_formatting(match[1].strip()), normalize_cell(text)
        )
    text = _LEADING_ZEROS.sub(_DELIMITER, text)
    return cast("list[str]", list(cells)) if text == raw_text else text.split(_DELIMITER)[1:-1]


def _has_only_regular_ids(text: str) -> bool:
    """Whether each id has a digit, and otherwise only `_ID_LETTERS`. Normalization keeps those."""
    if not text.isascii():
        return False
    digits, delimiter = text.encode().translate(None, _ID_LETTERS), _DELIMITER.encode()
    return delimiter * 2 not in digits and digits.translate(None, delimiter).isdigit()


def _join_text_cells(cells: Collection[Any]) -> str:
    """Join the cells, or return an empty string if any is not text or contains the delimiter."""
    with suppress(TypeError):
        text = _DELIMITER.join(["", *cells, ""])
        return text if text.count(_DELIMITER) == len(cells) + 1 else ""
    return ""


def _format_id(cell: Cell, exact_below: float = 1e15) -> str:
    if isinstance(cell, LabelledCode):
        cell = cell.code
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < exact_below else ""
    is_text = isinstance(cell, str | int) and not isinstance(cell, bool)
    return str(cell) if is_text and _DELIMITER not in str(cell) else ""


def _strip_formatting(text: str) -> str:
    """Remove the formatting that a spreadsheet or a number format added to an id."""
    if wrapped := _TEXT_WRAPPER.fullmatch(text):
        text = (wrapped[1] or wrapped[2] or "").strip()
    if is_missing(text) or _CORRUPTED.fullmatch(text):
        return ""
    if integer := _INTEGER.fullmatch(text):
        digits = re.sub("[ ,]", "", integer[1])
        return "" if integer[2] and len(digits.lstrip("0")) > 15 else digits
    if scientific := _EXPONENT.fullmatch(text):
        decimals, exponent = len(scientific[1] or ""), int(scientific[2])
        # Exact if all digits are present, or if it is R's notation for a round number: 1e+05.
        is_exact = exponent <= min(decimals, 14) or (not decimals and 5 <= exponent <= 9)
        return _format_id(float(Decimal(text.replace(",", ".")))) if is_exact else ""
    return text
