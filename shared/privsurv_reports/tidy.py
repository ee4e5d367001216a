"""Tidy tables: named columns of equal length, in full precision."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from types import NoneType
from typing import Any

import orjson

from privsurv_shared.cancellation import check_cancellation
from privsurv_shared.spreadsheet import escape_formula

Row = Mapping[str, Any]
Columns = dict[str, list[Any]]

_ROWS_PER_BATCH = 2_000


def build_columns_from_rows(rows: Sequence[Row]) -> Columns:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}


def concatenate_blocks(blocks: Iterable[tuple[Row, Columns]]) -> Columns:
    """Concatenate (constant columns, other columns) pairs. A block's absent columns are None."""
    table: Columns = {}
    total_row_count = 0
    for constants, columns in blocks:
        check_cancellation()
        row_count = len(next(iter(columns.values()), [None]))
        block = {name: [value] * row_count for name, value in constants.items()} | columns
        table |= {name: [None] * total_row_count for name in block if name not in table}
        for name, column in table.items():
            column += block.get(name) or [None] * row_count
        total_row_count += row_count
    return table


def flatten_intervals(row: Row) -> dict[str, Any]:
    """Replace each `x_interval` of a dumped model with the columns `x_lower` and `x_upper`."""
    flattened: dict[str, Any] = {}
    for name, value in row.items():
        if name.endswith("_interval"):
            stem = name.removesuffix("_interval")
            flattened |= {f"{stem}_{bound}": value[bound] for bound in ("lower", "upper")}
        else:
            flattened[name] = value
    return flattened


def stack_series(parts: Iterable[tuple[Row, Row, Columns]]) -> Columns:
    """Concatenate (covariate values, other key columns, series) triples in long format.

    A covariate whose name collides with another column gets the prefix `at_`, until it is unique.
    """
    parts = list(parts)
    reserved_names = {"query", *(name for _, keys, series in parts for name in (*keys, *series))}
    covariate_names = dict.fromkeys(name for at, _, _ in parts for name in at)
    used_names, column_names = reserved_names | covariate_names.keys(), {}
    for name in filter(reserved_names.__contains__, covariate_names):
        column_name = name
        while column_name in used_names:
            column_name = f"at_{column_name}"
        used_names.add(column_name)
        column_names[name] = column_name
    return concatenate_blocks(
        ({column_names.get(name, name): value for name, value in at.items()} | dict(keys), series)
        for at, keys, series in parts
    )


def format_csv(table: Columns) -> str:
    return encode_csv([table]).decode()


def encode_csv(chunks: Iterable[Columns]) -> bytes:
    """Serialize a table, escaping text that a spreadsheet would evaluate as a formula.

    The first of `chunks` has every column. Only one chunk is in memory at a time.
    """
    format_cell = lru_cache(None, typed=True)(_format_cell)

    def format_cells(values: list[Any]) -> list[str]:
        """Use orjson for numbers, which is ten times faster than `csv`."""
        if values.count(None) == len(values):
            return [""] * len(values)
        if type(values[0]) is not str and {*map(type, values)} <= {float, int, NoneType}:
            return orjson.dumps(values).decode()[1:-1].replace("null", "").split(",")
        return [*map(format_cell, values)]

    output, names = io.BytesIO(), None
    for chunk in chunks:
        if names is None:
            names = list(chunk)
            output.write((",".join(map(format_cell, names)) + "\n").encode())
        row_count = max(map(len, chunk.values()), default=0)
        columns = [chunk.get(name) or [None] * row_count for name in names]
        for start in range(0, row_count, _ROWS_PER_BATCH):
            check_cancellation()
            cells = (format_cells(column[start : start + _ROWS_PER_BATCH]) for column in columns)
            output.write(("\n".join(map(",".join, zip(*cells, strict=True))) + "\n").encode())
    return output.getvalue()


def _format_cell(value: Any) -> str:
    if value is None or value == "":
        return ""
    buffer = io.StringIO()
    csv.writer(buffer).writerow([escape_formula(value) if isinstance(value, str) else value])
    return buffer.getvalue().removesuffix("\r\n")
