"""Through REST, against R on noisy bits and against other libraries on true ones."""

import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter, NelsonAalenFitter
from lifelines.statistics import multivariate_logrank_test
from lifelines.utils import restricted_mean_survival_time
from pytest import approx
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight, survdiff

from tests.support import DATA

QUERIES = {
    "all": {},
    "sex=F": {"at": {"sex": "F"}},
    "age=60 h=10": {"at": {"age": 60}, "bandwidth": {"age": 10}},
    "age=42 h=12": {"at": {"age": 42}, "bandwidth": {"age": 12}},
    "age=70 h=15 marker=0 h=1.5 sex=M": {
        "at": {"age": 70, "marker": 0, "sex": "M"},
        "bandwidth": {"age": 15, "marker": 1.5},
    },
}


@pytest.mark.parametrize(("name", "expected"), [*pd.read_csv(DATA / "curves.csv").groupby("query")])
def test_curves_match_r(reference, name, expected):
    curve = reference.get_curve(**QUERIES[name], times=expected["time"].tolist(), monotone=False)
    for column in expected.columns[2:]:
        assert curve[column] == approx(expected[column].tolist(), abs=1e-9, rel=0)


def test_logrank_matches_r(reference):
    expected = pd.read_csv(DATA / "logrank.csv").iloc[0]
    answer = reference.run_query("logrank", by="sex")
    men = answer["groups"][1]
    actual = men["observed"] - men["expected"], answer["variance"][1][1]
    assert [*actual, answer["statistic"], answer["p_value"]] == approx(list(expected[1:]), rel=1e-9)


def test_cox_matches_r(reference):
    expected = pd.read_csv(DATA / "cox.csv")
    terms = pd.DataFrame(reference.run_query("cox", covariates=["age", "sex", "marker"])["terms"])
    pd.testing.assert_frame_equal(terms[expected.columns], expected, rtol=1e-8, atol=0)


def test_without_noise_curves_are_kaplan_meier_and_nelson_aalen(lung):
    trial, frame = lung
    curve = trial.get_curve(restricted_mean_to=730)
    survival = KaplanMeierFitter().fit(frame["time"], frame["status"])
    hazard = NelsonAalenFitter(nelson_aalen_smoothing=False).fit(frame["time"], frame["status"])
    assert curve["time"] == sorted(set(frame["time"]))
    assert curve["survival"] == approx(survival.predict(curve["time"]).tolist(), abs=1e-10)
    assert curve["cumulative_hazard"] == approx(hazard.predict(curve["time"]).tolist(), abs=1e-10)
    assert curve["at_risk"] == survival.event_table["at_risk"][curve["time"]].tolist()
    assert curve["restricted_mean"]["estimate"] == approx(
        restricted_mean_survival_time(survival, 730)
    )
    # R's survfit prints this median and interval for the same cohort.
    assert curve["median"] == {"estimate": 310, "lower": 285, "upper": 363}


def test_without_noise_errors_are_greenwoods(lung):
    trial, frame = lung
    expected_fit = SurvfuncRight(frame["time"], frame["status"])
    assert trial.get_curve(times=expected_fit.surv_times.tolist())["survival_se"] == approx(
        expected_fit.surv_prob_se
    )


@pytest.mark.parametrize(
    ("kernel", "shape"),
    [
        ("epanechnikov", lambda u: 0.75 * (1 - u**2)),
        ("biweight", lambda u: 15 / 16 * (1 - u**2) ** 2),
        ("triangular", lambda u: 1 - abs(u)),
        ("uniform", lambda u: 0.5 + 0 * u),
    ],
)
def test_without_noise_each_kernel_gives_a_weighted_kaplan_meier(lung, kernel, shape):
    trial, frame = lung
    u = (frame["age"] - 60) / 8
    in_window = frame.assign(w=shape(u))[u.abs() <= 1].query("w > 0")
    expected_fit = SurvfuncRight(
        in_window["time"], in_window["status"], freq_weights=in_window["w"].to_numpy()
    )
    query = {"at": {"age": 60}, "bandwidth": {"age": 8}, "kernel": kernel}
    curve = trial.get_curve(**query, times=expected_fit.surv_times.tolist())
    assert curve["survival"] == approx(expected_fit.surv_prob, abs=1e-10)
    assert curve["patients"] == len(in_window)


def test_without_noise_logrank_matches_other_libraries(lung):
    trial, frame = lung
    known = frame.dropna(subset="ecog")
    answer = trial.run_query("logrank", by="ecog")
    expected_fit = multivariate_logrank_test(known["time"], known["ecog"], known["status"])
    assert (answer["statistic"], answer["p_value"]) == approx(
        (expected_fit.test_statistic, expected_fit.p_value)
    )
    assert (answer["df"], answer["excluded"]) == (2, 1)

    columns = (known[name].to_numpy() for name in ("time", "status", "sex"))
    statistic, _ = survdiff(*columns, strata=known["ecog"].astype(int).to_numpy())
    assert trial.run_query("logrank", by="sex", strata=["ecog"])["statistic"] == approx(statistic)


@pytest.mark.parametrize("weighting", ["none", "efficient"])
def test_without_noise_cox_matches_statsmodels(lung, rossi, weighting):
    trial, frame = rossi
    terms = trial.run_query("cox", covariates=["fin", "age", "prio"], weighting=weighting)["terms"]
    expected_fit = PHReg(frame["week"], frame[["fin", "age", "prio"]], frame["arrest"]).fit()
    assert [term["coefficient"] for term in terms] == approx(expected_fit.params, abs=1e-8)

    trial, frame = lung
    known = frame.dropna(subset=["ecog", "loss"])
    x = np.column_stack([known["ecog"] == "1", known["ecog"] == "2", known["loss"]])
    answer = trial.run_query("cox", covariates=["ecog", "loss"], weighting=weighting)
    expected_fit = PHReg(known["time"], x, known["status"]).fit()
    assert [term["term"] for term in answer["terms"]] == ["ecog=1", "ecog=2", "loss"]
    assert [term["hazard_ratio"] for term in answer["terms"]] == approx(np.exp(expected_fit.params))
    assert answer["excluded"] == len(frame) - len(known)
