"""The rows on which a formula is evaluated: a study's rows, or synthetic ones for a prediction."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from privsurv_engine.analysis.selection import Selection
from privsurv_engine.analysis.snapshot import Column, Rows
from privsurv_shared.cancellation import check_cancellation

_CHUNK_SIZE = 32_768  # Rows per chunk, so that temporaries are small relative to the design matrix.


@dataclass(frozen=True)
class ModelFrame:
    columns: Mapping[str, Column]
    rows: Rows

    @classmethod
    def from_selection(cls, selection: Selection) -> ModelFrame:
        return cls(selection.snapshot.columns, selection.rows)

    @classmethod
    def from_values(cls, values: Mapping[str, float | Sequence[float] | Column]) -> ModelFrame:
        """Build a frame from `values`, broadcasting scalars to every row."""
        columns = np.broadcast_arrays(*map(np.atleast_1d, values.values()))
        return cls(dict(zip(values, columns, strict=True)), slice(None))

    def __len__(self) -> int:
        return len(range(self._size)[self.rows] if isinstance(self.rows, slice) else self.rows)

    def __getitem__(self, name: str) -> Column:
        return self.columns[name][self.rows]

    def with_value(self, name: str, value: float) -> ModelFrame:
        """Return the same rows with the column `name` set to `value`."""
        return ModelFrame({**self.columns, name: np.broadcast_to(value, self._size)}, self.rows)

    def sample(self, size: int) -> ModelFrame:
        """Return evenly spaced rows: all of them, or between `size` and 2 × `size`."""
        return self._slice_rows(slice(None, None, max(len(self) // size, 1)))

    def iter_chunks(self) -> Iterator[tuple[slice, ModelFrame]]:
        for first in range(0, len(self), _CHUNK_SIZE):
            check_cancellation()
            row_slice = slice(first, first + _CHUNK_SIZE)
            yield row_slice, self._slice_rows(row_slice)

    @property
    def _size(self) -> int:
        return len(next(iter(self.columns.values())))

    def _slice_rows(self, row_slice: slice) -> ModelFrame:
        if not isinstance(self.rows, slice):
            return ModelFrame(self.columns, self.rows[row_slice])
        rows = range(self._size)[self.rows][row_slice]
        return ModelFrame(self.columns, slice(rows.start, rows.stop, rows.step))
