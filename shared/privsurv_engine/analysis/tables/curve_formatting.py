"""Formatting a table study's curves for an answer."""

from dataclasses import dataclass, replace

import numpy as np

from privsurv_engine.analysis.answer_warnings import (
    Json,
    create_warning,
    warn_beyond_end,
    warn_low_information,
)
from privsurv_engine.analysis.count_intervals import format_count_interval
from privsurv_engine.analysis.curve_fit import CurveRequest
from privsurv_engine.analysis.curve_formatting import (
    choose_default_times,
    format_labels,
)
from privsurv_engine.analysis.selection import is_small_cell
from privsurv_engine.analysis.snapshot import Snapshot
from privsurv_engine.analysis.tables.statistics import count_table_events
from privsurv_engine.stats.intervals import compute_normal_quantile
from privsurv_engine.stats.life_table.bounds import BoundedSeries
from privsurv_engine.stats.life_table.curve import LifeTableCurve
from privsurv_engine.stats.life_table.curve_estimate import LifeTableEstimate, locate_times
from privsurv_engine.stats.life_table.table import LifeTable
from privsurv_shared import Floats
from privsurv_shared.analyses.advice import Advice
from privsurv_shared.analyses.common import Point
from privsurv_shared.grids import RELATIVE_TOLERANCE

_SERIES_FIELDS = {"": "value", "_se": "se", "_lower": "lower", "_upper": "upper"}


@dataclass(frozen=True)
class TableCurveFit:
    snapshot: Snapshot
    request: CurveRequest
    patients: LifeTable  # With unit weights, from the curve's start.
    curve: LifeTableCurve
    center: LifeTableCurve  # Of the confidence intervals.
    edge_count: int
    advice: list[Advice]  # For a curve with too little information.

    def create_formatter(self, at: Point, max_times: int) -> TableCurveFormatter:
        return TableCurveFormatter(self, at, max_times)


