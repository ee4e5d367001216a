"""Coverage of a record study's 95% intervals and bands, on simulated cohorts of 10,000 and 800."""

from functools import cache

import numpy as np

from benchmarks.rates import check_coverage, measure_rates
from benchmarks.reporting import create_command
from privsurv._simulation import SimulatedCohort, simulate_study
from privsurv_shared.analyses.cox import CoxQuery
from privsurv_shared.analyses.curves import CurveQuery
from testing.cohorts import AGE_AND_SEX
from testing.scenarios import sample_frank_pairs
from testing.snapshots import define_study, query_snapshot

PATIENT_COUNT, SMALL_PATIENT_COUNT = 10_000, 800
AGE_EFFECT, SEX_EFFECT, SHAPE, SCALE = 0.03, 0.4, 1.2, 1500
AGES = [41, 65, 89]  # Of a range from 40 to 90.
TIMES, HORIZON = [365, 730, 1095], 1095
DAYS = np.arange(6001.0)
COMPETING_HAZARD = 1 / 3000  # Per day.
TAUS = [-0.5, 0.3, 0.8]


def compute_hazard_ratio(age, male):
    return np.exp(AGE_EFFECT * (age - 65) + SEX_EFFECT * male)


@cache
def compute_survival(age, sex):
    """Return true survival on each day, averaged over all ages if `age` is None."""
    ages = np.linspace(40.05, 89.95, 500) if age is None else np.array([age])
    ratios = compute_hazard_ratio(ages, float(sex == "M"))
    return np.exp(-np.outer((DAYS / SCALE) ** SHAPE, ratios)).mean(axis=1)


def compute_incidence(age, sex):
    """Return the event's true cumulative incidence under the competing hazard."""
    density = -np.diff(compute_survival(age, sex), prepend=1)
    return np.cumsum(density * np.exp(-COMPETING_HAZARD * (DAYS - 1)))


def sample_patients(rng, size=PATIENT_COUNT, tau=None):
    """Return covariates, event times and censoring times, which a Frank copula links if `tau`."""
    age, male = rng.uniform(40, 90, size), rng.integers(2, size=size)
    if tau is None:
        hazard, dropout = rng.exponential(size=size), rng.exponential(1 / (1 / 4500 + male / 7000))
        censoring_time = np.minimum(dropout, rng.uniform(1000, 5000, size))
    else:
        age = np.where(male, age, 65)  # So that the copula also holds for the women as a group.
        hazard, censoring_hazard = -np.log(sample_frank_pairs(rng, tau, size))
        censoring_time = 2500 * censoring_hazard
    event_time = SCALE * (hazard / compute_hazard_ratio(age, male)) ** (1 / SHAPE)
    return {"age": age, "sex": male}, event_time, censoring_time


def create_censored_cohort(covariates, event_time, censoring_time, entry=None):
    time = np.minimum(event_time, censoring_time)
    return SimulatedCohort(time, event_time <= censoring_time, covariates, entry)


def sample_competing_cohort(rng):
    covariates, event_time, censoring_time = sample_patients(rng)
    competing_time = rng.exponential(1 / COMPETING_HAZARD, PATIENT_COUNT)
    times = np.ceil([event_time, competing_time, censoring_time])  # Ties go to the first.
    return SimulatedCohort(times.min(axis=0), (times.argmin(axis=0) + 1) % 3, covariates)


def sample_truncated_cohort(rng):
    """Half of the population has a positive entry time, and is included only if still at risk."""
    patients = sample_patients(rng, 2 * PATIENT_COUNT)
    cohort = create_censored_cohort(*patients, rng.integers(-1000, 1000, 2 * PATIENT_COUNT).clip(0))
    return cohort.select_rows(np.flatnonzero(cohort.entry < cohort.time)[:PATIENT_COUNT])


def query_curves(snapshot, **fields):
    return query_snapshot(snapshot, CurveQuery(**fields))


def get_column(curve):
    return f"at age {curve['at']['age']:g}" if "age" in curve["at"] else "by group"


def check_times(row, curve, series, truth):
    """Yield an outcome for each of `TIMES` that the curve reaches."""
    is_reported = ~np.isnan(np.array(curve[series], float))
    for outcome in check_coverage(curve, truth[TIMES], series)[is_reported]:
        yield row, get_column(curve), outcome


def check_restricted_mean(row, curve, truth):
    if (mean := curve["restricted_mean"])["estimate"] is not None:
        yield row, get_column(curve), check_coverage(mean, truth[:HORIZON].sum())


def check_band(curve, series, truth, row="simultaneous bands"):
    truth = truth[curve["time"].astype(int)]
    is_outside = (truth < curve[f"{series}_lower"]) | (curve[f"{series}_upper"] < truth)
    return row, get_column(curve), not is_outside.any()


