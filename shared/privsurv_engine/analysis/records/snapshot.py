"""A record study in memory: a row for each patient, in order of time."""

from collections.abc import Iterable
from typing import Any, override

import numpy as np

from privsurv_engine.aggregate import Aggregate
from privsurv_engine.analysis.records.selection import (
    RecordSelection,
)
from privsurv_engine.analysis.snapshot import Column, Rows, Snapshot, list_sources
from privsurv_engine.stats.cells import group_records
from privsurv_engine.stats.risk_set import EntryTimes, RiskSet
from privsurv_shared import Ints
from privsurv_shared.records import get_covariate_field, make_record_dtype
from privsurv_shared.study import SITE, StudyDefinition

_BYTES_PER_CELL = 72  # Including the arrays that `Cells` caches.


class RecordSnapshot(Snapshot):
    def __init__(self, study: StudyDefinition, aggregates: Iterable[Aggregate]) -> None:
        aggregates, layout = list(aggregates), make_record_dtype(study)
        if any(a.values.dtype != layout or a.noise_vector_count != 1 for a in aggregates):
            raise ValueError(
                "Each aggregate of a record study needs `values` of `make_record_dtype(study)`,"
                " and a `noise_vector_count` of 1."
            )
        parts = [aggregate.values for aggregate in aggregates] or [np.empty(0, layout)]

        def concatenate_field(field: str) -> Column:
            return np.concatenate([part[field] for part in parts])

        def repeat_indices(values: list[Any], distinct: list[Any]) -> Ints:
            indices_by_value = {value: index for index, value in enumerate(distinct)}
            indices = np.array([indices_by_value[value] for value in values], dtype=np.int32)
            return np.repeat(indices, [len(aggregate.values) for aggregate in aggregates])

        alphas, causes = sorted({a.alpha for a in aggregates}), study.cause_count
        kind = (causes + 1) * repeat_indices([a.alpha for a in aggregates], alphas)
        kind += concatenate_field("noisy_event")
        time = concatenate_field("time")
        steps = np.rint(time / study.time_step).astype(np.int64)
        self.cells, order, self.cell = group_records(steps, time, kind, alphas, causes)
        del time, steps, kind
        entries = (
            EntryTimes.from_times(concatenate_field("entry")[order]) if study.late_entry else None
        )
        self.risk_set = RiskSet(self.cells, self.cell, entries)
        self.cell_sizes = self.cells.sum_by_cell(self.cell)

        sites = list_sources(aggregates)
        columns = {
            covariate.name: concatenate_field(get_covariate_field(index))[order]
            for index, covariate in enumerate(study.covariates)
        }
        columns[SITE] = repeat_indices([a.source for a in aggregates], sites)[order]
        super().__init__(study, aggregates, columns)

    @override
    def select_all(self) -> RecordSelection:
        return RecordSelection(self, slice(None))

    @override
    def count_patients(self, rows: Rows) -> float:
        return len(self.cell[rows] if isinstance(rows, slice) else rows)

    @property
    def max_size_bytes(self) -> int:
        outcomes = self.cell.nbytes * (2 if self.study.late_entry else 1)
        return super().max_size_bytes + outcomes + _BYTES_PER_CELL * len(self.cells)
