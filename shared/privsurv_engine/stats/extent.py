"""The reported time range of a curve, as a function of the clear fields only.

V(t) = Σ w²σ²/R² is the variance that the privacy noise adds to log survival. It does not depend on
the reported statuses, so a limit on V does not select curves by their noise.
"""

import numpy as np

from privsurv_engine.stats.weighted_risk_set import WeightedRiskSet
from privsurv_shared import Bools, Floats

# The limit on V just before a reported time: about 15 at risk at α = 1. It excludes that time's own
# exits, so that ties do not shorten the curve.
MAX_REPORTED_VARIANCE = 0.06
# Isotonic regression is biased at its boundary, so it continues to this V: 2 at risk at α = 1.
MAX_FITTED_VARIANCE = 10 * MAX_REPORTED_VARIANCE
NOISY_SD = 0.05  # Of the noise in a probability.
# The early limit applies while the risk set is under this fraction of its maximum.
_EARLY_NOISE_LIMIT, _SMALL_RISK_FRACTION = 0.03, 0.5


def count_leading_true(mask: Bools) -> int:
    """Return the number of true values before the first false one."""
    return len(mask) if mask.all() else int(mask.argmin())


def find_first_supported_index(
    records: WeightedRiskSet, has_min_at_risk: Bools, allow_for_noise: bool
) -> int:
    """Return the earliest time index from which the risk set is adequate up to its maximum."""
    peak = int(records.at_risk.argmax())
    usable = has_min_at_risk[: peak + 1][::-1]
    if allow_for_noise:
        is_small = records.at_risk < _SMALL_RISK_FRACTION * records.at_risk[peak]
        noise = np.cumsum((records.get_event_sums().noise * is_small)[: peak + 1][::-1])
        usable = usable & (noise <= _EARLY_NOISE_LIMIT**2)
    return peak + 1 - max(count_leading_true(usable), 1)


def count_curve_times(variance: Floats, supported_count: int) -> tuple[int, int]:
    """Return the number of reported times, and the number in the isotonic regression.

    `variance` is V at each time. The first `supported_count` times have `min_at_risk` at risk.
    """
    reported, fitted = variance.searchsorted([MAX_REPORTED_VARIANCE, MAX_FITTED_VARIANCE]).tolist()
    reported_count = min(reported + 1, supported_count)
    return reported_count, max(fitted, reported_count)


def find_noisy_start(time: Floats, noise_variance: Floats) -> float | None:
    """Return the first `time` at which a probability's `noise_variance` exceeds `NOISY_SD`²."""
    index = count_leading_true(~(noise_variance > NOISY_SD**2))
    return float(time[index]) if index < len(time) else None
