"""Small inputs whose answers have a closed form."""

import itertools
import math

import numpy as np
import pytest
from lifelines import KaplanMeierFitter
from pytest import approx

from privsurv_shared.analyses.curves import CurveQuery
from privsurv_shared.study import StudyDefinition
from testing.snapshots import create_record_snapshot, query_snapshot


def test_three_noisy_patients_match_exact_fractions(server):
    # At α = ln 3, q = 1/4, so a noisy 1 counts as Z = 3/2 and a noisy 0 as −1/2.
    # dΛ(1) = (3/2)/3 = 1/2, dΛ(2) = (−1/2)/2 = −1/4, so Λ = 1/2, 1/4 and S = 1/2, 5/8.
    # The influences on Λ(1) are (3/2 − 1/2)/3, −1/6 and −1/6, so its variance is 1/6.
    trial = server.create_study(alpha=math.log(3), min_at_risk=2, min_release=1)
    trial.put([1, 2, 3], [1, 0, 0], math.log(3))
    raw = trial.get_curve(monotone=False)
    assert raw["cumulative_hazard"] == approx([1 / 2, 1 / 4])
    assert raw["survival"] == approx([1 / 2, 5 / 8])
    assert raw["cumulative_hazard_se"][0] == approx(math.sqrt(1 / 6))
    # The noise variance V is σ²/9 and then σ²·13/36, and the weights are dV/V^1.75. The two values
    # are pooled, and only the first is reported, because V exceeds 0.06 after it.
    first, second = 4 / 4**1.75, 9 / 13**1.75
    assert trial.get_curve()["survival"] == approx(
        [(first / 2 + second * 5 / 8) / (first + second)]
    )
    exponential = trial.get_curve(monotone=False, survival_form="exponential")
    assert exponential["survival"] == approx([math.exp(-1 / 2), math.exp(-1 / 4)])


def test_each_release_is_debiased_at_its_own_alpha(server):
    # Z = 3/2 at α = ln 3, and (1 − 1/3)/(1 − 2/3) = 2 at α = ln 2. Four patients are at risk.
    trial = server.create_study(alpha=math.log(3), min_at_risk=1, min_release=1)
    trial.put([1, 9], [1, 0], math.log(3))
    trial.put([1, 9], [1, 0], math.log(2))
    assert trial.get_curve(times=[1], monotone=False)["cumulative_hazard"] == approx(
        [(1.5 + 2) / 4]
    )


@pytest.mark.filterwarnings("ignore:It looks like your weights")
@pytest.mark.parametrize("at", [{}, {"x": 0.4}])
def test_the_mean_over_all_flip_patterns_is_the_non_private_curve(at):
    time = np.array([1.0, 2, 2, 3, 4, 4, 4, 5, 7, 8])
    died = np.array([1, 1, 0, 1, 0, 1, 1, 0, 1, 0], dtype=bool)
    x = np.linspace(0, 1, 10)[[3, 8, 1, 5, 0, 9, 4, 2, 7, 6]]
    weights = 1 - (x - 0.4) ** 2 if at else np.ones(10)
    study = StudyDefinition(
        name="s", alpha=0.7, time_unit="days", covariates=[{"name": "x"}], min_at_risk=1
    )
    query = CurveQuery(at=at, bandwidth=dict.fromkeys(at, 1.0), monotone=False)
    q, mean = 1 / (1 + math.exp(0.7)), 0
    for flips in itertools.product([False, True], repeat=10):
        [curve] = query_snapshot(
            create_record_snapshot(study, time, died ^ flips, {"x": x}), query
        )["curves"]
        probability = q ** sum(flips) * (1 - q) ** (10 - sum(flips))
        mean += probability * np.array([curve["cumulative_hazard"], curve["survival"]])

    times = np.unique(time)
    jumps = [weights[died & (time == t)].sum() / weights[time >= t].sum() for t in times]
    survival = KaplanMeierFitter().fit(time, died, weights=weights).predict(times)
    assert mean == approx(np.array([np.cumsum(jumps), survival]), abs=1e-12, rel=0)


