"""The worst coverage of a table study's intervals over a grid of designs.

The grid has a development half and a held-out half. Only the second is published. Coverage is over
the draws that give an interval. A value is below target if an exact binomial test rejects 92%, at
5% over all of that quantity's values.
"""

from collections import defaultdict

import numpy as np
from scipy.stats import binom

from benchmarks.reporting import create_command
from testing.table_designs import list_designs, measure_design

DESIGN_COUNT, TARGET = 48, 0.92


def measure_grid(seeds, is_held_out=True):
    results = defaultdict(list)
    for design in list_designs(DESIGN_COUNT, is_held_out):
        for quantity, outcomes in measure_design(design, seeds).items():
            counts = np.nansum(outcomes, axis=0), np.isfinite(outcomes).sum(axis=0)
            results[quantity] += [(*pair, design) for pair in zip(*counts, strict=True) if pair[1]]
    for quantity, values in results.items():
        covered, given, designs = zip(*values, strict=True)
        p_values = binom.cdf(covered, given, TARGET)
        worst = p_values.argmin()
        yield {
            "quantity": quantity,
            "values": f"{len(values):,}",
            "mean": f"{100 * sum(covered) / sum(given):.1f}",
            "worst": f"{100 * covered[worst] / given[worst]:.1f} of {given[worst]}",
            "below target": str(np.sum(p_values < 0.05 / len(values))),
            "worst design": str(designs[worst]),
        }


if __name__ == "__main__":
    create_command(measure_grid, default_draws=1000)()
