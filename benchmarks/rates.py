"""Monte Carlo estimates of interval coverage and test size."""

from collections import defaultdict

import numpy as np

ALPHAS = (1, 2)


def create_rng(alpha, seed):
    return np.random.default_rng([round(100 * alpha), seed])


def measure_rates(check_draw, seeds):
    """Return table rows of percentages, each cell as "α = 1 / α = 2".

    `check_draw(alpha, rng)` yields (row, column, outcome). Outcomes for one cell are pooled.
    """
    outcomes = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for alpha in ALPHAS:
        for seed in seeds:
            for row, column, outcome in check_draw(alpha, create_rng(alpha, seed)):
                outcomes[row][column][alpha].append(outcome)
    return [
        {"": row}
        | {
            column: " / ".join(f"{100 * np.mean(cell[alpha]):.1f}" for alpha in ALPHAS)
            for column, cell in cells.items()
        }
        for row, cells in outcomes.items()
    ]


def check_coverage(fields, truth, series=None):
    """Return whether each interval in `fields` contains `truth`. A null bound does not cover."""
    prefix = f"{series}_" if series else ""
    lower, upper = (np.array(fields[prefix + end], float) for end in ("lower", "upper"))
    return (lower <= truth) & (truth <= upper)


def check_hazard_ratios(fit, coefficients):
    """Return each term's coverage. A refused fit (None) or an infinite bound does not cover."""
    if fit is None:
        return np.zeros(len(coefficients), bool)
    return np.array(
        [
            check_coverage(term, np.exp(coefficient), "hazard_ratio")
            and np.isfinite(term["hazard_ratio_upper"])
            for term, coefficient in zip(fit["terms"], coefficients, strict=True)
        ]
    )


def is_rejected(test, field="p_value"):
    """At the 5% level. A refused test (None) or a null p-value counts as a rejection."""
    return test is None or not np.float64(test[field]) >= 0.05
