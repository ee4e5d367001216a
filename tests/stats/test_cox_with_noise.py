"""With noise, Cox regression matches its formulas and keeps coverage for weak coefficients."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from statsmodels.duration.hazard_regression import PHReg

from privsurv._simulation import sample_noisy_status
from privsurv_engine.stats import logrank, subdistribution
from privsurv_engine.stats.cells import group_records
from privsurv_engine.stats.cox import model
from privsurv_engine.stats.regression import Predictors, compute_chi_square
from privsurv_engine.stats.risk_set import RiskSet
from privsurv_shared.cancellation import QueryCancelledError, cancel_when
from tests.stats.hazards import COHORT, build_predictors, build_risk_set, fit_cox, run_group_test

ALPHA = 3
NOISY = COHORT.assign(
    status=sample_noisy_status(COHORT["status"], ALPHA, np.random.default_rng(0), 2)
)


def debias_status(frame, status):
    q = 1 / (np.exp(ALPHA) + 2)
    return ((frame["status"].to_numpy() == status) - q) / (1 - 3 * q)


class DenseReference:
    """A direct implementation, with a row for each record j and a column for each exit i."""

    def __init__(self, frame, beta, late_entry=False, subdistribution=False):
        time, site = frame["time"].to_numpy(), frame["site"].to_numpy()
        self.time, self.site, self.z = time, site, debias_status(frame, 1)
        self.x = frame[["age", "arm"]].to_numpy(float)
        entered = frame["entry"].to_numpy()[:, None] * late_entry < time
        self.present = (time[:, None] >= time) & entered
        self.at_risk = self.present & (site[:, None] == site)
        self.risk = np.exp(self.x @ beta)
        weight = self.at_risk * self.risk[:, None]
        self.retained = np.zeros_like(weight)  # For each unit of Z for the other cause.
        if subdistribution:
            censored, censoring_survival = debias_status(frame, 0), np.ones(len(time))
            for u in np.unique(time)[:-1]:
                later = (time > u).sum()
                censoring_survival[time > u] *= later / (later + censored[time == u].sum())
            retained = (time[:, None] < time) & (site[:, None] == site)
            retained = retained * (self.risk / censoring_survival)[:, None] * censoring_survival
            self.retained = retained * (debias_status(frame, 2) @ retained > 0)
            weight += self.retained * debias_status(frame, 2)[:, None]
        self.risk_sum = weight.sum(axis=0)
        self.risk_fraction = weight / self.risk_sum
        self.deviation = self.x[:, None] - self.risk_fraction.T @ self.x
        self.exit_deviation = np.einsum("iip->ip", self.deviation)

    def compute_residuals(self, g=1):
        z = self.z * g
        return z[:, None] * self.exit_deviation - np.einsum(
            "ji,i,jip->jp", self.risk_fraction, z, self.deviation
        )

    def compute_information(self, g=1):
        return np.einsum(
            "ji,jip,jiq->pq", self.risk_fraction * self.z * g, self.deviation, self.deviation
        )

    def compute_influence(self):
        return self.compute_residuals() @ np.linalg.inv(self.compute_information())


def fit_noisy_cohort(late_entry=False, **options):
    sorted_data = build_risk_set(NOISY, ALPHA, cause=1, late_entry=late_entry)
    fitted = fit_cox(sorted_data, strata="site", **options)
    return (
        fitted,
        DenseReference(sorted_data[1], fitted.coefficients, late_entry, **options),
        sorted_data[1],
    )


@pytest.mark.parametrize("options", [{}, {"late_entry": True}, {"subdistribution": True}])
def test_score_sandwich_and_proportional_hazards_match_dense_reference(options):
    fitted, dense, _ = fit_noisy_cohort(**options)
    assert dense.compute_residuals().sum(axis=0) == approx(0, abs=1e-7)
    assert fitted.covariance == approx(dense.compute_influence().T @ dense.compute_influence())

    g = np.exp((dense.time[:, None] > dense.time) @ (-dense.z / dense.present.sum(axis=0)))
    interaction = dense.compute_residuals(
        g
    ) - dense.compute_influence() @ dense.compute_information(g)
    score, covariance = interaction.sum(axis=0), interaction.T @ interaction
    expected = [score[1] ** 2 / covariance[1, 1], score @ np.linalg.solve(covariance, score)]
    tests = fitted.check_proportional_hazards([[1], [0, 1]])
    assert [test.statistic for test in tests] == approx(expected)


@pytest.mark.parametrize("subdistribution", [False, True])
def test_standardized_curve_se_matches_dense_reference(subdistribution):
    fitted, dense, frame = fit_noisy_cohort(subdistribution=subdistribution)
    treated = frame.assign(arm=1)
    x = treated[["age", "arm"]].to_numpy(float)
    counted = (dense.site[:, None] == dense.site) & (dense.time <= 20)
    jumps = counted * np.exp(x @ fitted.coefficients)[:, None] / dense.risk_sum
    survival = np.exp(-jumps @ dense.z)

    baseline_gradients = survival @ jumps / len(x)  # For each exit's Z.
    gradient = (survival * (jumps @ dense.z)) @ x / len(x) - (baseline_gradients * dense.z) @ (
        dense.x - dense.exit_deviation
    )
    score_covariance = (baseline_gradients * dense.z * (dense.z - 1)) @ dense.exit_deviation
    variance = (baseline_gradients**2 @ dense.z**2) + (
        (dense.compute_influence() @ gradient) ** 2
    ).sum()
    variance += 2 * gradient @ np.linalg.solve(dense.compute_information(), score_covariance)
    variance += survival.var() / len(x)
    competing_z, competing_gradients = (
        debias_status(frame, 2),
        dense.retained @ (baseline_gradients * dense.z / dense.risk_sum),
    )
    variance += competing_gradients**2 @ (competing_z * (competing_z - 1)) - 2 * (
        competing_gradients * baseline_gradients
    ) @ (competing_z * dense.z)

    curve = fitted.standardize_survival(
        build_predictors(treated, ["age", "arm"], "site"), np.array([20.0])
    )
    assert (curve.estimate[0], curve.se[0]) == approx((survival.mean(), np.sqrt(variance)))


@pytest.mark.parametrize("split_at", [[], [15]])
def test_concordance_matches_pairwise_definition(split_at):
    sorted_data = build_risk_set(NOISY, ALPHA, cause=1, late_entry=True)
    fitted = fit_cox(sorted_data, strata="site", split_at=split_at)
    dense = DenseReference(sorted_data[1], np.zeros(2), late_entry=True)
    beta = fitted.coefficients.reshape(-1, 2)[np.searchsorted(split_at, dense.time)]
    score_difference = np.einsum("jip,ip->ji", dense.x - dense.x[:, None], beta)
    pairs = dense.at_risk * dense.z * (1 - (dense.time[:, None] == dense.time) * dense.z[:, None])
    np.fill_diagonal(pairs, 0)
    concordant = (np.sign(score_difference) + 1) / 2
    c = (pairs * concordant).sum() / pairs.sum()
    influence = pairs * (concordant - c) / pairs.sum()
    assert fitted.compute_concordance() == approx(
        (c, np.linalg.norm(influence.sum(0) + influence.sum(1)))
    )


@pytest.mark.parametrize("options", [{}, {"subdistribution": True, "split_at": [15]}])
def test_pilot_initialization_converges_to_same_root(monkeypatch, options):
    frame = COHORT.sample(40_000, replace=True, random_state=0)
    sorted_data = build_risk_set(frame, cause=1)
    direct = fit_cox(sorted_data, strata="site", **options)
    monkeypatch.setattr(model, "_LARGE_DESIGN_SIZE", 0)
    piloted = fit_cox(sorted_data, strata="site", **options)
    assert piloted.coefficients == approx(direct.coefficients, rel=1e-9)
    assert piloted.covariance == approx(direct.covariance, rel=2e-6)


def simulate_rare_level(rng, size=900, rare=25, ratio=0.25):
    level = np.arange(size) < rare
    frame = pd.DataFrame({"age": rng.normal(size=size), "rare": level, "common": ~level})
    event_time = rng.exponential(1000 / np.exp(0.5 * frame["age"]) / np.where(level, ratio, 1))
    censoring_time = rng.uniform(300, 1000, size)
    time = np.ceil(np.minimum(event_time, censoring_time)).astype(int)
    return frame.assign(time=time, status=event_time <= censoring_time)


def test_level_without_events_does_not_affect_other_coefficients():
    frame = simulate_rare_level(np.random.default_rng(0), ratio=1e-9)
    fitted = fit_cox(build_risk_set(frame, causes=1), ["age", "rare"])
    rest = frame[frame["common"]]
    [expected] = PHReg(rest["time"], rest[["age"]], rest["status"]).fit().params
    assert fitted.coefficients[0] == approx(expected, rel=1e-6)
    assert fitted.weak.tolist() == [False, True]
    assert 10 <= np.sqrt(fitted.covariance[1, 1]) < 30


def test_unidentified_reference_level_preserves_other_contrasts():
    rng = np.random.default_rng(1)
    frame = simulate_rare_level(rng)
    frame["status"] = (
        sample_noisy_status(frame["status"], 1, rng) & frame["common"]
    )  # Its ΣZ is −15.
    frame["b"] = frame["common"] & (np.arange(len(frame)) % 2 == 0)
    frame["c"] = frame["common"] & ~frame["b"]
    fitted = fit_cox(build_risk_set(frame, 1, causes=1), ["age", "b", "c"])
    assert fitted.weak.tolist() == [False, True, True]
    assert compute_chi_square(fitted.coefficients[1:2], fitted.covariance[1:2, 1:2]).p_value > 0.2

    without = fit_cox(build_risk_set(frame[frame["common"]], 1, causes=1), ["age", "c"])
    contrasts = np.array([[1, 0, 0], [0, -1, 1]])
    variances = np.diag(contrasts @ fitted.covariance @ contrasts.T)
    assert variances == approx(np.diag(without.covariance), rel=0.15)

    prediction = fitted.predict_survival(
        build_predictors(frame[:1], ["age", "b", "c"]), np.array([600.0])
    )
    assert prediction.estimate == approx(1, abs=1e-3)
    assert 0.05 < prediction.se[0] < 1


def test_rare_level_interval_has_valid_coverage():
    """The uninflated Wald interval covers about 88% here, and many draws have no root."""
    rng, is_covered = np.random.default_rng(2), []
    for _ in range(400):
        frame = simulate_rare_level(rng, ratio=0.1)
        frame["status"] = sample_noisy_status(frame["status"], 1, rng)
        fitted = fit_cox(build_risk_set(frame, 1, causes=1), ["age", "rare"])
        errors = np.abs(fitted.coefficients - [0.5, np.log(0.1)])
        is_covered.append(errors < 1.96 * np.sqrt(np.diag(fitted.covariance)))
    assert (np.mean(is_covered, axis=0) > 0.925).all()


def test_long_tailed_covariate_has_nominal_type_one_error():
    """Events are rare, so noise often raises those in the tail. Plain Wald tests reject 11%."""
    rng, rejected = np.random.default_rng(4), 0
    for _ in range(300):
        frame = pd.DataFrame({"time": rng.integers(1, 50, 3000)})
        frame["marker"] = rng.lognormal(size=len(frame))
        frame["status"] = sample_noisy_status(rng.random(len(frame)) < 0.08, 1, rng)
        fitted = fit_cox(build_risk_set(frame, 1, causes=1), ["marker"])
        rejected += compute_chi_square(fitted.coefficients, fitted.covariance).p_value < 0.05
    assert 0.025 < rejected / 300 < 0.075


def test_single_patient_level_has_large_variance():
    rng = np.random.default_rng(3)
    frame = simulate_rare_level(rng, rare=1)
    frame["status"] = sample_noisy_status(frame["status"], 1, rng) | frame["rare"]
    fitted = fit_cox(build_risk_set(frame, 1, causes=1), ["age", "rare"])
    assert fitted.covariance[1, 1] > 1


@pytest.mark.parametrize("seed", range(6))
def test_random_small_studies_give_finite_results(seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        size, alpha = rng.choice([4, 12, 60]), rng.choice([0.3, 1, 30])
        frame = pd.DataFrame(rng.integers(3, size=(size, 3)), columns=["arm", "site", "status"])
        frame["age"] = rng.lognormal(0, rng.choice([0.1, 3]), size)
        frame["time"] = rng.integers(rng.choice([2, 8, 1000]), size=size)
        frame["entry"] = np.floor(frame["time"] * rng.random(size))
        frame.loc[:1, "arm"] = [0, 1]
        kind, strata = rng.choice(["plain", "late", "fine_gray"]), rng.choice([None, "site"])
        sorted_data = build_risk_set(frame, alpha, cause=1, late_entry=kind == "late")
        test = run_group_test(
            subdistribution if kind == "fine_gray" else logrank, sorted_data, "arm", strata
        )
        assert np.isfinite([*test.expected, *test.variance.flat]).all()
        split_at = np.unique(frame["time"])[:-1][: rng.integers(2)]
        options = {"subdistribution": kind == "fine_gray", "efficient": rng.random() < 0.3}
        fitted = fit_cox(sorted_data, strata=strata, split_at=split_at, **options)
        assert np.isfinite([*fitted.coefficients, *fitted.covariance.flat]).all()
        assert (np.diag(fitted.covariance) > 0).all()
        assert fitted.check_proportional_hazards([[0, 1]])[0].statistic >= 0
        fitted.standardize_survival(
            build_predictors(sorted_data[1], ["age", "arm"], strata), np.array([0, 1.0])
        )


def test_zero_residuals_fall_back_to_model_based_variance():
    """All exits are tied, so every residual is 0. The information is 40 × ¼."""
    frame = pd.DataFrame({"time": 1, "status": 1, "arm": [0, 1] * 20})
    fitted = fit_cox(build_risk_set(frame, 50, causes=1), ["arm"])
    assert fitted.weak.all()
    assert fitted.covariance.item() == pytest.approx(0.1)


@pytest.mark.parametrize(("records", "columns"), [(15_000, 100), (200_000, 22)])
def test_fit_memory_is_under_three_designs_and_fit_is_cancellable(records, columns):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((records, columns)))
    frame = frame.assign(time=np.arange(len(frame)), status=rng.integers(2, size=len(frame)))
    sorted_data = build_risk_set(frame, 1, causes=1)
    fit_cox(sorted_data, [0])  # Fill the cells' caches, which belong to the snapshot.
    tracemalloc.start()
    fit_cox(sorted_data, range(columns))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * 8 * columns * len(frame)
    with cancel_when(lambda: True), pytest.raises(QueryCancelledError):
        fit_cox(sorted_data, range(columns))


@pytest.mark.parametrize("coefficient", [0.3, 1.5, 6])
def test_mean_survival_at_many_times_equals_that_at_each_time(coefficient):
    """One time is evaluated directly, whereas many may be interpolated in the baseline hazard."""
    rng, count = np.random.default_rng(0), 3000
    x = rng.normal(size=count)
    time = np.sort(rng.exponential(size=count))
    x = x[np.argsort(rng.exponential(np.exp(-coefficient * x)))]
    cells, _, cell = group_records(np.arange(count), time, np.ones(count, int), [8.0])
    fitted = model.CoxFit(RiskSet(cells, cell), Predictors(x[None].copy(), None), min_at_risk=1)
    times, patients = np.quantile(time, np.linspace(0, 0.7, 300)), Predictors(x[None], None)
    curve = fitted.standardize_survival(patients, times)
    for index in 0, 7, 150, 299:
        expected = fitted.standardize_survival(patients, times[[index]])
        assert curve.estimate[index] == approx(expected.estimate[0], abs=1e-12)
        assert curve.se[index] == approx(expected.se[0], rel=1e-7)
