"""The rounding and record layout that a real client applies, for arrays in memory."""

from collections.abc import Mapping

import numpy as np

from privsurv._accounting.patients import make_records
from privsurv_engine import Aggregate
from privsurv_shared import Floats, Ints
from privsurv_shared.rounding import round_down, round_up
from privsurv_shared.study import StudyDefinition


def round_covariates(study: StudyDefinition, covariates: Mapping[str, Floats]) -> list[Floats]:
    """Return the study's covariates in its order, each rounded to its `step`."""
    return [c.round_values(np.asarray(covariates[c.name], float)) for c in study.covariates]


def encode_records(
    study: StudyDefinition,
    site: str,
    time: Floats,
    noisy_status: Ints,
    covariates: Mapping[str, Floats],
    entry: Floats | None,
) -> Aggregate:
    """Round and lay out one site's records. `entry` is used only in a study with late entry."""
    rounded_entry = None
    if study.late_entry:
        if entry is None:
            raise ValueError("`entry` is required, because the study has `late_entry`.")
        rounded_entry = round_down(entry, study.time_step)
    rounded_time = round_up(time, study.time_step)
    records = make_records(study, rounded_time, rounded_entry, round_covariates(study, covariates))
    records["noisy_event"] = noisy_status
    return Aggregate(site, records, study.alpha)
