"""Round-number grids for axes and tables, and index lookups for step functions."""

import math

import numpy as np
from numpy.typing import ArrayLike

from privsurv_shared._arrays import Floats, Ints

RELATIVE_TOLERANCE = 1e-13  # Relative float error: a query for 0.1 + 0.7 means the time 0.8.


def make_round_grid(low: float, high: float, max_steps: int) -> Floats:
    """Return at most `max_steps` steps from `low` to `high`, of 1, 2 or 5 × 10ᵏ each."""
    if high <= low:
        return np.array([low], dtype=float)
    min_step = (high - low) / max_steps
    exponent = math.floor(math.log10(min_step))
    step = next(step for m in (1, 2, 5, 10) if (step := float(f"{m}e{exponent}")) >= min_step)
    multiples = np.arange(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
    return np.round(multiples * step, max(-exponent, 0))


def find_last_at_or_before(axis: ArrayLike, times: ArrayLike) -> Ints:
    """Return the indices for a right-continuous step function, or −1 before its first step."""
    shifted = np.asarray(times) * (1 + RELATIVE_TOLERANCE)
    return np.asarray(np.asarray(axis).searchsorted(shifted, side="right") - 1)


def find_first_at_or_after(axis: ArrayLike, times: ArrayLike) -> Ints:
    """Return the indices for a left-continuous step function, or `len(axis)` past its end."""
    return np.asarray(np.asarray(axis).searchsorted(np.asarray(times) * (1 - RELATIVE_TOLERANCE)))
