"""The planner's predictions for table studies, against simulations with constant hazards."""

import numpy as np

from benchmarks.reporting import create_command
from testing.table_precision import measure_table_precision

# Patients, α, sites, cells, intervals, causes, event fraction, and whether cells differ in size.
DESIGNS = [
    (300, 1, 1, 2, 4, 1, 0.6, False),
    (1_000, 1, 3, 4, 8, 1, 0.4, False),
    (5_000, 1, 10, 4, 8, 1, 0.1, False),
    (5_000, 2, 3, 12, 12, 2, 0.3, False),
    (10_000, 0.5, 3, 8, 6, 1, 0.3, False),
    (3_000, 1, 3, 60, 8, 1, 0.3, True),
    (20_000, 1, 3, 60, 8, 1, 0.3, True),
]


def measure_designs(seeds):
    for design in DESIGNS:
        patient_count, alpha, site_count, cell_count, *_, is_uneven = design
        result = measure_table_precision(design, len(seeds), np.random.default_rng(seeds.start))
        yield {
            "patients": f"{patient_count:,}",
            "α": alpha,
            "sites": site_count,
            "cells": f"{cell_count}, uneven" if is_uneven else cell_count,
            "Cox inflation": "{planned inflation:.1f} / {measured inflation:.1f}".format_map(
                result
            ),
            "survival error": (
                "{planned survival SE:.3f} / {measured survival RMSE:.3f}".format_map(result)
            ),
            "refused": result["refused"],
        }


if __name__ == "__main__":
    create_command(measure_designs, default_draws=1000)()
