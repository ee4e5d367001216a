"""The interface of a mechanism: a kind of study, with its own releases and noise."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from pydantic import BaseModel, Field

from privsurv_shared.mechanisms.noise import NoiseModel

if TYPE_CHECKING:
    from privsurv_shared.study import StudyDefinition, TimeUnit


class Capabilities(BaseModel, frozen=True):
    """What a study supports. Only `rounds` has a default, so a mechanism states the others."""

    patient_records: bool = Field(
        description="Each patient's time and covariates are released without noise, so patient"
        " counts are exact. Otherwise only noisy counts by interval are released."
    )
    missing_covariates: bool = Field(description="Any covariate may be missing.")
    release_updates: bool = Field(description="A site may replace its releases with `--update`.")
    kernel_smoothing: bool = Field(description="Curves accept `method` and `kernel`.")
    dependent_censoring: bool = Field(description="Curves accept `dependence`.")
    subdistribution_hazard: bool = Field(description="Fine-Gray regression and Gray's test.")
    efficient_weighting: bool = Field(description="Cox regression accepts `weighting`.")
    rounds: bool = Field(
        default=False,
        description="Sites upload masked tables to rounds, and trustees add the noise. Queries"
        " have `_round` instead of `_site`.",
    )


class Mechanism(ABC):
    """What client, server and engine must agree on for one value of a study's `mechanism`."""

    noun: str  # As in "a record study".
    default_min_release = 10

    @abstractmethod
    def get_default_time_step(self, time_unit: TimeUnit) -> float: ...

    @abstractmethod
    def validate_definition(self, study: StudyDefinition) -> None:
        """Raise ValueError if `study` has a field that this mechanism cannot honour."""

    @abstractmethod
    def get_capabilities(self, study: StudyDefinition) -> Capabilities: ...

    @abstractmethod
    def get_min_protocol_version(self, study: StudyDefinition) -> int:
        """Return the earliest client protocol version that can submit to `study` safely."""

    @abstractmethod
    def create_noise_model(self, study: StudyDefinition, alpha: float) -> NoiseModel: ...

    @abstractmethod
    def describe_protection(self, study: StudyDefinition) -> str:
        """State which fields are private and what a site sends."""

    @abstractmethod
    def describe_precision(self, study: StudyDefinition) -> list[str]:
        """State what the noise costs in sample size, before there are any data."""

    @abstractmethod
    def describe_release_precision(
        self, study: StudyDefinition, alpha: float, patient_count: int
    ) -> list[str]:
        """State the precision of one site's release. It uses no status, so a dry run shows it."""
