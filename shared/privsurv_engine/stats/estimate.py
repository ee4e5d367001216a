"""The result types that all curve estimators share."""

from dataclasses import dataclass
from typing import Protocol

from privsurv_engine.stats.series import Series
from privsurv_shared import Floats
from privsurv_shared.analyses.advice import RefusalError


class EstimationError(RefusalError):
    """The query cannot be answered from the data. The message gives the cause and a remedy."""


class RawCurve(Protocol):
    """Curves before isotonic regression, at the ascending `time`. No event precedes `time[0]`.

    With competing risks, `hazard` is cause-specific, `survival` is all-cause, and `incidence` is
    not None.
    """

    @property
    def time(self) -> Floats: ...
    @property
    def hazard(self) -> Series: ...
    @property
    def hazard_se(self) -> Series: ...
    @property
    def survival(self) -> Series: ...
    @property
    def survival_se(self) -> Series: ...
    @property
    def incidence(self) -> Series | None: ...
    @property
    def incidence_se(self) -> Series | None: ...

    def compute_area_se(self, horizon: float) -> float:
        """Return the standard error of the area under `survival` from 0 to `horizon`."""


@dataclass(frozen=True)
class NoiseProfile:
    """The effect of the privacy noise on a curve."""

    variance: Floats  # The noise variance of log survival at each time.
    reported_count: int  # The number of times that a monotone curve reports.
    fitted_count: int  # The number of times in its isotonic regression.
    extended_path: RawCurve  # The raw estimate, over at least `fitted_count` times.
    noisy_from: float | None  # The first reported time with a large noise variance.
    # The hazard increment of an event that the data may lack, by noise or at a large kernel weight.
    masked_event_increment: Series


@dataclass(frozen=True)
class CurveEstimate:
    """A point estimate, `path`, and the bias-corrected `centre` of its confidence intervals.

    Both have the same time axis. They are the same object if there is no bias to correct.
    """

    path: RawCurve
    centre: RawCurve
    noise: NoiseProfile | None = None

    def count_reported_times(self, monotone: bool) -> int:
        """Return the number of leading times that are reported."""
        return self.noise.reported_count if monotone and self.noise else len(self.path.time)
