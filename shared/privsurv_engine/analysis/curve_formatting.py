"""Formatting fitted curves for an answer: at the requested times, with their summaries."""

import numpy as np

from privsurv_engine.analysis.answer_warnings import (
    Json,
    warn_beyond_end,
    warn_ends_early,
    warn_no_patients,
    warn_quantile_within_noise,
)
from privsurv_engine.analysis.curve_fit import CurveFit, CurveRequest
from privsurv_engine.analysis.selection import is_small_cell
from privsurv_engine.analysis.snapshot import Snapshot
from privsurv_engine.stats import bands, intervals
from privsurv_engine.stats.interpolation import (
    LEVEL_TOLERANCE,
    StepInterpolator,
)
from privsurv_engine.stats.intervals import CurveIntervals, IntervalSeries
from privsurv_shared import Floats, Ints, limits
from privsurv_shared.analyses.advice import RefusalError
from privsurv_shared.analyses.common import Point
from privsurv_shared.grids import RELATIVE_TOLERANCE, find_last_at_or_before, make_round_grid

_NULL_INTERVAL: Json = {"estimate": None, "lower": None, "upper": None}
_SERIES_SUFFIXES = ("", "_se", "_lower", "_upper")
_MAX_GRID_DENSITY_RATIO = 4  # A grid step may hold this multiple of the mean count of times.
# A quantile is reported only if noise alone is unlikely to have lowered the curve to its level
# from `_LEVEL_MARGIN` above it. The margin in standard deviations allows for multiple times.
_LEVEL_MARGIN, _NOISE_MARGIN_SDS = 0.05, 2.5


