"""Detects extra header rows and footer rows. An ambiguous row is treated as a patient's."""

import re
from dataclasses import dataclass
from itertools import takewhile

from privsurv._errors import InputError
from privsurv._options import format_option
from privsurv._sources.cells import (
    Cell,
    Row,
    derive_id_pattern,
    has_number_or_date,
    is_missing,
    list_nonempty_cells,
    normalize_cell,
    to_comparison_key,
)
from privsurv._sources.table import ReadRequest, SourceTable

SAMPLE_ROW_COUNT = 10
NumberedRow = tuple[int, Row]
_MEASUREMENT_UNIT = re.compile(
    r"(hour|day|week|month|year|yr)s?|[kmμun]g|[cm]m[23]?|ml|lbs?|mm ?hg|bpm|gy|%|°[cf]"
    r"|(x? ?10\S+|[kmμunp]?(g|mol|eq|i?u|l)|cells)/\S+"
)
_TOTAL_LABEL = re.compile(
    r"(grand )?(totals?|sum|summe|gesamt|mean|average|median|count)\W*(n\W*\d+\)?)?"
)


@dataclass(frozen=True, repr=False)
class HeaderFooterDetector:
    head: list[NumberedRow]
    tail: list[NumberedRow]
    column_indices: dict[str, int]
    table: SourceTable
    request: ReadRequest

    def find_subheaders(self) -> dict[int, Row]:
        return dict(takewhile(lambda pair: self._is_subheader(pair[1]), self.head))

    def find_footers(self) -> dict[int, Row]:
        return dict(takewhile(lambda pair: self._is_footer(pair[1]), reversed(self.tail)))

    def _is_subheader(self, row: Row) -> bool:
        """Whether `row` holds other names, codes or units: words, but no number, id or status."""
        if not self._is_wide_enough(row) or has_number_or_date(row):
            return False
        if all(re.fullmatch(r"[-=]+", normalize_cell(cell)) for cell in list_nonempty_cells(row)):
            return True
        times = [row[self.column_indices[name]] for name in self.request.times]
        words = [normalize_cell(cell) for cell in times if not is_missing(cell)]
        has_time = any(re.search(r"^\W*\d|\s\d", word) for word in words)
        has_words = bool(words) or any(
            _MEASUREMENT_UNIT.fullmatch(normalize_cell(cell).strip("()[]")) for cell in row
        )
        return has_words and not (has_time or self._has_id(row) or self._has_status(row))

    def _is_footer(self, row: Row) -> bool:
        first, *others = list_nonempty_cells(row)
        text = normalize_cell(first)
        if not _TOTAL_LABEL.fullmatch(text):
            words = re.split(r"[\s,;|]+", text)
            is_prose = len(words) > 1 and any(len(w) > 1 and w.isalpha() for w in words)
            is_rule = not any(map(str.isalnum, text))
            # A patient's row with the wrong separator also has only one non-empty cell.
            return not others and (is_prose or is_rule) and not self._has_status(words)
        # A patient's row can start with "Total" (a type of surgery). Other rows may stop the file,
        # but never decide whether a usable row is dropped.
        if not self._can_be_valid(row, first):
            return True
        index = row.index(first)
        cells_above = [other[index : index + 1] for _, other in self.head if other is not row]
        has_digits = [
            re.search(r"\d", normalize_cell(cell)) for cells in cells_above for cell in cells
        ]
        if not self.request.id and has_digits and all(has_digits):
            raise InputError(
                "A row at the end of the table may be a total or a patient. Delete it if it is a "
                f"total, or name the id column with {format_option('id')}."
            )
        return False

    def _can_be_valid(self, row: Row, label: Cell) -> bool:
        """Return False only if `row`, which has the total's `label`, is invalid at any index."""
        if not self._is_wide_enough(row):
            return False
        request = self.request
        if request.id:
            patient_id = row[self.column_indices[request.id]]
            if is_missing(patient_id) or patient_id == label:
                return False
        times = [row[self.column_indices[name]] for name in request.times]
        if label in times or all(map(is_missing, times)):
            return False
        status = row[self.column_indices[request.status]]
        if request.status in request.times or to_comparison_key(status) in request.statuses | {
            "0",
            "1",
        }:
            return True
        if is_missing(status) or status == label:
            return False
        # A number that is a third distinct status, and that no option declares, is a sum.
        values = self.table.columns[request.status].values
        distinct_count = len(
            {to_comparison_key(value) for value in values if not is_missing(value)}
        )
        return distinct_count < 3 or not has_number_or_date([status])

    def _is_wide_enough(self, row: Row) -> bool:
        return len(row) > max(self.column_indices.values())

    def _has_id(self, row: Row) -> bool:
        if not self.request.id:
            return False
        index = self.column_indices[self.request.id]
        ids = self.table.columns[self.request.id]
        if not is_missing(row[index]) and ids.find_rows_with_values([row[index]]).sum() > 1:
            return True  # It is one of a patient's several rows.
        others = [o for _, o in self.tail if o is not row and self._is_wide_enough(o)]
        id_pattern = derive_id_pattern(normalize_cell(row[index]))
        return "9" in id_pattern and any(
            derive_id_pattern(normalize_cell(other[index])) == id_pattern for other in others
        )

    def _has_status(self, row: Row) -> bool:
        if not self._is_wide_enough(row):
            return False
        cell = row[self.column_indices[self.request.status]]
        if to_comparison_key(cell) in self.request.statuses | {"dead", "alive", "0", "1"}:
            return True
        column = self.table.columns[self.request.status]
        is_common = column.find_rows(lambda other: other == cell).sum() > 1
        return (
            bool(is_common)
            and not is_missing(cell)
            and normalize_cell(cell) != normalize_cell(column.name)
        )
