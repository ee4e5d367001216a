"""The kernel estimator at its best fixed bandwidth, against its asymptotic theory.

The scenario's best bandwidth is narrow enough for the asymptotics to apply.
"""

import numpy as np

from benchmarks.reporting import create_command
from privsurv_shared.mechanisms import MAX_ALPHA, RandomizedResponse
from testing.curve_accuracy import AccuracyExperiment
from testing.scenarios import DEVELOPMENT

PATIENT_COUNTS = 4_000 * 3 ** np.arange(4)
INFLATION_PATIENT_COUNT = 20_000


def format_row(quantity, measured, theory):
    return {"": quantity, "measured": f"{measured:.2f}", "theory": f"{theory:.2f}"}


def measure_convergence(seeds):
    experiment = AccuracyExperiment(DEVELOPMENT["wavy"], seeds.start)
    optima = [experiment.find_best_bandwidth(count, 1, len(seeds)) for count in PATIENT_COUNTS]
    error_slope, bandwidth_slope = np.polyfit(np.log(PATIENT_COUNTS), np.log(optima), 1)[0]
    yield format_row("exponent of n in the error", error_slope, -4 / 5)
    yield format_row("exponent of n in the bandwidth", bandwidth_slope, -1 / 5)
    exact_error, _ = experiment.find_best_bandwidth(INFLATION_PATIENT_COUNT, MAX_ALPHA, len(seeds))
    for alpha in 2, 1, 0.5:
        error, _ = experiment.find_best_bandwidth(INFLATION_PATIENT_COUNT, alpha, len(seeds))
        inflation = RandomizedResponse(alpha).compute_variance_inflation(experiment.event_fraction)
        yield format_row(f"inflation at α = {alpha:g}", error / exact_error, inflation ** (4 / 5))


if __name__ == "__main__":
    create_command(measure_convergence, default_draws=40)()
