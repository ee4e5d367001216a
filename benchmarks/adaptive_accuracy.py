"""The adaptive and kernel estimators' errors at α = 1, in scenarios that neither was tuned on."""

import numpy as np
from scipy.stats import gmean

from benchmarks.reporting import create_command
from testing.curve_accuracy import AccuracyExperiment
from testing.scenarios import HARD, HELD_OUT

PATIENT_COUNTS = [2_000, 20_000]


def measure_gains(seeds):
    for name, scenarios in ("held-out", HELD_OUT), ("hard", HARD):
        experiments = [AccuracyExperiment(each, seeds.start) for each in scenarios.values()]
        for patient_count in PATIENT_COUNTS:
            results = [
                each.compare_estimators(patient_count, 1, len(seeds)) for each in experiments
            ]
            adaptive, kernel, coverage = np.transpose(results)
            yield {
                "scenarios": f"{len(scenarios)} {name}",
                "patients": f"{patient_count:,}",
                "adaptive gain": f"{gmean(adaptive):.2f} ({adaptive.min():.2f})",
                "kernel gain": f"{gmean(kernel):.2f} ({kernel.min():.2f})",
                "adaptive coverage": f"{coverage.mean():.1f} ({coverage.min():.1f})",
            }


if __name__ == "__main__":
    create_command(measure_gains, default_draws=20)()