def test_all_events(exact):
    assert exact("1, 2, 3").get_curve(times=[2, 3])["survival"] == approx([1 / 3, 0])


def test_no_events(exact):
    trial = exact("1+, 2+, 3+", arm=["a", "b", "a"])
    curve = trial.get_curve()
    assert curve["survival"] == approx([1, 1, 1])
    assert curve["median"]["estimate"] is None
    for response in trial.post("logrank", by="arm"), trial.post("cox", covariates=["arm"]):
        assert response.status_code == 422
        assert "nothing to estimate" in response.json()["detail"]


def test_time_zero_is_kept(exact):
    curve = exact("0, 0+, 2, 3+").get_curve(times=[0, 2])
    assert (curve["at_risk"], curve["survival"]) == ([4, 2], approx([0.75, 0.375]))


@pytest.mark.parametrize("size", [6, 10, 14, 22, 98])
def test_the_median_is_the_first_time_at_one_half(exact, size):
    trial = exact(", ".join(str(time) for time in range(1, size + 1)))
    assert trial.get_curve()["median"]["estimate"] == size / 2


def test_nothing_is_extrapolated(exact):
    trial = exact("1, 2+, 3, 4+")
    curve = trial.get_curve(times=[0.5, 4, 10], restricted_mean_to=4)
    assert curve["survival"] == [1, approx(0.375), None]
    assert curve["distribution"] == [0, approx(0.625), None]
    assert curve["restricted_mean"]["estimate"] == approx(2.875)
    assert curve["restricted_mean"]["se"] == approx(0.602728, abs=1e-6)
    assert trial.get_curve(restricted_mean_to=10)["restricted_mean"]["estimate"] is None


def test_differences_match_exact_fractions(exact):
    # a: S = 3/4, 1/2 at times 1, 2. b: S = 1, 3/4. Greenwood: S(1 − S)/4 for each.
    trial = exact("1, 2, 5+, 5+, 2, 5+, 5+, 5+", arm=[*"aaaabbbb"])
    query = {"by": "arm", "differences": True, "times": [1, 2, 6], "restricted_mean_to": 3}
    [difference] = trial.run_query("curves", **query)["differences"]
    assert (difference["at"], difference["reference"]) == ({"arm": "b"}, {"arm": "a"})
    assert difference["survival"] == [approx(1 / 4), approx(1 / 4), None]
    assert difference["survival_se"][:2] == approx([math.sqrt(3 / 64), math.sqrt(7 / 64)])
    assert difference["survival_upper"][0] == approx(1 / 4 + 1.959964 * math.sqrt(3 / 64))
    assert difference["restricted_mean"]["estimate"] == approx(2.75 - 2.25)


X = [1, 0, 1, 0, 1, 0]


def test_cox_on_six_patients(exact):
    [term] = exact("1, 2, 3, 4, 5, 6+", x=X).run_query("cox", covariates=["x"])["terms"]
    assert term["coefficient"] == approx(0.632052, abs=1e-6)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_cox_does_not_depend_on_a_covariates_unit(exact, scale):
    trial = exact("1, 2, 3, 4, 5, 6+", x=[scale * (2000 + x) for x in X])
    [term] = trial.run_query("cox", covariates=["x"])["terms"]
    assert term["coefficient"] * scale == approx(0.632052, abs=1e-6)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": X, "flat": [7] * 6}, "flat is constant"),
        ({"x": X, "mirror": [1 - x for x in X]}, "mirror is collinear"),
    ],
)
def test_inestimable_cox_term_is_named(exact, columns, message):
    response = exact("1, 2, 3, 4, 5, 6+", **columns).post("cox", covariates=list(columns))
    assert response.status_code == 422
    assert message in response.json()["detail"]
