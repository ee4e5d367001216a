"""The excess in a risk set R from rounding censorings proportionally to the interval's edges."""

import numpy as np
from scipy.special import exprel

from privsurv_shared import Floats

MAX_INTERVAL_HAZARD = 4  # 98% events. It keeps an interval without survivors finite.
_NEWTON_ITERATION_COUNT = 6
_EPSILON = 1e-9


def compute_rounding_excess(
    first: Floats, last: Floats, events: Floats, survivors: Floats, trend: Floats | float
) -> Floats:
    """Return the excess if all censorings are at one time, which maximizes it for these counts.

    `first` and `last` censorings are counted at the start and the end, and `survivors` includes
    `last`. `trend` is the change in a linear hazard across the interval, over its mean.

    A censoring after the fraction φ of the cumulative hazard x should add (e^(xφ) − 1)/(e^x − 1)
    to R. Rounding adds its fraction f of the time, which is larger by about f(1 − f)(x + trend)/2.
    """
    total, events, others = first + last, events.clip(0), (survivors - last).clip(0)
    fraction = last / total.clip(_EPSILON)
    elapsed = fraction * (1 - trend * (1 - fraction) / 2)
    hazard = np.zeros_like(total)
    for _ in range(_NEWTON_ITERATION_COUNT):
        # The logarithm of (events + censorings + others) is convex, and nearly linear, in x.
        full, partial = others * np.exp(hazard), total * np.exp(hazard * elapsed)
        expected = (full + partial).clip(_EPSILON)
        residual = np.log((events + total + others).clip(_EPSILON) / expected)
        step = residual * expected / (full + partial * elapsed).clip(_EPSILON)
        hazard = (hazard + step).clip(0, MAX_INTERVAL_HAZARD)
    excess: Floats = last - total * elapsed * exprel(hazard * elapsed) / exprel(hazard)
    return excess
