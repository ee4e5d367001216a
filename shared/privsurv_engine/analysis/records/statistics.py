"""The descriptive statistics of a record study's selection."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from privsurv_engine.analysis.cohort_statistics import CohortStatistics, EventCount, SourceNoise
from privsurv_engine.analysis.records.follow_up import estimate_median_follow_up
from privsurv_engine.analysis.records.selection import (
    RecordSelection,
)
from privsurv_engine.stats.cells import OutcomeCells
from privsurv_shared import Floats, Ints
from privsurv_shared.mechanisms import RandomizedResponse


@dataclass(frozen=True)
class RecordStatistics(CohortStatistics):
    selection: RecordSelection

    @property
    def patients(self) -> None:
        return None

    def count_events(self, cause: int | None = None) -> EventCount:
        kinds, count = self._counts_by_kind
        kinds = kinds.with_status(cause)
        return EventCount(float(count @ kinds.z), float(count @ kinds.noise_variance))

    def compute_source_noise(self) -> dict[int, SourceNoise]:
        noise = {}
        for code, rows in self.selection.iter_groups(self.selection.snapshot.source_column):
            source = RecordStatistics(rows)
            alpha, events = source.compute_equivalent_alpha(), source.count_events()
            noise[code] = SourceNoise(rows.patients, alpha, events.noise)
        return noise

    def get_exit_times(self) -> Floats:
        return self.selection.snapshot.cells.time[self.selection.cell_indices]

    def get_entry_times(self) -> Floats | None:
        entries = self.selection.risk_set.entries
        return np.sort(entries.times[entries.index]) if entries else None

    def estimate_follow_up(self) -> tuple[float | None, float | None, float | None]:
        return estimate_median_follow_up(self.selection)

    def compute_variance_inflation(self) -> float | None:
        events = self.count_events()
        if events.estimate <= 0.5:
            return None
        return 1 + events.noise / min(events.estimate, len(self.selection))

    def compute_equivalent_alpha(self) -> float:
        (kinds, count), causes = self._counts_by_kind, self.selection.snapshot.study.cause_count
        flipped = np.repeat([m.flip_probability for m in kinds.mechanisms], causes + 1)
        return round(float(np.log(causes / np.average(flipped, weights=count) - causes)), 10)

    def describe_privacy(self) -> str:
        causes = self.selection.snapshot.study.cause_count
        return RandomizedResponse(self.compute_equivalent_alpha(), causes).describe()

    @cached_property
    def _counts_by_kind(self) -> tuple[OutcomeCells, Floats]:
        """A cell for each α and reported status, whatever the time, and its number of records."""
        snapshot = self.selection.snapshot
        cells = snapshot.cells
        size = len(cells.mechanisms) * (snapshot.study.cause_count + 1)
        count: Floats | Ints
        if len(self.selection) == len(snapshot):
            count = np.bincount(cells.kind, snapshot.cell_sizes, size)
        else:
            count = np.bincount(cells.kind[self.selection.cell_indices], minlength=size)
        return replace(cells, time=np.zeros(size), kind=np.arange(size)), count.astype(float)
