"""A life table's reported curves: where an estimate is shown, and its value at any time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import exprel

from privsurv_engine.stats.interpolation import LEVEL_TOLERANCE
from privsurv_engine.stats.life_table import bounds
from privsurv_engine.stats.life_table.bounds import Bound, BoundedSeries
from privsurv_engine.stats.life_table.curve import LifeTableCurve, RatioSeries
from privsurv_engine.stats.life_table.table import MIN_AT_RISK_Z_SCORE, LifeTable
from privsurv_shared import Floats, Ints
from privsurv_shared.grids import RELATIVE_TOLERANCE

type SeriesName = Literal["survival", "incidence", "hazard"]

_MIN_SIGNAL_TO_NOISE = 2  # The squared length of the true counts, over that of their noise.
_SAFE_SIZE_Z_SCORE = 10  # A threshold on the total shifts a curve by at most about 0.4 / this.


@dataclass(frozen=True)
class LifeTableEstimate:
    """Estimates from `curve`, with bounds from `center`, at the first `edge_count` edges.

    `center` differs from `curve` only where it corrects a smoothing bias. Bounds are reported at
    every edge, so that the noise does not select the intervals that are seen.
    """

    curve: LifeTableCurve
    center: LifeTableCurve
    edge_count: int
    z: float
    monotone: bool = True

    @property
    def edges(self) -> Floats:
        return self.curve.table.edges[: self.edge_count]

    @cached_property
    def estimated_edge_count(self) -> int:
        """The number of leading edges that have an estimate. The raw curve has one if defined."""
        curve, table = self.curve, self.curve.table
        count = curve.interval_count
        if self.monotone and table.has_noise:
            noise = np.sqrt(table.count_at_risk(counts=table.noise)[0, :count])
            is_followed = curve.effective_size >= MIN_AT_RISK_Z_SCORE * noise
            count = int(np.logical_and.accumulate(is_followed).sum()) * _exceeds_noise(table)
        return min(count + 1, self.edge_count)

    def evaluate(self, name: SeriesName, times: Floats) -> BoundedSeries:
        """Evaluate a series, with a constant hazard between edges. It is NaN outside them."""
        before, after, fraction = locate_times(self.edges, times)
        if name != "hazard":
            rate = np.append(self._log_decrements, 0)[before]
            fraction = fraction * exprel(-rate * fraction) / exprel(-rate)
        series = self._distribution if name == "survival" else self._create_series(name)
        series = series.interpolate(before, after, fraction)
        return series.complement() if name == "survival" else series

    def find_quantile_edges(
        self, probability: float
    ) -> tuple[float | None, int | None, int | None]:
        """Return a quantile, and the first edges at which each bound reaches `probability`."""
        series = self._distribution
        lower = series.lower
        if not self.curve.table.has_noise:  # As in R, a survival of 0 has no confidence bounds.
            lower = np.where(series.value < 1, lower, np.nan)
        first, earliest, latest = (
            int(is_reached.argmax()) if is_reached.any() else None
            for is_reached in np.array([series.value, series.upper, lower])
            >= probability - LEVEL_TOLERANCE
        )
        if not first:
            return None, earliest, latest
        before, after = series.value[first - 1 : first + 1]
        fraction = min((probability - before) / (after - before), 1)
        if (rate := self._log_decrements[first - 1]) and fraction < 1:
            fraction = -np.log1p(fraction * np.expm1(-rate)) / rate
        return (
            float(np.interp(fraction, [0, 1], self.edges[first - 1 : first + 1])),
            earliest,
            latest,
        )

    def compute_restricted_mean(self, horizon: float) -> BoundedSeries:
        """Integrate survival from 0. Its bounds place each interval's events at either end."""
        survival, widths = self._distribution.complement(), np.diff(self.edges)
        fraction = ((horizon - self.edges[:-1]) / widths).clip(0, 1)
        count = np.count_nonzero(fraction > RELATIVE_TOLERANCE)
        fraction, rate = fraction[:count], self._log_decrements[:count]
        spans, start = widths[:count] * fraction, self.edges[:1]
        first, last = survival.value[:count], survival.value[1 : count + 1]
        linear_mean = first + fraction * (last - first) / 2
        areas = spans * np.where(rate != 0, first * exprel(-rate * fraction), linear_mean)
        se = np.nan
        if np.isfinite(areas).all():
            # Each area's derivative by log survival at its end: the area times its centroid.
            x = np.where(np.abs(rate) > 1e-6, rate, 1e-6) * fraction
            by_last = areas * fraction * (1 / x - 1 / np.expm1(x))
            weights = np.zeros(self.curve.interval_count)
            weights[:count] = by_last + np.append((areas - by_last)[1:], 0)
            se = self.curve.compute_weighted_se(weights)

        def integrate(bound: Bound, offset: int) -> Bound:
            area = bound.map(lambda values: values[None, offset : count + offset] @ spans)
            return Bound(start + area.limit, start + area.center, area.margin)

        return BoundedSeries(
            start + areas.sum(),
            np.array([se]),
            integrate(survival.low, 1),
            integrate(survival.high, 0),
        )

    @cached_property
    def _distribution(self) -> BoundedSeries:
        """1 − survival at the edges."""
        return self._create_series("survival")

    @cached_property
    def _log_decrements(self) -> Floats:
        """Each interval's hazard, or 0 (linear interpolation) where survival is not positive."""
        survival = 1 - self._distribution.value
        is_positive = (survival[:-1] > 0) & (survival[1:] > 0)
        ones = np.ones(len(is_positive))
        return np.log(np.divide(survival[:-1], survival[1:], out=ones, where=is_positive))

    def _create_series(self, name: SeriesName) -> BoundedSeries:
        """Return an increasing series at the edges, so survival becomes its complement."""
        series: RatioSeries = getattr(self.curve, name)
        maximum, count = np.inf if name == "hazard" else 1.0, self.estimated_edge_count - 1
        value = 1 - series.value if name == "survival" else series.value
        if self.monotone:
            value = bounds.fit_increasing(value, series.noise_variance).clip(0, maximum)
        missing = np.full(self.edge_count - 1 - count, np.nan)
        value, se = (np.r_[0, values[:count], missing] for values in (value, series.se))
        return BoundedSeries(value, se, *self._compute_bounds(name, maximum))

    def _compute_bounds(self, name: SeriesName, maximum: float) -> tuple[Bound, Bound]:
        series: RatioSeries = getattr(self.center, name)
        table, is_survival = self.center.table, name == "survival"

        def create_bounds(below: Floats, above: Floats) -> tuple[Bound, Bound]:
            parts = (
                (1 - series.value, above, below) if is_survival else (series.value, below, above)
            )
            return bounds.create_increasing_bounds(*parts, maximum, self.edge_count, self.monotone)

        if table.has_noise:
            scale = table.variance_per_patient
            return create_bounds(*bounds.compute_score_margins(series, self.z, maximum, scale))
        # Without noise these are R's Wald intervals, on the log scale for survival.
        margin = self.z * np.sqrt(series.se**2 + series.grouping_variance)
        if not is_survival:
            return create_bounds(margin, margin)
        relative = (margin / np.where(series.value > 0, series.value, np.inf)).clip(max=30)
        log_margins = -series.value * np.expm1(-relative), series.value * np.expm1(relative)
        return bounds.replace_limits(create_bounds(margin, margin), create_bounds(*log_margins))


