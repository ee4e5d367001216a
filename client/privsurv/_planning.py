"""Sample size planning for a two-group comparison, with a recommendation of a mechanism."""

import math
from statistics import NormalDist

from pydantic import BaseModel, Field

from privsurv._errors import InputError
from privsurv._options import format_option
from privsurv._results.base import ResultRow, TabularResult
from privsurv_reports import TextTable
from privsurv_shared import limits
from privsurv_shared.mechanism_comparison import (
    DEFAULT_INTERVAL_COUNT,
    DEFAULT_TRUSTEE_COUNT,
    compute_alpha_per_cut,
    describe_updates,
)
from privsurv_shared.mechanisms import (
    MAX_ALPHA,
    MECHANISMS,
    MIN_ALPHA,
    MechanismName,
    RandomizedResponse,
)
from privsurv_shared.mechanisms.table_design import DEFAULT_SITE_COUNT, TableDesign

_TABULATED_ALPHAS = (0.25, 0.5, 1.0, 1.5, 2.0, 3.0)
_MAX_COUNT = 10**9  # Patients, sites or cells.
_EQUIVALENT_VARIANCE_RATIO = 1.1  # Up to this ratio, two variances count as equivalent.
_NORMAL = NormalDist()
_LARGE_EFFECT_NOTE = "Schoenfeld's formula is optimistic for an effect this large: add about 10%."
_STUDY_LABELS = {name: f"{mechanism.noun} study" for name, mechanism in MECHANISMS.items()}


class PlanRow(BaseModel):
    """The required sample sizes at one α, and the variance inflation at the plan's size."""

    alpha: float
    flipped: float
    patients: int | None
    inflation: float
    table_patients: int | None
    table_inflation: float
    pooled_patients: int | None
    pooled_inflation: float


class MechanismPlan(BaseModel):
    """The sample size, variance inflation and power of one mechanism at the plan's α."""

    mechanism: MechanismName
    patients: int | None = Field(description="Required to detect `hazard_ratio`, if given.")
    inflation: float = Field(description="The variance ratio at the given or required size.")
    power: float | None = Field(description="For the hazard ratio, with the patients given.")
    detectable_hazard_ratio: float | None = Field(description="With the patients given.")


class Plan(TabularResult):
    """The cost of privacy in a two-group comparison, by mechanism and by α."""

    patients: int | None = Field(description="Needed in a record study.")
    patients_without_privacy: int | None
    patients_available: int | None
    alpha: float
    alpha_per_cut: float = Field(description="`alpha`, or less if the updates exceed the cap.")
    max_alpha: float
    hazard_ratio: float | None
    event_fraction: float
    power: float
    significance: float
    sites: int
    trustees: int
    updates: int
    cells: int
    intervals: int
    causes: int
    mechanisms: list[MechanismPlan]
    recommended: MechanismName
    reason: str
    table: list[PlanRow]

    def _build_blocks(self) -> list[TextTable | str]:
        causes = f", {self.causes} causes" if self.causes > 1 else ""
        return [
            self._format_headline(),
            *describe_updates(self.alpha, self.updates, self.max_alpha),
            self._build_mechanism_table(),
            f"Recommended: a {_STUDY_LABELS[self.recommended]}. {self.reason}",
            f"The tables' figures are for {format_option('sites', self.sites)},"
            f" {format_option('trustees', self.trustees)},"
            f" {format_option('cells', self.cells)} and "
            f"{format_option('intervals', self.intervals)}{causes}. A cell is one combination of "
            "the covariates' levels. For many or continuous covariates, or late entry, use a "
            "record study.",
            *(
                [_LARGE_EFFECT_NOTE]
                if self.hazard_ratio and not 0.5 < self.hazard_ratio < 2
                else []
            ),
            self._build_alpha_table(),
        ]

    def _format_headline(self) -> str:
        assumptions = (
            f"two-sided level {self.significance:g}, {self.event_fraction:.0%} with the event"
        )
        if self.patients_available:
            return (
                f"{self.patients_available:,} patients in all, at α = {self.alpha_per_cut:.3g}"
                f" ({assumptions})."
            )
        return (
            f"{self.patients:,} patients in all, at α = {self.alpha_per_cut:.3g}, give"
            f" {self.power:.0%} power for a hazard ratio of {self.hazard_ratio:g} ({assumptions})"
            f" in a record study. Without privacy, {self.patients_without_privacy:,} would."
        )

    def _build_mechanism_table(self) -> TextTable:
        columns = {
            "patients needed": ("patients", ",d"),
            "× no privacy": ("inflation", ",.2f"),
            f"power for {self.hazard_ratio or 1:g}": ("power", ".0%"),
            f"hazard ratio at {self.power:.0%} power": ("detectable_hazard_ratio", ".3g"),
        }
        available_columns = {
            k: v for k, v in columns.items() if getattr(self.mechanisms[0], v[0]) is not None
        }
        rows = [
            [
                _STUDY_LABELS[m.mechanism],
                *(
                    format(getattr(m, f), format_spec)
                    for f, format_spec in available_columns.values()
                ),
            ]
            for m in self.mechanisms
        ]
        return TextTable(["", *available_columns], rows)

    def _build_alpha_table(self) -> TextTable:
        def format_cost(patients: int | None, inflation: float) -> str:
            return f"{inflation:,.2f}×" if patients is None else f"{patients:,}"

        rows = [
            [
                f"{row.alpha:.3g}",
                *([f"{row.alpha * (self.updates + 1):.3g}"] if self.updates else []),
                f"{row.flipped:.0%}",
                format_cost(row.patients, row.inflation),
                format_cost(row.table_patients, row.table_inflation),
                format_cost(row.pooled_patients, row.pooled_inflation),
            ]
            for row in self.table
        ]
        noiseless_cost = format_cost(self.patients_without_privacy, 1)
        title = "Patients needed" if self.hazard_ratio else "Variance against no privacy"
        header = [
            "α",
            *(["α over all cuts"] if self.updates else []),
            "statuses flipped",
            *(_STUDY_LABELS[result.mechanism] for result in self.mechanisms),
        ]
        no_privacy = ["no privacy", *([""] if self.updates else []), "0%"]
        no_privacy += [noiseless_cost] * len(self.mechanisms)
        return TextTable(header, [*rows, no_privacy], title=title)

    def _build_rows(self) -> list[ResultRow]:
        return [row.model_dump() for row in self.table]


