"""`privsurv.simulate` and `privsurv simulate`, as a statistician uses them."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib import pyplot
from pytest import approx

import privsurv
from privsurv._cli import main
from privsurv._simulation import SimulatedCohort, simulate_study
from privsurv._simulation.definition import define_study
from testing.cohorts import AGE_AND_SEX, create_cohort
from tests.support import COLUMNS

COHORT = create_cohort(600)
RECORDS = {"alpha": 1, "time_unit": "days", "covariates": AGE_AND_SEX}
TABLE = RECORDS | {"mechanism": "table", "intervals": [300, 700], "covariates": AGE_AND_SEX[1:]}
POOLED = TABLE | {"mechanism": "pooled", "trustees": 2}


def simulate_cohort(study, cohort=COHORT, **options):
    return privsurv.simulate(cohort, study=study, **{**COLUMNS, "seed": 1} | options)


@pytest.mark.parametrize("study", [RECORDS, TABLE, POOLED], ids=["records", "table", "pooled"])
def test_one_draw_answers_every_query_without_a_ledger(study, tmp_path):
    simulation = simulate_cohort(study)
    for queries in (simulation, simulation.reference):
        results = queries.curves(), queries.logrank("sex"), queries.cox("sex"), queries.summary()
        assert all("not private" in str(result).lower() for result in results)
    assert "Do not tune" in repr(simulation)
    assert simulation.cox("sex") == simulate_cohort(study).cox("sex")
    assert simulation.cox("sex").terms != simulate_cohort(study, seed=2).cox("sex").terms
    assert not list(tmp_path.iterdir())


def test_count_noise_has_one_vector_for_each_site_or_trustee():
    # The total sums 10 counts. Each noise vector adds 2a/(1 − a)² = 7.835 to each, at a = e^−0.5.
    cohort = SimulatedCohort(np.full(600, 700.0), np.zeros(600, int), {"sex": np.arange(600) % 2})
    rng = np.random.default_rng(0)
    for study, vector_count in ((TABLE, 5), (POOLED, 2)):
        snapshots = [simulate_study(define_study(study), cohort, rng, 5) for _ in range(300)]
        totals = [snapshot.select_all().patients for snapshot in snapshots]
        assert np.var(totals) == approx(10 * vector_count * 7.835, rel=0.25)


def test_sites_column_names_the_sites():
    cohort = COHORT.assign(centre=["north"] * 400 + ["south"] * 196 + [None] * 4)
    simulation = simulate_cohort(RECORDS, cohort, sites="centre")
    assert simulation.summary().sites == {"north": 400, "south": 196, "missing": 4}
    assert "1 site with fewer than 10 patients" in " ".join(repr(simulation).split())


def test_without_noise_evaluation_matches_the_reference():
    simulation = simulate_cohort(RECORDS | {"alpha": 30})
    table = simulation.evaluate("cox", draws=60, formula="age + sex").to_pandas()
    expected = simulation.reference.cox(formula="age + sex").terms
    assert list(table["reference"]) == approx([term.coefficient for term in expected])
    assert list(table["bias"]) == approx([0, 0], abs=1e-9)
    assert list(table["inflation"]) == approx([1, 1])
    assert list(table["interval_width"]) == approx([3.92 * term.se for term in expected], rel=0.05)
    assert list(table["power"]) == list(table["reference_power"])
    assert table["coverage"].between(0.85, 1).all()


def test_simulated_inflation_matches_real_submissions(server):
    """The real standard error's square estimates the variance that `evaluate` measures."""
    cohort, real_variances = create_cohort(2000), []
    for _ in range(4):
        driver = server.create_study(AGE_AND_SEX)
        driver.site.submit(cohort, **COLUMNS)
        real_variances.append(driver.analyst.cox("sex").terms[0].se ** 2)
    simulation = simulate_cohort(RECORDS, cohort)
    [row] = simulation.evaluate("cox", draws=150, covariates="sex").rows
    real_inflation = np.mean(real_variances) / simulation.reference.cox("sex").terms[0].se ** 2
    assert row.inflation == approx(real_inflation, rel=0.3)
    assert (row.interval_width / row.reference_interval_width) ** 2 == approx(
        real_inflation, rel=0.2
    )
    assert row.power < row.reference_power


def test_with_late_entry_the_reference_starts_where_the_noisy_curve_does():
    cohort = COHORT.assign(entered=COHORT["days"] // 3 + 1, days=COHORT["days"] + 2)
    simulation = simulate_cohort(RECORDS | {"late_entry": True}, cohort, entry="entered")
    [row] = simulation.evaluate("curves", draws=2, times=500).rows
    start = simulation.curves()[0].from_time
    assert start > simulation.reference.curves()[0].from_time
    assert row.reference == simulation.reference.curves(times=500, from_time=start)[0].survival[0]


def test_comparison_notes_a_mechanism_that_refuses_the_query():
    evaluation = simulate_cohort(TABLE).evaluate(
        "cox", draws=3, compare=True, covariates="sex", weighting="efficient"
    )
    assert [row.mechanism for row in evaluation.rows] == ["records"]
    assert "A pooled study gave no answer" in str(evaluation)
    assert [axes.get_xlabel() for axes in evaluation.plot().axes] == [
        "Inflation",
        "Bias",
        "Coverage",
        "Power",
    ]
    pyplot.close("all")


@pytest.mark.parametrize(
    ("study", "options", "message"),
    [
        (RECORDS, {"sites": 0}, "`sites` must be a whole number"),
        (RECORDS, {"sites": "centre"}, "no column"),
        (RECORDS, {"seed": -1}, "`seed` must be"),
        (RECORDS, {"dry_run": True}, "`dry_run` is not valid"),
        (POOLED | {"trustees": 9}, {}, "`trustees` must be from 1 to 5"),
        ({"alpha": 1}, {}, "`time_unit`"),
    ],
)
def test_invalid_arguments_are_refused(study, options, message):
    with pytest.raises(privsurv.InputError, match=message):
        simulate_cohort(study, **options)


def test_pooled_simulation_refuses_site():
    with pytest.raises(privsurv.InputError, match="keeps only the sum"):
        simulate_cohort(POOLED).curves(by="_site")


def test_missing_extra_is_named():
    script = (
        "import sys; sys.modules['scipy'] = None; from privsurv import *; simulate({}, study={})"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'needs the package scipy. Run pip install "privsurv[simulation]"' in process.stderr


def test_command_compares_three_kinds_with_causes(tmp_path):
    outcome = np.where(COHORT["died"], np.where(COHORT["mrn"] % 2, "grade >=3", "dead"), "none")
    COHORT.assign(outcome=outcome).to_csv(path := tmp_path / "cohort.csv", index=False)
    arguments = (
        "--time days --event outcome --censored-value none --alpha 1 --time-unit days --sites 20"
        " --covariate sex=F,M --intervals 300,700 --by sex --draws 3 --seed 1 --csv"
    )
    causes = ["--cause=toxicity >=3=grade >=3", "--cause=death=dead", "--of-cause=toxicity >=3"]
    result = CliRunner().invoke(
        main, ["simulate", str(path), *arguments.split(), *causes], catch_exceptions=False
    )
    assert result.exit_code == 0 and "not private" in result.stderr, result.stderr
    counts = pd.read_csv(io.StringIO(result.stdout)).value_counts(["quantity", "mechanism"])
    assert counts.to_dict() == {
        (quantity, mechanism): count
        for quantity, count in (("incidence", 4), ("log-rank p-value", 1))
        for mechanism in ("records", "table", "pooled")
    }
