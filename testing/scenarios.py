"""Simulated cohorts whose true survival is known. `x` has a row for each covariate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy import exp, log1p, maximum, minimum, pi, sin, where
from scipy.optimize import brentq

from privsurv_shared.rounding import round_up

FINE_STEP = 1e-6


def sample_uniform(rng, n):
    return rng.random((1, n))


@dataclass(frozen=True)
class Scenario:
    cumulative_hazard: Callable  # Of (t, x).
    censoring: Callable  # Draws a time for each patient, from (rng, x, n).
    covariates: Callable = sample_uniform  # Draws x, from (rng, n).
    time_step: float = FINE_STEP

    def compute_survival(self, times, point):
        return exp(-self.cumulative_hazard(times, point))

    def sample_cohort(self, rng, n):
        """Return the covariates, the observed times and the true event indicators."""
        x = self.covariates(rng, n)
        event_time = round_up(
            self._invert_cumulative_hazard(rng.exponential(size=n), x), self.time_step
        )
        censoring_time = round_up(self.censoring(rng, x, n), self.time_step)
        return x, minimum(event_time, censoring_time), event_time <= censoring_time

    def _invert_cumulative_hazard(self, hazard, x):
        """Solve for each patient's event time, by bisection on log time."""
        log_time = np.full(len(hazard), -10.0)
        for step in 10 / 2 ** np.arange(30):
            log_time += where(self.cumulative_hazard(exp(log_time), x) < hazard, step, -step)
        return exp(log_time)


def censor_exponentially(mean, end=np.inf):
    return lambda rng, x, n: minimum(rng.exponential(mean, n), end)


def censor_uniformly(first, last):
    return lambda rng, x, n: rng.uniform(first, last, n)


def sample_ages(rng, n):
    return rng.normal(65, 11, (1, n)).clip(25, 99).round()


def sample_biomarker(rng, n):
    """Lognormal, with 1% of the values multiplied by 1,000 as in a unit error."""
    return rng.lognormal(size=(1, n)) * where(rng.random(n) < 0.01, 1000, 1)


def sample_frank_pairs(rng, tau, n):
    """Two uniform variables with Kendall's `tau`, from Frank's copula by conditional inversion."""
    theta, (first, rank) = _solve_frank_parameter(tau), rng.random((2, n))
    scale = rank + (1 - rank) * exp(-theta * first)
    return first, -log1p(rank * np.expm1(-theta) / scale) / theta


@cache
def _solve_frank_parameter(tau):
    """From τ = 1 − 4∫∫ ∂C/∂u·∂C/∂v, which is not the formula that the engine uses."""
    v = (np.arange(400) + 0.5) / 400

    def compute_tau_error(theta):
        a, b = np.expm1(-theta * v)[:, None], np.expm1(-theta * v)
        slope = (a + 1) * b / (np.expm1(-theta) + a * b)
        return 1 - 4 * np.mean(slope * slope.T) - tau

    return brentq(compute_tau_error, -9, 20)


# The adaptive estimator is tuned to these.
DEVELOPMENT = {
    "smooth": Scenario(lambda t, x: t * (1 + x[0] + x[0] ** 2), censor_exponentially(1.2)),
    "registry": Scenario(
        lambda t, x: (t / (9 * exp(-1.6 * x[0]))) ** 1.3,
        lambda rng, x, n: minimum(rng.uniform(1, 8, n), rng.exponential(25, n)),
    ),
    "wavy": Scenario(
        lambda t, x: (t / exp(0.7 * sin(2 * pi * x[0]))) ** 1.5, censor_exponentially(2)
    ),
    "crossing": Scenario(lambda t, x: t ** (0.7 + 1.8 * x[0]), censor_uniformly(0, 3)),
    "rare": Scenario(lambda t, x: t / (30 * exp(-1.5 * x[0])), censor_exponentially(12, end=5)),
    "step": Scenario(
        lambda t, x: (t / where(x[0] < 0.45, 1.5, 0.6)) ** 1.2,
        lambda rng, x, n: rng.exponential(1 + x[0]),
    ),
}

# Held out for evaluation: do not tune the estimator on these.
HELD_OUT = {
    "Gompertz, whole ages": Scenario(
        lambda t, x: 0.3 * exp(0.08 * (x[0] - 65)) * np.expm1(0.1 * minimum(t, 100)),
        censor_uniformly(4, 12),
        sample_ages,
    ),
    "log-logistic": Scenario(
        lambda t, x: log1p((t * exp(1.2 * x[0] - 0.6)) ** 2), censor_exponentially(3)
    ),
    "threshold": Scenario(
        lambda t, x: 0.4 * t * exp(4 * maximum(x[0] - 0.6, 0)), censor_uniformly(0.5, 4)
    ),
    "staircase": Scenario(
        lambda t, x: 0.3 * t**0.9 * 1.6 ** np.floor(4 * x[0] - 0.1), censor_exponentially(2)
    ),
    "dip": Scenario(
        lambda t, x: t**1.4 * exp(-exp(-(((x[0] - 0.35) / 0.12) ** 2))), censor_uniformly(0, 2.5)
    ),
    "delayed effect": Scenario(
        lambda t, x: 0.4 * (minimum(t, 0.7) + maximum(t - 0.7, 0) * exp(1 - 2 * x[0])),
        censor_exponentially(5, end=4),
    ),
    "cure, censoring by x": Scenario(
        lambda t, x: (0.4 + 1.4 * x[0] ** 2) * -np.expm1(-t),
        lambda rng, x, n: rng.exponential(6 * exp(-1.5 * x[0])),
    ),
    "no effect": Scenario(lambda t, x: (t / 2) ** 1.5, censor_uniformly(0, 5)),
    "skewed, outliers": Scenario(
        lambda t, x: t * (0.1 + 0.6 * x[0] / (1 + x[0])), censor_exponentially(4), sample_biomarker
    ),
    "monthly, deaths at 0": Scenario(
        lambda t, x: 0.12 * x[0] + exp(x[0]) * (0.1 * t**0.5 + 0.004 * t**3),
        censor_exponentially(15, end=5),
        time_step=0.08,
    ),
    "no covariate": Scenario(
        lambda t, x: 0.3 * t**0.6 + 0.05 * t**2,
        censor_uniformly(1, 5),
        lambda rng, n: np.empty((0, n)),
    ),
    "two covariates": Scenario(
        lambda t, x: 0.2 * t**1.1 * exp(0.04 * (x[0] - 65) * (0.5 + x[1]) + 3 * (x[1] - 0.4) ** 2),
        censor_uniformly(1, 6),
        lambda rng, n: np.vstack([sample_ages(rng, n), sample_uniform(rng, n)]),
    ),
    "three covariates": Scenario(
        lambda t, x: log1p(t**1.5 * exp(x[0] - 1.5 * x[1] * x[2] + 0.6 * sin(5 * x[2]))),
        censor_exponentially(3),
        lambda rng, n: rng.random((3, n)),
    ),
}

# The known worst case for the adaptive estimator.
HARD = {"5% events": Scenario(lambda t, x: 0.03 * t * exp(x[0]), censor_exponentially(1))}
