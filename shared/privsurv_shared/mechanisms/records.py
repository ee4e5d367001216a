"""Record studies: one row for each patient, with a randomized status."""

from typing import TYPE_CHECKING, override

from privsurv_shared.mechanisms.base import Capabilities, Mechanism
from privsurv_shared.mechanisms.randomized_response import RandomizedResponse
from privsurv_shared.wording import EXAMPLE_EVENT_FRACTIONS, format_by_event_fraction

if TYPE_CHECKING:
    from privsurv_shared.study import StudyDefinition, TimeUnit

_DEFAULT_TIME_STEPS = {"hours": 1.0, "days": 1.0, "weeks": 0.1, "months": 0.01, "years": 0.001}


class RecordMechanism(Mechanism):
    noun = "record"

    @override
    def get_default_time_step(self, time_unit: TimeUnit) -> float:
        return _DEFAULT_TIME_STEPS[time_unit]

    @override
    def validate_definition(self, study: StudyDefinition) -> None:
        if (
            study.intervals
            or study.censoring_rule
            or any(c.edges or c.missing for c in study.covariates)
        ):
            raise ValueError(
                "intervals, edges and missing describe a table, as does censoring_rule: choose the"
                " mechanism table, or leave them out (a record study always takes missing values)"
            )

    @override
    def get_capabilities(self, study: StudyDefinition) -> Capabilities:
        return Capabilities(
            patient_records=True,
            missing_covariates=True,
            release_updates=False,
            kernel_smoothing=True,
            dependent_censoring=not study.late_entry,
            subdistribution_hazard=bool(study.causes) and not study.late_entry,
            efficient_weighting=True,
        )

    @override
    def get_min_protocol_version(self, study: StudyDefinition) -> int:
        return 2 if study.causes or study.late_entry else 1

    @override
    def create_noise_model(self, study: StudyDefinition, alpha: float) -> RandomizedResponse:
        return RandomizedResponse(alpha, study.cause_count)

    @override
    def describe_protection(self, study: StudyDefinition) -> str:
        return "Each patient's status is private. Their time and covariates are sent as they are."

    @override
    def describe_precision(self, study: StudyDefinition) -> list[str]:
        return [self._describe_inflation(study, study.alpha)]

    @override
    def describe_release_precision(
        self, study: StudyDefinition, alpha: float, patient_count: int
    ) -> list[str]:
        return [self._describe_inflation(study, alpha)]

    def _describe_inflation(self, study: StudyDefinition, alpha: float) -> str:
        noise = self.create_noise_model(study, alpha)
        factors = format_by_event_fraction(
            f"{noise.compute_variance_inflation(fraction):,.1f}"
            for fraction in EXAMPLE_EVENT_FRACTIONS
        )
        return f"At any size, the noise multiplies the patients needed by {factors}."
