"""Smoothed curves of a simulated cohort whose conditional survival is known."""

import numpy as np
from scipy.stats import qmc

from privsurv_shared.analyses.curves import CurveQuery
from privsurv_shared.life_table import TableLayout
from testing.snapshots import define_study, query_snapshot
from testing.table_designs import check_bounds, create_summed_snapshot

NOISE_VECTOR_COUNT = 2
_AGE = {"name": "age", "edges": list(range(20, 95, 5))}


def define_age_study(alpha=1, covariate=_AGE, intervals=range(1, 6)):
    intervals = [*map(float, intervals)]
    return define_study(
        float(alpha), mechanism="table", intervals=intervals, covariates=[covariate]
    )


def compute_hazard(age):
    """A yearly hazard that is lowest at age 50."""
    return 0.05 * np.exp(((np.asarray(age) - 50) / 30) ** 2)


def measure_smoothed_curves(patient_count, bandwidth, ages, seeds):
    """Return the error of five-year survival, and whether its interval covers: (draws, ages)."""
    age, event, censoring, uniforms = qmc.Sobol(4, rng=0).random(2**17).T
    age = 20 + 70 * (0.5 + np.sin(np.arcsin(2 * age - 1) / 3))  # The quantiles of Beta(2, 2).
    time, end, study = -np.log1p(-event) / compute_hazard(age), 20 * censoring, define_age_study()
    counts = TableLayout(study).count_patients(np.minimum(time, end), time <= end, [age], uniforms)
    query = CurveQuery(at={"age": ages}, bandwidth={"age": bandwidth}, times=[5])
    rng, results = np.random.default_rng(seeds), []
    for _ in seeds:
        sample = rng.multinomial(patient_count, counts / counts.sum())
        snapshot = create_summed_snapshot(study, sample, NOISE_VECTOR_COUNT, rng)
        curves = query_snapshot(snapshot, query)["curves"]
        results.append(
            [[c[f"survival{end}"][0] for c in curves] for end in ("", "_lower", "_upper")]
        )
    (estimate, lower, upper), truth = np.swapaxes(results, 0, 1), np.exp(-5 * compute_hazard(ages))
    return estimate - truth, check_bounds(lower, upper, truth)
