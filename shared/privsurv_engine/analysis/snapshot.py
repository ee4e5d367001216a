"""A study in memory: rows with one column for each covariate, and caches of derived values."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from privsurv_engine.aggregate import Aggregate
from privsurv_engine.analysis.provenance import Provenance
from privsurv_shared import Floats, Ints
from privsurv_shared.analyses.common import StudyFacts
from privsurv_shared.analyses.curves import MAX_GROUP_VALUES
from privsurv_shared.cancellation import check_cancellation
from privsurv_shared.study import StudyDefinition

if TYPE_CHECKING:
    from privsurv_engine.analysis.selection import Selection

type Column = NDArray[
    Any
]  # Numbers with NaN for missing, or indices of levels with −1 for missing.
type Rows = Ints | slice

_MAX_CACHED_FITS = 1024  # Several for each group of the largest query.
_PROBE_ROW_COUNT = 1000  # Enough to show that most numeric covariates have many values.
_CANCELLATION_POLL_SECONDS = 0.2  # Seconds.


class SupportsNbytes(Protocol):
    @property
    def nbytes(self) -> int: ...


@dataclass(frozen=True)
class ColumnIndex:
    """Row indices sorted by one column, so that a value range or a level is a slice."""

    rows: Ints
    values: Column

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.values.nbytes


class Snapshot(ABC):
    """An immutable study, so derived values can be cached. Each mechanism has a subclass."""

    by_source = True  # False if the rows are summed over the sources, so no query may name them.

    def __init__(
        self, study: StudyDefinition, aggregates: Sequence[Aggregate], columns: dict[str, Column]
    ) -> None:
        """`columns` has each covariate, and `study.source_column` as indices in `list_sources`."""
        self.study, self.columns = study, columns
        self.source_column = study.source_column
        self.provenance = Provenance(aggregates)
        alphas = [aggregate.alpha for aggregate in aggregates] or [study.alpha]
        self.facts = StudyFacts(
            **study.model_dump()
            | {"alpha": max(alphas), "lowest_alpha": min(alphas)}
            | {"capabilities": study.get_capabilities()}
        )
        self.levels = {c.name: c.categories for c in study.covariates if c.categories}
        self.levels[self.source_column] = list_sources(aggregates)
        self.incomplete = {name for name, x in columns.items() if is_missing(x).any()}

        # In bytes: a few indexes for any study, and more for a small one.
        capacity = self._index_capacity = 2**22 + 60 * len(self) + min(200 * len(self), 2**28)
        # LRUCache rejects an item above its capacity, so such an index is clamped to fill it.
        self._indexes = _create_single_flight_cache(
            LRUCache(capacity, lambda index: min(index.nbytes, capacity))
        )
        self._fits = _create_single_flight_cache(LRUCache(_MAX_CACHED_FITS))

    def __len__(self) -> int:
        return len(self.columns[self.source_column])

    @abstractmethod
    def select_all(self) -> Selection:
        """Return every row, as the kind of selection that this mechanism's estimators take."""

    @abstractmethod
    def count_patients(self, rows: Rows) -> float:
        """Return the number of patients in `rows`, which is an estimate for noisy counts."""

    @property
    def max_size_bytes(self) -> int:
        """The memory used when the index cache is full."""
        return sum(column.nbytes for column in self.columns.values()) + self._index_capacity

    def get_index(self, name: str) -> ColumnIndex:
        def build() -> ColumnIndex:
            rows, values = _sort_column(self.columns[name])
            return ColumnIndex(rows.astype(np.int32), values)

        return self.get_cached_index(name, build)

    def get_few_values(self, name: str) -> Floats | None:
        """Return a numeric covariate's distinct values, or None if they are too many for groups."""

        def find_values() -> Floats | None:
            for rows in (slice(_PROBE_ROW_COUNT), slice(None)):
                values = np.unique(self.columns[name][rows])
                if len(values := values[~np.isnan(values)]) > MAX_GROUP_VALUES:
                    return None
            return values

        return None if name in self.levels else self.get_cached_fit(("values", name), find_values)

    def get_cached_index[L: SupportsNbytes](self, key: Hashable, build: Callable[[], L]) -> L:
        """Return a row-sized structure shared by queries, from a cache bounded in bytes."""
        return cast(L, self._indexes(key, build))

    def get_cached_fit[T](self, key: Hashable, fit: Callable[[], T]) -> T:
        """Return a small result shared by queries, such as a model. Answers are never cached."""
        return cast(T, self._fits(key, fit))


class _CancellableCondition(threading.Condition):
    """A condition whose waiters still observe their own query's cancellation."""

    def wait(self, timeout: float | None = None) -> bool:
        check_cancellation()
        return super().wait(_CANCELLATION_POLL_SECONDS)


def _create_single_flight_cache(
    cache: LRUCache[Hashable, Any],
) -> Callable[[Hashable, Callable[[], Any]], Any]:
    """Compute each value once, even when several threads request it concurrently."""
    memoize = cached(cache, key=lambda key, _: key, condition=_CancellableCondition())
    return memoize(lambda _, create: create())


def _sort_column(column: Column) -> tuple[Ints, Column]:
    """Return a stable sort order, which keeps ties in time order, and the sorted values."""
    if column.dtype.kind != "f":
        rows = np.argsort(column, stable=True)
        return rows, column[rows]
    # Sorting integers is several times faster than argsort, so each row index is packed into the
    # low bits of its value. Inverting a negative float's bits makes it order as an integer.
    bits, row_mask = column.view(np.int64), (1 << len(column).bit_length()) - 1
    rows = (bits ^ (bits >> 63 & 2**63 - 1)) & ~row_mask | np.arange(len(column))
    rows.sort()
    rows &= row_mask
    values = column[rows]
    if (values[1:] < values[:-1]).any():  # Some values differ only in the overwritten bits.
        order = np.argsort(values, stable=True)
        return rows[order], values[order]
    return rows, values


def list_sources(aggregates: Sequence[Aggregate]) -> list[str]:
    return sorted({aggregate.source for aggregate in aggregates})


def is_missing(column: Column) -> NDArray[np.bool_]:
    missing: NDArray[np.bool_] = np.isnan(column) if column.dtype.kind == "f" else column < 0
    return missing
