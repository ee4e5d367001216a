"""A study's definition: all that may be released about a patient, and at what privacy level."""

import math
import unicodedata
from collections.abc import Iterable
from datetime import datetime
from itertools import pairwise
from typing import Annotated, Any, Literal, Self
from uuid import UUID

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from privsurv_shared import limits
from privsurv_shared._arrays import Floats, Ints
from privsurv_shared.binary import decode_base64
from privsurv_shared.mechanisms import (
    MAX_ALPHA,
    MECHANISMS,
    MIN_ALPHA,
    Capabilities,
    Mechanism,
    MechanismName,
    NoiseModel,
)
from privsurv_shared.rounding import MAX_STEPS, round_nearest

SITE = "_site"
ROUND = "_round"  # Replaces SITE in a study with rounds.
PUBLIC_KEY_BYTES = 1216  # An ML-KEM-768 key (1,184), then an X25519 key (32).
MISSING = "missing"  # The level that a table study can add for missing values.
TimeUnit = Literal["hours", "days", "weeks", "months", "years"]
DAYS_PER_UNIT = {"hours": 1 / 24, "days": 1.0, "weeks": 7.0, "months": 30.4375, "years": 365.25}


def normalize_name(text: str) -> str:
    """Normalize Unicode form, letter case and whitespace, for comparing names and levels."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _validate_printable(text: str) -> str:
    if not text.isprintable() or text != text.strip():
        raise ValueError("use printable characters, with no space at either end")
    return text


def _require_distinct(names: Iterable[str], description: str) -> None:
    normalized = [normalize_name(name) for name in names]
    if len(set(normalized)) < len(normalized):
        raise ValueError(f"{description} must differ in more than letter case and spaces")


def _validate_increasing(values: list[float]) -> list[float]:
    if any(later <= earlier for earlier, later in pairwise(values)):
        raise ValueError("give them in rising order, each once")
    return values


def _validate_public_key(text: str) -> str:
    if len(decode_base64(text)) != PUBLIC_KEY_BYTES:
        raise ValueError("give the public_key that `privsurv trustee init --json` prints")
    return text


def _get_mechanism(fields: dict[str, Any]) -> Mechanism:
    return MECHANISMS[fields.get("mechanism", "records")]


def _get_default_time_step(fields: dict[str, Any]) -> float:
    return _get_mechanism(fields).get_default_time_step(fields.get("time_unit", "days"))


Label = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_validate_printable)]
StudyName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=64)]
Alpha = Annotated[float, Field(ge=MIN_ALPHA, le=MAX_ALPHA, strict=True)]
Number = Annotated[float, Field(ge=-limits.MAGNITUDE, le=limits.MAGNITUDE, strict=True)]
Step = Annotated[float, Field(ge=1e-9, le=1e9, strict=True)]
Count = Annotated[int, Field(ge=1, le=limits.RECORDS_PER_RELEASE, strict=True)]
Edges = Annotated[
    list[Number],
    Field(min_length=2, max_length=limits.LEVELS + 1),
    AfterValidator(_validate_increasing),
]
Intervals = Annotated[
    list[Annotated[Number, Field(gt=0)]],
    Field(min_length=1, max_length=limits.INTERVALS),
    AfterValidator(_validate_increasing),
]
Causes = Annotated[list[Label], Field(min_length=2, max_length=limits.CAUSES)]


class RequestModel(BaseModel):
    """A body that the server accepts: no unknown field, no NaN, and no input in its errors."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, hide_input_in_errors=True)


