"""The interface for a selection's descriptive statistics, which each mechanism implements."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from privsurv_engine.analysis.selection import Selection
from privsurv_shared import Floats


@dataclass(frozen=True)
class EventCount:
    estimate: float  # Unbiased, so it can be negative.
    noise: float  # The variance that privacy adds to it.

    @property
    def effective_count(self) -> float:
        """The number of noise-free events with the same relative precision."""
        return self.estimate**2 / (self.estimate + self.noise) if self.estimate > 0 else 0.0


@dataclass(frozen=True)
class SourceNoise:
    patients: float
    alpha: float  # The equivalent α.
    variance: float  # Of the event count, in a form that is additive over sources.


@dataclass(frozen=True)
class CohortStatistics(ABC):
    selection: Selection

    @property
    @abstractmethod
    def patients(self) -> Floats | None:
        """The estimated patients in each row. None where each row is one patient."""

    @property
    def patient_noise(self) -> Floats | None:
        """The noise variance of `patients`. None where they are exact."""
        return None

    @abstractmethod
    def count_events(self, cause: int | None = None) -> EventCount:
        """Estimate the events of `cause`, numbered from 1, or of any cause."""

    def count_by_level(self, name: str) -> tuple[Floats, Floats | None]:
        """Return the patients in each level of `name`, and the noise variances unless exact."""
        codes = self.selection.get_column(name) + 1

        def sum_by_level(values: Floats | None) -> Floats:
            level_count = len(self.selection.snapshot.levels[name])
            return np.bincount(codes, values, level_count + 1)[1:].astype(float)

        noise = self.patient_noise
        return sum_by_level(self.patients), None if noise is None else sum_by_level(noise)

    @abstractmethod
    def compute_source_noise(self) -> dict[int, SourceNoise]:
        """Return the noise of each source that has selected rows, by its level index."""

    @abstractmethod
    def get_exit_times(self) -> Floats | None:
        """Return each patient's exit time, sorted, or None if those are not released."""

    @abstractmethod
    def get_entry_times(self) -> Floats | None:
        """Return each patient's entry time, sorted, or None if the study has none."""

    @abstractmethod
    def estimate_follow_up(self) -> tuple[float | None, float | None, float | None]:
        """Return the reverse Kaplan-Meier median and its 95% bounds. None means not reached."""

    @abstractmethod
    def compute_variance_inflation(self) -> float | None:
        """Return the variance ratio, noisy to exact, for comparing groups of equal risk."""

    @abstractmethod
    def describe_privacy(self) -> str:
        """Describe for a non-specialist the single α that would add as much noise in total."""
