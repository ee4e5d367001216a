"""A curve at values of numeric covariates: the range of the data, the bandwidth and the window."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from privsurv_engine.analysis.answer_warnings import Json, warn_bandwidth_at_limit, warn_boundary
from privsurv_engine.analysis.curve_fit import CurveRequest
from privsurv_engine.analysis.outliers import find_inlier_range
from privsurv_engine.analysis.records.selection import (
    RecordSelection,
    select_by_index,
)
from privsurv_engine.analysis.records.snapshot import RecordSnapshot
from privsurv_engine.analysis.selection import (
    Condition,
    TooFewPatientsError,
    create_non_missing_condition,
    require_min_patient_count,
    require_reportable,
)
from privsurv_engine.stats import adaptive, bandwidth, kernel
from privsurv_engine.stats.cells import OutcomeCells, find_range_slice
from privsurv_engine.stats.quadrature import Neighborhood, SortedRecords
from privsurv_shared import Bools, Floats, Ints
from privsurv_shared.analyses.advice import WIDEN_BANDWIDTH

# Fractions of a covariate's spread.
_ADAPTIVE_WINDOW_FRACTION = 0.25  # The default half-width of the window of nearby patients.
_BOUNDARY_FRACTION = 0.05  # The width of the boundary region.
_EXTRAPOLATION_FRACTION = 0.02  # Allows age 40 where the youngest patient is 40.3.

_SPARSE_RECORDS_PER_CELL = 0.1  # Below this, dropping empty cells saves time.


@dataclass(frozen=True)
class _InlierRange:
    """The range of one covariate in a group, without outliers."""

    low: float
    high: float
    spread: float


class Smoother:
    """The smoother for one curve. Group-level results are cached for the group's other points."""

    def __init__(self, snapshot: RecordSnapshot, request: CurveRequest) -> None:
        self._snapshot, self._request, self._query = snapshot, request, request.query
        self._names = tuple(request.smoothed_at)
        self._group = request.conditions, self._names
        self._ranges = snapshot.get_cached_fit(("ranges", self._group), self._measure_ranges)
        self._require_inside()
        self.search, self.bandwidths = self._choose_bandwidths()

    def _get_window_bounds(self) -> list[Condition]:
        """Return the range of each covariate in which the kernel weight is positive."""
        widths, support = self.bandwidths, kernel.get_support_radius(self._query.kernel)
        point = self._request.smoothed_at.items()
        return [Condition(n, x - support * widths[n], x + support * widths[n]) for n, x in point]

    def create_window(self) -> kernel.KernelWindow:
        snapshot, point, widths = self._snapshot, self._request.smoothed_at, self.bandwidths
        shape, bounds = self._query.kernel, self._get_window_bounds()
        risk_set, few_cells = None, 2 * len(snapshot.cells) <= len(snapshot)
        if len(bounds) == 1 and few_cells and not snapshot.study.late_entry:
            ordered = self._get_sorted_records()
            rows = find_range_slice(ordered.x, bounds[0].low, bounds[0].high)
            self._require_near(rows.stop - rows.start)
            neighbours = ordered.select_neighborhood(rows, shape in kernel.QUADRATIC_KERNELS)
        else:
            records = self._filter_members(
                select_by_index(snapshot, bounds[:1])
            ).filter_by_conditions(bounds[1:])
            self._require_near(len(records))
            is_sparse = len(records) < len(snapshot.cells)  # Most cells would be empty.
            records = records.sort_by_time() if is_sparse else records
            risk_set = records.risk_set.compact() if is_sparse else records.risk_set
            neighbours = Neighborhood(
                risk_set.cells, [*map(records.get_column, point)], risk_set.cell
            )
        return kernel.build_weighted_window(
            neighbours,
            [*point.values()],
            [*widths.values()],
            shape,
            risk_set,
            self._request.from_time,
        )

    def fit_adaptive_model(self) -> adaptive.AdaptiveModel:
        def fit() -> adaptive.AdaptiveModel:
            return adaptive.fit(*self._get_cells(), self._get_columns())

        return self._snapshot.get_cached_fit(("adaptive", self._group), fit)

    def collect_warnings(self) -> list[Json]:
        warnings = []
        for (name, x), value_range in zip(
            self._request.smoothed_at.items(), self._ranges, strict=True
        ):
            if (
                min(x - value_range.low, value_range.high - x)
                < _BOUNDARY_FRACTION * value_range.spread
            ):
                warnings += warn_boundary(name, value_range.low, value_range.high)
        if (search := self.search) and search.is_at_limit:
            warnings += warn_bandwidth_at_limit(widest=search.best > 0)
        return warnings

    @cached_property
    def _records(self) -> RecordSelection:
        """The group, in order of the first covariate."""
        first = create_non_missing_condition(self._snapshot, self._names[0])
        return require_reportable(self._filter_members(select_by_index(self._snapshot, [first])))

    def _filter_members(self, records: RecordSelection) -> RecordSelection:
        """Keep the records that are in the group."""
        snapshot, conditions = self._snapshot, self._request.conditions

        def create_mask() -> Bools:
            is_member = np.zeros(len(snapshot), dtype=bool)
            is_member[select_by_index(snapshot, conditions).rows] = True
            return is_member

        if not conditions:
            return records
        return records.filter_by_mask(
            snapshot.get_cached_index(("members", conditions), create_mask)[records.rows]
        )

    def _get_sorted_records(self) -> SortedRecords:
        snapshot, name = self._snapshot, self._names[0]

        def build() -> SortedRecords:
            records = self._records
            is_whole_study = len(records) == len(snapshot)  # Then the index has the values already.
            x = snapshot.get_index(name).values if is_whole_study else records.get_column(name)
            return SortedRecords(snapshot.cells, x, records.cell_indices)

        return snapshot.get_cached_index(("sorted", self._request.conditions, name), build)

    def _get_cells(self) -> tuple[OutcomeCells, Ints]:
        """Return the cells and each record's cell index, in the order of `_get_columns`."""
        cells, cell = self._snapshot.cells, self._get_sorted_records().cell
        if len(cell) > _SPARSE_RECORDS_PER_CELL * len(cells):
            return cells, cell
        used, cell = np.unique(cell, return_inverse=True)
        return cells[used], cell

    def _get_columns(self) -> list[Floats]:
        """Return the group's values of each covariate, sorted by the first."""
        return [
            self._get_sorted_records().x,
            *(self._records.get_column(name) for name in self._names[1:]),
        ]

    def _measure_ranges(self) -> list[_InlierRange]:
        first, *others = self._get_columns()
        ordered = first, *map(np.sort, others)
        return [
            _InlierRange(*find_inlier_range(values), bandwidth.compute_robust_range(values))
            for values in ordered
        ]

    def _require_inside(self) -> None:
        """Refuse extrapolation, which a wide window would otherwise allow."""
        for (name, x), value_range in zip(
            self._request.smoothed_at.items(), self._ranges, strict=True
        ):
            tolerance = (
                _EXTRAPOLATION_FRACTION * value_range.spread
                if value_range.low < value_range.high
                else 0
            )
            filters = [c for c in self._request.conditions if c.name == name]
            meets_filters = all(condition.low <= x <= condition.high for condition in filters)
            if not (
                meets_filters and value_range.low - tolerance <= x <= value_range.high + tolerance
            ):
                raise TooFewPatientsError(
                    f"No patients are near {name} = {x:g}.",
                    advice=[
                        "Choose a point inside the data,"
                        f" from {value_range.low:g} to {value_range.high:g}."
                    ],
                )

    def _require_near(self, patients: int) -> None:
        point, widths = self._request.smoothed_at, self.bandwidths
        location = ", ".join(f"{n} = {x:g} (within {widths[n]:g})" for n, x in point.items())
        require_min_patient_count(self._snapshot, patients, f"are near {location}", WIDEN_BANDWIDTH)

    def _choose_bandwidths(self) -> tuple[bandwidth.BandwidthSearch | None, dict[str, float]]:
        query = self._query
        given = tuple(query.bandwidth.get(name) for name in self._names)

        def cross_validate() -> bandwidth.BandwidthSearch:
            return bandwidth.search_bandwidths(
                *self._get_cells(), self._get_columns(), given, query.kernel
            )

        search = None
        if None in given and query.method == "kernel":
            key = "bandwidth", self._group, given, query.kernel
            search = self._snapshot.get_cached_fit(key, cross_validate)
            widths = search.bandwidths[search.best].tolist()
        else:
            defaults = [
                float(f"{_ADAPTIVE_WINDOW_FRACTION * each.spread:.3g}") for each in self._ranges
            ]
            widths = [h or default for h, default in zip(given, defaults, strict=True)]
        return search, dict(zip(self._names, widths, strict=True))
