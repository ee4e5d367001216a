"""Causes and late entry in tests and regression, through the server."""

import numpy as np
import pytest
from pytest import approx
from statsmodels.duration.survfunc import survdiff

from tests.stats.hazards import COHORT, R
from tests.support import NO_NOISE

COVARIATES = [{"name": "age"}, {"name": "arm"}, {"name": "centre", "levels": ["a", "b", "c"]}]
FINE_GRAY = {"cause": "relapse", "hazard": "subdistribution"}


def upload_cohort(server, late_entry):
    trial = server.create_study(
        COVARIATES, causes=["relapse", "death"], late_entry=late_entry, **NO_NOISE
    )
    columns = COHORT[["age", "arm"] + ["entry"] * late_entry].to_dict("list")
    centre = ["abc"[site] for site in COHORT["site"]]
    assert trial.put(COHORT["time"], COHORT["status"], 30, centre=centre, **columns).is_success
    return trial


@pytest.fixture(scope="module")
def causes(server):
    return upload_cohort(server, False)


@pytest.fixture(scope="module")
def late(server):
    return upload_cohort(server, True)


def test_log_rank_tests_of_one_cause(causes):
    answer = causes.run_query("logrank", by="centre", strata="arm", cause="Death")
    assert (answer["cause"], answer["df"]) == ("death", 2)
    assert [group["expected"] for group in answer["groups"]] == approx(R["logrank"]["expected"])
    gray = causes.run_query("logrank", by="centre", **FINE_GRAY)
    scores = [group["observed"] - group["expected"] for group in gray["groups"]]
    assert scores == approx(R["gray"]["scores"])


def test_late_entry_applies_to_logrank_and_cox(late):
    answer = late.run_query("logrank", by="centre", strata=["arm"])
    assert answer["statistic"] == approx(R["logrank_late_entry"])
    terms = late.run_query("cox", formula="age + arm + strata(centre)", cause="relapse")["terms"]
    assert [term["coefficient"] for term in terms] == approx(R["late_entry"]["coefficients"])


def test_fine_and_gray(causes):
    terms = causes.run_query("cox", formula="age + arm", **FINE_GRAY)["terms"]
    assert [term["coefficient"] for term in terms] == approx(R["fine_gray"]["coefficients"])


@pytest.mark.parametrize(
    ("route", "query"), [("logrank", {"by": "arm"}), ("cox", {"formula": "age"})]
)
def test_unsupported_hazard_or_cause_is_refused(causes, late, reference, route, query):
    for trial, fields, message in [
        (late, FINE_GRAY, "without late entry"),
        (causes, {"hazard": "subdistribution"}, "relapse, death"),
        (causes, {"cause": "relaps"}, "Did you mean 'relapse'"),
        (reference, {"hazard": "subdistribution"}, "with competing causes"),
    ]:
        sex = {"by": "sex"} if trial is reference and route == "logrank" else {}
        response = trial.post(route, **query | fields | sex)
        assert response.status_code == 422
        assert message in response.json()["detail"]


@pytest.mark.parametrize(
    ("query", "message"),
    [({"split_at": 5000}, "no patient's time"), (FINE_GRAY | {"concordance": True}, "Concordance")],
)
def test_inestimable_model_option_is_refused(causes, query, message):
    assert message in causes.post("cox", formula="age", **query).json()["detail"]


def test_negative_event_estimate_is_clipped_to_zero(server):
    trial = server.create_study([{"name": "arm", "levels": ["a", "b"]}])
    noisy_statuses = np.arange(200) % 9 == 0  # Fewer than the noise alone would set.
    trial.put(range(1, 201), noisy_statuses, arm=["a", "b"] * 100)
    test = trial.run_query("logrank", by="arm")
    assert [(group["observed"], group["expected"]) for group in test["groups"]] == [(0, 0)] * 2
    assert test["p_value"] > 0.5
    [term] = trial.run_query("cox", formula="arm")["terms"]
    assert term["hazard_ratio_lower"] < 1e-3 < 1e3 < term["hazard_ratio_upper"]


def test_logrank_time_indices_do_not_overflow_int16(server):
    random, size = np.random.default_rng(0), 70_000
    time, died, sex = random.permutation(size) + 1, *random.integers(0, 2, (2, size))
    trial = server.create_study([{"name": "sex", "levels": ["F", "M"]}], alpha=30)
    trial.put(time, died, 30, sex=np.array(["F", "M"])[sex])
    assert trial.run_query("logrank", by="sex")["statistic"] == approx(survdiff(time, died, sex)[0])
