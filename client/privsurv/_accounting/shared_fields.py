"""Aligns two sets of records on the fields that their studies share, for comparison."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from privsurv._accounting.patients import Patients, get_step_in_days
from privsurv_shared import Floats, Ints
from privsurv_shared.rounding import round_nearest
from privsurv_shared.study import StudyDefinition, normalize_name

OPEN_STEP_FRACTION = 1 - 1e-7  # One step as a fraction, minus a tolerance for floating-point error.


@dataclass(frozen=True, repr=False)
class AlignedFields:
    time: Floats  # In whole steps of a grid common to both studies.
    covariates: Floats  # (covariate, patient), with NaN where missing.


@dataclass(frozen=True)
class _CovariateProjection:
    index: int
    step: float = 0
    level_codes: tuple[int | None, ...] = ()  # Empty if the levels need no recoding.

    def project_values(self, patients: Patients) -> Floats:
        values = patients.get_covariate(self.index)
        if self.level_codes:
            codes: Floats = np.array([*self.level_codes, None], float)
            levels: Ints = np.nan_to_num(values, nan=-1).astype(int)
            return codes[levels]
        return round_nearest(values, self.step) if self.step else values


@dataclass(frozen=True)
class Projection:
    """Maps one study's records to the fields that it shares with another. It is a cache key."""

    grid: float  # In days.
    covariates: tuple[_CovariateProjection, ...]

    def project_fields(self, patients: Patients) -> AlignedFields:
        # The lower bound of the time before it was rounded up.
        earliest = patients.get_days() - OPEN_STEP_FRACTION * patients.step_in_days
        covariates = np.empty((len(self.covariates), len(patients)))
        for row, covariate in zip(covariates, self.covariates, strict=True):
            row[:] = covariate.project_values(patients)
        return AlignedFields(np.ceil(earliest / self.grid), covariates)


def create_projections(
    ours: StudyDefinition, theirs: StudyDefinition
) -> tuple[Projection, Projection]:
    """Match covariates by name and levels by label, and round numbers to the coarser step."""
    steps = get_step_in_days(ours), get_step_in_days(theirs)
    grid = max(steps)
    if not math.isclose(*steps):
        grid = max(grid, 1)  # Different sub-day grids do not align, and most times are whole days.
    their_indices = {
        normalize_name(c.name): their_index for their_index, c in enumerate(theirs.covariates)
    }
    pairs = [
        _align_covariate(ours, our_index, theirs, their_index)
        for our_index, covariate in enumerate(ours.covariates)
        if (their_index := their_indices.get(normalize_name(covariate.name))) is not None
        and bool(covariate.levels) == bool(theirs.covariates[their_index].levels)
    ]
    first, second = (Projection(grid, tuple(pair[side] for pair in pairs)) for side in (0, 1))
    return first, second


def align_shared_fields(ours: Patients, theirs: Patients) -> tuple[AlignedFields, AlignedFields]:
    first, second = create_projections(ours.study, theirs.study)
    return first.project_fields(ours), second.project_fields(theirs)


def hash_records(columns: Floats) -> Ints:
    """Return a 64-bit hash of each patient's values. `columns` has shape (field, patient)."""
    hashes = np.zeros(columns.shape[1], np.uint64)
    for column in columns:
        values = np.fmin(column + 0.0, np.inf)  # One bit pattern for zero, and one for NaN.
        hashes = pd.util.hash_array(hashes + values.view(np.uint64) + np.uint64(1))
    return hashes


def _align_covariate(
    ours: StudyDefinition, our_index: int, theirs: StudyDefinition, their_index: int
) -> list[_CovariateProjection]:
    indices = our_index, their_index
    covariates = ours.covariates[our_index], theirs.covariates[their_index]
    labels = [[normalize_name(level) for level in c.levels or ()] for c in covariates]
    if labels[0] != labels[1]:  # A level that only one study has is treated as missing.
        common = {label: code for code, label in enumerate(labels[0]) if label in labels[1]}
        return [
            _CovariateProjection(index, level_codes=tuple(map(common.get, names)))
            for index, names in zip(indices, labels, strict=True)
        ]
    step = max(covariate.step or 0 for covariate in covariates)
    return [_CovariateProjection(index, step) for index in indices]
