"""Rows whose layout differs from the header's: by empty trailing cells, or by a leading #.

Such a layout is either the file's convention or a damaged row. Files that differ in one patient
never get opposite decisions: every case near the boundary raises `InputError`.
"""

import numpy as np

from privsurv._cohort.ids import read_ids
from privsurv._cohort.patients import PatientIndex
from privsurv._errors import InputError
from privsurv._sources import SourceTable
from privsurv._sources.message_formatting import format_row_numbers

_REGULAR = ""
_MIN_PATIENT_MARGIN = 2


def resolve_irregular_rows(table: SourceTable, id_column: str | None) -> None:
    """Keep the rows in the file's prevailing layout, and move the others to `table.malformed`."""
    if not table.irregular_rows:
        return
    row_layouts = [table.irregular_rows.get(row, _REGULAR) for row in table.row_numbers.tolist()]
    layouts = np.array(row_layouts, object)
    masks = {layout: layouts == layout for layout in dict.fromkeys(row_layouts)}
    if len(masks) == 1:
        return
    ids = read_ids(table.columns[id_column]) if id_column else None
    patients = PatientIndex(ids, len(layouts))
    counts = {layout: patients.count(mask) for layout, mask in masks.items()}
    first, second, *_ = sorted(counts, key=lambda layout: (-counts[layout], layout))
    if _REGULAR in counts:
        is_certain = first == _REGULAR and counts[first] >= _MIN_PATIENT_MARGIN
    else:
        is_certain = counts[first] - counts[second] >= _MIN_PATIENT_MARGIN
    if not is_certain:
        lines = [
            f"  {layout or 'the row matches the header'}: "
            f"{format_row_numbers(table.row_numbers[mask])}"
            for layout, mask in masks.items()
        ]
        remedy = "Give every row the same layout, or export the file again."
        raise InputError("\n".join(["The rows have different layouts:", *lines, remedy]))
    dropped = {row: fault for row, fault in table.irregular_rows.items() if fault != first}
    table.malformed_rows = dict(sorted((table.malformed_rows | dropped).items()))
    table.keep_rows(masks[first])
