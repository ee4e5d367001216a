"""Table studies: each site sends one life table, with noise on every count."""

import math
from typing import TYPE_CHECKING, override

from privsurv_shared import limits
from privsurv_shared.mechanisms.base import Capabilities, Mechanism
from privsurv_shared.mechanisms.geometric_noise import GeometricNoise
from privsurv_shared.mechanisms.table_design import DEFAULT_SITE_COUNT, TableDesign
from privsurv_shared.wording import (
    EXAMPLE_EVENT_FRACTIONS,
    format_by_event_fraction,
    format_sample_size,
)

if TYPE_CHECKING:
    from privsurv_shared.study import StudyDefinition, TimeUnit

_TIME_STEP = 1e-6  # Individual times are never released, so a coarser step protects nothing.


class TableMechanism(Mechanism):
    noun = "table"

    @override
    def get_default_time_step(self, time_unit: TimeUnit) -> float:
        return _TIME_STEP

    @override
    def validate_definition(self, study: StudyDefinition) -> None:
        if not study.intervals:
            raise ValueError(f"a {self.noun} study needs intervals, such as 1, 2, 3, 5")
        if study.intervals[-1] > study.max_time:
            raise ValueError(f"intervals end by {study.max_time:g}: choose a longer time unit")
        if study.censoring_rule is None:
            raise ValueError("censoring_rule must be proportional or nearest: leave it out")
        if study.late_entry:
            raise ValueError("a table does not support late entry: choose the mechanism records")
        if numeric := [c.name for c in study.covariates if not c.categories]:
            raise ValueError(f"a table counts patients by group: give {numeric[0]} edges or levels")
        if study.table_length > limits.COUNTS_PER_TABLE:
            raise ValueError(
                f"this table would have {study.table_length:,} counts, and the limit is"
                f" {limits.COUNTS_PER_TABLE:,}: use fewer covariates, levels or intervals"
            )

    @override
    def get_capabilities(self, study: StudyDefinition) -> Capabilities:
        return Capabilities(
            patient_records=False,
            missing_covariates=False,
            release_updates=True,
            kernel_smoothing=False,
            dependent_censoring=False,
            subdistribution_hazard=False,
            efficient_weighting=False,
        )

    @override
    def get_min_protocol_version(self, study: StudyDefinition) -> int:
        return 2 if study.censoring_rule == "nearest" else 3

    @override
    def create_noise_model(self, study: StudyDefinition, alpha: float) -> GeometricNoise:
        return GeometricNoise(alpha)

    @override
    def describe_protection(self, study: StudyDefinition) -> str:
        return (
            f"Each site sends one table of {study.table_length:,} counts, and no rows. Each"
            " patient's time, status and covariates are private."
        )

    @override
    def describe_precision(self, study: StudyDefinition) -> list[str]:
        design = TableDesign.from_study(study, study.alpha, DEFAULT_SITE_COUNT)
        sample_sizes = format_by_event_fraction(
            format_sample_size(design.compute_break_even_size(fraction))
            for fraction in EXAMPLE_EVENT_FRACTIONS
        )
        return [
            f"With {DEFAULT_SITE_COUNT} sites, the table needs about this many patients in all:"
            f" {sample_sizes}. There the noise doubles a hazard ratio's variance, and with ten"
            " times as many it adds a tenth.",
            f"The need grows in step with the sites, the cells ({study.cell_count:,}) and the"
            f" intervals ({design.intervals:,}). `privsurv plan` compares other designs.",
            "Use shorter intervals where events are most frequent, since a table does not record"
            " the order of events within an interval.",
        ]

    @override
    def describe_release_precision(
        self, study: StudyDefinition, alpha: float, patient_count: int
    ) -> list[str]:
        design = TableDesign.from_study(study, alpha, tables=1)
        fraction = EXAMPLE_EVENT_FRACTIONS[1]
        noisy_margin = min(196 * design.compute_survival_se(patient_count, fraction), 100)
        exact_margin = 196 * math.sqrt(fraction * (1 - fraction) / patient_count)
        effective_sizes = format_by_event_fraction(
            format_sample_size(patient_count / design.compute_inflation(patient_count, example))
            for example in EXAMPLE_EVENT_FRACTIONS
        )
        return [
            f"From this table alone, a survival of {1 - fraction:.0%} would be known to within"
            f" {noisy_margin:.1f} percentage points (95% interval), against {exact_margin:.1f}"
            " without noise.",
            "For a hazard ratio, it is worth about this many patients without noise:"
            f" {effective_sizes}.",
        ]
