"""Seeded samplers with the same distributions as the exact samplers in `privsurv._mechanisms`."""

import numpy as np

from privsurv_shared import Ints
from privsurv_shared.mechanisms import RandomizedResponse


def sample_noisy_status(
    status: Ints, alpha: float, rng: np.random.Generator, cause_count: int = 1
) -> Ints:
    """Apply randomized response to statuses from 0 (censored) to `cause_count`."""
    is_replaced = rng.random(len(status)) < RandomizedResponse(alpha, cause_count).flip_probability
    if cause_count == 1:
        return status ^ is_replaced
    offsets = is_replaced * rng.integers(1, cause_count + 1, len(status))
    noisy_status: Ints = (status + offsets) % (cause_count + 1)
    return noisy_status


def sample_noisy_counts(counts: Ints, alpha: float, rng: np.random.Generator) -> Ints:
    """Add independent two-sided geometric noise, P(k) ∝ e^(−α|k|/2), to each count."""
    positive, negative = rng.geometric(-np.expm1(-alpha / 2), (2, len(counts)))
    noisy_counts: Ints = counts + positive - negative
    return noisy_counts
