import pickle

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal

from privsurv_engine.stats import adaptive
from privsurv_engine.stats.adaptive.averaging import compute_log_evidence
from privsurv_engine.stats.adaptive.curve import AdaptiveCurve
from privsurv_engine.stats.adaptive.design import TensorDesign
from privsurv_engine.stats.adaptive.exposure_table import tabulate
from privsurv_engine.stats.adaptive.gaussian import (
    GaussianPosterior,
    MultivariateNormal,
    QuadraticLikelihood,
)
from privsurv_engine.stats.adaptive.likelihood import JointLikelihood
from privsurv_engine.stats.adaptive.prior import TERM_SCALES, MixtureTerm
from privsurv_engine.stats.cells import group_records
from privsurv_engine.stats.estimate import EstimationError
from testing.curve_accuracy import AccuracyExperiment
from testing.scenarios import DEVELOPMENT


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def build_cells(time, status, alpha):
    """Return the cells, and each record's cell index in input order."""
    alphas, alpha_index = np.unique(np.broadcast_to(alpha, len(time)), return_inverse=True)
    steps = np.unique(time, return_inverse=True)[1]
    cells, order, cell = group_records(
        steps, np.asarray(time, float), 2 * alpha_index + status, list(alphas)
    )
    return cells, cell[np.argsort(order)]


def fit_noisy_model(event_time, censoring_time, x, alpha, rng):
    is_flipped = rng.random(len(event_time)) < 1 / (1 + np.exp(alpha))  # α may differ by record.
    status = (event_time <= censoring_time) ^ is_flipped
    return adaptive.fit(*build_cells(np.minimum(event_time, censoring_time), status, alpha), x)


def predict_survival(model, point, times):
    return model.estimate(point, np.array(times, float)).path.survival


TIME = np.array([3, 1, 4, 1, 3, 4, 3])
STATUS = np.array([1, 0, 0, 1, 1, 1, 0])
ALPHA = np.array([1, 1, 1, 3, 3, 1, 3])
ARM = np.array([0, 0, 0, 1, 1, 1, 1])


def test_exposure_table_matches_manual_calculation():
    table = tabulate(*build_cells(TIME, STATUS, ALPHA), [ARM])
    # The times 1, 3 and 4 end gaps of 1, 2 and 1. Arm 0 exits at 1, 3, 4, so 2, 1 and 0 patients
    # survive the gaps. Arm 1 exits at 1, 3, 3, 4, so 3, 1 and 0 do.
    assert table.exits.tolist() == [[1, 1, 1], [1, 2, 1]]
    assert table.exposure.tolist() == [[2 * 1, 1 * 2, 0], [3 * 1, 1 * 2, 0]]


def test_likelihood_and_score_match_per_patient_formula(rng):
    def compute_log_likelihood(flat):
        event, censored = 1 - np.exp(-np.exp(flat.reshape(2, 2, 3)) * [1, 2, 1])
        total = 0
        for time, status, alpha, arm in zip(TIME, STATUS, ALPHA, ARM, strict=True):
            last, q = [1, 3, 4].index(time), 1 / (1 + np.exp(alpha))
            a, c = event[arm, last], censored[arm, last]
            total += np.log((1 - event[arm, :last]) * (1 - censored[arm, :last])).sum()
            total += np.log(a * (1 - q if status else q) + (1 - a) * c * (q if status else 1 - q))
        return total

    log_hazards = rng.normal(-1, 1, (2, 2, 3))
    likelihood = JointLikelihood(tabulate(*build_cells(TIME, STATUS, ALPHA), [ARM]), log_hazards)
    assert likelihood.log == approx(compute_log_likelihood(log_hazards.ravel()))
    gradients = approx_fprime(log_hazards.ravel(), compute_log_likelihood)
    assert likelihood.derivatives[0].ravel() == approx(gradients, abs=1e-5)


def test_information_equals_score_variance():
    # The outcomes at time 1: exit with reported status 1, exit with status 0, or no exit.
    def compute_probabilities(log_hazards):
        (a, c), q = 1 - np.exp(-np.exp(log_hazards)), 1 / (1 + np.e)
        exit_probabilities = [a * (1 - q) + (1 - a) * c * q, a * q + (1 - a) * c * (1 - q)]
        return np.array([*exit_probabilities, (1 - a) * (1 - c)])

    log_hazards = np.log(-np.log([0.8, 0.625]))  # 0.8 × 0.625: half stay, as in the data below.
    gradients = approx_fprime(log_hazards, compute_probabilities)
    one_patient = gradients.T / compute_probabilities(log_hazards) @ gradients
    table = tabulate(*build_cells([1, 1, 2, 2], np.array([0, 1, 0, 1]), 1), [])
    information = JointLikelihood(table, np.tile(log_hazards[:, None, None], 2)).derivatives[1]
    assert information[:, :, 0, 0] == approx(4 * one_patient, rel=1e-5)


