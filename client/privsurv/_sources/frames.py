"""Reads columnar sources: pandas and polars frames, dicts, and Parquet files."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from privsurv._errors import InputError
from privsurv._sources import limits
from privsurv._sources.cells import as_cell
from privsurv._sources.header import locate_columns
from privsurv._sources.header_footer_rows import SAMPLE_ROW_COUNT
from privsurv._sources.table import ReadRequest, SourceColumn, SourceTable


def read_frame(data: Any, request: ReadRequest) -> SourceTable:
    if isinstance(data, pd.DataFrame):
        levels = [name for name in data.index.names if name is not None and name not in data]
        frame = data.reset_index(levels) if levels else data
        column_heads = [cells for _, cells in frame.head(SAMPLE_ROW_COUNT).items()]
        return build_table(list(frame.columns), column_heads, lambda i: frame.iloc[:, i], request)
    if isinstance(data, Mapping):
        columns = list(data.values())
        return build_table(list(data), columns, columns.__getitem__, request)
    if _is_polars(data) and hasattr(data, "lazy"):
        head = data.lazy().head(SAMPLE_ROW_COUNT).collect()
        required_names = [
            head.columns[i] for i in set(locate_frame_columns(head.columns, head, request).values())
        ]
        # Collect all columns in one call, since a lazy frame's row order is not deterministic.
        collected = data.lazy().select(required_names).collect()
        return build_table(head.columns, head, lambda i: collected[head.columns[i]], request)
    raise InputError(
        f"Cannot read a {type(data).__name__}. Pass a path, a pandas or polars frame, or a dict "
        "of columns."
    )


def read_parquet(path: Path, request: ReadRequest) -> SourceTable:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        limits.require_within(file.metadata.num_rows, limits.MAX_ROWS, "rows")
        names = file.schema_arrow.names

        def fetch_column(index: int) -> object:
            column = file.read([names[index]]).column(0)
            # Otherwise nullable integer ids would become floats.
            return column.to_pandas(integer_object_nulls=True)

        column_heads: list[Any] = next(
            (batch.columns for batch in file.iter_batches(SAMPLE_ROW_COUNT)), []
        )
        texts: list[Any] = [
            head.to_pylist() if "string" in str(head.type) else [] for head in column_heads
        ]
        return build_table(names, texts, fetch_column, request)


def build_table(
    names: Sequence[object],
    column_heads: Iterable[Any],
    fetch_column: Callable[[int], object],
    request: ReadRequest,
) -> SourceTable:
    """Build a table from each column's first cells and a function that fetches one by index."""
    columns = {
        name: _build_column(str(names[i]), fetch_column(i), name in request.numeric_columns)
        for name, i in locate_frame_columns(names, column_heads, request).items()
    }
    lengths = {column.name: len(column.codes) for column in columns.values()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"The columns must be equally long, but their lengths are {lengths}.")
    row_numbers = np.arange(1, max(lengths.values()) + 1)
    return SourceTable(columns, row_numbers, list(map(str, names)), separator=",")


def locate_frame_columns(
    names: Sequence[object], column_heads: Iterable[Any], request: ReadRequest
) -> dict[str, int]:
    starts = (islice(head, SAMPLE_ROW_COUNT) if np.iterable(head) else () for head in column_heads)
    return locate_columns([str(name) for name in names], request, list(zip_longest(*starts)))


def _is_polars(data: object) -> bool:
    return type(data).__module__.partition(".")[0] == "polars"


def _build_column(name: str, data: Any, is_numeric: bool) -> SourceColumn:
    is_sequence = isinstance(data, Collection) and not isinstance(data, Mapping | AbstractSet)
    is_one_dimensional = getattr(data, "ndim", 1) == 1 and not isinstance(data, str | bytes)
    if not is_one_dimensional or not (is_sequence or _is_polars(data)):
        raise InputError(f"The column {name!r} must be a list or an array, with one value per row.")
    limits.require_within(len(data), limits.MAX_ROWS, "rows")
    if _is_polars(data):
        data = data.to_numpy() if data.dtype.is_float() else data.to_list()
    # Use object dtype for a list: given a missing value, pandas would convert long ids to floats.
    series = pd.Series(data) if hasattr(data, "dtype") else pd.Series(list(data), dtype=object)
    if is_numeric and series.dtype == np.float64:
        return SourceColumn(name, series.to_numpy(), np.arange(len(series)))
    try:
        codes, distinct = pd.factorize(series, use_na_sentinel=False)
    except TypeError:
        raise InputError(f"The column {name!r} holds collections, not scalars.") from None
    if series.dtype == object and pd.api.types.infer_dtype(series).startswith(
        ("mixed", "datetime")
    ):
        # Keep equal values of different types or time zones distinct, such as True and 1.0.
        keys = series.map(repr)
        codes, distinct = pd.factorize(keys)[0], pd.Index(series[~keys.duplicated()], dtype=object)
    if str(series.dtype).lower().startswith(("float32", "float[")):
        float32_values = distinct.to_numpy(np.float32, na_value=np.nan)
        return SourceColumn(
            name, list(map(as_cell, float32_values)), codes, exact_integer_limit=2**24
        )
    return SourceColumn(name, list(map(as_cell, distinct.tolist())), codes)
