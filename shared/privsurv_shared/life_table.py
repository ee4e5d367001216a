"""The layout of a table study's flat list of counts. It is a stored format, so it never changes.

A cell is one combination of the covariates' categories, and the last covariate varies fastest.
With K intervals, each cell has a run of counts:

    K events for each cause, in the study's order of causes, then K + 1 censorings

An event is counted in its interval, and a censoring at one of the K + 1 edges, of which the first
is 0. A patient who passes the last edge is censored there. Within an interval, the study's
`censoring_rule` chooses the edge:

    proportional   the end, with probability equal to the fraction of the interval that was observed
    nearest        the nearer edge, and from halfway the earlier one

So each patient adds 1 to exactly one count, chosen from their own row and their own random number.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from privsurv_shared._arrays import Floats, Ints
from privsurv_shared.rounding import round_up
from privsurv_shared.study import StudyDefinition


class CountLabel(NamedTuple):
    """The patients in one count. For a censoring, `start` and `end` are both its edge."""

    cell: tuple[str, ...]  # A category for each covariate.
    status: str  # A cause, "event" in a study without causes, or "censored".
    start: float
    end: float


@dataclass(frozen=True)
class TableLayout:
    study: StudyDefinition

    @property
    def edges(self) -> Floats:
        """0, then the end of each interval."""
        return np.array([0.0, *(self.study.intervals or ())])

    @property
    def categories(self) -> list[list[str]]:
        return [covariate.categories or [] for covariate in self.study.covariates]

    def find_count_indices(
        self, time: Floats, status: Ints, covariates: Sequence[Floats], uniforms: Floats
    ) -> Ints:
        """Return the index of each patient's count.

        A status is 0 for censored, or a cause from 1. The covariates are in the study's order: a
        number, or the index of a level, with NaN for missing. `uniforms` has an independent number
        in [0, 1) for each patient.
        """
        study, status = self.study, status.astype(np.int64)
        # Times and edges are rounded alike, so floating-point error cannot cross an edge.
        time, edges = round_up(time, study.time_step), round_up(self.edges, study.time_step)
        interval_count, interval = len(edges) - 1, np.searchsorted(edges[1:], time)
        if study.censoring_rule == "proportional":
            within = interval.clip(max=interval_count - 1)
            edge = within + (time - edges[within] > uniforms * np.diff(edges)[within])
        else:
            midpoints = round_up((self.edges[:-1] + self.edges[1:]) / 2, study.time_step)
            edge = np.searchsorted(midpoints, time)
        cell_offset = np.where(
            (status > 0) & (interval < interval_count),
            (status - 1) * interval_count + interval,
            study.cause_count * interval_count + edge,
        )
        cell = np.zeros(len(time), np.int64)
        for covariate, names, x in zip(study.covariates, self.categories, covariates, strict=True):
            cell = cell * len(names) + covariate.find_category_indices(x)
        return cell * (study.table_length // study.cell_count) + cell_offset

    def count_patients(
        self,
        time: Floats,
        status: Ints,
        covariates: Sequence[Floats],
        uniforms: Floats | None = None,
    ) -> Ints:
        """Return the true counts, which must never leave a hospital or be stored.

        `uniforms` are drawn from the operating system, unless a simulation supplies them.
        """
        if uniforms is None:
            uniforms = (np.frombuffer(os.urandom(8 * len(time)), "<u8") >> 11) * 2.0**-53
        indices = self.find_count_indices(time, status, covariates, uniforms)
        return np.bincount(indices, minlength=self.study.table_length)

    def get_cell_categories(self) -> Ints:
        """Return each cell's category indices, with shape (covariates, cells)."""
        sizes = [len(names) for names in self.categories]
        strides = self.study.cell_count // np.cumprod(sizes, dtype=np.int64)
        cells: Ints = np.arange(self.study.cell_count) // strides[:, None]
        return cells % np.array(sizes, dtype=np.int64)[:, None]

    def iter_labels(self) -> Iterator[CountLabel]:
        """Yield a label for each count, in order."""
        edges = self.edges.tolist()
        causes = self.study.causes or ["event"]
        for cell in product(*self.categories):
            for cause, (start, end) in product(causes, pairwise(edges)):
                yield CountLabel(cell, cause, start, end)
            for edge in edges:
                yield CountLabel(cell, "censored", edge, edge)
