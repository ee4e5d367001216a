"""The fields shared by all queries and answers. A value that cannot be estimated is null."""

import re
from contextlib import suppress
from datetime import date
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PlainSerializer,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from privsurv_shared import limits
from privsurv_shared.analyses.advice import Advice
from privsurv_shared.mechanisms import Capabilities, MechanismName
from privsurv_shared.study import ROUND, SITE, Label, Number, RequestModel, TimeUnit

# For a list's annotation: one value is accepted in its place, as R sends a vector of length 1.
ONE_OR_MORE = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


def _normalize_number(value: float | str) -> float | str:
    """Convert "70" to 70, so that equivalent queries are echoed identically."""
    with suppress(ValueError):
        if f"{(number := float(value)):.15g}" == value and abs(number) <= limits.MAGNITUDE:
            return number
    return value


def _unwrap_single_value(value: object) -> object:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _validate_series(value: object, validate: ValidatorFunctionWrapHandler) -> Any:
    """Skip per-value validation of a float array, which would double the parsing time."""
    if not (isinstance(value, np.ndarray) and value.dtype == float and value.ndim == 1):
        return validate(value)
    is_finite = np.isfinite(value)
    if is_finite.all():
        return value.tolist()
    return validate(np.where(is_finite, value, np.array(None)).tolist())


Value = Annotated[Number | Label, AfterValidator(_normalize_number)]
Values = Annotated[list[Value], Field(min_length=1, max_length=limits.CURVES_PER_QUERY)]
Choice = Annotated[Value | Values, AfterValidator(_unwrap_single_value)]
Time = Annotated[float, Field(ge=0, strict=True)]
Times = Annotated[list[Time], Field(min_length=1, max_length=limits.TIMES_PER_CURVE), ONE_OR_MORE]
Probability = Annotated[float, Field(gt=0, lt=1, strict=True)]
Confidence = Annotated[float, Field(ge=0.5, le=0.9999, strict=True)]
PER_COVARIATE = Field(max_length=limits.COVARIATES + 1)
BY_DESCRIPTION = (
    "A category, _site or _round, a number with few values, or one formula term such as"
    " `I(age >= 65)`."
)
Series = Annotated[list[float | None], WrapValidator(_validate_series)]
Axis = Annotated[list[float], WrapValidator(_validate_series)]
NoisyFrom = Annotated[
    float | None,
    Field(description="The first time at which the noise's standard deviation exceeds 0.05."),
]
# Dumped as text, so that `model_dump()` equals the JSON answer.
IsoDate = Annotated[date, PlainSerializer(date.isoformat, return_type=str)]
Point = dict[str, float | str]


def format_variable_name(name: str) -> str:
    return name.removeprefix("_") if name in (SITE, ROUND) else name


def format_equality(name: str, value: float | str) -> str:
    """Return text such as "age = 60". A level such as ">50" supplies its own operator."""
    text = value if isinstance(value, str) else f"{value:.10g}"
    operator = "" if text.startswith(("<", ">", "≤", "≥")) else "= "
    return f"{format_variable_name(name)} {operator}{text}"


def disambiguate_terms(terms: str) -> str:
    """Rewrite a term such as `size=>50` (the level `>50`), which reads as 50 or more."""
    return re.sub("=(?=[<>≤≥])", " ", terms)


class Range(RequestModel):
    """Both ends are included, and either may be left out."""

    min: Number | None = None
    max: Number | None = None

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min cannot be above max")
        return self


class Query(RequestModel):
    where: Annotated[dict[Label, Choice | Range], PER_COVARIATE] = Field(
        default={}, description="Keep only patients with a level, one of several, or a range."
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_null_fields(cls, value: object) -> object:
        if not isinstance(value, dict):
            return value
        known = cls.model_fields
        return {name: item for name, item in value.items() if item is not None or name not in known}


class ResultWarning(BaseModel):
    """A caveat on a result, with its remedy."""

    code: str
    message: str = Field(description="`limitation`, followed by the text of the advice.")
    limitation: str = Field(description="The caveat alone, as a saved figure states it.")
    advice: list[Advice]


class Interval(BaseModel):
    estimate: float | None
    lower: float | None
    upper: float | None


_COUNT_BOUNDS = Field(
    description="95% bounds for the noise. Absent where counts are exact.",
    exclude_if=lambda bounds: bounds is None,
)
CountInterval = Annotated[Interval | None, _COUNT_BOUNDS]
CountBounds = Annotated[list[int | None] | None, _COUNT_BOUNDS]
CountIntervals = Annotated[dict[str, Interval] | None, _COUNT_BOUNDS]


class StudyFacts(BaseModel):
    """The study's properties that captions and reports need."""

    name: str
    mechanism: MechanismName
    alpha: float = Field(description="The largest α among the selected sites' releases.")
    lowest_alpha: float
    time_unit: TimeUnit
    intervals: list[float] | None
    causes: list[str] | None
    late_entry: bool
    capabilities: Capabilities
    first_release_date: IsoDate | None = Field(default=None, description="In UTC.")
    last_release_date: IsoDate | None = None
    cutoffs: list[IsoDate] = Field(default=[], description="Where the rounds' follow-up ends.")
    simulation: Literal["noisy", "reference"] | None = Field(
        default=None, description="Set if the answer is simulated from true data, and not private."
    )


class Answer(BaseModel):
    study: StudyFacts
    query: dict[str, Any] = Field(description="The fields that differ from their defaults.")
    excluded: int = Field(description="Records left out because a needed covariate is missing.")
    warnings: list[ResultWarning]
