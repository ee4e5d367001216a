"""Selections of a record study's rows, with their risk sets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from privsurv_engine.analysis.selection import Condition, Selection, require_min_patient_count
from privsurv_engine.stats.cells import OutcomeCells, find_range_slice
from privsurv_engine.stats.risk_set import RiskSet
from privsurv_shared import Floats, Ints
from privsurv_shared.analyses.advice import START_EARLIER
from privsurv_shared.grids import find_first_at_or_after

if TYPE_CHECKING:
    from privsurv_engine.analysis.records.snapshot import RecordSnapshot


@dataclass(frozen=True)
class RecordSelection(Selection):
    """A subset of a record study's rows."""

    snapshot: RecordSnapshot

    @cached_property
    def risk_set(self) -> RiskSet:
        return self.snapshot.risk_set[self.rows]

    @property
    def cell_indices(self) -> Ints:
        return self.risk_set.cell

    def count_by_cell(self) -> tuple[OutcomeCells, Floats]:
        """Return the non-empty cells and their record counts. Rows must be in time order."""
        if len(self) == len(self.snapshot):
            return self.snapshot.cells, self.snapshot.cell_sizes
        return self.snapshot.cells.select_occupied(self.cell_indices)

    def sort_by_time(self) -> Self:
        return self if isinstance(self.rows, slice) else replace(self, rows=np.sort(self.rows))


def select_by_index(snapshot: RecordSnapshot, conditions: Sequence[Condition]) -> RecordSelection:
    """Select through the index on the first condition's column. Rows are in that index's order."""
    if not conditions or conditions[0].among is not None:
        return snapshot.select_all().filter_by_conditions(conditions)
    first, *others = conditions
    index = snapshot.get_index(first.name)
    rows = index.rows[find_range_slice(index.values, first.low, first.high)]
    return RecordSelection(snapshot, rows).filter_by_conditions(others)


def select_from_time(records: RecordSelection, from_time: float) -> RecordSelection:
    """Keep the records whose exit time is `from_time` or later."""
    risk_set = records.risk_set
    reached = records.filter_by_mask(
        risk_set.exit_time_index >= find_first_at_or_after(risk_set.times, from_time)
    )
    require_min_patient_count(
        records.snapshot, reached.patients, f"reached {from_time:g}", START_EARLIER
    )
    return reached
