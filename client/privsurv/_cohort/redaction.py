"""Redaction of values that could be an id or a patient's status from messages.

A shifted row or a misnamed column can put either in any cell, so each value is tested.
"""

import re
from collections import Counter
from functools import cache, cached_property

import numpy as np

from privsurv._cohort.ids import normalize_ids
from privsurv._sources import SourceColumn
from privsurv._sources.cells import (
    Cell,
    LabelledCode,
    derive_id_pattern,
    format_cell,
    is_date_like,
    is_missing,
    normalize_cell,
    to_comparison_key,
)
from privsurv_shared import Bools, Ints

_SAMPLE_SIZE = 2000
_MAX_ROWS_PER_PATIENT = 50
_MAX_LISTED_VALUES = 100
_QUANTITY = re.compile(r"-?inf(inity)?|-[\d.,]+|\d\d?(\.0+)?|\d+[.,]\d*[1-9]\d?")
_STATUS_WORDS = frozenset({"dead", "died", "deceased", "death", "alive", "living", "censored"})


class Redactor:
    def __init__(
        self, ids: list[str] | None, id_name: str | None, has_repeats: bool = True
    ) -> None:
        self._ids, self._id_name = ids or [], id_name
        self._max_rows_per_patient = 2 if ids and not has_repeats else _MAX_ROWS_PER_PATIENT
        self._contains_names = cache(_contains_names)
        self.statuses: set[str] = set()  # All spellings of valid statuses, once parsed.

    def format_row_values(self, column: SourceColumn, rows: Ints, max_rows: int) -> list[str]:
        """Return the values of the first `max_rows` of `rows`, with redacted ones empty."""
        is_wrong_column = _is_wrong_column(column, rows)
        return [
            "" if is_wrong_column or self._must_hide(column, row) else format_cell(column[row])
            for row in rows[:max_rows]
        ]

    def list_distinct_values(self, column: SourceColumn, rows: Bools) -> list[Cell]:
        """Return the distinct values in `rows` that are safe to list without row numbers."""
        row_indices = np.flatnonzero(rows)
        is_wrong_column, is_minority = _is_wrong_column(column, row_indices), rows.mean() < 0.5
        _, first_indices, counts = np.unique(
            column.codes[row_indices], return_index=True, return_counts=True
        )

        def can_show(row: int, count: int) -> bool:
            cell = column[row]
            # Where most rows fail, a short or labelled code is the column's normal coding.
            is_code = isinstance(cell, LabelledCode) or len(normalize_cell(cell)) <= 2
            is_suspect = count < 3 and (
                (self._is_shifted_row(cell, row) and (is_minority or not is_code))
                or (is_minority and self._is_status(cell))
                or (is_wrong_column and not is_code)
            )
            return not is_suspect and not self.is_possible_id(cell, column, count)

        pairs = zip(
            row_indices[first_indices[:_MAX_LISTED_VALUES]].tolist(), counts.tolist(), strict=False
        )
        return [column[row] for row, count in pairs if can_show(row, count)]

    def is_possible_id(self, cell: Cell, column: SourceColumn, rows: int = 1) -> bool:
        """`rows` is the number of rows that contain `cell`."""
        text = normalize_cell(cell)
        as_id, *words = normalize_ids([cell, text, *re.split(r"[\s,;|]+", text)])
        if column.name == self._id_name:
            return True
        if rows > self._max_rows_per_patient:
            return False
        if is_missing(cell) or isinstance(cell, LabelledCode) or _QUANTITY.fullmatch(text):
            return False
        if as_id.isdecimal():
            return self._is_possible_numeric_id(as_id)
        if any(word in self._id_set and not _QUANTITY.fullmatch(word) for word in words if word):
            return True
        if is_date_like(cell):
            return False
        has_code_pattern = re.search(r"\d{4}|[^\W\d][-_]?\d\d", text)
        has_id_shape = re.search(r"\d", text) and derive_id_pattern(text) in map(
            derive_id_pattern, self._id_sample
        )
        return bool(has_code_pattern or has_id_shape or self._contains_names(column))

    def _must_hide(self, column: SourceColumn, row: int) -> bool:
        cell = column[row]
        if is_missing(cell):
            return to_comparison_key(cell) in self.statuses or isinstance(
                cell, float
            )  # NaN was never typed.
        return (
            self._is_status(cell)
            or self._is_shifted_row(cell, row)
            or self.is_possible_id(cell, column)
        )

    def _is_status(self, cell: Cell) -> bool:
        return to_comparison_key(cell) in self.statuses or bool(
            _extract_words(cell) & (self.statuses | _STATUS_WORDS)
        )

    def _is_possible_numeric_id(self, digits: str) -> bool:
        if len(digits) > (4 if self._ids else 3):
            return True
        numbers = [int(id_) for id_ in self._id_sample if id_.isdecimal() and len(id_) < 6]
        # Where ids are 1, 2, 3 and so on, an age of 150 is another row's id only by chance.
        is_coincidence = digits in self._id_set and min(numbers, default=100) < 100
        return not is_coincidence and any(abs(int(digits) - number) <= 100 for number in numbers)

    def _is_shifted_row(self, cell: Cell, row: int) -> bool:
        """Whether `cell` is the row's id, or the id cell is atypical and the row may be shifted."""
        if not self._ids or normalize_cell(cell).startswith("-"):
            return False
        row_id = self._ids[row]
        is_other_field = row_id in _STATUS_WORDS or (row_id.isalpha() and len(row_id) < 3)
        return (
            not row_id
            or is_other_field
            or [row_id] == normalize_ids([cell])
            or _classify_id(row_id) != self._majority_id_class
        )

    @cached_property
    def _majority_id_class(self) -> tuple[bool, bool]:
        return Counter(map(_classify_id, self._id_sample)).most_common(1)[0][0]

    @cached_property
    def _id_set(self) -> set[str]:
        return set(self._ids)

    @cached_property
    def _id_sample(self) -> list[str]:
        return self._ids[:: len(self._ids) // _SAMPLE_SIZE + 1]


def _is_wrong_column(column: SourceColumn, rows: Ints) -> bool:
    """Whether much of the column fails, on many different whole numbers that may be ids."""
    cells = [column.values[code] for code in np.unique(column.codes[rows[:1000]])]
    integer_count = sum(format_cell(cell).isdecimal() for cell in cells)
    return integer_count >= 3 and len(rows) >= len(column.codes) / 3


def _classify_id(id_: str) -> tuple[bool, bool]:
    return "a" in derive_id_pattern(id_), "9" in derive_id_pattern(id_)


def _extract_words(cell: Cell) -> set[str]:
    return set(re.findall(r"[^\W\d]+", normalize_cell(cell)))


def _contains_names(column: SourceColumn) -> bool:
    """Whether most rows have a distinct word, as in a column of names."""
    codes = column.codes[:_SAMPLE_SIZE]
    cells = [column.values[code] for code in np.unique(codes)]
    words = [c for c in cells if normalize_cell(c)[:1].isalpha() and not is_missing(c)]
    if any(_extract_words(cell) & _STATUS_WORDS for cell in words):
        return False
    return len(words) >= max(3, len(codes) * (0.8 if len(words) < 8 else 0.25))
