"""The input and output of a mechanism's estimator of one curve."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from privsurv_engine.analysis.answer_warnings import Json
from privsurv_engine.analysis.selection import Condition
from privsurv_engine.stats.bandwidth import BandwidthSearch
from privsurv_engine.stats.estimate import CurveEstimate
from privsurv_shared import Floats
from privsurv_shared.analyses.common import Point
from privsurv_shared.analyses.curves import CurveQuery


@dataclass(frozen=True)
class CurveRequest:
    query: CurveQuery
    conditions: tuple[Condition, ...] = ()  # The filters, and the values that are matched exactly.
    smoothed_at: dict[str, float] = field(
        default_factory=dict
    )  # The values that are smoothed over.
    cause: int | None = None  # The status code. None is an event of any cause.
    dependence: float = 0.0
    from_time: float | None = None


@dataclass(frozen=True)
class CurveFit:
    """A step curve, which `CurveFormatter` formats."""

    estimate: CurveEstimate
    patients: float
    at_risk: Callable[[Floats], Floats]  # NaN where unknown. Small cells are masked later.
    bandwidths: dict[str, float] = field(default_factory=dict)
    search: BandwidthSearch | None = None
    warnings: list[Json] = field(default_factory=list)
    exits: Floats | None = None  # A step curve's exit times, including those after its end.
    noisy_from: float | None = None  # After this time, figures draw the curve lighter.


class Formatter(Protocol):
    def format_curve(self) -> Json: ...
    def format_difference(self, reference: Any) -> Json:
        """`reference` is a formatter of the same type."""


class SelfFormattingFit(Protocol):
    """A curve that is not a step function, and so has its own formatter."""

    def create_formatter(self, at: Point, max_times: int) -> Formatter: ...
