"""The stored releases as CSV, to show an auditor exactly what the server holds."""

import io
from collections.abc import Iterator, Mapping
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv

from privsurv_server.mechanisms import create_server_mechanism
from privsurv_server.mechanisms.base import CodedColumn
from privsurv_shared.packed_release import PackedRelease
from privsurv_shared.spreadsheet import escape_formula
from privsurv_shared.study import StudyDefinition

_ROWS_PER_CHUNK = 100_000


def iter_csv_chunks(
    study: StudyDefinition, releases_by_id: Mapping[UUID, PackedRelease]
) -> Iterator[bytes]:
    releases = list(releases_by_id.values())
    exported = create_server_mechanism(study).export_releases(releases)
    release_indices = np.repeat(np.arange(len(releases), dtype=np.int32), exported.row_counts)
    columns = {
        "_release": CodedColumn(release_indices, list(map(str, releases_by_id))),
        study.source_column: CodedColumn(release_indices, [release.site for release in releases]),
        "_alpha": CodedColumn(release_indices, [release.alpha for release in releases]),
        **exported.columns,
    }
    table = pa.table([*map(_to_arrow, columns.values())], names=[*map(escape_formula, columns)])
    for start in range(0, len(table) or 1, _ROWS_PER_CHUNK):
        file, options = io.BytesIO(), csv.WriteOptions(include_header=not start)
        csv.write_csv(table.slice(start, _ROWS_PER_CHUNK), file, options)
        yield file.getvalue()


def _to_arrow(column: NDArray[Any] | CodedColumn) -> Any:
    """Convert missing values to null, and escape labels that a spreadsheet would evaluate."""
    if not isinstance(column, CodedColumn):
        return pa.array(column, from_pandas=True)
    labels = [escape_formula(x) if isinstance(x, str) else x for x in column.labels] or [""]
    return pa.DictionaryArray.from_arrays(pa.array(column.codes, mask=column.codes < 0), labels)
