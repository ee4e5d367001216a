"""Row filtering by `where`, and detection of mixed endpoints."""

import re
from collections.abc import Iterable

import numpy as np

from privsurv._cohort.patients import PatientIndex
from privsurv._cohort.redaction import Redactor
from privsurv._errors import InputError
from privsurv._options import format_option
from privsurv._sources import SourceColumn, SourceTable
from privsurv._sources.cells import (
    Cell,
    format_cell,
    is_missing,
    list_aliases,
    normalize_cell,
    to_comparison_key,
)
from privsurv._sources.header import normalize_column_name
from privsurv._sources.message_formatting import format_list, is_safe_to_suggest, quote_text
from privsurv._sources.suggestions import OptionError
from privsurv_shared.wording import format_count

_CDISC_NAMES = ("paramcd", "param")
_ENDPOINT_NAME = re.compile(r"param(cd|n|eter)?|etype|end(point|punkt)(type|code|name)?")
_GENERIC_NAME = re.compile(r"(outcome|event|analysis)(type|code)?|type|testcd|measure")
_DEATH = re.compile(r"((all.cause|overall) )?(death|mortality)|dth|tod|décès|muerte")
_OVERALL = re.compile(rf"os|overall survival|time to death|{_DEATH.pattern}")
_ENDPOINT = re.compile(
    r"os|[pdre]fs|idfs|d?mfs|[dc]ss|[dp]fi|tt[pfr]|ttnt|time to .+"
    r"|((overall|.*free|.*specific) survival|.*überleben|(survie|supervivencia) .+)( \(\w+\))?"
)
_EVENTS = {"death", "relapse", "progression", "recurrence"}  # Endpoints, or what a visit found.


def is_candidate_endpoint_column(
    name: str, first_cells: Iterable[object], joins_rows: bool
) -> bool:
    """With `joins_rows`, a generic name suffices, since `first_cells` may show no endpoint."""
    if _ENDPOINT_NAME.fullmatch(normalize_column_name(name)) or (
        joins_rows and _GENERIC_NAME.fullmatch(normalize_column_name(name))
    ):
        return True
    texts = (normalize_cell(cell) for cell in first_cells if isinstance(cell, str))
    return any(t in _EVENTS or _ENDPOINT.fullmatch(t) or _DEATH.fullmatch(t) for t in texts)


def select_rows(table: SourceTable, where: dict[str, list[Cell]], redactor: Redactor) -> None:
    keep = np.ones(len(table.row_numbers), bool)
    for name, values in where.items():
        column = table.columns[name]
        for value in values:  # A mistyped one among several would silently lose its rows.
            if not column.find_rows_with_values([value]).any():
                raise InputError(
                    f"No row fits {format_option('where', {name: format_cell(value)})}. The values "
                    f"of {column.name!r} are: {_format_values(column, redactor)}."
                )
        keep &= column.find_rows_with_values(values)
    if not keep.any():
        raise InputError(f"No row fits every {format_option('where')} at once.")
    table.keep_rows(keep)
    table.notes.append(
        f"Left out {format_count(int((~keep).sum()), 'row')} by {format_option('where', where)}."
    )


def require_one_endpoint(
    columns: list[SourceColumn],
    status: SourceColumn,
    patients: PatientIndex | None,
    redactor: Redactor,
) -> None:
    """Raise if one of `columns`, which no option names, shows that the rows mix endpoints."""
    for column in sorted(
        columns, key=lambda column: normalize_column_name(column.name) != _CDISC_NAMES[0]
    ):
        if _has_mixed_endpoints(column, patients) or _has_death_as_endpoint(
            column, status, patients
        ):
            cells = [cell for cell in column.values if not is_missing(cell)]
            suggested_cell = min(
                cells, key=lambda cell: not _OVERALL.fullmatch(_normalize_label(cell))
            )
            example = value = format_cell(list_aliases(suggested_cell)[0])
            if redactor.is_possible_id(suggested_cell, column) or not is_safe_to_suggest(value):
                example = "VALUE"
            is_overall = _OVERALL.fullmatch(_normalize_label(suggested_cell))
            raise OptionError(
                f"{column.name!r} shows that the rows are of several endpoints: "
                f"{_format_values(column, redactor)}. Keep the one that the study is about, as in "
                f"{format_option('where', {column.name: example})}",
                {"where": {column.name: [example if is_overall else "VALUE"]}},
                {"where": {column.name: [value]}},
            )


def _has_mixed_endpoints(column: SourceColumn, patients: PatientIndex | None) -> bool:
    labels = [None if is_missing(cell) else _normalize_label(cell) for cell in column.values[:1000]]
    distinct_labels = list(dict.fromkeys(filter(None, labels)))
    endpoints = set(filter(_ENDPOINT.fullmatch, distinct_labels))
    # One known endpoint is enough where ids show it beside another. But OS and OD are eyes.
    has_known_endpoint = patients and endpoints and "od" not in distinct_labels
    has_only_endpoints = set(distinct_labels) <= endpoints | _EVENTS
    is_evident = (
        has_known_endpoint
        or has_only_endpoints
        or _ENDPOINT_NAME.fullmatch(normalize_column_name(column.name))
    )
    if len(distinct_labels) < 2 or not is_evident or len(labels) < len(column.values):
        return False
    if normalize_column_name(column.name) in _CDISC_NAMES:
        return True
    if None in labels:  # A sparse column records visit findings, not endpoints.
        return False
    codes = np.array(list(map(distinct_labels.index, filter(None, labels))), float)[column.codes]
    if patients:
        return bool(patients.find_conflicts(codes).any())
    # With no ids, the sign is that each endpoint has the same number of rows.
    return len(set(np.unique(codes, return_counts=True)[1])) == 1


def _has_death_as_endpoint(
    column: SourceColumn, status: SourceColumn, patients: PatientIndex | None
) -> bool:
    """Whether every patient has a death row, and statuses vary in both those and other rows."""
    if not (patients and patients.has_repeats) or column.find_rows(is_missing).any():
        return False
    is_death_row = column.find_rows(lambda cell: _DEATH.fullmatch(_normalize_label(cell)))
    if not patients.has_any(is_death_row).all() or is_death_row.all():
        return False
    return all(
        len(
            {
                to_comparison_key(cell)
                for cell in status.take_rows(rows).values
                if not is_missing(cell)
            }
        )
        > 1
        for rows in (is_death_row, ~is_death_row)
    )


def _normalize_label(cell: Cell) -> str:
    return to_comparison_key(list_aliases(cell)[-1])


def _format_values(column: SourceColumn, redactor: Redactor) -> str:
    cells = redactor.list_distinct_values(column, np.ones(len(column.codes), bool))
    names = (quote_text(format_cell(cell)) for cell in cells)
    return format_list(names, len(column.values)) if cells else "not shown, as they may be ids"
