"""Interpolation of a curve between its times, for values, quantiles and restricted means."""

import numpy as np

from privsurv_engine.stats.intervals import CurveIntervals, IntervalSeries
from privsurv_shared import Floats
from privsurv_shared.grids import RELATIVE_TOLERANCE, find_last_at_or_before

LEVEL_TOLERANCE = 1e-9  # A product that equals 0.5 exactly may round to just above it.


class StepInterpolator:
    """Interpolates a curve as a right-continuous step function."""

    def read(
        self, curves: CurveIntervals, times: Floats, start: float, end: float = 0
    ) -> CurveIntervals:
        """Evaluate `curves` at `times`: NaN before `start` and after max(`end`, last time)."""
        if times is curves.time:
            return curves
        last = find_last_at_or_before(curves.time, times)
        is_outside = (times * (1 + RELATIVE_TOLERANCE) < start) | (
            times * (1 - RELATIVE_TOLERANCE) > max(end, curves.time[-1])
        )

        def fill_outside_range(series: IntervalSeries, initial_value: float) -> IntervalSeries:
            first = initial_value, 0, initial_value, initial_value, initial_value, 0
            pairs = zip(vars(series).values(), first, strict=True)
            return IntervalSeries(
                *(np.where(is_outside, np.nan, np.where(last < 0, f, v[last])) for v, f in pairs)
            )

        return CurveIntervals(
            times,
            fill_outside_range(curves.hazard, 0),
            fill_outside_range(curves.survival, 1),
            curves.incidence and fill_outside_range(curves.incidence, 0),
        )

    def find_crossings(
        self, time: Floats, survival: IntervalSeries, level: float
    ) -> list[float | None]:
        """Return the first times at which the estimate and its two bounds are at most `level`."""

        def find_crossing(series: Floats) -> float | None:
            is_below = series <= level + LEVEL_TOLERANCE
            return float(time[is_below.argmax()]) if is_below.any() else None

        # As in R, the bounds are undefined where survival is 0 with no variance.
        is_undefined = (survival.value == 0) & (survival.se == 0)
        bounds = np.where(is_undefined, np.nan, [survival.lower, survival.upper])
        return [*map(find_crossing, (survival.value, *bounds))]

    def compute_area(self, time: Floats, survival: Floats, horizon: float) -> float:
        """Integrate `survival` from 0 to `horizon`. It is 1 before `time[0]`."""
        edges = np.minimum(time, horizon)
        return float(edges[0] + survival @ np.diff(edges, append=horizon))
