"""Cell types, cell normalization, and the detection of dates and missing values."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np

from privsurv_shared.study import normalize_name


@dataclass(frozen=True)
class LabelledCode:
    """A code with its value label, from SAS, Stata or SPSS."""

    code: str | float
    label: str
    declared_missing: bool = False


Cell = str | int | float | datetime | timedelta | LabelledCode
Row = Sequence[Cell]

# Both sets are missing values. `_BLANKS` mean "no value", and the other markers "unknown".
_BLANKS = frozenset(
    {"", ".", "..", "-", "--", "---", "'--", "na", "n/a", "n.a", "n.a.", "#n/a", "<na>", "nan"}
    | {"nat", "null", "(null)", "<null>", "#null!", "\\n", "none", "(blank)"}
    | {"not applicable", "[not applicable]"}
)
_MISSING_MARKERS = _BLANKS | (
    {"?", "missing", "unknown", "unk", "not known", "not available", "not reported"}
    | {"not recorded", "not stated", "not done", "no data", "n/d", "nd", "nk", "n/k"}
)
_CODED_MISSING_MARKER = re.compile(r"\[[a-z ]+\]|\.[a-z_]")  # TCGA's, and those of SAS and Stata.
_PUNCTUATION_TRANSLATION = str.maketrans(
    "\u2018\u2019\u201c\u201d\u2010\u2011\u2013\u2014\u2212",
    "''\"\"-----",
    "\0\x1a\xad\u200b\u200e\u200f\u2060\ufeff",
)
_DECIMAL = re.compile(r"[+-]?\d+([.,]\d+)?(e[+-]\d\d?)?")
_TIME_OF_DAY = (
    r"(?:(?:t|:|,? )(?P<clock>\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)?)"
    r" ?(?P<zone>z|utc|[+-]\d\d(?::?\d\d)?)?)?"
)
_DAY, _MONTH = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<month>[a-z]{3,9})"
_YEAR = r"[ ,/-]*(?P<year>\d{4}|\d\d)"
NUMERIC_DATE = re.compile(
    r"(\d{4}|\d\d?)(?P<mark>[./-]) ?(\d\d?)(?P=mark) ?(\d{4}|\d\d?)\.?" + _TIME_OF_DAY
)
_DATE_PATTERNS = [
    NUMERIC_DATE,
    re.compile(rf"{_DAY}[ ./-]*{_MONTH}\.?{_YEAR}{_TIME_OF_DAY}"),
    re.compile(rf"{_MONTH}[ ./-]*{_DAY}(?!\d){_YEAR}{_TIME_OF_DAY}"),
]


def as_cell(value: object) -> Cell:
    """Convert a value from a frame or a workbook. A missing value becomes the empty string."""
    if isinstance(value, str | int | LabelledCode):
        return value
    if isinstance(value, float):
        return "" if math.isnan(value) else float(value)
    if value is None or str(value) in ("NaT", "<NA>"):
        return ""
    if isinstance(value, datetime | timedelta):
        return value
    if isinstance(value, date):
        return datetime(value.year, value.month, value.day)
    if isinstance(value, np.datetime64 | np.timedelta64):
        return as_cell(value.astype(f"{value.dtype.char}8[us]").item())
    # Converted directly, 0.1 would become 0.100000001 and round up a step.
    if isinstance(value, np.float32):
        return as_cell(float(str(value)))
    if isinstance(value, np.generic):
        return as_cell(value.item())
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)


def format_cell(cell: Cell) -> str:
    """Format `cell` as a user would type it."""
    if isinstance(cell, LabelledCode):
        return f"{format_cell(cell.code)} = {cell.label}"
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()


def normalize_cell(cell: Cell) -> str:
    """Return the cell's text with letter case, whitespace and punctuation normalized."""
    return normalize_name(format_cell(cell).translate(_PUNCTUATION_TRANSLATION))


def is_blank(cell: Cell) -> bool:
    return normalize_cell(cell) in _BLANKS


def is_missing(cell: Cell) -> bool:
    if isinstance(cell, LabelledCode):  # The label "None" usually denotes a real 0.
        return cell.declared_missing or (
            normalize_cell(cell.label) != "none" and is_missing(cell.label)
        )
    text = normalize_cell(cell)
    return text in _MISSING_MARKERS or bool(_CODED_MISSING_MARKER.fullmatch(text))


def to_comparison_key(cell: Cell) -> str:
    """Return the key by which statuses and levels are compared. 1, 1.0, 01 and TRUE are equal."""
    text = normalize_cell(cell)
    text = text.removesuffix(".") or text
    if _DECIMAL.fullmatch(text):
        return f"{Decimal(text.replace(',', '.')).normalize() + 0:f}"
    return {"true": "1", "false": "0"}.get(text, text)


def list_aliases(cell: Cell) -> tuple[Cell, ...]:
    """Return the values by which a user can refer to `cell`, such as its code and its label."""
    if isinstance(cell, datetime):
        return (f"{cell:%Y-%m-%d}",)
    return (cell.code, cell.label) if isinstance(cell, LabelledCode) else (cell,)


def derive_id_pattern(text: str) -> str:
    """Return the pattern shared by the ids of one scheme: P-017 and Q-4 both give a-9."""
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", text))


def match_date(text: str) -> re.Match[str] | None:
    """Match normalized `text` as a date with a day, month, year and optional time of day."""
    return next(filter(None, (pattern.fullmatch(text) for pattern in _DATE_PATTERNS)), None)


def is_date_like(cell: Cell) -> bool:
    return isinstance(cell, datetime) or bool(match_date(normalize_cell(cell)))


def list_nonempty_cells(row: Row) -> list[Cell]:
    return [cell for cell in row if cell != "" and normalize_cell(cell)]


def has_number_or_date(row: Row) -> bool:
    """Whether `row` has a number or a date, as every patient's row does and few headers do."""
    parts = (part.strip() for cell in row for part in re.split(r"[,;\t|]", format_cell(cell)))
    return any(re.fullmatch(r"[+-]?\.?\d[\d\s.]*", p) or is_date_like(p) for p in parts)
