"""The query for curves, and its answer."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from privsurv_shared import limits
from privsurv_shared.analyses.common import (
    BY_DESCRIPTION,
    ONE_OR_MORE,
    PER_COVARIATE,
    Answer,
    Axis,
    Choice,
    Confidence,
    CountBounds,
    CountInterval,
    Interval,
    NoisyFrom,
    Point,
    Probability,
    Query,
    ResultWarning,
    Series,
    Time,
    Times,
)
from privsurv_shared.study import Label

Kernel = Literal["epanechnikov", "biweight", "triangular", "uniform"]
Method = Literal["kernel", "adaptive"]
SurvivalForm = Literal["product", "exponential"]
Bandwidth = Annotated[float, Field(ge=1e-15, le=1e18, strict=True)]
Dependence = Annotated[float, Field(ge=-0.5, le=0.8, strict=True)]

MAX_GROUP_VALUES = 12  # A number with no more distinct values than this can be grouped.
MAX_DEPENDENCE_VALUES = 20  # In one query.


class CurveQuery(Query):
    """There is a curve for each combination of `at`, `cause`, `dependence` and the levels of
    `by`, in that order, with the last changing fastest."""

    at: Annotated[dict[Label, Choice], PER_COVARIATE] = Field(
        default={}, description="Covariate values. A list gives one curve for each, in order."
    )
    by: Label | None = Field(default=None, description=BY_DESCRIPTION)
    cause: Annotated[list[Label], Field(max_length=limits.CAUSES), ONE_OR_MORE] = Field(
        default=[], description="The cause of the incidence. Without it, any is the event."
    )
    from_time: Time | None = Field(
        default=None, description="Survival given that a patient reached this time."
    )
    dependence: Annotated[
        list[Dependence], Field(min_length=1, max_length=MAX_DEPENDENCE_VALUES), ONE_OR_MORE
    ] = Field(
        default=[0.0],
        description="Kendall's τ of a Frank copula between the times of event and censoring.",
    )
    bandwidth: Annotated[dict[Label, Bandwidth], PER_COVARIATE] = Field(
        default={}, description="Half-widths. Those left out are chosen by cross-validation."
    )
    kernel: Kernel = "epanechnikov"
    method: Method = "kernel"
    times: Times | None = Field(default=None, description="By default, every observed time.")
    max_times: int = Field(
        default=limits.TIMES_PER_CURVE,
        ge=10,
        le=limits.TIMES_PER_CURVE,
        description="With more observed times than this, a regular grid is used in their place.",
    )
    monotone: bool = Field(default=True, description="False gives the raw, unbiased curve.")
    survival_form: SurvivalForm = "product"
    confidence: Confidence = 0.95
    bands: bool = Field(default=False, description="Bounds that hold at all the times at once.")
    quantiles: Annotated[list[Probability], Field(max_length=limits.QUANTILES), ONE_OR_MORE] = (
        Field(
            default=[], description="Shares of patients with the event. The median is always given."
        )
    )
    restricted_mean_to: Annotated[float, Field(gt=0, strict=True)] | None = None
    differences: bool = Field(default=False, description="Each level of `by` minus the first.")


class Quantile(Interval):
    probability: float


class RestrictedMean(Interval):
    se: float | None
    to: float


class BandwidthSearch(BaseModel):
    bandwidth: dict[str, list[float]]
    error: list[float] = Field(description="Cross-validated squared error above the smallest.")


class SurvivalSeries(BaseModel):
    at: Point
    cause: str | None
    dependence: float
    from_time: float | None = Field(
        description="As asked. With late entry it is also set when too few were at risk earlier."
    )
    noisy_from: NoisyFrom = None
    time: Axis
    survival: Series = Field(description="Freedom from every cause.")
    survival_se: Series
    survival_lower: Series
    survival_upper: Series
    incidence: Series | None = Field(description="Of `cause`, by Aalen-Johansen. Else null.")
    incidence_se: Series | None
    incidence_lower: Series | None
    incidence_upper: Series | None
    restricted_mean: RestrictedMean | None


class Curve(SurvivalSeries):
    patients: int | None = Field(description="With a positive weight. Null for a small cell.")
    patients_interval: CountInterval = None
    bandwidth: dict[str, float]
    bandwidth_search: BandwidthSearch | None
    at_risk: list[int | None]
    at_risk_lower: CountBounds = None
    at_risk_upper: CountBounds = None
    cumulative_hazard: Series = Field(description="Cause-specific, if there is a `cause`.")
    cumulative_hazard_se: Series
    cumulative_hazard_lower: Series
    cumulative_hazard_upper: Series
    distribution: Series = Field(description="1 − survival: the event, of any cause.")
    median: Interval
    quantiles: list[Quantile]
    warnings: list[ResultWarning]


class Difference(SurvivalSeries):
    """The curve `at` minus the curve at `reference`. Its intervals are pointwise."""

    reference: Point


class CurvesAnswer(Answer):
    curves: list[Curve]
    differences: list[Difference]
    time_unit: str
    method: Method
    confidence: float
    bands: bool