class Covariate(RequestModel):
    """A category if it has `levels` (the first is the reference), and otherwise a number."""

    name: Label
    levels: Annotated[list[Label], Field(min_length=1, max_length=limits.LEVELS)] | None = None
    min: Number | None = None
    max: Number | None = None
    step: Step | None = None
    edges: Edges | None = Field(
        default=None,
        description="Cuts a number into ranges, in a table study. Each range includes its lower"
        " edge, and the last its upper one too.",
    )
    missing: bool = Field(
        default=False,
        description="Adds a level for missing values, in a table study.",
    )

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        is_reserved = normalize_name(self.name) in ("time", "noisy_event") or self.name.startswith(
            "_"
        )
        if is_reserved or "=" in self.name:
            raise ValueError("a name cannot be time or noisy_event, start with _ or contain =")
        has_bounds = (self.min, self.max, self.step) != (None, None, None)
        if bool(self.levels) + bool(self.edges) + has_bounds > 1:
            raise ValueError("give either levels, or edges, or min, max and step")
        _require_distinct(self.categories or (), "levels")
        if self.lower_bound >= self.upper_bound:
            raise ValueError("min must be below max")
        return self

    @property
    def lower_bound(self) -> float:
        if self.edges:
            return self.edges[0]
        return -limits.MAGNITUDE if self.min is None else self.min

    @property
    def upper_bound(self) -> float:
        if self.edges:
            return self.edges[-1]
        return limits.MAGNITUDE if self.max is None else self.max

    @property
    def categories(self) -> list[str] | None:
        """The groups that an analyst sees: the levels or the ranges, then any for the missing."""
        names = self.levels
        if self.edges:
            names = [f"{low:.15g} to <{high:.15g}" for low, high in pairwise(self.edges)]
            names[-1] = names[-1].replace("<", "")
        return [*names, MISSING] if names and self.missing else names

    def find_category_indices(self, values: Floats) -> Ints:
        """Return each value's index in `categories`. Levels are indices, and missing is NaN."""
        indices = np.searchsorted(self.edges[1:-1], values, side="right") if self.edges else values
        return np.where(np.isnan(values), len(self.categories or ()) - 1, indices).astype(np.int64)

    def round_values(self, values: Floats) -> Floats:
        """Round in-range `values` to `step`, as they are released. NaN stays NaN."""
        if self.step is None:
            return values + 0.0
        return round_nearest(values, self.step).clip(self.lower_bound, self.upper_bound)


