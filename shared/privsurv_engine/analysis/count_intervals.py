"""95% intervals for the privacy noise in estimated counts and shares of the study's patients."""

import numpy as np

from privsurv_engine.analysis.answer_warnings import Json
from privsurv_engine.analysis.cohort_statistics import CohortStatistics
from privsurv_engine.stats.intervals import compute_normal_quantile
from privsurv_shared import Floats

_Z = compute_normal_quantile(0.95)


def format_count_interval(count: Floats | float, noise: Floats | float) -> Json:
    """`noise` is the variance of integer noise, so the margin is rounded up to an integer."""
    estimate, margin = np.maximum(count, 0.0), np.ceil(np.round(_Z * np.sqrt(noise), 2))
    lower = np.maximum(estimate - margin, 0)
    return {"estimate": estimate, "lower": lower, "upper": estimate + margin}


def format_patient_interval(cohort: CohortStatistics) -> Json | None:
    """Return None where patient counts are exact."""
    if (noise := cohort.patient_noise) is None:
        return None
    return format_count_interval(cohort.selection.patients, float(noise.sum()))


def format_event_interval(cohort: CohortStatistics, cause: int | None = None) -> Json:
    """The estimate is at most the estimated patients, and the upper bound at most theirs."""
    events, patients = cohort.count_events(cause), max(cohort.selection.patients, 0)
    estimate = min(max(events.estimate, 0), patients)
    if (patient_interval := format_patient_interval(cohort)) is None:
        margin = _Z * events.noise**0.5
        lower, upper = max(estimate - margin, 0), min(estimate + margin, patients)
    else:
        interval = format_count_interval(events.estimate, events.noise)
        lower = min(interval["lower"], patient_interval["lower"])
        upper = min(interval["upper"], patient_interval["upper"])
    return {"estimate": estimate, "lower": lower, "upper": upper}


def format_share_intervals(counts: Floats, noise: Floats) -> list[Json]:
    """Return each count's share of their sum, with Fieller's interval."""
    total = counts.sum()
    intervals = []
    for own, own_noise in zip(counts, noise, strict=True):
        other_noise = noise.sum() - own_noise
        estimate = float(np.clip(own / total, 0, 1)) if total > 0 else None
        lower, upper = 0.0, 1.0
        if len(counts) == 1:
            estimate = lower = 1.0
        elif estimate is not None and (quadratic := total**2 / _Z**2 - noise.sum()) > 0:
            linear = estimate * other_noise - (1 - estimate) * own_noise
            variance = (1 - estimate) ** 2 * own_noise + estimate**2 * other_noise
            root = np.sqrt(linear**2 + quadratic * variance)
            lower, upper = (estimate + (linear + np.array([-root, root])) / quadratic).clip(0, 1)
        intervals.append({"estimate": estimate, "lower": lower, "upper": upper})
    return intervals
