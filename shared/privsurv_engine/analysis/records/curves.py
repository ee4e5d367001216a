"""A record study's curves: the weights, the bandwidths and the resulting estimate."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from privsurv_engine.analysis.answer_warnings import Json, warn_low_information
from privsurv_engine.analysis.curve_fit import CurveFit, CurveRequest
from privsurv_engine.analysis.outliers import warn_outliers
from privsurv_engine.analysis.records.selection import (
    RecordSelection,
)
from privsurv_engine.analysis.records.smoothing import Smoother
from privsurv_engine.analysis.records.snapshot import RecordSnapshot
from privsurv_engine.analysis.selection import (
    TooFewPatientsError,
    is_small_cell,
    require_min_patient_count,
)
from privsurv_engine.stats import extent, kernel
from privsurv_engine.stats.bandwidth import BandwidthSearch
from privsurv_engine.stats.cells import compute_efficiency
from privsurv_engine.stats.estimate import CurveEstimate, EstimationError
from privsurv_engine.stats.kernel import KernelWindow
from privsurv_engine.stats.risk_set import RiskSet
from privsurv_engine.stats.weighted_risk_set import WeightedRiskSet
from privsurv_shared import Floats, limits
from privsurv_shared.analyses.advice import (
    LOOSEN_FILTERS,
    START_EARLIER,
    WAIT_FOR_PATIENTS,
    WIDEN_BANDWIDTH,
    Advice,
)
from privsurv_shared.cancellation import check_cancellation

_BYTES_PER_CELL = 120  # Of a risk table, including its cached arrays.
_BYTES_PER_LATE_RECORD = 16


def prepare_curves(snapshot: RecordSnapshot, requests: list[CurveRequest]) -> float | None:
    """Validate `requests`, and return the time at which their curves start."""
    for request in requests:
        _refuse_unsupported(snapshot, request)
    if any(len(request.smoothed_at) > limits.SMOOTHED_COVARIATES for request in requests):
        raise EstimationError(
            f"A curve takes at most {limits.SMOOTHED_COVARIATES} numeric covariates."
            " Use Cox regression for more."
        )
    start = requests[0].query.from_time
    if start is not None or not snapshot.study.late_entry:
        return start
    start = 0.0  # Curves are comparable only from a common start, so all take the latest.
    for request in requests:
        check_cancellation()
        with suppress(TooFewPatientsError):
            start = max(start, _find_earliest_start(snapshot, request))
    return start or None


def fit_curve(snapshot: RecordSnapshot, request: CurveRequest) -> CurveFit:
    query = request.query
    if not request.smoothed_at:
        key = "table", request.conditions, request.from_time
        table = snapshot.get_cached_index(key, lambda: _RiskTable.from_request(snapshot, request))
        warnings = _warn_low_information(table.window.patients, request, LOOSEN_FILTERS)
        estimate = _estimate_curve(table.window, table.length, request)
        return _create_fit(table.window, estimate, warnings + table.outliers)

    smoother = Smoother(snapshot, request)
    window = smoother.create_window()
    length = _count_supported_times(snapshot, window, request)
    if query.method == "adaptive":
        times = window.patients.cells.times[:length]
        estimate = smoother.fit_adaptive_model().estimate([*request.smoothed_at.values()], times)
    else:
        estimate = _estimate_curve(window, length, request)
    warnings = smoother.collect_warnings() + _warn_low_information(
        window.weighted, request, WIDEN_BANDWIDTH
    )
    return _create_fit(window, estimate, warnings, smoother.bandwidths, smoother.search)


def _find_earliest_start(snapshot: RecordSnapshot, request: CurveRequest) -> float:
    """Return the first time from which this late-entry curve has a large enough risk set."""

    def find() -> float:
        return _find_start(snapshot, _create_window(snapshot, request), request.query.monotone)

    if request.smoothed_at:
        return find()
    return snapshot.get_cached_fit(("start", request.conditions, request.query.monotone), find)


def require_supported_start(records: RecordSelection) -> None:
    """Refuse a prediction from time 0 that would depend on the first few late entrants."""
    study = records.snapshot.study
    if not study.late_entry:
        return
    if (start := _find_default_start(records)) > records.risk_set.compact().times[0]:
        raise EstimationError(
            f"Too few patients are at risk before {start:g} {study.time_unit}, and a predicted"
            " curve would depend on them. Set `from_time` to that time or later."
        )


def get_curve_times(records: RecordSelection) -> Floats:
    """Return the exit times up to the end of the default curve. May raise TooFewPatients."""
    snapshot, late_entries = records.snapshot, _get_late_entry_risk_set(records)
    cells, count = records.count_by_cell()
    start = None if late_entries is None else _find_default_start(records)
    window = kernel.build_unweighted_window(cells, count, late_entries, start)
    length = extent.count_leading_true(~is_small_cell(snapshot, window.patients.at_risk))
    variance = window.patients.get_event_sums().cumulative_noise
    reported_count, _ = extent.count_curve_times(variance, max(length, 1))
    times = records.risk_set.compact().times
    end = float(window.patients.cells.times[reported_count - 1])
    return times[times <= end]


def _find_default_start(records: RecordSelection) -> float:
    """Return the time at which the default curve of late-entry `records` starts."""
    window = kernel.build_unweighted_window(
        *records.count_by_cell(), _get_late_entry_risk_set(records), None
    )
    return _find_start(records.snapshot, window, True)


@dataclass(frozen=True)
class _RiskTable:
    """A group's counts at each time, cached for all of its curves."""

    window: KernelWindow
    length: int
    outliers: list[Json]

    @classmethod
    def from_request(cls, snapshot: RecordSnapshot, request: CurveRequest) -> _RiskTable:
        window = _create_group_window(snapshot, request)
        length = _count_supported_times(snapshot, window, request)
        times = window.patients.cells.times[:length]
        return cls(
            window,
            length,
            warn_outliers("time", times, "Ask the sites whether that is a missing-value code."),
        )

    @property
    def nbytes(self) -> int:
        records = self.window.patients
        late_count = len(records.late.cell) if records.late else 0
        return _BYTES_PER_CELL * len(records.cells) + _BYTES_PER_LATE_RECORD * late_count