def plan(
    *,
    alpha: float,
    event_fraction: float,
    hazard_ratio: float | None = None,
    patients: int | None = None,
    power: float = 0.8,
    significance: float = 0.05,
    group_share: float = 0.5,
    sites: int = DEFAULT_SITE_COUNT,
    cells: int = 4,
    intervals: int = DEFAULT_INTERVAL_COUNT,
    causes: int = 1,
    trustees: int = DEFAULT_TRUSTEE_COUNT,
    updates: int = 0,
    max_alpha: float = limits.DEFAULT_MAX_ALPHA,
) -> Plan:
    """Compare record, table and pooled studies, and recommend one. It needs no server.

    The sizes are Schoenfeld's for the log-rank test, times the variance that the noise adds.

    Args:
        alpha: The privacy parameter α.
        event_fraction: The fraction of patients with the event of interest during follow-up.
        hazard_ratio: The effect to detect. Give this, `patients`, or both.
        patients: The total patient count over all sites.
        power: The probability of detecting the effect.
        significance: The test's two-sided level.
        group_share: The fraction of patients in one of the two groups.
        sites: The number of sites, each of which sends one table.
        cells: The number of combinations of covariate levels in a table.
        intervals: The number of time intervals in a table.
        causes: The number of competing causes, or 1 for a single event type.
        trustees: The number of a pooled study's trustees, each of which adds noise.
        updates: The number of later data cuts of the same patients. Each spends α again.
        max_alpha: The cap on a patient's total α. With `updates`, α is lowered to fit it.
    """
    rules = {
        "alpha": (f"from {MIN_ALPHA:g} to {MAX_ALPHA:g}", MIN_ALPHA <= alpha <= MAX_ALPHA),
        "event_fraction": ("above 0 and at most 1", 1e-9 < event_fraction <= 1),
        "hazard_ratio": (
            "above 0 and not 1",
            hazard_ratio is None or (0 < hazard_ratio < math.inf and hazard_ratio != 1),
        ),
        "significance": ("between 0 and 1", 1e-15 < significance < 1),
        "power": ("between the significance level and 1", significance < power < 1),
        "group_share": ("between 0 and 1", 1e-9 < group_share < 1),
        "patients": _check_count(1 if patients is None else patients, _MAX_COUNT),
        "sites": _check_count(sites, _MAX_COUNT),
        "cells": _check_count(cells, _MAX_COUNT),
        "intervals": _check_count(intervals, limits.INTERVALS),
        "causes": _check_count(causes, limits.CAUSES),
        "trustees": _check_count(trustees, limits.TRUSTEES),
        "max_alpha": (f"at least {MIN_ALPHA:g}", MIN_ALPHA <= max_alpha < math.inf),
        "updates": (
            f"a whole number from 0 that leaves each data cut α = {MIN_ALPHA:g} within the cap",
            updates == 0 or (0 < updates <= max_alpha / MIN_ALPHA - 1 and updates % 1 == 0),
        ),
    }
    if violations := [
        f"{format_option(name)} must be {rule}"
        for name, (rule, is_valid) in rules.items()
        if not is_valid
    ]:
        raise InputError("; ".join(violations) + ".")
    if hazard_ratio is None and patients is None:
        raise InputError(
            f"Give {format_option('hazard_ratio')}, {format_option('patients')}, or both."
        )

    critical_value = _NORMAL.inv_cdf(1 - significance / 2)
    z = critical_value + _NORMAL.inv_cdf(power)
    information = group_share * (1 - group_share) * event_fraction  # Per patient, without noise.
    noiseless_size = (z / math.log(hazard_ratio)) ** 2 / information if hazard_ratio else 0.0

    def create_design(row_alpha: float, noise_vector_count: int) -> TableDesign:
        return TableDesign(row_alpha, noise_vector_count, cells, int(intervals), int(causes))

    def compute_cost(design: TableDesign) -> tuple[int | None, float]:
        """Return the required size, and the inflation at the given or required size."""
        size = design.compute_required_size(noiseless_size, event_fraction)
        return math.ceil(size) or None, design.compute_inflation(patients or size, event_fraction)

    def compute_row(row_alpha: float) -> PlanRow:
        records = RandomizedResponse(row_alpha, int(causes))
        inflation = records.compute_variance_inflation(event_fraction)
        table_patients, table_inflation = compute_cost(create_design(row_alpha, sites))
        pooled_patients, pooled_inflation = compute_cost(create_design(row_alpha, trustees))
        return PlanRow(
            alpha=row_alpha,
            flipped=records.flip_probability,
            patients=math.ceil(noiseless_size * inflation) or None,
            inflation=inflation,
            table_patients=table_patients,
            table_inflation=table_inflation,
            pooled_patients=pooled_patients,
            pooled_inflation=pooled_inflation,
        )

    def build_mechanism_plan(
        mechanism: MechanismName, required_size: int | None, inflation: float
    ) -> MechanismPlan:
        achieved_power = detectable_ratio = None
        if patients:
            standard_error = math.sqrt(inflation / (information * patients))
            detectable_ratio = math.exp(
                min(z * standard_error, 700) * (-1 if (hazard_ratio or 1) < 1 else 1)
            )
            achieved_power = hazard_ratio and _NORMAL.cdf(
                abs(math.log(hazard_ratio)) / standard_error - critical_value
            )
        return MechanismPlan(
            mechanism=mechanism,
            patients=required_size,
            inflation=inflation,
            power=achieved_power,
            detectable_hazard_ratio=detectable_ratio,
        )

    alpha_per_cut = compute_alpha_per_cut(alpha, updates, max_alpha)
    selected_row = compute_row(alpha_per_cut)
    recommended, reason = _recommend_mechanism(
        selected_row, create_design(alpha_per_cut, min(sites, trustees)), event_fraction
    )
    return Plan(
        patients=selected_row.patients,
        patients_without_privacy=math.ceil(noiseless_size) or None,
        patients_available=patients,
        alpha=alpha,
        alpha_per_cut=alpha_per_cut,
        max_alpha=max_alpha,
        hazard_ratio=hazard_ratio,
        event_fraction=event_fraction,
        power=power,
        significance=significance,
        sites=sites,
        trustees=trustees,
        updates=updates,
        cells=cells,
        intervals=intervals,
        causes=causes,
        mechanisms=[
            build_mechanism_plan("records", selected_row.patients, selected_row.inflation),
            build_mechanism_plan(
                "table", selected_row.table_patients, selected_row.table_inflation
            ),
            build_mechanism_plan(
                "pooled", selected_row.pooled_patients, selected_row.pooled_inflation
            ),
        ],
        recommended=recommended,
        reason=reason,
        table=[
            compute_row(row_alpha)
            for row_alpha in sorted({alpha, alpha_per_cut, *_TABULATED_ALPHAS})
        ],
    )


