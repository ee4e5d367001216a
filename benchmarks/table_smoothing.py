"""Five-year survival at an age, smoothed over five-year ranges, with two noise vectors at α = 1.

Inflation is on rotterdam resampled to ten times its size, against the Kaplan-Meier estimate with
kernel weights at the ranges' midpoints, which isolates the noise, or at the exact ages. Coverage is
of a simulated cohort's true conditional survival.
"""

import numpy as np

from benchmarks.reporting import create_command
from privsurv._simulation import SimulatedCohort, simulate_study
from privsurv_shared.analyses.curves import CurveQuery
from testing.r_cohorts import load_r_cohort
from testing.snapshots import query_snapshot
from testing.table_smoothing import NOISE_VECTOR_COUNT, define_age_study, measure_smoothed_curves

AGES, BANDWIDTH, SCALE = [30, 45, 60, 75, 85], 8, 10


def measure_inflation(seeds):
    data = load_r_cohort("rotterdam").sort_values(["days", "died"], ascending=[True, False])
    time, age = data.days.to_numpy() / 365.25, data.age.to_numpy(float) + 0.5
    cohort = SimulatedCohort(time, data.died.to_numpy(), {"age": age.clip(max=90)})
    positions = np.array([age.clip(max=89) // 5 * 5 + 2.5, age])[:, None]
    kernel = (1 - ((positions - np.c_[AGES]) / BANDWIDTH) ** 2).clip(0)

    def estimate_survival(multiplicities):
        weights = kernel * multiplicities
        at_risk = weights[..., ::-1].cumsum(axis=-1)[..., ::-1].clip(1e-9)
        return np.prod(1 - weights / at_risk * (cohort.status * (time <= 5)), axis=-1)

    query = CurveQuery(at={"age": AGES}, bandwidth={"age": BANDWIDTH}, times=[5])
    study, rng, estimates = define_age_study(), np.random.default_rng(seeds), []
    for _ in seeds:
        rows = rng.integers(len(cohort), size=SCALE * len(cohort))
        snapshot = simulate_study(study, cohort.select_rows(rows), rng, NOISE_VECTOR_COUNT)
        private = [curve["survival"][0] for curve in query_snapshot(snapshot, query)["curves"]]
        exact = estimate_survival(np.bincount(rows, minlength=len(cohort)))
        estimates.append([[private, private], exact])
    private_error, exact_error = np.mean((np.array(estimates) - estimate_survival(1)) ** 2, axis=0)
    return private_error / exact_error


def measure_smoothing(seeds):
    def format_row(label, values, digits):
        return {"age": label} | {
            age: f"{v:.{digits}f}" for age, v in zip(AGES, values, strict=True)
        }

    for reference, values in zip(
        ["midpoints", "exact ages"], measure_inflation(seeds), strict=True
    ):
        yield format_row(f"inflation against {reference}, h = {BANDWIDTH}", values, 2)
    for patient_count, bandwidth in (3000, 12), (30_000, 8), (30_000, 12):
        _, covered = measure_smoothed_curves(patient_count, bandwidth, AGES, seeds)
        label = f"coverage, {patient_count:,} patients, h = {bandwidth}"
        yield format_row(label, 100 * np.nanmean(covered, axis=0), 1)


if __name__ == "__main__":
    create_command(measure_smoothing, default_draws=1000)()
