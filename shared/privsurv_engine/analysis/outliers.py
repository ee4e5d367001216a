"""Outlier detection, for sentinel codes and values in the wrong unit."""

import numpy as np

from privsurv_engine.analysis.answer_warnings import Json, create_warning
from privsurv_shared import Floats
from privsurv_shared.analyses.advice import Advice
from privsurv_shared.wording import format_count

_MAX_OUTLIER_FRACTION = 0.1  # In each tail.
_MIN_GAP_RATIO = 2  # Of an outlier's gap to the range of the values nearer the centre.
_SAMPLE_SIZE = 2_000


def find_inlier_range(values: Floats) -> tuple[float, float]:
    """Return the range of the non-outliers. A long tail without a wide gap has no outliers."""
    sample = values[:: len(values) // _SAMPLE_SIZE + 1]
    low, high = np.quantile(
        sample, [_MAX_OUTLIER_FRACTION, 1 - _MAX_OUTLIER_FRACTION], method="nearest"
    )
    minimum, maximum, min_gap = (
        float(values.min()),
        float(values.max()),
        _MIN_GAP_RATIO * (high - low),
    )
    if min_gap and minimum < low - min_gap:
        minimum = -_find_last_before_gap(-values[values < low], -high, -low)
    if min_gap and maximum > high + min_gap:
        maximum = _find_last_before_gap(values[values > high], low, high)
    return minimum, maximum


def warn_outliers(name: str, values: Floats, *advice: Advice | str) -> list[Json]:
    """Return a warning with the count and range of the outliers, if there are any."""
    minimum, maximum = find_inlier_range(values)
    if not len(outliers := values[(values < minimum) | (values > maximum)]):
        return []
    value_range = " to ".join(
        f"{value:.6g}" for value in np.unique([outliers.min(), outliers.max()])
    )
    return create_warning(
        "outlier",
        f"{name} has {format_count(len(outliers), 'value')} far from the rest:"
        f" {value_range}, where the others run from {minimum:.6g} to {maximum:.6g}.",
        *advice,
    )


def _find_last_before_gap(tail: Floats, low: float, high: float) -> float:
    ordered = np.concatenate([[high], np.sort(tail)])
    is_gap = np.append(np.diff(ordered) > _MIN_GAP_RATIO * (ordered[:-1] - low), True)
    return float(ordered[is_gap.argmax()])
