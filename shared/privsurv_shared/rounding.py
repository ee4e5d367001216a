"""Rounding to a study's steps. Client and server both use it, so they always agree."""

from decimal import Decimal

import numpy as np

from privsurv_shared._arrays import Floats

MAX_STEPS = 1e13  # The arithmetic below is exact for step counts up to this.


def round_up(time: Floats, step: float) -> Floats:
    """Round up to a multiple of `step`. Floating-point error, as in 0.1 + 0.2, is ignored."""
    steps = time / step
    return _multiply_by_step(np.ceil(steps - np.abs(steps) * 1e-14 - 1e-9), step)


def round_down(entry: Floats, step: float) -> Floats:
    return -round_up(-entry, step) + 0.0


def round_nearest(values: Floats, step: float) -> Floats:
    """Round to the nearest multiple of `step`, with halves going up."""
    return _multiply_by_step(np.floor(values / step + (0.5 + 1e-9)), step)


def _multiply_by_step(steps: Floats, step: float) -> Floats:
    # Dividing whole numbers gives the float that a person would type: 3/10, where 3 × 0.1 is
    # 0.30000000000000004. Adding zero turns −0.0 into 0.0.
    numerator, denominator = Decimal(repr(step)).as_integer_ratio()
    return steps * float(numerator) / float(denominator) + 0.0