def _create_window(snapshot: RecordSnapshot, request: CurveRequest) -> KernelWindow:
    return (
        Smoother(snapshot, request).create_window()
        if request.smoothed_at
        else _create_group_window(snapshot, request)
    )


def _create_group_window(snapshot: RecordSnapshot, request: CurveRequest) -> KernelWindow:
    records = snapshot.select_all().filter_by_conditions(request.conditions)
    has_numeric_value = request.query.at.keys() - snapshot.levels.keys()
    remedy = (
        Advice(
            code="set", parameter="bandwidth", text="Give a `bandwidth` to include nearby values."
        )
        if has_numeric_value
        else LOOSEN_FILTERS
    )
    require_min_patient_count(snapshot, records.patients, remedy=remedy)
    return kernel.build_unweighted_window(
        *records.count_by_cell(), _get_late_entry_risk_set(records), request.from_time
    )


def _get_late_entry_risk_set(records: RecordSelection) -> RiskSet | None:
    return records.risk_set.compact() if records.snapshot.study.late_entry else None


def _estimate_curve(window: KernelWindow, length: int, request: CurveRequest) -> CurveEstimate:
    exponential = request.query.survival_form == "exponential"
    return kernel.estimate_curves(window, length, exponential, request.cause, request.dependence)


def _create_fit(
    window: KernelWindow,
    estimate: CurveEstimate,
    warnings: list[Json],
    bandwidths: dict[str, float] | None = None,
    search: BandwidthSearch | None = None,
) -> CurveFit:
    patients = window.patients
    count = float(patients.total.sum())
    at_risk, exits = patients.count_at_risk, patients.cells.times
    noisy_from = estimate.noise.noisy_from if estimate.noise else None
    return CurveFit(
        estimate,
        count,
        at_risk,
        bandwidths=bandwidths or {},
        search=search,
        warnings=warnings,
        exits=exits,
        noisy_from=noisy_from,
    )


def _count_supported_times(
    snapshot: RecordSnapshot, window: KernelWindow, request: CurveRequest
) -> int:
    """Count the window's times before the first with fewer than `min_at_risk` at risk."""
    at_risk = window.patients.at_risk
    remedy = START_EARLIER
    if not len(at_risk):
        raise TooFewPatientsError(
            f"No patient is followed as far as {request.from_time:g}.", advice=[START_EARLIER]
        )
    if snapshot.study.late_entry and is_small_cell(snapshot, at_risk[0]):
        earliest = _find_start(
            snapshot, _create_window(snapshot, replace(request, from_time=None)), False
        )
        if (request.from_time or 0) < earliest:
            remedy = Advice(
                code="increase",
                parameter="from_time",
                value=earliest,
                text=f"Leave out `from_time` or make it {earliest:.12g} or later.",
            )
    require_min_patient_count(snapshot, at_risk[0], "are at risk at first", remedy)
    return extent.count_leading_true(~is_small_cell(snapshot, at_risk))


def _find_start(snapshot: RecordSnapshot, window: KernelWindow, allow_for_noise: bool) -> float:
    patients = window.patients
    require_min_patient_count(snapshot, patients.at_risk.max().item(), "are ever at risk together")
    has_min_patients = ~is_small_cell(snapshot, patients.at_risk)
    tick = extent.find_first_supported_index(window.weighted, has_min_patients, allow_for_noise)
    from_zero = tick == 0 and not is_small_cell(snapshot, patients.count_at_risk(np.zeros(1))[0])
    return 0.0 if from_zero else float(patients.cells.times[tick])


def _warn_low_information(
    records: WeightedRiskSet, request: CurveRequest, remedy: Advice
) -> list[Json]:
    """Warn if the effective sample size is small, or an upper bound on the events is.

    The warning does not depend on the estimated event count, which would leave the draws with the
    most upward noise unwarned.
    """
    patients, squares, events, noise = records.get_event_sums(request.cause).sums
    effective_size = patients**2 / squares * compute_efficiency(noise / squares)
    max_events = events + 3 * np.sqrt(noise)
    effective_events = round(min(effective_size, max_events * patients / squares))
    return warn_low_information(effective_events, remedy, WAIT_FOR_PATIENTS)


def _refuse_unsupported(snapshot: RecordSnapshot, request: CurveRequest) -> None:
    study, query = snapshot.study, request.query
    if request.dependence:
        for is_used, feature in (
            (query.cause, "`cause`"),
            (query.from_time, "`from_time`"),
            (query.bands, "`bands`"),
            (query.survival_form == "exponential", "the exponential form"),
        ):
            if is_used:
                raise EstimationError(
                    f"`dependence` is not supported with {feature}. Leave it out."
                )
    if request.smoothed_at and query.method == "adaptive":
        for is_used, feature in (
            (study.late_entry, "late entry"),
            (study.causes, "several causes"),
            (query.from_time, "`from_time`"),
            (any(query.dependence), "`dependence`"),
        ):
            if is_used:
                raise EstimationError(
                    f"The adaptive method is not supported with {feature}. Use the kernel method."
                )