def check_survival(snapshot):
    summaries = {"times": TIMES, "quantiles": [0.25], "restricted_mean_to": HORIZON}
    for at in {}, {"age": AGES}:
        answer = query_curves(snapshot, at=at, by="sex", differences=True, **summaries)
        for curve in answer["curves"][1::2]:
            truth = compute_survival(curve["at"].get("age"), "M")
            yield from check_times("survival", curve, "survival", truth)
            yield from check_times("cumulative hazard", curve, "cumulative_hazard", -np.log(truth))
            yield from check_restricted_mean("restricted mean", curve, truth)
            for level, quantile in (0.5, curve["median"]), (0.75, *curve["quantiles"]):
                if quantile["lower"] is not None:  # A null upper bound is past the curve's end.
                    time, upper = np.argmax(truth <= level), quantile["upper"] or np.inf
                    yield "quantiles", get_column(curve), quantile["lower"] <= time <= upper
        for curve in query_curves(snapshot, at=at | {"sex": "M"}, bands=True)["curves"]:
            if curve["patients"]:
                truth = compute_survival(curve["at"].get("age"), "M")
                yield check_band(curve, "survival", truth)
                yield check_band(curve, "cumulative_hazard", -np.log(truth))
        for difference in answer["differences"]:
            age = difference["at"].get("age")
            truth = compute_survival(age, "M") - compute_survival(age, "F")
            yield from check_times("differences", difference, "survival", truth)
            yield from check_restricted_mean("differences", difference, truth)


def check_incidence(snapshot):
    for at in {}, {"age": 65}:
        query = {"at": at, "cause": "first"}
        answer = query_curves(snapshot, by="sex", differences=True, times=TIMES, **query)
        women, men = (compute_incidence(at.get("age"), sex) for sex in "FM")
        yield from check_times("incidence", answer["curves"][1], "incidence", men)
        yield from check_times("differences", answer["differences"][0], "incidence", men - women)
        [curve] = query_curves(snapshot, where={"sex": "M"}, bands=True, **query)["curves"]
        yield check_band(curve, "incidence", men)


def check_small_study(snapshot):
    """Check each curve at day 60, when few events have occurred, and at its last time."""
    patients = [{"sex": "M", "age": age} for age in AGES]
    queries = {"survival": CurveQuery(at={"sex": "M", "age": AGES})}
    queries["prediction"] = CoxQuery(formula="age + sex", predict=patients)
    for name, query in queries.items():
        for curve in query_snapshot(snapshot, query)["curves"]:
            days = np.array(curve["time"], int)
            if not len(days):
                continue
            truth = compute_survival(curve["at"]["age"], "M")[days]
            is_covered = check_coverage(curve, truth, "survival")
            for label, index in ("day 60", days.searchsorted(60)), ("last time", -1):
                yield f"800: {name}, {label}", get_column(curve), is_covered[index]
    for curve in query_curves(snapshot, at={"sex": "M", "age": AGES}, bands=True)["curves"]:
        if curve["patients"]:
            truth = compute_survival(curve["at"]["age"], "M")
            yield check_band(curve, "survival", truth, "800: bands")


def check_draw(alpha, rng):
    def simulate_cohort(cohort, **fields):
        return simulate_study(define_study(alpha, covariates=AGE_AND_SEX, **fields), cohort, rng)

    yield from check_survival(simulate_cohort(create_censored_cohort(*sample_patients(rng))))
    causes = ["first", "other"]
    yield from check_incidence(simulate_cohort(sample_competing_cohort(rng), causes=causes))
    snapshot = simulate_cohort(sample_truncated_cohort(rng), late_entry=True)
    for at in {"sex": "M"}, {"sex": "M", "age": 65}:
        [curve] = query_curves(snapshot, at=at, times=TIMES)["curves"]
        yield from check_times(
            "late entry", curve, "survival", compute_survival(at.get("age"), "M")
        )
    for tau in TAUS:
        snapshot = simulate_cohort(create_censored_cohort(*sample_patients(rng, tau=tau)))
        for at in {"sex": "F"}, {"sex": "M", "age": 65}:
            [curve] = query_curves(snapshot, at=at, dependence=tau, times=TIMES)["curves"]
            truth = compute_survival(65, at["sex"])
            yield from check_times("dependent censoring", curve, "survival", truth)
    small_cohort = create_censored_cohort(*sample_patients(rng, SMALL_PATIENT_COUNT))
    yield from check_small_study(simulate_cohort(small_cohort))


def measure_coverage(seeds):
    return measure_rates(check_draw, seeds)


if __name__ == "__main__":
    create_command(measure_coverage, default_draws=1000)()
