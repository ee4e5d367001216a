"""Percentiles as order statistics, equal to R's `quantile(type = 1)`."""

from collections.abc import Sequence

import numpy as np

from privsurv_shared import Floats


def compute_percentiles(sorted_values: Floats, percents: Sequence[int]) -> Floats:
    ranks = -(-np.array(percents) * len(sorted_values) // 100)  # Integer ceiling division.
    values: Floats = sorted_values[np.maximum(ranks - 1, 0)]
    return values
