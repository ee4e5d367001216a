"""The interface between the analyses and a mechanism's estimators, and its registry."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from privsurv_engine.aggregate import Aggregate
from privsurv_engine.analysis import curve_fit
from privsurv_engine.analysis.cohort_statistics import CohortStatistics
from privsurv_engine.analysis.records import curves as record_curves
from privsurv_engine.analysis.records.hazards import compare_records, fit_records
from privsurv_engine.analysis.records.selection import select_from_time
from privsurv_engine.analysis.records.snapshot import RecordSnapshot
from privsurv_engine.analysis.records.statistics import RecordStatistics
from privsurv_engine.analysis.selection import Selection
from privsurv_engine.analysis.snapshot import Snapshot
from privsurv_engine.analysis.tables import curves as table_curves
from privsurv_engine.analysis.tables.cox import fit_table, refuse_from_time
from privsurv_engine.analysis.tables.logrank import compare_cells
from privsurv_engine.analysis.tables.snapshot import TableSnapshot
from privsurv_engine.analysis.tables.statistics import TableStatistics
from privsurv_engine.stats.estimate import EstimationError
from privsurv_engine.stats.regression import GroupComparison, RegressionFit
from privsurv_shared import Floats
from privsurv_shared.analyses.common import Query
from privsurv_shared.study import StudyDefinition


@dataclass(frozen=True, kw_only=True)
class Estimators:
    """A mechanism's functions. Each takes that mechanism's own kind of snapshot or selection."""

    create_snapshot: Callable[[StudyDefinition, Iterable[Aggregate], bool], Snapshot]
    create_statistics: Callable[[Any], CohortStatistics]
    # Validates all of a query's curves, and returns the time at which they start.
    prepare_curves: Callable[[Any, list[curve_fit.CurveRequest]], float | None]
    fit_curve: Callable[
        [Any, curve_fit.CurveRequest], curve_fit.CurveFit | curve_fit.SelfFormattingFit
    ]
    get_curve_times: Callable[[Any], Floats]  # The time axis of a selection's default curve.
    compare_groups: Callable[..., GroupComparison]
    fit_regression: Callable[..., RegressionFit]
    select_from_time: Callable[[Any, float], Selection]  # For a Cox query's `from_time`.
    require_supported_start: Callable[[Any], None]  # For a prediction without `from_time`.


_TABLE_ESTIMATORS = Estimators(
    create_snapshot=TableSnapshot,
    create_statistics=TableStatistics,
    prepare_curves=table_curves.get_curve_start,
    fit_curve=table_curves.fit_curve,
    get_curve_times=table_curves.get_curve_times,
    compare_groups=compare_cells,
    fit_regression=fit_table,
    select_from_time=refuse_from_time,
    require_supported_start=lambda _: None,  # Every patient is at risk from time 0.
)
_ESTIMATORS: dict[str, Estimators] = {
    "records": Estimators(
        create_snapshot=lambda study, aggregates, _: RecordSnapshot(study, aggregates),
        create_statistics=RecordStatistics,
        prepare_curves=record_curves.prepare_curves,
        fit_curve=record_curves.fit_curve,
        get_curve_times=record_curves.get_curve_times,
        compare_groups=compare_records,
        fit_regression=fit_records,
        select_from_time=select_from_time,
        require_supported_start=record_curves.require_supported_start,
    ),
    "table": _TABLE_ESTIMATORS,
    "pooled": _TABLE_ESTIMATORS,
}


def get_estimators(study: StudyDefinition) -> Estimators:
    if study.mechanism not in _ESTIMATORS:
        raise EstimationError(
            f"This version has no estimators for the mechanism {study.mechanism!r}."
            " Upgrade privsurv."
        )
    return _ESTIMATORS[study.mechanism]


def create_snapshot(
    study: StudyDefinition, aggregates: Iterable[Aggregate], *, by_source: bool = True
) -> Snapshot:
    """Index `aggregates` for queries, in one pass. The snapshot keeps no reference to them.

    Without `by_source`, tables are summed as they are read. Such a snapshot answers the queries for
    which `needs_sources` is false.
    """
    return get_estimators(study).create_snapshot(study, aggregates, by_source)


def needs_sources(study: StudyDefinition, query: Query) -> bool:
    """Return whether `query` may need a snapshot that was created with `by_source`."""
    if study.get_capabilities().patient_records:
        return True
    return _contains_name(query.model_dump(exclude_defaults=True), study.source_column)


def _contains_name(value: object, name: str) -> bool:
    """Search every key and string in `value`. A formula's quoted name may contain backslashes."""
    if isinstance(value, str):
        return re.search(rf"\b{name}\b", value.replace("\\", "")) is not None
    if isinstance(value, dict):
        value = list(value.items())
    return isinstance(value, list | tuple) and any(_contains_name(item, name) for item in value)


def create_statistics(selection: Selection) -> CohortStatistics:
    return get_estimators(selection.snapshot.study).create_statistics(selection)