def locate_times(edges: Floats, times: Floats) -> tuple[Ints, Ints, Floats]:
    """Return the edges before and after each time, and the elapsed fraction between them.

    Both edges are the same for a time on an edge. The fraction is NaN outside the edges.
    """
    before = np.searchsorted(edges, times * (1 + RELATIVE_TOLERANCE), side="right") - 1
    after = np.searchsorted(edges, times * (1 - RELATIVE_TOLERANCE))
    is_outside = (before < 0) | (after == len(edges))
    before = before.clip(0)
    after = after.clip(before, len(edges) - 1)
    width = np.where(after > before, edges[after] - edges[before], np.inf)
    return before, after, np.where(is_outside, np.nan, (times - edges[before]) / width)


def _exceeds_noise(table: LifeTable) -> bool:
    """Return whether the counts are large enough for an estimate.

    A threshold on their total would select the curves that the noise has raised. A curve does not
    change when all counts are scaled, so its error is orthogonal to their Euclidean length, which
    can be tested instead. A long table may have many patients and a short length.
    """
    noise = table.noise.sum()
    has_signal = np.vdot(table.counts, table.counts) - noise >= _MIN_SIGNAL_TO_NOISE * noise
    return bool(has_signal or table.counts.sum() >= _SAFE_SIZE_Z_SCORE * noise**0.5)