def _check_count(number: float, maximum: int) -> tuple[str, bool]:
    """Return the description of the valid range, and whether `number` is in it."""
    return f"a whole number from 1 to {maximum:,}", 1 <= number <= maximum and number == int(number)


def _recommend_mechanism(
    row: PlanRow, design: TableDesign, event_fraction: float
) -> tuple[MechanismName, str]:
    """Return a mechanism and the reason. `design` is the more precise of the two with tables.

    Tables protect more fields than records, so they win ties. A table study needs no trustees, so
    it wins a tie with a pooled one.
    """
    if design.counts > limits.COUNTS_PER_TABLE:
        return "records", (
            f"The table would have {design.counts:,} counts, and the limit is"
            f" {limits.COUNTS_PER_TABLE:,}."
        )
    if row.table_inflation <= _EQUIVALENT_VARIANCE_RATIO * min(row.inflation, row.pooled_inflation):
        comparison = "more" if row.table_inflation < row.inflation else "about as"
        return (
            "table",
            f"It is {comparison} precise {'than' if comparison == 'more' else 'as'} a record study"
            " here, keeps times and covariates private too, and needs no trustees.",
        )
    if row.pooled_inflation <= _EQUIVALENT_VARIANCE_RATIO * row.inflation:
        return "pooled", (
            "It keeps times and covariates private too, and its noise does not grow with the"
            " sites. Each site must trust one of the trustees."
        )
    break_even_size = design.compute_break_even_size(event_fraction) / (
        _EQUIVALENT_VARIANCE_RATIO * row.inflation - 1
    )
    return "records", (
        "It is more precise here, but sends each patient's time and covariates as they are."
        " A table or pooled study keeps those private, and is about as precise from"
        f" {math.ceil(break_even_size):,} patients, or with fewer cells or intervals."
    )
