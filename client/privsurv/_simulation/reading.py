"""Reads the true data for a simulation, with the reader that `submit` uses."""

from dataclasses import dataclass

import numpy as np

from privsurv._cohort import ReadOptions, ReadReport, read_cohort
from privsurv._cohort.options import parse_options
from privsurv._errors import InputError
from privsurv._options import format_option
from privsurv._simulation.definition import remove_rounding
from privsurv._simulation.study import SimulatedCohort
from privsurv._sources import read_table
from privsurv._sources.cells import format_cell, is_missing
from privsurv._status.reveal import reveal
from privsurv_shared import Ints
from privsurv_shared.study import MISSING, SITE, Covariate, StudyDefinition, normalize_name


@dataclass(frozen=True, repr=False)
class TrueData:
    cohort: SimulatedCohort
    site_indices: Ints  # For each patient, an index in `site_names`.
    site_names: list[str]
    read_report: ReadReport


def read_true_data(
    data: object, study: StudyDefinition, options: ReadOptions, sites: int | str
) -> TrueData:
    """`sites` is a count, for round-robin assignment, or the name of a column."""
    if not isinstance(sites, str) and not (hasattr(sites, "__index__") and sites >= 1):
        raise InputError(
            f"{format_option('sites')} must be a whole number from 1, or a column's name."
        )
    study = remove_rounding(study)
    if isinstance(sites, str):
        options = {**options, "columns": parse_options(options, study).columns | {SITE: sites}}
        site_covariate = Covariate.model_construct(name=SITE, levels=[MISSING], missing=True)
        study.covariates.append(site_covariate)
        site_covariate.levels = _list_site_names(data, study, options, sites)
    cohort = read_cohort(data, study, options)
    covariates = dict(cohort.covariates)
    if isinstance(sites, str):
        site_names = site_covariate.categories or []
        site_indices = site_covariate.find_category_indices(covariates.pop(SITE))
    else:
        site_names = [f"site {number}" for number in range(1, min(sites, len(cohort)) + 1)]
        site_indices = np.arange(len(cohort)) % len(site_names)
    status = reveal(cohort.status).astype(np.int64)
    return TrueData(
        SimulatedCohort(cohort.time, status, covariates, cohort.entry),
        site_indices,
        site_names,
        cohort.read_report,
    )


def _list_site_names(
    data: object, study: StudyDefinition, options: ReadOptions, column: str
) -> list[str]:
    request = parse_options(options, study).build_request(study)
    request.columns[column] = format_option("sites")
    cells = read_table(data, request).columns[column].values
    names = {
        normalize_name(name): name for c in cells if not is_missing(c) and (name := format_cell(c))
    }
    if not names:
        raise InputError(f"{format_option('sites')} names the column {column!r}, which is empty.")
    return sorted(names.values())
