"""Coverage of predictions, subgroups, splines and summaries, in simulated record and table studies.

A table study's curves and tests with competing causes are included. A refused query stops the run.
"""

import numpy as np
from scipy.interpolate import CubicSpline

from benchmarks.rates import check_coverage, is_rejected, measure_rates
from benchmarks.reporting import create_command
from privsurv._simulation import SimulatedCohort, simulate_study
from privsurv_shared.analyses.cox import CoxQuery
from privsurv_shared.analyses.curves import CurveQuery
from privsurv_shared.analyses.logrank import LogrankQuery
from privsurv_shared.analyses.summary import SummaryQuery
from testing.snapshots import define_study, define_table_study, query_snapshot

PATIENT_COUNT = 10_000
RX_EFFECT, SEX_EFFECT, SCALE, MAX_FOLLOW_UP = -0.4, 0.3, 1800, 2400
AGE_EFFECT = CubicSpline([40, 55, 75, 90], [0, -0.3, 0.2, 0.9], bc_type="natural")
AGES, TIMES = [45, 80], np.array([300, 1200])
CATEGORIES = [
    {"name": "rx", "levels": ["control", "new"]},
    {"name": "sex", "levels": ["F", "M"]},
    {"name": "region", "levels": ["a", "b", "c"]},  # It has no effect.
]
SPLINE = "ns(age, knots = c(55, 75), Boundary.knots = c(40, 90))"
DEFINITIONS = {
    "records": {"covariates": [*CATEGORIES, {"name": "age"}]},
    "table": {"covariates": CATEGORIES, "intervals": [*range(150, MAX_FOLLOW_UP + 1, 150)]},
}


def compute_survival(time, rx, sex, age_effect):
    return np.exp(-time / SCALE * np.exp(RX_EFFECT * rx + SEX_EFFECT * sex + age_effect))


def sample_cohort(has_age, rng):
    covariates = {c["name"]: rng.integers(len(c["levels"]), size=PATIENT_COUNT) for c in CATEGORIES}
    covariates["age"] = rng.uniform(40, 90, PATIENT_COUNT)
    age_effect = AGE_EFFECT(covariates["age"]) * has_age
    hazard = -np.log(compute_survival(1, covariates["rx"], covariates["sex"], age_effect))
    times = np.array([rng.uniform(0, MAX_FOLLOW_UP, PATIENT_COUNT), rng.exponential(1 / hazard)])
    return SimulatedCohort(times.min(axis=0), times.argmin(axis=0), covariates)


def check_model(study, rng):
    has_age = "age" in [covariate.name for covariate in study.covariates]
    cohort = sample_cohort(has_age, rng)
    snapshot = simulate_study(study, cohort, rng)
    query = CoxQuery(
        formula="rx + sex + region" + f" + {SPLINE}" * has_age,
        subgroups={"effect": "rx", "by": "region"},
        predict={"rx": "new", "sex": "M", "region": "b"} | ({"age": 60} if has_age else {}),
        standardize="rx",
        times=TIMES.tolist(),
    )
    fit = query_snapshot(snapshot, query)
    yield "size: joint Wald", is_rejected(fit["tests"][2])
    yield "size: interaction", is_rejected(fit["subgroups"][0], "interaction_p_value")
    for subgroup in fit["subgroups"]:
        yield "subgroup hazard ratio", check_coverage(subgroup, np.exp(RX_EFFECT), "hazard_ratio")

    prediction, *arms = fit["curves"]
    truth = compute_survival(TIMES, 1, 1, AGE_EFFECT(60) * has_age)
    yield "predicted survival", check_coverage(prediction, truth, "survival")
    age_effects = AGE_EFFECT(np.linspace(40.05, 89.95, 500))[:, None] * has_age
    for rx, curve in enumerate(arms):
        truth = np.mean([compute_survival(TIMES, rx, sex, age_effects) for sex in (0, 1)], (0, 1))
        yield "standardized survival", check_coverage(curve, truth, "survival")
    for spline in fit["splines"]:
        truth = np.exp(AGE_EFFECT(spline["values"]) - AGE_EFFECT(spline["reference"]))
        indices = [list(spline["values"]).index(age) for age in AGES]
        yield "spline", check_coverage(spline, truth, "hazard_ratio")[indices]

    summary = query_snapshot(snapshot, SummaryQuery())
    yield "median follow-up", check_coverage(summary["follow_up"], MAX_FOLLOW_UP / 2)
    yield "event count", check_coverage(summary["events"], cohort.status.sum())


def check_competing_table(alpha, rng):
    """Each of two causes has the hazard 0.05, times 1.5 in arm 1. Censoring is from 2 to 10."""
    study = define_table_study({"arm": 2, "stage": 3}, range(1, 9), alpha, causes=["a", "b"])
    hazards = np.array([0.1, 0.15])
    incidence, mean = -np.expm1(-4.5 * hazards) / 2, -np.expm1(-6 * hazards) / hazards
    arm, stage = rng.integers(2, size=PATIENT_COUNT), rng.integers(3, size=PATIENT_COUNT)
    times = np.array([rng.uniform(2, 10, PATIENT_COUNT), rng.exponential(1 / hazards[arm])])
    status = times.argmin(axis=0) * rng.integers(1, 3, PATIENT_COUNT)
    cohort = SimulatedCohort(times.min(axis=0), status, {"arm": arm, "stage": stage})
    snapshot = simulate_study(study, cohort, rng, sites=3)

    query = CurveQuery(by="arm", cause="a", times=[4.5], restricted_mean_to=6, differences=True)
    answer = query_snapshot(snapshot, query)
    curve, [difference] = answer["curves"][1], answer["differences"]
    yield "incidence", check_coverage(curve, incidence[1], "incidence")
    yield "incidence", check_coverage(difference, incidence[1] - incidence[0], "incidence")
    yield "median", check_coverage(curve["median"], np.log(2) / hazards[1])
    yield "restricted mean", check_coverage(curve["restricted_mean"], mean[1])
    yield "restricted mean", check_coverage(difference["restricted_mean"], mean[1] - mean[0])
    [band] = query_snapshot(snapshot, CurveQuery(at={"arm": "1"}, bands=True))["curves"]
    truth = np.exp(-hazards[1] * band["time"])
    yield "simultaneous band", check_coverage(band, truth, "survival").all()
    fit = query_snapshot(snapshot, CoxQuery(formula="arm + strata(_site)", cause="a", split_at=[4]))
    yield "hazard ratio by period", check_coverage(fit["terms"][1], 1.5, "hazard_ratio")
    fit = query_snapshot(snapshot, CoxQuery(formula="arm * stage"))
    yield "size: proportional hazards", is_rejected(fit["proportional_hazards"][-1])
    test = query_snapshot(snapshot, LogrankQuery(by="stage", strata=["arm"], cause="b"))
    yield "size: cause-specific log-rank", is_rejected(test)


def check_draw(alpha, rng):
    for mechanism, fields in DEFINITIONS.items():
        for row, outcome in check_model(define_study(alpha, mechanism=mechanism, **fields), rng):
            yield row, mechanism, outcome
    for row, outcome in check_competing_table(alpha, rng):
        yield row, "table", outcome


def measure_summaries(seeds):
    return measure_rates(check_draw, seeds)


if __name__ == "__main__":
    create_command(measure_summaries, default_draws=2000)()
