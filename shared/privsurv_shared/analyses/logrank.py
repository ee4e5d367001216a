"""The query for a log-rank test, and its answer."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from privsurv_shared.analyses.common import (
    BY_DESCRIPTION,
    ONE_OR_MORE,
    Answer,
    CountInterval,
    Query,
)
from privsurv_shared.study import Label

MAX_LOGRANK_STRATA_VARIABLES = 5

Hazard = Literal["cause-specific", "subdistribution"]


class LogrankQuery(Query):
    by: Label = Field(description=BY_DESCRIPTION)
    strata: Annotated[list[Label], Field(max_length=MAX_LOGRANK_STRATA_VARIABLES), ONE_OR_MORE] = (
        Field(default=[])
    )
    cause: Label | None = Field(default=None, description="Without it, any cause is the event.")
    hazard: Hazard = Field(
        default="cause-specific",
        description="`subdistribution` compares the cause's cumulative incidence (Fine and Gray).",
    )


class LogrankGroup(BaseModel):
    level: str
    patients: int = Field(description="An estimate in a table study.")
    patients_interval: CountInterval = None
    observed: float | None = Field(
        description="Estimated events, never below 0. Null for a small group."
    )
    observed_interval: CountInterval = None
    expected: float | None


class LogrankAnswer(Answer):
    by: str
    strata: list[str]
    cause: str | None
    hazard: Hazard
    statistic: float
    df: int
    p_value: float
    groups: list[LogrankGroup]
    variance: list[list[float]] = Field(description="Of observed minus expected, by group.")
