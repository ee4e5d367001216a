"""Pooled studies: sites upload masked life tables, and each trustee adds noise to their sum."""

from typing import TYPE_CHECKING, override

from privsurv_shared.mechanisms.base import Capabilities
from privsurv_shared.mechanisms.table import TableMechanism
from privsurv_shared.mechanisms.table_design import TableDesign
from privsurv_shared.wording import (
    EXAMPLE_EVENT_FRACTIONS,
    format_by_event_fraction,
    format_count,
    format_sample_size,
)

if TYPE_CHECKING:
    from privsurv_shared.study import StudyDefinition


class PooledMechanism(TableMechanism):
    """The table's layout and noise distribution are those of a table study."""

    noun = "pooled"
    default_min_release = 1

    @override
    def validate_definition(self, study: StudyDefinition) -> None:
        super().validate_definition(study)
        if study.min_release != 1:
            raise ValueError(
                "a pooled study has no min_release, since its noise does not depend on the"
                " number of patients or sites: leave it out"
            )

    @override
    def get_capabilities(self, study: StudyDefinition) -> Capabilities:
        return super().get_capabilities(study).model_copy(update={"rounds": True})

    @override
    def get_min_protocol_version(self, study: StudyDefinition) -> int:
        return 3

    @override
    def describe_protection(self, study: StudyDefinition) -> str:
        names = study.trustee_names
        trust = (
            "its only trustee is honest. A sole trustee who sees the results can subtract its own"
            " noise, and has the exact sum"
            if len(names) == 1
            else "one trustee that the site has pinned is honest. All of them together with the"
            " server could read a site's exact table"
        )
        return (
            f"Each site sends one masked table of {study.table_length:,} counts, and no rows. Noise"
            f" is added to the sum by {format_count(len(names), 'trustee')}: {', '.join(names)}."
            f" Each patient's time, status and covariates are private while {trust}."
        )

    @override
    def describe_precision(self, study: StudyDefinition) -> list[str]:
        return [
            self._describe_break_even_size(study, study.alpha),
            f"The need grows in step with the trustees, the rounds in use, the cells"
            f" ({study.cell_count:,}) and the intervals ({len(study.intervals or ()):,})."
            " `privsurv plan` compares other designs.",
        ]

    @override
    def describe_release_precision(
        self, study: StudyDefinition, alpha: float, patient_count: int
    ) -> list[str]:
        return [
            "This upload adds patients to the round, and no noise.",
            self._describe_break_even_size(study, alpha),
        ]

    def _describe_break_even_size(self, study: StudyDefinition, alpha: float) -> str:
        design = TableDesign.from_study(study, alpha, len(study.trustee_names))
        sample_sizes = format_by_event_fraction(
            format_sample_size(design.compute_break_even_size(fraction))
            for fraction in EXAMPLE_EVENT_FRACTIONS
        )
        return (
            "With any number of sites, a round needs about this many patients in all:"
            f" {sample_sizes}. At that size the noise doubles a hazard ratio's variance."
        )