class Trustee(RequestModel):
    """A party that adds noise to a pooled study's sums."""

    name: Label
    public_key: Annotated[str, AfterValidator(_validate_public_key)] = Field(
        description="An ML-KEM-768 key and then an X25519 key, in base64."
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_fingerprint(cls, value: object) -> object:
        """Accept a trustee's whole JSON file. Sites must not get a fingerprint from the server."""
        if not isinstance(value, dict):
            return value
        return {name: item for name, item in value.items() if name != "fingerprint"}


class StudyDefinition(RequestModel):
    """Immutable once the study is created."""

    name: StudyName
    alpha: Alpha
    time_unit: TimeUnit
    mechanism: MechanismName = Field(
        default="records",
        description="A row for each patient, a noisy life table for each site, or masked tables"
        " with noise on their sum.",
    )
    trustees: Annotated[list[Trustee], Field(min_length=1, max_length=limits.TRUSTEES)] | None = (
        Field(default=None, description="Those who add the noise, in a pooled study.")
    )
    intervals: Intervals | None = Field(
        default=None,
        description="The ends of a table's time intervals. The first starts at 0, and each"
        " includes its end.",
    )
    censoring_rule: Literal["proportional", "nearest"] | None = Field(
        default_factory=lambda fields: "proportional" if fields.get("intervals") else None,
        description="The edge at which a table counts a censoring within an interval: the end with"
        " probability equal to the fraction observed, or the nearest. Null in a record study.",
    )
    causes: Causes | None = Field(default=None, description="Competing causes of the event.")
    late_entry: bool = Field(default=False, description="Each record says when its risk began.")
    covariates: Annotated[list[Covariate], Field(max_length=limits.COVARIATES)] = []
    time_step: Step = Field(
        default_factory=_get_default_time_step,
        description="Times are rounded up to this, and entries down. The default suits the unit.",
    )
    min_alpha: Alpha = Field(
        default_factory=lambda fields: max(fields.get("alpha", 0) / 2, MIN_ALPHA),
        description="The smallest α that a site may choose. The default is half of alpha.",
    )
    min_at_risk: Count = Field(default=10, description="A curve ends where fewer remain.")
    min_release: Count = Field(
        default_factory=lambda fields: _get_mechanism(fields).default_min_release,
        description="The fewest patients in a release: 10 by default, and 1 in a pooled study.",
    )

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        names = [covariate.name for covariate in self.covariates]
        _require_distinct(names, "covariate names")
        _require_distinct([*(self.causes or ()), "censored"], "the causes and censored")
        if self.min_alpha > self.alpha:
            raise ValueError("min_alpha cannot be above alpha")
        if self.late_entry and "entry" in map(normalize_name, names):
            raise ValueError("with late entry, no covariate can be named entry")
        self.get_mechanism().validate_definition(self)
        self._validate_trustees()
        return self

    def _validate_trustees(self) -> None:
        trustees, has_rounds = self.trustees or [], self.get_capabilities().rounds
        if has_rounds and not trustees:
            raise ValueError("a pooled study needs trustees: each runs `privsurv trustee init`")
        if trustees and not has_rounds:
            raise ValueError("only a pooled study has trustees: choose the mechanism pooled")
        _require_distinct(self.trustee_names, "trustees' names")
        if len({trustee.public_key for trustee in trustees}) < len(trustees):
            raise ValueError("two trustees have the same public_key: each needs its own key")

    @property
    def trustee_names(self) -> list[str]:
        return [trustee.name for trustee in self.trustees or ()]

    @property
    def source_column(self) -> str:
        """The name by which a query selects or groups the sources of the data."""
        return ROUND if self.get_capabilities().rounds else SITE

    @property
    def max_time(self) -> float:
        return MAX_STEPS * self.time_step

    @property
    def cause_count(self) -> int:
        return len(self.causes) if self.causes else 1

    @property
    def cell_count(self) -> int:
        """The number of combinations of the covariates' categories."""
        return math.prod(len(c.categories) for c in self.covariates if c.categories)

    @property
    def table_length(self) -> int:
        """Each cell counts events by cause and interval, and censorings by edge."""
        return self.cell_count * ((self.cause_count + 1) * len(self.intervals or ()) + 1)

    def get_mechanism(self) -> Mechanism:
        return MECHANISMS[self.mechanism]

    def get_capabilities(self) -> Capabilities:
        return self.get_mechanism().get_capabilities(self)

    def create_noise_model(self, alpha: float) -> NoiseModel:
        return self.get_mechanism().create_noise_model(self, alpha)

    def describe_design(self) -> list[str]:
        """State what the definition protects and costs, for review before it is created."""
        noise = f"At α = {self.alpha:g}, {self.create_noise_model(self.alpha).describe()}."
        if self.alpha > limits.DEFAULT_MAX_ALPHA:
            noise += (
                f" That is above {limits.DEFAULT_MAX_ALPHA:g}, the most that a hospital's software"
                " spends on a patient unless the hospital raises its cap."
            )
        mechanism = self.get_mechanism()
        return [mechanism.describe_protection(self), noise, *mechanism.describe_precision(self)]


def _fill_stored_defaults(value: object) -> object:
    """A table's definition that was stored without `censoring_rule` used the nearest edge."""
    if isinstance(value, dict) and value.get("intervals"):
        return {"censoring_rule": "nearest"} | value
    return value


# For every definition that is read back from a database, a ledger or a server.
StoredDefinition = Annotated[StudyDefinition, BeforeValidator(_fill_stored_defaults)]


class StudyInfo(StudyDefinition):
    """A study as the server describes it. Fields from a newer server are in `model_extra`."""

    model_config = ConfigDict(extra="allow")

    id: UUID
    records: int = Field(
        description="Patients; for a site's token, that site's. In a table study, an estimate"
        " from noisy counts. In a pooled study, 0 for a site or a trustee."
    )
    releases: int = Field(
        description="Releases in use; for a site's token, that site's. In a pooled study, complete"
        " rounds."
    )
    revision: UUID = Field(description="Changes with each release and withdrawal.")
    closed: bool
    paused: bool = Field(
        default=False, description="True from a restore until the admin resumes the study."
    )
    capabilities: Capabilities
    created_at: datetime

    _fill_defaults = model_validator(mode="before")(_fill_stored_defaults)


class Preview(BaseModel):
    definition: StudyDefinition = Field(description="With its defaults filled in.")
    notes: list[str] = Field(description="What it protects, and what it costs in precision.")
    comparison: list[str] = Field(default=[], description="What each kind of study would cost.")
