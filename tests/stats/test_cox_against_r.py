"""Without noise, Cox regression on records matches R."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from privsurv_engine.stats.cox import likelihood
from tests.stats.hazards import COHORT, R, build_predictors, build_risk_set, fit_cox

TIMES = np.array(R["times"])
PATIENT = pd.DataFrame({"age": [70], "arm": [1], "site": [1]})
MODELS = {
    "plain": ({}, {}),
    "strata": ({"cause": 1}, {"strata": "site"}),
    "late_entry": ({"cause": 1, "late_entry": True}, {"strata": "site"}),
    "periods": ({}, {"strata": "site", "split_at": [15]}),
    "fine_gray": ({"cause": 1}, {"subdistribution": True}),
    "fine_gray_strata": ({"cause": 1}, {"subdistribution": True, "strata": "site"}),
}
SINGLE_PERIOD_MODELS = ["plain", "strata", "late_entry"]


def fit_named_model(name):
    risk_set_options, options = MODELS[name]
    sorted_data = build_risk_set(COHORT, **risk_set_options)
    return fit_cox(sorted_data, **options), sorted_data[1], options.get("strata")


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_coefficients_and_covariance_match_r(name, is_chunked, monkeypatch):
    if is_chunked:
        monkeypatch.setattr(likelihood, "_CHUNK_SIZE", 64)
    fitted, *_ = fit_named_model(name)
    assert fitted.coefficients == approx(R[name]["coefficients"], rel=1e-7)
    assert fitted.covariance == approx(np.array(R[name]["covariance"]), rel=1e-6)
    assert not fitted.weak.any()
    assert fitted.variance_inflation == approx(1)


@pytest.mark.parametrize("name", [*SINGLE_PERIOD_MODELS, "fine_gray"])
def test_predicted_survival_matches_r(name):
    fitted, _, strata = fit_named_model(name)
    curve = fitted.predict_survival(build_predictors(PATIENT, ["age", "arm"], strata), TIMES)
    assert curve.estimate == approx(R[name]["predicted"]["survival"], rel=1e-7)
    assert curve.se == approx(R[name]["predicted"]["se"], rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("name", SINGLE_PERIOD_MODELS)
def test_standardized_survival_matches_r(name):
    fitted, frame, strata = fit_named_model(name)
    curve = fitted.standardize_survival(
        build_predictors(frame.assign(arm=1), ["age", "arm"], strata), TIMES
    )
    assert curve.estimate == approx(R[name]["standardized"], rel=1e-7)


@pytest.mark.parametrize("name", SINGLE_PERIOD_MODELS)
def test_concordance_matches_r(name):
    assert fit_named_model(name)[0].compute_concordance() == approx(
        R[name]["concordance"], rel=1e-7
    )


@pytest.mark.parametrize("name", SINGLE_PERIOD_MODELS)
def test_proportional_hazards_decisions_match_r(name):
    tests = fit_named_model(name)[0].check_proportional_hazards([[0], [1], [0, 1]])
    assert [test.df for test in tests] == [1, 1, 2]
    assert [test.p_value < 0.05 for test in tests] == [p < 0.05 for p in R[name]["drift"]]
