"""The risk set of one cause in an interval that also has competing events.

With constant hazards, the cause has its share x_c of the interval's cumulative hazard x, so its
risk set is D_c / (1 − e^−x_c). For rare events, a competing event is at risk for half the interval.
"""

import numpy as np
from scipy.special import exprel

from privsurv_engine.stats.life_table.rounding_excess import MAX_INTERVAL_HAZARD
from privsurv_shared import Floats

_EPSILON = 1e-9
_RELATIVE_STEP = 1e-5


def compute_removed_at_risk(exits: Floats) -> Floats:
    """Return the reduction in R. `exits` stacks own events, competing events and survivors."""
    hazard, share = _estimate_hazard(exits)
    fraction = 1 - exprel(-hazard) / exprel(-hazard * share)
    excess = exits[:2].clip(0).sum(0) * fraction / -np.expm1(-hazard) - exits[1].clip(0) / 2
    removed: Floats = exits[1] / 2 + excess
    return removed


def differentiate_removed_at_risk(exits: Floats) -> Floats:
    """Return the central differences of `compute_removed_at_risk` by each of `exits`."""
    step = _RELATIVE_STEP * np.abs(exits).sum(0).clip(1)
    shifts = np.eye(3)[:, :, None, None] * step
    ends = [[compute_removed_at_risk(exits + sign * s) for s in shifts] for sign in (1, -1)]
    gradients: Floats = np.subtract(*ends) / (2 * step)
    return gradients


def compute_variance_ratio(exits: Floats) -> Floats:
    """Return the sampling variance of the estimate of x_c, over its binomial variance."""
    hazard, share = _estimate_hazard(exits)
    total, own = (exprel(x) * exprel(-x) for x in (hazard, hazard * share))
    ratio: Floats = (1 - share + share * total) / own
    return ratio


def _estimate_hazard(exits: Floats) -> tuple[Floats, Floats]:
    """Return x, and x_c / x."""
    own, competing, survivors = exits.clip(0)
    odds = ((own + competing) / survivors.clip(_EPSILON)).clip(1e-6, np.expm1(MAX_INTERVAL_HAZARD))
    return np.log1p(odds), own / (own + competing).clip(_EPSILON)
