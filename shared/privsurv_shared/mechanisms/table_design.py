"""The precision of a noisy life table, before there are any data.

*Inflation* is the factor by which noise multiplies an estimate's variance, and so the required
sample size. The formulas assume a constant hazard.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from privsurv_shared._arrays import Floats
from privsurv_shared.mechanisms.geometric_noise import GeometricNoise

if TYPE_CHECKING:
    from privsurv_shared.study import StudyDefinition

DEFAULT_SITE_COUNT = 3
_MAX_EVENT_FRACTION = 0.95  # Above this, the few survivors' cumulative hazard would dominate.


@dataclass(frozen=True)
class TableDesign:
    """`event_fraction` below is the proportion with the event by the end of the last interval."""

    alpha: float
    tables: int  # One for each site, and one more for each later batch of new patients.
    cells: int
    intervals: int
    causes: int = 1

    @classmethod
    def from_study(cls, study: StudyDefinition, alpha: float, tables: int) -> Self:
        return cls(alpha, tables, study.cell_count, len(study.intervals or ()), study.cause_count)

    @property
    def counts(self) -> int:
        return self.cells * ((self.causes + 1) * self.intervals + 1)

    def compute_break_even_size(self, event_fraction: float) -> float:
        """Return the sample size at which the noise in a hazard ratio equals its sampling error.

        A count moves the score by its patients' martingale residual: 1 for an event, less their
        cumulative hazard. Without noise, the score's variance is the number of events.
        """
        at_edges = self._compute_cumulative_hazard(event_fraction)
        within = (at_edges[:-1] + at_edges[1:]) / 2
        residuals = np.r_[1 - within, np.tile(within, self.causes - 1), at_edges]
        return self._summed_noise_variance * float(residuals @ residuals) / event_fraction

    def compute_inflation(self, patients: float, event_fraction: float) -> float:
        """Return the inflation of a log hazard ratio."""
        return 1 + self.compute_break_even_size(event_fraction) / patients

    def compute_required_size(self, without_privacy: float, event_fraction: float) -> float:
        """Return the sample size that is as precise as `without_privacy` patients without noise."""
        half = without_privacy / 2
        return half + math.sqrt(
            half**2 + without_privacy * self.compute_break_even_size(event_fraction)
        )

    def compute_survival_se(self, patients: float, event_fraction: float) -> float:
        """Return the standard error of survival at the last edge, with no earlier censoring."""
        survival = 1 - event_fraction
        squares = self.causes * self.intervals + np.sum(
            np.expm1(self._compute_cumulative_hazard(event_fraction)) ** 2
        )
        noise = self._summed_noise_variance * squares * (survival / patients) ** 2
        return math.sqrt(survival * event_fraction / patients + noise)

    @property
    def _summed_noise_variance(self) -> float:
        """The variance of one position's count, summed over the cells and the tables."""
        return self.tables * self.cells * GeometricNoise(self.alpha).noise_variance

    def _compute_cumulative_hazard(self, event_fraction: float) -> Floats:
        """Return the cumulative hazard at each edge."""
        return np.linspace(
            0, -math.log1p(-min(event_fraction, _MAX_EVENT_FRACTION)), self.intervals + 1
        )