def test_tensor_design_matches_dense_matrix(rng):
    shapes = [(1, 6), (7, 1), (2, 3)]
    design = TensorDesign([(rng.random((5, i)), rng.random((4, j))) for i, j in shapes])
    matrix = np.array(
        [
            [u * v for a, b in design.blocks for u in a[row] for v in b[time]]
            for row in range(5)
            for time in range(4)
        ]
    )
    weights, beta = rng.random((5, 4)), rng.random((1, 19))
    assert design.multiply(beta).ravel() == approx(matrix @ beta[0])
    assert design.project(weights) == approx(matrix.T @ weights.ravel())
    assert design.compute_gram(weights) == approx(matrix.T * weights.ravel() @ matrix)


def test_log_evidence_equals_normal_density_ratio(rng):
    matrix, y = rng.normal(size=(12, 5)), rng.normal(size=12)
    other_variances = np.array([2, 0.5, 0.3, 0, 0])
    forms = np.array([[0, 0, 1, 0.2, 0], [0, 0, 0, 0.5, 3]])

    def compute_log_density(variances):
        return multivariate_normal.logpdf(y, cov=np.eye(12) + matrix * variances @ matrix.T)

    term = MixtureTerm.from_forms(np.arange(5), forms, probability=0.5, scale=1)
    residual = GaussianPosterior(
        QuadraticLikelihood(matrix.T @ matrix, matrix.T @ y), other_variances
    ).compute_residual_likelihood(term.columns)
    expected = [
        [compute_log_density(other_variances + size**2 * form) for size in TERM_SCALES]
        for form in forms
    ]
    assert compute_log_evidence(residual, term) == approx(
        np.array(expected) - compute_log_density(other_variances)
    )


def test_standard_errors_match_simulated_curves(rng):
    time = np.ceil(rng.exponential(30, 300))
    timeline = tabulate(*build_cells(time, np.ones(300, int), 1), []).timeline
    times, bins = np.unique(time), len(timeline.width)
    root = rng.normal(0, 0.003, (bins, bins))
    log_hazard = MultivariateNormal(rng.normal(-3, 0.5, bins), root @ root.T)
    draws = [
        AdaptiveCurve(timeline, MultivariateNormal(mean, log_hazard.covariance), times)
        for mean in rng.multivariate_normal(log_hazard.mean, log_hazard.covariance, 2000)
    ]
    areas = [draw.survival @ np.diff(np.minimum(times, 25.5), append=25.5) for draw in draws]
    curve = AdaptiveCurve(timeline, log_hazard, times)
    assert curve.hazard_se == approx(np.std([d.hazard for d in draws], axis=0), rel=0.06)
    assert curve.survival_se == approx(np.std([d.survival for d in draws], axis=0), rel=0.06)
    assert curve.compute_area_se(25.5) == approx(np.std(areas), rel=0.06)


def test_adaptive_outperforms_best_kernel_estimate_with_valid_coverage():
    gain, _, coverage = AccuracyExperiment(DEVELOPMENT["wavy"]).compare_estimators(
        2000, 1, draw_count=3
    )
    assert gain > 1.7
    assert coverage > 88


def test_step_effect_is_not_oversmoothed(rng):
    x = rng.random(20_000)
    event_time = rng.exponential(np.where(x < 0.3, 2, 0.5))
    model = fit_noisy_model(event_time, rng.exponential(2, len(x)), [x], 1, rng)
    assert predict_survival(model, [0.27], [1]) == approx(np.exp(-0.5), abs=0.03)
    assert predict_survival(model, [0.33], [1]) == approx(np.exp(-2), abs=0.03)


def test_covariate_dependent_censoring_gives_no_spurious_effect(rng):
    x = rng.random(20_000)
    censoring_time = rng.exponential(np.exp(1 - 2 * x))
    model = fit_noisy_model(rng.exponential(size=len(x)), censoring_time, [x], 1, rng)
    assert [predict_survival(model, [v], [0.5])[0] for v in (0.1, 0.9)] == approx(
        [0.607] * 2, abs=0.03
    )


