"""A table study in memory: a row for each cell, either summed over the sources or for each one."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import override

import numpy as np

from privsurv_engine.aggregate import Aggregate
from privsurv_engine.analysis.selection import Selection
from privsurv_engine.analysis.snapshot import Column, Rows, Snapshot, list_sources
from privsurv_engine.stats.estimate import EstimationError
from privsurv_engine.stats.life_table.table import LifeTable, require_gradient_size, sum_by_group
from privsurv_shared import Bools, Floats, Ints, limits
from privsurv_shared.cancellation import check_cancellation
from privsurv_shared.life_table import TableLayout
from privsurv_shared.mechanisms import GeometricNoise
from privsurv_shared.study import StudyDefinition


class TableSnapshot(Snapshot):
    """Without `by_source`, only each cell's patient count is kept by source, for the summary."""

    def __init__(
        self, study: StudyDefinition, aggregates: Iterable[Aggregate], by_source: bool
    ) -> None:
        layout = TableLayout(study)
        self.edges, self.by_source = layout.edges, by_source
        self._total = np.zeros((study.cell_count, study.table_length // study.cell_count))
        # By source: each cell's counts, or without `by_source` only their sum.
        tables: dict[str, Column] = {}
        variances: dict[str, float] = defaultdict(float)
        vector_counts: Counter[str] = Counter()
        metadata = []
        for aggregate in aggregates:
            source, counts = aggregate.source, aggregate.values.reshape(self._total.shape)
            self._total += counts
            kept = counts if by_source else counts.sum(1, keepdims=True)
            tables[source] = _narrow_dtype(np.add(tables.get(source, 0), kept, dtype=float))
            if by_source:
                _require_source_count(study, len(tables))
            variance = GeometricNoise(aggregate.alpha).noise_variance
            variances[source] += aggregate.noise_vector_count * variance
            vector_counts[source] += aggregate.noise_vector_count
            metadata.append(replace(aggregate, values=np.empty(0)))
        sources = list_sources(metadata)
        self._tables = [tables[source] for source in sources]
        self.noise_variances = np.array([variances[source] for source in sources])  # Of one count.
        self.noise_vector_counts = np.array([vector_counts[source] for source in sources], int)

        # A block is one row for each cell.
        blocks, block_variances = self._tables, self.noise_variances
        if sources and not by_source:
            blocks, block_variances = [self._total], block_variances.sum(keepdims=True)
        # Unbiased, so it can be negative.
        self.patients_by_row = np.ravel([block.sum(1, dtype=float) for block in blocks])
        self.noise_by_row = block_variances.repeat(study.cell_count) * self.position_count
        columns = {
            covariate.name: np.tile(codes.astype(np.int16), len(blocks))
            for covariate, codes in zip(study.covariates, layout.get_cell_categories(), strict=True)
        }
        block_of_row = np.arange(len(blocks), dtype=np.int32).repeat(study.cell_count)
        super().__init__(study, metadata, columns | {study.source_column: block_of_row})

    @override
    def select_all(self) -> Selection:
        return Selection(self, slice(None))

    @override
    def count_patients(self, rows: Rows) -> float:
        return round(float(self.patients_by_row[rows].sum()), 6)

    @property
    def position_count(self) -> int:
        """The number of counts in each cell."""
        return int(self._total.shape[1])

    @property
    def max_size_bytes(self) -> int:
        arrays = self._total, self.patients_by_row, self.noise_by_row, *self._tables
        return super().max_size_bytes + sum(array.nbytes for array in arrays)

    def count_by_source(self, rows: Rows) -> tuple[Ints, Floats]:
        """Return each source's number of cells in `rows`, and its estimated patients in them."""
        source, source_count = self.columns[self.source_column][rows], len(self._tables)
        if not self.by_source:
            patients = [table[rows].sum(dtype=float) for table in self._tables]
            return np.full(source_count, len(source)), np.array(patients)
        return (
            np.bincount(source, minlength=source_count),
            np.bincount(source, self.patients_by_row[rows], source_count).astype(float),
        )

    def sum_rows(self, rows: Rows, group: Ints | int = 0) -> LifeTable:
        """Sum the ascending `rows`, or each zero-based `group` of them."""
        shape = int(np.max(group)) + 1, self.position_count
        # Every query with groups has at least two estimates.
        require_gradient_size(2 * shape[0] * shape[1], "Use fewer groups, terms or strata.")
        counts, noise = np.zeros(shape), np.zeros(shape)
        for block, variance, block_group in self._iter_blocks(rows, group):
            codes, sizes = np.unique(block_group, return_counts=True)
            counts[codes] += sum_by_group(block_group, block)
            noise[codes] += variance * sizes[:, None]
        return self._create_table(counts, counts, noise)

    def sum_weighted_rows(self, rows: Rows, weights: Floats | Bools) -> LifeTable:
        counts, sampling, noise = np.zeros((3, 1, self.position_count))
        for block, variance, block_weights in self._iter_blocks(rows, weights.astype(float)):
            counts += block_weights @ block
            sampling += block_weights**2 @ block
            noise += variance * (block_weights @ block_weights)
        return self._create_table(counts, sampling, noise)

    def _iter_blocks(
        self, rows: Rows, values: Column | int
    ) -> Iterator[tuple[Floats, float, Column]]:
        """Yield each source's counts in `rows`, their noise variance, and those rows' `values`.

        Sources that are all selected with equal `values` are yielded once, as their sum.
        """
        cell_count = self.study.cell_count
        rows = np.arange(len(self))[rows] if isinstance(rows, slice) else rows
        starts = rows.searchsorted(np.arange(cell_count, len(self), cell_count))
        cells_by_block = np.split(rows % cell_count, starts)
        values_by_block = np.split(np.broadcast_to(values, rows.shape), starts)
        blocks: Iterable[tuple[Column, float]] = zip(
            self._tables, self.noise_variances, strict=True
        )
        if all(np.array_equal(a[0], b) for a in (cells_by_block, values_by_block) for b in a[1:]):
            blocks = [(self._total, self.noise_variances.sum())]
        for index, (counts, variance) in enumerate(blocks):
            check_cancellation()
            if len(cells := cells_by_block[index]):
                yield counts[cells].astype(float, copy=False), variance, values_by_block[index]

    def _create_table(self, counts: Floats, sampling: Floats, noise: Floats) -> LifeTable:
        is_proportional = self.study.censoring_rule == "proportional"
        return LifeTable(self.edges, counts, sampling, noise, is_proportional)


def _narrow_dtype(counts: Floats) -> Column:
    """Return `counts` as int16 if that is lossless."""
    narrow = counts.clip(-(2**15), 2**15 - 1).astype(np.int16)
    return narrow if np.array_equal(narrow, counts) else counts


def _require_source_count(study: StudyDefinition, source_count: int) -> None:
    max_count = min(
        limits.CELLS_BY_SOURCE // study.cell_count, limits.COUNTS_BY_SOURCE // study.table_length
    )
    if source_count > max_count:
        raise EstimationError(
            f"With a table of this size, a query can use `{study.source_column}` only if it has at"
            f" most {max_count:,} levels. Leave out `{study.source_column}`."
        )


def get_table_snapshot(selection: Selection) -> TableSnapshot:
    if not isinstance(selection.snapshot, TableSnapshot):
        raise TypeError("These rows are not a table study's.")
    return selection.snapshot
