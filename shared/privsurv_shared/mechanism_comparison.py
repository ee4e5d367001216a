"""Compares the precision of the three kinds of study, before there are any data."""

import math

from privsurv_shared import limits
from privsurv_shared.mechanisms import MIN_ALPHA, RandomizedResponse
from privsurv_shared.mechanisms.table_design import TableDesign
from privsurv_shared.study import StudyDefinition
from privsurv_shared.wording import format_count

DEFAULT_TRUSTEE_COUNT = 2
DEFAULT_INTERVAL_COUNT = 8
_ASSUMED_RANGE_COUNT = 3  # For a numeric covariate without `edges`.
_ASSUMED_EVENT_FRACTION = 0.4
_EXAMPLE_SIZES = (1_000, 10_000)


def compute_alpha_per_cut(
    alpha: float, updates: int, max_alpha: float = limits.DEFAULT_MAX_ALPHA
) -> float:
    """Return the largest α up to `alpha` at which the first data cut and `updates` fit the cap."""
    return max(min(alpha, max_alpha / (updates + 1)), MIN_ALPHA) if updates else alpha


def describe_updates(
    alpha: float, updates: int, max_alpha: float = limits.DEFAULT_MAX_ALPHA
) -> list[str]:
    """State what later data cuts cost. There is no sentence if `updates` is 0."""
    if not updates:
        return []
    alpha_per_cut, total = compute_alpha_per_cut(alpha, updates, max_alpha), alpha * (updates + 1)
    cost = (
        f"Each data cut spends α again: with {format_count(updates, 'update')} at α = {alpha:g},"
        f" a patient spends {total:g}"
    )
    if alpha_per_cut == alpha:
        return [f"{cost}, and the cap is {max_alpha:g}."]
    return [
        f"{cost}, which is above the cap of {max_alpha:g}. These figures are for"
        f" α = {alpha_per_cut:.3g} at each cut."
    ]


def compare_mechanisms(study: StudyDefinition, sites: int, updates: int = 0) -> list[str]:
    """State what each kind of study would cost with the covariates and α of `study`."""
    alpha = compute_alpha_per_cut(study.alpha, updates)
    inflation = RandomizedResponse(alpha, study.cause_count).compute_variance_inflation(
        _ASSUMED_EVENT_FRACTION
    )
    sentences = [
        *describe_updates(study.alpha, updates),
        f"If {_ASSUMED_EVENT_FRACTION:.0%} of patients have the event, a record study multiplies a"
        f" hazard ratio's variance by {inflation:,.1f}, at any size and with any number of sites.",
    ]
    if study.late_entry:
        return [*sentences, "Table and pooled studies do not support late entry."]
    cells = math.prod(
        len(c.categories) if c.categories else _ASSUMED_RANGE_COUNT for c in study.covariates
    )
    intervals = len(study.intervals) if study.intervals else DEFAULT_INTERVAL_COUNT
    trustees = len(study.trustees) if study.trustees else DEFAULT_TRUSTEE_COUNT
    table, pooled = (
        TableDesign(alpha, noise_vector_count, cells, intervals, study.cause_count)
        for noise_vector_count in (sites, trustees)
    )
    if table.counts > limits.COUNTS_PER_TABLE:
        return [*sentences, "A table or pooled study cannot hold this many covariates or levels."]
    sentences += [
        f"A table study with {format_count(sites, 'site')} multiplies it by"
        f" {_format_inflations(table)}.",
        f"A pooled study with {format_count(trustees, 'trustee')} and any number of sites"
        f" multiplies it by {_format_inflations(pooled)}.",
    ]
    if not study.intervals:
        sentences.append(
            f"Those two assume {intervals} intervals and {format_count(cells, 'cell')}, with"
            f" {_ASSUMED_RANGE_COUNT} ranges for any numeric covariate."
        )
    return sentences


def _format_inflations(design: TableDesign) -> str:
    return " and ".join(
        f"{design.compute_inflation(size, _ASSUMED_EVENT_FRACTION):,.1f} at {size:,} patients"
        for size in _EXAMPLE_SIZES
    )