def test_covariate_dependent_alpha_gives_no_bias(rng):
    x = rng.random(50_000)
    alpha = np.array([0.9, 50, 0.01, 1.2])[(4 * x).astype(int)]
    model = fit_noisy_model(rng.exponential(5, len(x)), rng.exponential(1, len(x)), [x], alpha, rng)
    for point in 0.1, 0.4, 0.6, 0.9:
        assert predict_survival(model, [point], [1]) == approx(np.exp(-0.2), abs=0.02)


def test_fit_handles_skewed_outlying_and_integer_covariates(rng):
    n = 30_000
    marker, visits, age = rng.lognormal(size=n), rng.poisson(2, n), rng.normal(size=n)
    event_time = rng.exponential(1 / (np.sqrt(marker) * 1.3**visits * np.exp(age**2 / 4)))
    age[:100] = 1e9
    model = fit_noisy_model(event_time, rng.exponential(1, n), [marker, visits, age], 2, rng)
    assert predict_survival(model, [0.25, 0, 0], [0.3]) == approx(np.exp(-0.3 * 0.5), abs=0.03)
    expected = np.exp(-0.3 * 2 * 1.3**2 * np.exp(0.25))
    assert predict_survival(model, [4, 2, -1], [0.3]) == approx(expected, abs=0.03)


def test_fit_handles_discrete_times_with_point_masses(rng):
    event_time = rng.geometric(0.2, 50_000) * (rng.random(50_000) > 0.3)
    model = fit_noisy_model(event_time, np.minimum(rng.geometric(0.1, 50_000), 4), [], 1, rng)
    path = model.estimate([], np.array([0, 0.5, 1, 2, 3, 3.9, 4])).path
    years = np.array([0, 0, 1, 2, 3, 3, 4])
    assert path.survival == approx(0.7 * 0.8**years, abs=0.015)
    assert path.hazard == approx(0.3 + 0.2 * years, abs=0.03)


def test_long_gap_without_exits_has_zero_hazard(rng):
    event_time = rng.random(5000) + 1000 * (rng.random(5000) < 0.5)
    model = fit_noisy_model(event_time, np.inf, [], 3, rng)
    assert predict_survival(model, [], [0.5, 1, 500, 1000.5]) == approx(
        [0.75, 0.5, 0.5, 0.25], abs=0.03
    )


def test_fit_is_invariant_to_order_units_and_unselected_cells(rng):
    x, time = rng.random(1000), np.ceil(rng.exponential(200, 1000))
    status, times = rng.integers(2, size=1000), np.array([20.0, 100, 300])
    cells, cell = build_cells(time, status, 1)
    model = adaptive.fit(cells, cell[:800], [x[:800]])
    expected = predict_survival(model, [0.3], times)

    order = rng.permutation(800)
    shuffled = adaptive.fit(*build_cells(time[order], status[order], 1), [x[order]])
    assert predict_survival(shuffled, [0.3], times).tolist() == expected.tolist()
    rescaled = adaptive.fit(*build_cells(time[:800] / 365.25, status[:800], 1), [1e6 * x[:800] + 5])
    assert predict_survival(rescaled, [300_005], times / 365.25) == approx(expected, abs=1e-6)
    assert len(pickle.dumps(model)) < 1_000_000


@pytest.mark.parametrize(("status", "expected"), [(1, [0.9, 0.5, 0.1]), (0, [1, 1, 1])])
def test_fit_handles_all_events_and_no_events(status, expected, rng):
    time = rng.random(5000)
    model = adaptive.fit(*build_cells(time, np.full(5000, status), 50), [np.full(5000, 7.0)])
    assert predict_survival(model, [7], [0.1, 0.5, 0.9]) == approx(expected, abs=0.02)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("alpha", [0.01, 50])
@pytest.mark.parametrize(
    "time",
    [np.zeros(10), np.full(10, 5.0), np.arange(10.0), 10.0 ** np.arange(-5, 5)],
    ids=["all at 0", "all tied", "even", "ten orders of magnitude"],
)
def test_degenerate_small_samples_give_valid_curves(time, alpha, rng):
    model = adaptive.fit(*build_cells(time, np.arange(10) % 2, alpha), [rng.random(10)])
    estimate = model.estimate([0.5], np.unique(time))
    for path in estimate.path, estimate.centre:
        assert (np.diff(path.survival, prepend=1, append=0) <= 0).all()
        assert (np.diff(path.hazard, prepend=0) >= 0).all()
        assert np.isfinite([path.hazard_se, path.survival_se]).all()
        assert path.survival_se[0] > 0


def test_empty_selection_raises_estimation_error():
    cells, cell = build_cells(TIME, STATUS, ALPHA)
    with pytest.raises(EstimationError, match="Loosen the filters"):
        adaptive.fit(cells, cell[:0], [])