class TableCurveFormatter:
    def __init__(self, fit: TableCurveFit, at: Point, max_times: int) -> None:
        self._fit, self._at, self._max_times = fit, at, max_times
        query = self._query = fit.request.query
        z = compute_normal_quantile(query.confidence)
        self._estimate = LifeTableEstimate(fit.curve, fit.center, fit.edge_count, z, query.monotone)
        horizon, self._area = query.restricted_mean_to, None
        if horizon and horizon * (1 - RELATIVE_TOLERANCE) <= self._estimate.edges[-1]:
            self._area = self._estimate.compute_restricted_mean(horizon)

    def format_curve(self) -> Json:
        fit, query, estimate = self._fit, self._query, self._estimate
        times = self._choose_times(estimate.edges)
        if query.bands:  # Bonferroni's bound over the edges, which bound the times between them.
            level = 1 - (1 - query.confidence) / (fit.edge_count - 1)
            estimate = replace(estimate, z=compute_normal_quantile(level))
        survival = estimate.evaluate("survival", times)
        incidence = estimate.evaluate("incidence", times) if fit.request.cause else None
        patients = format_count_interval(
            float(fit.patients.counts.sum()), float(fit.patients.noise.sum())
        )
        return {
            **format_labels(fit.snapshot, self._at, fit.request),
            "patients": round(patients["estimate"]),
            "patients_interval": patients,
            "bandwidth": {name: query.bandwidth[name] for name in fit.request.smoothed_at},
            "bandwidth_search": None,
            "noisy_from": None,
            "time": times,
            **self._format_at_risk(times),
            **_format_series("cumulative_hazard", estimate.evaluate("hazard", times)),
            **_format_series("survival", survival),
            **_format_series("incidence", incidence),
            "distribution": 1 - survival.value,
            "median": self._format_quantile(0.5),
            "quantiles": [{"probability": p, **self._format_quantile(p)} for p in query.quantiles],
            "restricted_mean": self._format_restricted_mean(self._area),
            "warnings": self._collect_warnings(),
        }

    def format_difference(self, reference: TableCurveFormatter) -> Json:
        fit, own, other = self._fit, self._estimate, reference._estimate
        times = self._choose_times(own.edges[: other.edge_count])
        survival = own.evaluate("survival", times).subtract(other.evaluate("survival", times))
        incidence = None
        if fit.request.cause:
            incidence = own.evaluate("incidence", times).subtract(
                other.evaluate("incidence", times)
            )
        area = self._area and reference._area and self._area.subtract(reference._area)
        return {
            **format_labels(fit.snapshot, self._at, fit.request),
            "reference": reference._at,
            "noisy_from": None,
            "time": times,
            **_format_series("survival", survival),
            **_format_series("incidence", incidence),
            "restricted_mean": self._format_restricted_mean(area),
        }

    def _choose_times(self, edges: Floats) -> Floats:
        if self._query.times is not None:
            return np.array(self._query.times, float)
        return choose_default_times(edges, self._max_times, edges[0])

    def _format_at_risk(self, times: Floats) -> Json:
        """The risk set is all patients at the first edge, and then each interval's survivors."""
        table = self._fit.patients
        counts, noise = (
            np.r_[v.sum(), (table.count_at_risk(counts=v) - table.count_events(counts=v))[0]]
            for v in (table.counts, table.noise)
        )
        interval = format_count_interval(counts, noise)
        before, after, fraction = locate_times(table.edges, times)
        counts = interval["estimate"]
        estimate = np.rint(counts[before] + fraction * (counts[after] - counts[before]))
        lower = np.minimum(np.rint(interval["lower"][after]), estimate)
        upper = np.maximum(np.rint(interval["upper"][before]), estimate)

        def format_counts(values: Floats, sizes: Floats) -> list[int | None]:
            is_masked = np.isnan(values) | (sizes > 0) & is_small_cell(self._fit.snapshot, sizes)
            return [None if m else int(v) for v, m in zip(values, is_masked, strict=True)]

        return {
            "at_risk": format_counts(estimate, estimate),
            "at_risk_lower": format_counts(lower, upper if table.has_noise else lower),
            "at_risk_upper": format_counts(upper, upper),
        }

    def _format_quantile(self, probability: float) -> Json:
        """A curve may reach a level anywhere in the interval that ends at the first such edge."""
        estimate, earliest, latest = self._estimate.find_quantile_edges(probability)
        edges = self._estimate.edges.tolist()
        return {
            "estimate": estimate,
            "lower": None if earliest is None else edges[max(earliest - 1, 0)],
            "upper": None if latest is None else edges[latest],
        }

    def _format_restricted_mean(self, area: BoundedSeries | None) -> Json | None:
        if (horizon := self._query.restricted_mean_to) is None:
            return None
        fields = {"estimate": "value", "se": "se", "lower": "lower", "upper": "upper"}
        values = {
            key: getattr(area, name).item() if area else np.nan for key, name in fields.items()
        }
        return {"to": horizon} | {key: None if np.isnan(v) else v for key, v in values.items()}

    def _collect_warnings(self) -> list[Json]:
        fit, estimate, unit = self._fit, self._estimate, self._fit.snapshot.study.time_unit
        events = count_table_events(fit.patients, fit.request.cause)
        warnings = warn_low_information(events.effective_count, *fit.advice)
        if (count := estimate.estimated_edge_count) < fit.edge_count:
            scope = f"After {estimate.edges[count - 1]:g} {unit}, the" if count > 1 else "The"
            warnings += create_warning(
                "bounds_only",
                f"{scope} privacy noise outweighs the counts, so the curve has bounds and no"
                " estimate.",
                *fit.advice,
            )
        if self._query.restricted_mean_to and not self._area:
            warnings += warn_beyond_end(self._query.restricted_mean_to, estimate.edges[-1], unit)
        return warnings


def _format_series(name: str, series: BoundedSeries | None) -> Json:
    """An unbounded value becomes null."""
    if series is None:
        return {name + suffix: None for suffix in _SERIES_FIELDS}
    fields = {name + suffix: getattr(series, field) for suffix, field in _SERIES_FIELDS.items()}
    return {key: np.where(np.isinf(values), np.nan, values) for key, values in fields.items()}