class CurveFormatter:
    def __init__(
        self,
        snapshot: Snapshot,
        at: Point,
        request: CurveRequest,
        fit: CurveFit,
        max_times: int = limits.TIMES_PER_CURVE,
    ) -> None:
        self._snapshot, self._at, self._request, self._fit = snapshot, at, request, fit
        self._query, self._estimate, self._max_times = request.query, fit.estimate, max_times
        self._shape = StepInterpolator()
        self._z = intervals.compute_normal_quantile(self._query.confidence)
        self._axis = fit.estimate.path.time[
            : fit.estimate.count_reported_times(self._query.monotone)
        ]
        self._end = self._find_end_time()
        self._times = self._choose_times(self._axis)
        self._ticks = self._choose_ticks(self._find_axis_indices(self._times))
        self._curves = self._compute_curves(self._ticks)
        self._area = self._compute_restricted_area()

    def format_curve(self) -> Json:
        fit, query = self._fit, self._query
        curves = self._interpolate(self._add_bands() if query.bands else self._curves, self._times)
        quantiles = self.compute_quantiles([0.5, *query.quantiles])
        return {
            **format_labels(self._snapshot, self._at, self._request),
            "patients": round(fit.patients),
            "bandwidth": fit.bandwidths,
            "bandwidth_search": self._format_bandwidth_search(),
            "noisy_from": fit.noisy_from,
            "time": curves.time,
            "at_risk": self._format_at_risk(),
            **format_series("cumulative_hazard", curves.hazard),
            **format_series("survival", curves.survival),
            **format_series("incidence", curves.incidence),
            "distribution": 1 - curves.survival.value,
            "median": quantiles[0.5],
            "quantiles": [{"probability": p, **quantiles[p]} for p in query.quantiles],
            "restricted_mean": self._format_restricted_mean(self._area, min_ratio=0),
            "warnings": fit.warnings + self._collect_warnings(quantiles),
        }

    def format_difference(self, reference: CurveFormatter) -> Json:
        axis = np.union1d(self._axis, reference._axis) if self._query.times is None else self._axis
        times = self._choose_times(axis[axis <= min(self._axis[-1], reference._axis[-1])])
        own, other = (
            report._interpolate(report._get_curves_for_times(times), times)
            for report in (self, reference)
        )

        def subtract(a: IntervalSeries | None, b: IntervalSeries | None) -> IntervalSeries | None:
            return None if a is None or b is None else a.subtract(b, self._z, 0)

        survival = subtract(own.survival, other.survival)
        incidence = subtract(own.incidence, other.incidence)
        area = subtract(self._area, reference._area)
        return {
            **format_labels(self._snapshot, self._at, self._request),
            "reference": reference._at,
            "noisy_from": min(
                (t for t in (self._fit.noisy_from, reference._fit.noisy_from) if t is not None),
                default=None,
            ),
            "time": times,
            **format_series("survival", survival and survival.clip_bounds(-1, 1)),
            **format_series("incidence", incidence and incidence.clip_bounds(-1, 1)),
            "restricted_mean": self._format_restricted_mean(area, min_ratio=-1),
        }

    def compute_quantiles(self, probabilities: list[float]) -> dict[float, Json]:
        """Return the times by which the event probability reaches each of `probabilities`."""
        time, survival, ticks = self._curves.time, self._curves.survival, self._ticks
        if len(ticks) < len(self._axis):  # Evaluate every time near each crossing.
            series = np.array([survival.value, survival.lower, survival.upper])
            below = series[:, None] <= 1 - np.c_[probabilities] + LEVEL_TOLERANCE
            first: list[int] = np.unique(below.argmax(axis=-1)).tolist()
            spans = [np.arange(ticks[max(k - 1, 0)], ticks[k] + 1) for k in first]
            ticks = self._choose_ticks(np.concatenate(spans))
            refined = intervals.PointwiseIntervals(
                self._estimate, self._z, self._query.monotone, ticks
            )
            time, survival = refined.time, refined.compute_survival()

        def compute_quantile(level: float) -> Json:
            estimate, lower, upper = self._shape.find_crossings(time, survival, level)
            if not self._is_beyond_noise(level):
                estimate = upper = None
            return {"estimate": estimate, "lower": lower, "upper": upper}

        return {probability: compute_quantile(1 - probability) for probability in probabilities}

    def _is_beyond_noise(self, level: float) -> bool:
        if not (self._query.monotone and (noise := self._estimate.noise)):
            return True
        margin = np.exp(-_NOISE_MARGIN_SDS * np.sqrt(noise.variance[self._ticks]))
        return bool((self._curves.survival.value <= (level + _LEVEL_MARGIN) * margin).any())

    def _find_end_time(self) -> float:
        """The default curve keeps its last value until just before the next exit."""
        last, exits, shown_count = float(self._axis[-1]), self._fit.exits, len(self._axis)
        if not self._query.monotone or exits is None or shown_count == len(exits):
            return last
        next_time = np.array([last + self._snapshot.study.time_step / 2])
        # With late entry, that exit may follow a period with an empty risk set.
        return (
            float(exits[shown_count]) * (1 - 2 * RELATIVE_TOLERANCE)
            if self._fit.at_risk(next_time)[0]
            else last
        )

    def _choose_times(self, axis: Floats) -> Floats:
        if self._query.times is not None:
            return np.array(self._query.times)
        return choose_default_times(axis, self._max_times, self._request.from_time or 0)

    def _find_axis_indices(self, times: Floats) -> Ints:
        if times is self._axis:
            return np.arange(len(times))
        return find_last_at_or_before(self._axis, times).clip(0)

    def _choose_ticks(self, requested: Ints) -> Ints:
        return intervals.select_time_indices(self._estimate, self._query.monotone, requested)

    def _compute_curves(self, ticks: Ints) -> CurveIntervals:
        return intervals.compute_pointwise_intervals(
            self._estimate, self._z, self._query.monotone, ticks
        )

    def _get_curves_for_times(self, times: Floats) -> CurveIntervals:
        """Return curves that can be interpolated at `times`."""
        if len(self._ticks) == len(self._axis) or self._query.times is not None:
            return self._curves
        return self._compute_curves(self._choose_ticks(self._find_axis_indices(times)))

    def _interpolate(self, curves: CurveIntervals, times: Floats) -> CurveIntervals:
        if times is self._axis:
            return curves
        return self._shape.read(curves, times, self._request.from_time or 0, self._end)

    def _add_bands(self) -> CurveIntervals:
        curves, ticks = self._curves, self._ticks
        covered = np.arange(len(ticks))
        if self._query.times:
            covered = np.searchsorted(ticks, np.unique(self._find_axis_indices(self._times)))
        at_risk, centre = self._fit.at_risk(curves.time), self._estimate.centre
        return bands.compute_simultaneous_bands(
            curves, centre, ticks, at_risk, covered, self._query.confidence
        )

    def _format_at_risk(self) -> object:
        at_risk = self._fit.at_risk(self._times)
        counts = np.rint(np.fmax(at_risk, 0)).astype(np.int64)
        is_masked = np.isnan(at_risk) | (counts > 0) & is_small_cell(self._snapshot, counts)
        is_masked |= self._times * (1 + RELATIVE_TOLERANCE) < (self._request.from_time or 0)
        return np.ma.masked_array(counts, is_masked).tolist() if is_masked.any() else counts

    def _format_bandwidth_search(self) -> Json | None:
        if (search := self._fit.search) is None:
            return None
        tried = dict(zip(self._fit.bandwidths, search.bandwidths.T.tolist(), strict=True))
        return {"bandwidth": tried, "error": search.error}

    def _compute_restricted_area(self) -> IntervalSeries | None:
        horizon = self._query.restricted_mean_to
        if horizon is None or horizon * (1 - RELATIVE_TOLERANCE) > self._end:
            return None
        path, centre, area = self._estimate.path, self._estimate.centre, self._shape.compute_area
        # The raw area, plus the change from making the curve monotone.
        time, raw = self._curves.time, path.survival[self._ticks]
        value = area(path.time, path.survival[:], horizon)
        centre_value = value if centre is path else area(centre.time, centre.survival[:], horizon)
        value += area(time, self._curves.survival.value, horizon) - area(time, raw, horizon)
        se = path.compute_area_se(horizon)
        parts = value, se, centre_value, se if centre is path else centre.compute_area_se(horizon)
        column = np.array(parts)[:, None]
        return IntervalSeries.from_normal(column[0], column[1], column[2], column[3], self._z)

    def _format_restricted_mean(self, area: IntervalSeries | None, min_ratio: float) -> Json | None:
        """`min_ratio` is the lowest possible value, as a multiple of the horizon."""
        if (horizon := self._query.restricted_mean_to) is None:
            return None
        if area is None:
            return {"to": horizon, "se": None, **_NULL_INTERVAL}
        mean = area.clip_bounds(min_ratio * horizon, horizon)
        values = {"estimate": mean.value, "se": mean.se, "lower": mean.lower, "upper": mean.upper}
        return {"to": horizon} | {name: float(value[0]) for name, value in values.items()}

    def _collect_warnings(self, quantiles: dict[float, Json]) -> list[Json]:
        query, end, all_times = self._query, float(self._axis[-1]), self._estimate.path.time
        warnings = []
        if query.restricted_mean_to and not self._area:
            warnings += warn_beyond_end(
                query.restricted_mean_to, end, self._snapshot.study.time_unit
            )
        if end < all_times[-1]:
            requested = [*(query.times or []), query.restricted_mean_to or 0]
            first, last = self._fit.at_risk(np.array([all_times[0], end]))
            last_time = float(all_times[-1])
            if 2 * last > first or any(self._end < time <= last_time for time in requested):
                warnings += warn_ends_early(end, self._snapshot.study.time_unit)
        lowest = self._curves.survival.value.min()
        for probability, quantile in quantiles.items():
            if quantile["estimate"] is None and lowest <= 1 - probability:
                warnings += warn_quantile_within_noise(probability)
        return warnings


