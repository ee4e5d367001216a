"""The descriptive statistics of a table study's selection."""

import math
from functools import cached_property

import numpy as np

from privsurv_engine.analysis.cohort_statistics import CohortStatistics, EventCount, SourceNoise
from privsurv_engine.analysis.tables.snapshot import TableSnapshot, get_table_snapshot
from privsurv_engine.stats.intervals import compute_normal_quantile
from privsurv_engine.stats.life_table.curve import LifeTableCurve
from privsurv_engine.stats.life_table.curve_estimate import LifeTableEstimate
from privsurv_engine.stats.life_table.table import LifeTable
from privsurv_shared import Floats, Ints
from privsurv_shared.mechanisms import GeometricNoise


class TableStatistics(CohortStatistics):
    @property
    def patients(self) -> Floats:
        return self._snapshot.patients_by_row[self.selection.rows]

    @property
    def patient_noise(self) -> Floats:
        return self._snapshot.noise_by_row[self.selection.rows]

    def count_events(self, cause: int | None = None) -> EventCount:
        return count_table_events(self._table, cause)

    def count_by_level(self, name: str) -> tuple[Floats, Floats | None]:
        snapshot = self._snapshot
        if name != snapshot.source_column:
            return super().count_by_level(name)
        cell_counts, patients = self._counts_by_source
        return patients, cell_counts * snapshot.position_count * snapshot.noise_variances

    def compute_source_noise(self) -> dict[int, SourceNoise]:
        cell_counts, patients = self._counts_by_source
        variances = cell_counts * self._snapshot.noise_variances
        return {
            code: SourceNoise(patients[code], self._compute_equivalent_alpha(code), variances[code])
            for code in np.flatnonzero(cell_counts).tolist()
        }

    def get_exit_times(self) -> None:
        return None

    def get_entry_times(self) -> None:
        return None

    def estimate_follow_up(self) -> tuple[float | None, float | None, float | None]:
        """A censoring that is counted at an edge may lie anywhere in its two adjacent intervals."""
        table, edges = self._table.swap_events_and_censorings(), self._table.edges.tolist()
        if not (count := table.count_reportable_intervals(self._snapshot.study.min_at_risk)):
            return None, None, None
        curve = LifeTableCurve(table)
        estimate = LifeTableEstimate(curve, curve, count + 1, compute_normal_quantile(0.95))
        median, earliest, latest = estimate.find_quantile_edges(0.5)
        lower = edges[max((count + 1 if earliest is None else earliest) - 2, 0)]
        return median, lower, None if latest is None else edges[latest]

    def compute_variance_inflation(self) -> float | None:
        """Return the inflation of the score test that compares two halves of these patients."""
        table = self._table
        at_risk, events = table.count_at_risk(), table.count_events()
        is_followed = table.mark_supported_intervals(least=1)
        hazard = np.divide(events, at_risk, out=np.zeros_like(events), where=is_followed).clip(0, 1)
        if (sampling_variance := float(np.sum(events * (1 - hazard) * is_followed))) < 0.5:
            return None
        slopes = table.compute_gradients(1.0 * is_followed, -hazard)[None]
        return 1 + table.compute_covariance(slopes, sampling=False).item() / sampling_variance

    def describe_privacy(self) -> str:
        sources = np.flatnonzero(self._counts_by_source[0])
        return GeometricNoise(self._compute_equivalent_alpha(sources)).describe()

    def _compute_equivalent_alpha(self, sources: Ints | int) -> float:
        noise = (
            self._snapshot.noise_variances[sources].sum()
            / self._snapshot.noise_vector_counts[sources].sum()
        )
        return round(4 * math.asinh((2 * noise) ** -0.5), 9)  # v = 1 / (2·sinh²(α/4))

    @cached_property
    def _counts_by_source(self) -> tuple[Ints, Floats]:
        return self._snapshot.count_by_source(self.selection.rows)

    @property
    def _snapshot(self) -> TableSnapshot:
        return get_table_snapshot(self.selection)

    @cached_property
    def _table(self) -> LifeTable:
        return self._snapshot.sum_rows(self.selection.rows)


def count_table_events(table: LifeTable, cause: int | None) -> EventCount:
    events = table.count_events(cause)
    slopes = table.compute_gradients(np.ones_like(events), np.zeros_like(events), cause)[None]
    return EventCount(float(events.sum()), table.compute_covariance(slopes, sampling=False).item())
