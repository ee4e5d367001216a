"""Without noise, a table study's estimates match R."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from tests.tables.support import build_table_snapshot, query_route

EDGES = [100, 200, 300, 450, 700]


@pytest.fixture(scope="module")
def r_reference():
    script = Path(__file__).with_name("reference.R")
    return json.loads(subprocess.run(["Rscript", script], capture_output=True, check=True).stdout)


def build_lung_snapshot(r_reference, intervals):
    data = r_reference["lung"]
    codes = {"sex": data["sex"], "ecog": data["ecog"]}
    return build_table_snapshot(
        data["days"], data["died"], intervals, codes, sites=3, censoring_rule="nearest"
    )


def fit_coefficients(snapshot, **query):
    return [term["coefficient"] for term in query_route(snapshot, "cox", **query)["terms"]]


def test_one_interval_per_time_matches_kaplan_meier_and_log_rank(r_reference):
    snapshot = build_lung_snapshot(r_reference, np.unique(r_reference["lung"]["days"]))
    [curve] = query_route(snapshot, "curves")["curves"]
    assert curve["patients"] == 227
    assert curve["survival"][1:] == approx(r_reference["km"]["survival"], abs=1e-9)
    assert curve["survival_se"][1:] == approx(r_reference["km"]["se"], abs=1e-7)
    assert curve["cumulative_hazard"][1:] == approx(r_reference["km"]["hazard"], abs=1e-9)
    test = query_route(snapshot, "logrank", by="ecog", strata=["sex"])
    assert [test["statistic"]] == approx(r_reference["logrank"]["statistic"])
    assert [group["expected"] for group in test["groups"]] == approx(
        r_reference["logrank"]["expected"]
    )


def test_incidence_matches_aalen_johansen(r_reference):
    months, status = r_reference["mgus"]["months"], r_reference["mgus"]["status"]
    snapshot = build_table_snapshot(
        months, status, np.unique(months), causes=["progression", "death"]
    )
    [curve] = query_route(snapshot, "curves", cause="progression")["curves"]
    assert curve["incidence"][1:] == approx(r_reference["incidence"]["value"], abs=1e-9)
    assert curve["incidence_se"][1:] == approx(r_reference["incidence"]["se"], abs=1e-7)


def test_cox_matches_complementary_log_log_fit(r_reference):
    snapshot = build_lung_snapshot(r_reference, EDGES)
    assert fit_coefficients(snapshot, covariates=["sex", "ecog"]) == approx(
        r_reference["cox"], abs=1e-6
    )
    assert fit_coefficients(snapshot, formula="ecog + strata(sex)") == approx(
        r_reference["strata"], abs=1e-6
    )
    assert fit_coefficients(snapshot, formula="sex", split_at=[200]) == approx(
        r_reference["periods"], abs=1e-6
    )


def test_predictions_and_concordance_match_r(r_reference):
    query = {"predict": [{"sex": "1", "ecog": "2"}], "standardize": "sex", "concordance": True}
    answer = query_route(
        build_lung_snapshot(r_reference, EDGES), "cox", formula="sex + ecog", times=EDGES, **query
    )
    predicted, _, standardized = answer["curves"]
    assert predicted["survival"] == approx(r_reference["predicted"], abs=1e-6)
    assert standardized["survival"] == approx(r_reference["standardized"], abs=1e-6)
    c, expected = answer["concordance"], r_reference["concordance"]
    assert [c["estimate"]] == approx(expected["concordance"])
    assert [((c["upper"] - c["estimate"]) / 1.959964) ** 2] == approx(expected["var"], rel=1e-4)
