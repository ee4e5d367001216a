"""Coverage of Cox regression's 95% intervals and the size of 5% tests, in simulated record studies.

A refused query or a null bound counts as a failure.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from lifelines.utils import concordance_index

from benchmarks.rates import check_coverage, check_hazard_ratios, is_rejected, measure_rates
from benchmarks.reporting import create_command
from privsurv._simulation import SimulatedCohort, simulate_study
from privsurv_shared.analyses.cox import CoxQuery
from privsurv_shared.analyses.logrank import LogrankQuery
from testing.snapshots import define_study, try_query

PATIENT_COUNT = 10_000
EFFECTS = np.array([0.03, 0.4])  # Log hazard ratios for a year of age, and for sex = M.
LEVELS = {"sex": ["F", "M"], "arm": ["a", "b"], "region": ["a", "b", "c"]}
COVARIATES = [{"name": "age"}, *({"name": k, "levels": v} for k, v in LEVELS.items())]
CAUSES = ["relapse", "death"]
RELAPSE_PROBABILITY, RELAPSE_SCALE = 0.45, 900  # For a woman of 65, in the Fine-Gray model.
FINE_GRAY = {"cause": "relapse", "hazard": "subdistribution"}


def compute_hazard_ratio(covariates):
    return np.exp(np.column_stack([covariates["age"] - 65, covariates["sex"]]) @ EFFECTS)


def compute_incidence(time, hazard_ratio):
    return 1 - (1 + RELAPSE_PROBABILITY * np.expm1(-time / RELAPSE_SCALE)) ** hazard_ratio


def sample_cohort(sample_event_times, rng, size=PATIENT_COUNT):
    """Arm and region affect no event, but follow-up is much shorter in one arm."""
    covariates = {name: rng.integers(len(levels), size=size) for name, levels in LEVELS.items()}
    covariates["age"] = rng.uniform(40, 90, size)
    censoring_time = rng.uniform(0, np.where(covariates["arm"], 2000, 3650))
    times = np.vstack([censoring_time, sample_event_times(covariates, rng)])
    return SimulatedCohort(np.ceil(times.min(axis=0)), times.argmin(axis=0), covariates)


def sample_weibull_times(covariates, rng):
    return 1900 * rng.exponential(1 / compute_hazard_ratio(covariates)) ** (1 / 1.3)


def sample_cause_specific_times(covariates, rng):
    competing_time = rng.exponential(3000 * np.exp(0.5 * covariates["sex"]))
    return sample_weibull_times(covariates, rng), competing_time


def sample_fine_gray_times(covariates, rng):
    """The relapse time inverts `compute_incidence`."""
    hazard_ratio = compute_hazard_ratio(covariates)
    quantile = (1 - rng.random(len(hazard_ratio)) ** (1 / hazard_ratio)) / RELAPSE_PROBABILITY
    relapses = quantile < 1
    relapse_time = np.where(relapses, -RELAPSE_SCALE * np.log1p(-quantile * relapses), np.inf)
    return relapse_time, np.where(relapses, np.inf, sample_weibull_times(covariates, rng))


def sample_truncated_cohort(rng):
    cohort = sample_cohort(sample_weibull_times, rng, 3 * PATIENT_COUNT)
    cohort = replace(cohort, entry=np.floor(rng.uniform(-100, 900, len(cohort))).clip(0))
    return cohort.select_rows(np.flatnonzero(cohort.entry < cohort.time)[:PATIENT_COUNT])


@cache
def compute_true_concordance():
    cohort = sample_cohort(sample_weibull_times, np.random.default_rng(0), 400_000)
    risk = compute_hazard_ratio(cohort.covariates).round(2)
    return concordance_index(cohort.time, -risk, cohort.status)


def check_draw(alpha, rng):
    def simulate_cohort(cohort, **fields):
        return simulate_study(define_study(alpha, covariates=COVARIATES, **fields), cohort, rng)

    single_cause = simulate_cohort(sample_cohort(sample_weibull_times, rng))
    late_entry = simulate_cohort(sample_truncated_cohort(rng), late_entry=True)
    cause_specific, fine_gray = (
        simulate_cohort(sample_cohort(sampler, rng), causes=CAUSES)
        for sampler in (sample_cause_specific_times, sample_fine_gray_times)
    )
    models = {
        "default": (single_cause, {"concordance": True}),
        "efficient": (single_cause, {"weighting": "efficient"}),
        "strata, periods": (single_cause, {"formula": "age + sex + strata(arm)", "split_at": 700}),
        "late entry": (late_entry, {}),
        "cause-specific": (cause_specific, {"cause": "relapse"}),
        "Fine-Gray": (fine_gray, FINE_GRAY | {"predict": {"age": 65, "sex": "M"}, "times": 900}),
    }
    fits = {}
    for name, (snapshot, query) in models.items():
        fit = fits[name] = try_query(snapshot, CoxQuery(**{"formula": "age + sex"} | query))
        coefficients = np.tile(EFFECTS, 1 + ("split_at" in query))
        yield name, "hazard ratios", check_hazard_ratios(fit, coefficients).mean()
        tests = fit["proportional_hazards"] if fit else [None]
        yield name, "size: proportional hazards", np.mean([*map(is_rejected, tests)])

    for name in ("default", "late entry", "cause-specific", "Fine-Gray"):
        snapshot, query = models[name]
        event = {key: query[key] for key in FINE_GRAY if key in query}
        for groups in {"by": "arm"}, {"by": "region", "strata": "sex"}:
            test = try_query(snapshot, LogrankQuery(**groups, **event))
            yield name, "size: log-rank", is_rejected(test)

    concordance = fits["default"] and fits["default"]["concordance"]
    is_covered = bool(concordance) and check_coverage(concordance, compute_true_concordance())
    yield "default", "concordance", is_covered
    curve = fits["Fine-Gray"] and fits["Fine-Gray"]["curves"][0]
    truth = compute_incidence(900, np.exp(EFFECTS[1]))
    is_covered = bool(curve) and check_coverage(curve, truth, "incidence")[0]
    yield "Fine-Gray", "predicted incidence", is_covered


def measure_models(seeds):
    return measure_rates(check_draw, seeds)


if __name__ == "__main__":
    create_command(measure_models, default_draws=2000)()
