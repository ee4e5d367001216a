"""The seeded simulation, against the mechanisms' distributions and a real submission."""

import numpy as np
import pytest
from pytest import approx

from privsurv._simulation import (
    SimulatedCohort,
    sample_noisy_counts,
    sample_noisy_status,
    simulate_study,
)
from privsurv_shared.analyses.cox import CoxQuery
from privsurv_shared.analyses.curves import CurveQuery
from testing.cohorts import create_cohort
from testing.snapshots import define_study, query_snapshot
from tests.support import COLUMNS

SEX = {"name": "sex", "levels": ["F", "M"]}
DEFINITIONS = {
    "records": {"covariates": [{"name": "age", "step": 5}, SEX], "time_step": 7},
    "table": {
        "mechanism": "table",
        "covariates": [{"name": "age", "edges": [40, 65, 90]}, SEX],
        "intervals": [200, 500, 1000],
        "censoring_rule": "nearest",
    },
}
EXPORT = create_cohort(600)
COHORT = SimulatedCohort(
    EXPORT["days"].to_numpy(float),
    EXPORT["died"].to_numpy(),
    {"age": EXPORT["age"].to_numpy(), "sex": (EXPORT["sex"] == "M").to_numpy()},
)
MODEL = CoxQuery(formula="age + sex")


def get_estimates(answer):
    return [term[field] for term in answer["terms"] for field in ("coefficient", "se")]


@pytest.mark.parametrize("cause_count", [1, 3])
def test_each_false_status_is_e_to_the_alpha_times_less_likely(cause_count):
    noisy = sample_noisy_status(np.ones(200_000, int), 1, np.random.default_rng(0), cause_count)
    weights = np.where(np.arange(cause_count + 1) == 1, np.e, 1)
    assert np.bincount(noisy) / len(noisy) == approx(weights / weights.sum(), abs=0.004)


def test_count_noise_is_two_sided_geometric():
    noise = sample_noisy_counts(np.full(200_000, 7), 1, np.random.default_rng(0)) - 7
    values, ratio = np.arange(-4, 5), np.exp(-0.5)
    expected = (1 - ratio) / (1 + ratio) * ratio ** np.abs(values)
    assert [np.mean(noise == value) for value in values] == approx(expected, abs=0.004)


@pytest.mark.parametrize("mechanism", DEFINITIONS)
def test_without_noise_the_simulation_equals_a_real_submission(server, mechanism):
    driver = server.create_study(alpha=50, **DEFINITIONS[mechanism])
    driver.site.submit(EXPORT, **COLUMNS, max_alpha=50)
    study = define_study(50, **DEFINITIONS[mechanism])
    snapshot = simulate_study(study, COHORT, np.random.default_rng(0), sites=3)
    expected = get_estimates(driver.run_query("cox", formula=MODEL.formula))
    assert get_estimates(query_snapshot(snapshot, MODEL)) == approx(expected, rel=1e-4)


@pytest.mark.parametrize("mechanism", DEFINITIONS)
def test_the_seed_determines_the_noise(mechanism):
    study = define_study(1, **DEFINITIONS[mechanism])
    snapshots = [simulate_study(study, COHORT, np.random.default_rng(s), 3) for s in (0, 0, 1)]
    first, repeated, other = (get_estimates(query_snapshot(s, MODEL)) for s in snapshots)
    assert first == repeated != other


@pytest.mark.parametrize(
    ("sites", "expected"), [(3, [200, 200, 200]), (np.repeat([0, 4], [450, 150]), [450, 150])]
)
def test_sites_are_a_count_or_an_index_for_each_patient(sites, expected):
    snapshot = simulate_study(define_study(1), COHORT, np.random.default_rng(0), sites)
    curves = query_snapshot(snapshot, CurveQuery(by="_site"))["curves"]
    assert [curve["patients"] for curve in curves] == expected


@pytest.mark.parametrize(
    ("fields", "sites", "message"),
    [
        ({}, 0, "`sites` must be at least 1"),
        ({}, np.zeros(5, int), "5 indices for 600 patients"),
        ({"late_entry": True}, 1, "`entry` is required"),
    ],
)
def test_invalid_arguments_are_refused(fields, sites, message):
    with pytest.raises(ValueError, match=message):
        simulate_study(define_study(1, **fields), COHORT, np.random.default_rng(0), sites)