def format_empty_curve(
    snapshot: Snapshot, at: Point, request: CurveRequest, reason: RefusalError
) -> Json:
    """Return a curve of nulls, so that the answer's other curves keep their indices."""
    query = request.query
    times, horizon = query.times or [], query.restricted_mean_to
    series = [
        name + part for name in ("survival", "cumulative_hazard") for part in _SERIES_SUFFIXES
    ]
    nulls = [None] * len(times)
    return {
        **format_labels(snapshot, at, request),
        "patients": None,
        "bandwidth": {},
        "bandwidth_search": None,
        "noisy_from": None,
        "time": times,
        **dict.fromkeys(["at_risk", "distribution", *series], nulls),
        **{f"incidence{part}": nulls if request.cause else None for part in _SERIES_SUFFIXES},
        "median": _NULL_INTERVAL,
        "quantiles": [{"probability": p, **_NULL_INTERVAL} for p in query.quantiles],
        "restricted_mean": horizon and {"to": horizon, "se": None, **_NULL_INTERVAL},
        "warnings": warn_no_patients(reason.limitation, *reason.advice),
    }


def choose_default_times(axis: Floats, max_count: int, start: float = 0) -> Floats:
    """Return the observed times, or at most `max_count` representative times.

    A grid of round numbers includes a plot's ticks. If such a grid would skip most of the data, as
    with a few extreme times, a coarser one is merged with a sample of the observed times.
    """
    if len(axis) <= max_count:
        return axis
    grid = make_round_grid(start, axis[-1], max_count - 2)
    grid = np.append(grid[grid < axis[-1]], axis[-1])
    if np.diff(np.searchsorted(axis, grid), prepend=0).max() * len(
        grid
    ) <= _MAX_GRID_DENSITY_RATIO * len(axis):
        return grid
    grid = make_round_grid(start, axis[-1], max_count // 3)
    return np.union1d(grid, axis[np.linspace(0, len(axis) - 1, max_count - len(grid)).astype(int)])


def format_labels(snapshot: Snapshot, at: Point, request: CurveRequest) -> Json:
    cause = request.cause and (snapshot.study.causes or [])[request.cause - 1]
    start, dependence = request.from_time, request.dependence
    return {"at": at, "cause": cause, "dependence": dependence, "from_time": start}


def format_series(name: str, series: IntervalSeries | None) -> Json:
    if series is None:
        return {name + part: None for part in _SERIES_SUFFIXES}
    values = series.value, series.se, series.lower, series.upper
    return {
        name + p: np.ascontiguousarray(v) for p, v in zip(_SERIES_SUFFIXES, values, strict=True)
    }
