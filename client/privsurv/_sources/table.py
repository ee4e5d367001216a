"""A source's input (the requested columns) and output (columns of uninterpreted cells)."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np

from privsurv._errors import InputError
from privsurv._sources.cells import Cell, format_cell, is_missing, list_aliases, to_comparison_key
from privsurv._sources.message_formatting import quote_text
from privsurv_shared import Bools, Floats, Ints

_NUMBER_PATTERN = re.compile(r"-?(\d*\.?\d+|inf)")


@dataclass(frozen=True)
class ReadRequest:
    """The columns to read, with the roles that distinguish a patient's row from other rows."""

    columns: dict[str, str]  # The user's name for each column → the option that named it.
    is_extra_column: Callable[
        [str, Iterable[object]], bool
    ]  # Selects extra columns by name and first cells.
    id: str | None
    status: str
    times: list[str]
    statuses: set[str]  # The comparison keys of the statuses that the user listed.
    numeric_columns: set[str]  # Columns whose cells matter only as numbers.
    encoding: str | None
    sheet: str | None
    hidden_rows: str | None


@dataclass(frozen=True, repr=False, eq=False)
class SourceColumn:
    """A dictionary-encoded column. Row i is `values[codes[i]]`, so each value is parsed once."""

    name: str
    values: list[Cell] | Floats  # Only a numeric column can be an array.
    codes: Ints
    captions: tuple[str, ...] = ()  # Metadata text about the column, such as a unit.
    format_texts: tuple[str, ...] = ()  # The literal text of its cells' number formats.
    exact_integer_limit: float = (
        1e15  # The source's floats are inexact integers from this magnitude up.
    )

    def __getitem__(self, row: int) -> Cell:
        cell: Cell = self.values[self.codes[row]]
        return cell

    @cached_property
    def types(self) -> set[type]:
        return set(map(type, self.values)) if isinstance(self.values, list) else {float}

    def find_rows(self, predicate: Callable[[Cell], object]) -> Bools:
        values: Collection[Any] = self.values
        codes = self.codes
        # Arrays have one value for each row, so deduplicate first.
        if isinstance(values, np.ndarray):
            values, codes = np.unique(values[codes], return_inverse=True)
        return np.fromiter(map(predicate, values), np.bool, len(values))[codes]

    def take_rows(self, rows: Bools) -> SourceColumn:
        return self.with_cells(self.values, self.codes[rows])

    def clear_rows(self, rows: Bools, cell: str = "") -> SourceColumn:
        """Return a copy in which `rows` hold the placeholder `cell`."""
        values = self.values
        extended_values = [*values, cell] if isinstance(values, list) else np.append(values, np.nan)
        return self.with_cells(extended_values, np.where(rows, len(values), self.codes))

    def with_cells(self, values: list[Cell] | Floats, codes: Ints) -> SourceColumn:
        """Return a copy with these cells, dropping the values that no row uses."""
        is_used = np.bincount(codes, minlength=len(values)) > 0
        used_indices = np.flatnonzero(is_used)
        used_values = (
            [values[i] for i in used_indices.tolist()]
            if isinstance(values, list)
            else values[used_indices]
        )
        return replace(self, values=used_values, codes=np.cumsum(is_used)[codes] - 1)

    def find_rows_among(
        self, rows: Bools, predicate: Callable[[Cell], object] = is_missing
    ) -> Bools:
        """Return the mask of `rows` that satisfy `predicate`, which sees no other row's cell."""
        is_match = np.zeros(len(rows), bool)
        if rows.any():
            is_match[rows] = self.take_rows(rows).find_rows(predicate)
        return is_match

    def find_rows_with_values(self, values: Iterable[Cell]) -> Bools:
        """Return the mask of rows that equal any of the user's `values`, under any alias."""
        if isinstance(self.values, np.ndarray):
            keys = [key for key in map(to_comparison_key, values) if _NUMBER_PATTERN.fullmatch(key)]
            return np.isin(self.values, np.array(keys, float))[self.codes]
        is_selected = np.zeros(len(self.values), bool)
        for value in values:
            indices = self._indices_by_key.get(to_comparison_key(value), [])
            if (
                len(
                    {
                        to_comparison_key(list_aliases(self.values[i])[0])
                        == to_comparison_key(value)
                        for i in indices
                    }
                )
                > 1
            ):
                raise InputError(
                    f"In {self.name!r}, {quote_text(format_cell(value))} is the code of one value "
                    "and the label of another. Give it in full, as 'code = label'."
                )
            is_selected[indices] = True
        return is_selected[self.codes]

    @cached_property
    def _indices_by_key(self) -> dict[str, list[int]]:
        indices_by_key = defaultdict(list)
        for index, cell in enumerate(self.values):
            for key in map(to_comparison_key, {cell, *list_aliases(cell)}):
                indices_by_key[key].append(index)
        return indices_by_key


@dataclass(repr=False)
class SourceTable:
    columns: dict[str, SourceColumn]  # Keyed by the name that the user gave.
    row_numbers: Ints  # 1-based, as an editor or a spreadsheet shows them.
    column_names: list[str]  # The whole header.
    malformed_rows: dict[int, str] = field(
        default_factory=dict
    )  # Excluded rows: row number → reason.
    # Row number → problem, for kept rows that are valid only if the whole file has their layout.
    irregular_rows: dict[int, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    separator: str | None = None  # A text file's separator, which hints at the decimal mark.
    epoch: datetime | None = None  # A workbook's date origin, if it is not 1900.

    def copy(self) -> SourceTable:
        return replace(self, columns=dict(self.columns), notes=list(self.notes))

    def keep_rows(self, rows: Bools) -> None:
        self.columns = {name: column.take_rows(rows) for name, column in self.columns.items()}
        self.row_numbers = self.row_numbers[rows]
