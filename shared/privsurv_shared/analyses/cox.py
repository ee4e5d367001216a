"""The query for Cox regression, and its answer."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, model_validator

from privsurv_shared.analyses.common import (
    ONE_OR_MORE,
    PER_COVARIATE,
    Answer,
    Confidence,
    CountInterval,
    Interval,
    NoisyFrom,
    Point,
    Query,
    Series,
    Time,
    Value,
)
from privsurv_shared.analyses.logrank import Hazard
from privsurv_shared.study import Label, RequestModel

MAX_FORMULA_LENGTH = 2_000
MAX_FORMULA_DEPTH = 20
MAX_FORMULA_OPERATIONS = 200
MAX_COEFFICIENTS = 100
MAX_DESIGN_VALUES = 50_000_000  # Records × coefficients. A fit needs up to 25 bytes for each.
MAX_SPLINE_DF = 20
MAX_STRATA = 1_000
MAX_STRATA_VARIABLES = 10
MAX_PERIODS = 10
MAX_PREDICTED_CURVES = 20
MAX_PREDICTED_TIMES = 1_000
DEFAULT_TIME_COUNT = 500
MAX_SUBGROUP_VARIABLES = 20

Weighting = Literal["none", "efficient"]
Patient = Annotated[dict[Label, Value], PER_COVARIATE]
PredictionTimes = Annotated[
    list[Time], Field(min_length=1, max_length=MAX_PREDICTED_TIMES), ONE_OR_MORE
]
Boundary = Annotated[float, Field(gt=0, strict=True)]


class SubgroupQuery(RequestModel):
    effect: Label = Field(description="The covariate whose hazard ratio is estimated.")
    by: Annotated[
        list[Label], Field(min_length=1, max_length=MAX_SUBGROUP_VARIABLES), ONE_OR_MORE
    ] = Field(description="Categories, or terms such as `I(age >= 65)`. Each is taken on its own.")


class CoxQuery(Query):
    formula: Annotated[str, Field(min_length=1, max_length=MAX_FORMULA_LENGTH)] | None = Field(
        default=None, description="A right-hand side in R's notation: `rx * sex + ns(age, df = 3)`."
    )
    covariates: Annotated[list[Label], PER_COVARIATE, ONE_OR_MORE] = Field(
        default=[], description="The short form of a formula that only adds covariates."
    )
    cause: Label | None = Field(default=None, description="Without it, any cause is the event.")
    hazard: Hazard = Field(
        default="cause-specific", description="`subdistribution` is Fine and Gray's model."
    )
    from_time: Time | None = Field(
        default=None, description="Fit and predict for the patients who reached this time."
    )
    weighting: Weighting = "none"
    confidence: Confidence = 0.95
    split_at: Annotated[list[Boundary], Field(max_length=MAX_PERIODS - 1), ONE_OR_MORE] = Field(
        default=[], description="Increasing times. Each period between them gets its own ratios."
    )
    subgroups: SubgroupQuery | None = None
    concordance: bool = Field(default=False, description="Harrell's C.")
    predict: Annotated[list[Patient], Field(max_length=MAX_PREDICTED_CURVES), ONE_OR_MORE] = Field(
        default=[], description="A curve for each such patient, who needs every covariate."
    )
    standardize: Label | None = Field(
        default=None, description="A curve for each level, averaged over the other covariates."
    )
    times: PredictionTimes | None = Field(
        default=None, description="For `predict` and `standardize`. By default, a regular grid."
    )

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if self.formula and self.covariates:
            raise ValueError("give either formula or covariates, not both")
        if not (self.formula or self.covariates or self.subgroups):
            raise ValueError("give a formula, or a list of covariates")
        if any(early >= late for early, late in pairwise(self.split_at)):
            raise ValueError("`split_at` must be strictly increasing")
        if self.times and not (self.predict or self.standardize):
            raise ValueError("times are for predict and standardize, so give one of those")
        return self


class Period(BaseModel):
    """From just after `start` to `end`, which is included. The last has no end."""

    start: float
    end: float | None


class TermPart(BaseModel):
    """What one variable gives to a coefficient. An interaction has several parts."""

    variable: str = Field(description="Such as `sex`, `log(nodes)` or `ns(age, df = 3)`.")
    covariates: list[str] = Field(description="The study's covariates that the variable reads.")
    level: str | None
    reference: str | None = Field(description="Null for a number, or where no level is left out.")
    basis: int | None = Field(description="Which of a spline's columns, from 1.")


class Ratio(BaseModel):
    coefficient: float
    se: float
    p_value: float | None = Field(description="Null for a small group, whose bounds are wide.")
    hazard_ratio: float | None
    hazard_ratio_lower: float | None
    hazard_ratio_upper: float | None
    per: float = Field(description="A readable step of a number, such as 10 for age. Otherwise 1.")
    scaled: Interval = Field(description="The hazard ratio for a rise of `per`.")
    patients: int | None = Field(description="In the level. Null for a number or a small cell.")
    period: Period | None


class CoxTerm(Ratio):
    term: str = Field(description="`age`, `sex=M`, `rx=Lev:sex=M` or `ns(age, df = 3)1`.")
    formula_term: str = Field(description="The entry of `tests` that it belongs to.")
    parts: list[TermPart]
    reference: str | None = Field(description="Of a category that stands alone.")
    variance_inflation: float | None = Field(description="Its variance against true statuses.")


class TermTest(BaseModel):
    term: str
    statistic: float | None
    df: int
    p_value: float | None


class SplineCurve(BaseModel):
    """The hazard ratio at each value of a covariate, against its median."""

    covariate: str
    reference: float
    at: Point = Field(description="The covariates that it interacts with.")
    period: Period | None
    values: list[float]
    hazard_ratio: Series
    hazard_ratio_lower: Series
    hazard_ratio_upper: Series


class SubgroupEffect(Ratio):
    """The effect in one subgroup, whose size is `patients`."""

    term: str = Field(description="The effect's term, such as `rx=Lev`.")
    reference: str | None = Field(description="The effect's reference level.")
    by: str
    level: str
    interaction_statistic: float | None
    interaction_df: int
    interaction_p_value: float | None = Field(description="That all levels of `by` share it.")


class ModelCurve(BaseModel):
    """Fine and Gray's model gives `incidence`, and any other `survival`. The rest is null."""

    kind: Literal["predicted", "standardized"]
    at: Point
    from_time: float | None
    noisy_from: NoisyFrom = None
    time: list[float]
    survival: Series | None
    survival_se: Series | None
    survival_lower: Series | None
    survival_upper: Series | None
    incidence: Series | None
    incidence_se: Series | None
    incidence_lower: Series | None
    incidence_upper: Series | None


class CoxAnswer(Answer):
    formula: str
    terms: list[CoxTerm]
    covariance: list[list[float]] = Field(description="Of the coefficients, in the terms' order.")
    tests: list[TermTest] = Field(description="A joint Wald test for each term of the formula.")
    proportional_hazards: list[TermTest] = Field(description="For each term, and last GLOBAL.")
    strata: list[str]
    splines: list[SplineCurve]
    subgroups: list[SubgroupEffect]
    curves: list[ModelCurve]
    concordance: Interval | None
    patients: int = Field(description="An estimate in a table study.")
    patients_interval: CountInterval = None
    events: float
    events_interval: CountInterval = None
    cause: str | None
    hazard: Hazard
    weighting: Weighting
    confidence: float
    time_unit: str
