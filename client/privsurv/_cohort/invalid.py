"""Invalid rows, grouped by fault."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from privsurv._cohort.redaction import Redactor
from privsurv._sources import SourceColumn, SourceTable
from privsurv._sources.message_formatting import format_row_numbers, quote_text
from privsurv._sources.suggestions import Options, merge_options
from privsurv_shared import Bools
from privsurv_shared.wording import format_count

_MAX_LISTED_ROWS = 30  # Shared among the faults, with at least 3 for each.


@dataclass(repr=False)
class _RowFault:
    column: SourceColumn
    rows: Bools
    fault: str
    show: bool  # Whether to print the values that the redactor allows.
    exemptible: bool  # Whether a row that adds no follow-up may have this fault.
    skippable: bool  # False if other patients' rows decided the fault: it then stops the file.


class InvalidRows:
    def __init__(self, table: SourceTable) -> None:
        self._table = table
        self._faults: list[_RowFault] = []
        self.advice: list[str] = []  # Suggested options that would make the rows valid.
        self.suggested: Options = {}  # The same as data. See `OptionError`.
        self.trial: Options = {}
        self._columns_with_suggestions: set[str] = set()
        self._redacted_columns: set[str] = set()

    def suggest(
        self, column: SourceColumn, suggested: Options, trial: Options | None = None
    ) -> None:
        self.suggested = merge_options(self.suggested, suggested)
        self.trial = merge_options(self.trial, trial or suggested)
        self._columns_with_suggestions.add(column.name)

    def redact_rows(self, column: SourceColumn) -> None:
        """Report only counts for `column`, in which a fault would show a row's status."""
        self._redacted_columns.add(column.name)

    def keep_faults_with_suggestions(self) -> None:
        """Defer the other faults, which the trial with the suggested options will find again."""
        names = self._columns_with_suggestions
        if faults := [fault for fault in self._faults if fault.column.name in names]:
            self._faults, self._table.malformed_rows = faults, {}

    def add(
        self,
        column: SourceColumn,
        rows: Bools,
        fault: str,
        *,
        show: bool = True,
        exemptible: bool = False,
        skippable: bool = True,
    ) -> None:
        if rows.any():
            self._faults.append(_RowFault(column, rows, fault, show, exemptible, skippable))

    def add_unparsed(
        self, column: SourceColumn, rows: Bools, fault: str, *, show: bool = True
    ) -> None:
        """Record unparsed `rows` as missing if the cell is a placeholder, and else with `fault`."""
        missing = column.find_rows_among(rows)
        self.add(column, missing, "is missing", show=show, exemptible=True)
        self.add(column, rows & ~missing, fault, show=show)

    def add_conflict(self, column: SourceColumn, rows: Bools) -> None:
        self.add(column, rows, "is in conflict between the rows of one patient", show=False)

    def exempt(self, rows: Bools, *, all_faults: bool = False) -> None:
        for row_fault in self._faults:
            if all_faults or row_fault.exemptible:
                row_fault.rows = row_fault.rows & ~rows
        self._faults = [row_fault for row_fault in self._faults if row_fault.rows.any()]

    @property
    def rows(self) -> Bools:
        valid = np.zeros(len(self._table.row_numbers), bool)
        return np.asarray(np.any([valid, *(row_fault.rows for row_fault in self._faults)], axis=0))

    @property
    def is_skippable(self) -> bool:
        return all(row_fault.skippable for row_fault in self._faults)

    @property
    def count(self) -> int:
        return int(self.rows.sum()) + len(self._table.malformed_rows)

    def describe(self, redactor: Redactor) -> list[str]:
        """Return one line for each fault."""
        malformed = defaultdict(list)
        for number, fault in self._table.malformed_rows.items():
            malformed[fault].append(number)
        max_rows = max(3, _MAX_LISTED_ROWS // (len(malformed) + len(self._faults)))
        lines = [
            f"{fault}: {format_row_numbers(numbers, max_rows)}"
            for fault, numbers in malformed.items()
        ]
        for row_fault in self._faults:
            rows = np.flatnonzero(row_fault.rows)
            if row_fault.column.name in self._redacted_columns:
                count = format_count(len(rows), "row")
                lines.append(f"{row_fault.column.name!r} {row_fault.fault} in {count}")
                continue
            entries = self._table.row_numbers[rows].tolist()
            for i, value in enumerate(
                redactor.format_row_values(row_fault.column, rows, max_rows)
                if row_fault.show
                else ()
            ):
                entries[i] = f"{entries[i]} ({quote_text(value)})" if value else entries[i]
            lines.append(
                f"{row_fault.column.name!r} {row_fault.fault}: "
                f"{format_row_numbers(entries, max_rows)}"
            )
        return lines
