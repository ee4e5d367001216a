"""Curves from a model: predicted for given patients, or standardized over the cohort."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from privsurv_engine.analysis.answer_warnings import Json
from privsurv_engine.analysis.cox.model import CoxModel
from privsurv_engine.analysis.curve_formatting import choose_default_times
from privsurv_engine.analysis.estimators import create_statistics, get_estimators
from privsurv_engine.analysis.formula.design import Design
from privsurv_engine.analysis.formula.frame import ModelFrame
from privsurv_engine.analysis.selection import (
    encode_value,
    get_group_values,
    require_covariate,
)
from privsurv_engine.stats.estimate import EstimationError
from privsurv_engine.stats.extent import find_noisy_start
from privsurv_engine.stats.regression import WEAK_SE
from privsurv_shared import Floats
from privsurv_shared.analyses.common import Point
from privsurv_shared.analyses.cox import DEFAULT_TIME_COUNT, MAX_PREDICTED_CURVES, CoxQuery
from privsurv_shared.cancellation import check_cancellation

_SUFFIXES = ("", "_se", "_lower", "_upper")
_SAMPLE_SIZE = 2_000


@dataclass(frozen=True)
class PredictionRequest:
    kind: Literal["predicted", "standardized"]
    at: Point
    frame: ModelFrame


def plan_predictions(design: Design, query: CoxQuery) -> list[PredictionRequest]:
    """List and validate the query's curves, before any model is fitted."""
    snapshot = design.selection.snapshot
    if (query.predict or query.standardize) and query.cause and query.hazard != "subdistribution":
        has_fine_gray = snapshot.facts.capabilities.subdistribution_hazard
        alternative = "`hazard: subdistribution`" if has_fine_gray else "curves"
        raise EstimationError(
            "A model of one cause's hazard gives no probabilities, since they depend on the other"
            f" causes too. Use {alternative} for this cause's incidence, or leave out `cause`"
            " for survival free of all causes."
        )
    requests = [_plan_patient_curve(design, patient) for patient in query.predict]
    if query.standardize:
        requests += _plan_standardized_curves(design, query.standardize)
    for request in requests:
        _require_fitted_levels(design, request)
    if requests and query.from_time is None:
        get_estimators(snapshot.study).require_supported_start(design.selection)
    return requests


def predict_curves(model: CoxModel, requests: list[PredictionRequest]) -> list[Json]:
    query_times, start, curves = model.query.times, model.query.from_time, []
    has_weak_term = any(model.is_weak(index) for index, _ in model.iter_coefficients())
    for request in requests:
        check_cancellation()
        requested_times = query_times or _choose_times(model.design, request)
        times, time_indices = np.unique(requested_times, return_inverse=True)
        series = model.fit.predict_intervals(
            model.design.build_predictors(request.frame),
            times,
            model.query.confidence,
            is_population=request.kind == "standardized",
        )
        if has_weak_term:
            is_weak = (times > _find_weak_start_time(model, request)) & ~np.isnan(series[0])
            series[2:, is_weak] = np.c_[[0, 1]]
        series[:, times < (start or 0)] = np.nan
        output_indices = time_indices if query_times else np.flatnonzero(~np.isnan(series[0]))
        curves.append(
            {
                "kind": request.kind,
                "at": request.at,
                "from_time": start,
                "time": times[output_indices],
                "noisy_from": find_noisy_start(
                    times, series[1] ** 2 * _compute_noise_fraction(model)
                ),
            }
            | _format_series(series.take(output_indices, axis=1), model.query)
        )
    return curves


def _compute_noise_fraction(model: CoxModel) -> float:
    """Return the smallest fraction of a coefficient's variance that is due to the privacy noise."""
    inflation = np.nan_to_num(model.fit.variance_inflation, nan=np.inf)
    return float(1 - 1 / np.min(inflation))


def _find_weak_start_time(model: CoxModel, request: PredictionRequest) -> float:
    """Return the time after which this curve's hazard ratio to most patients is weakly identified.

    Such a curve can be at 0 or 1, where its standard error vanishes. Its bounds are then 0 and 1.
    """
    design = model.design
    own, cohort = (
        design.build_predictors(_sample_frame(design, frame)).x
        for frame in (request.frame, design.frame)
    )
    contrasts = own - cohort
    patients = create_statistics(design.selection).patients
    weights = None if patients is None else patients.clip(1e-9)
    for period, start in enumerate([0.0, *model.query.split_at]):
        indices = model.get_period_indices(period)
        variances = np.sum(
            contrasts * (model.interval_covariance[np.ix_(indices, indices)] @ contrasts), axis=0
        )
        if np.average(variances >= WEAK_SE**2, weights=weights) > 0.5:
            return start
    return np.inf


def _sample_frame(design: Design, frame: ModelFrame) -> ModelFrame:
    """Sample records only: a table's rows are cells, which are not exchangeable."""
    has_records = design.selection.snapshot.facts.capabilities.patient_records
    return frame.sample(_SAMPLE_SIZE) if has_records else frame


def _plan_patient_curve(design: Design, patient: Point) -> PredictionRequest:
    snapshot = design.selection.snapshot
    for name in patient:
        _require_in_model(design, name)
    if missing_names := [name for name in design.covariates if name not in patient]:
        raise EstimationError(
            f"Each patient in `predict` needs a value of {', '.join(missing_names)}."
            " To average over a covariate, use `standardize`."
        )
    values = {name: encode_value(snapshot, name, value) for name, value in patient.items()}
    for name, value in values.items():
        column = design.frame[name]
        if name not in snapshot.levels and not column.min() <= value <= column.max():
            raise EstimationError(
                f"Among these patients {name} runs from {column.min():g} to {column.max():g}, and"
                " the model says nothing beyond that. Predict for a value inside."
            )
    return PredictionRequest(
        "predicted", _decode_point(design, values), ModelFrame.from_values(values)
    )


def _plan_standardized_curves(design: Design, name: str) -> list[PredictionRequest]:
    _require_in_model(design, name)
    values = get_group_values(design.selection.snapshot, name)
    present = [
        values[code] for code in np.flatnonzero(np.bincount(design.selection.get_group_codes(name)))
    ]
    if len(present) > MAX_PREDICTED_CURVES:
        raise EstimationError(
            f"`standardize` has a limit of {MAX_PREDICTED_CURVES} levels. Keep some with `where`."
        )
    return [
        PredictionRequest(
            "standardized",
            _decode_point(design, {name: value}),
            design.frame.with_value(name, value),
        )
        for value in present
    ]


def _decode_point(design: Design, values: dict[str, float]) -> Point:
    levels = design.selection.snapshot.levels
    return {k: levels[k][int(value)] if k in levels else value for k, value in values.items()}


def _require_in_model(design: Design, name: str) -> None:
    require_covariate(design.selection.snapshot, name)
    if name not in design.covariates:
        raise EstimationError(
            f"{name} is not in the model, so no curve depends on it. Add it there."
        )


def _require_fitted_levels(design: Design, request: PredictionRequest) -> None:
    for variable, sizes in design.level_sizes.items():
        changed = request.at.keys() & set(variable.covariates)
        if changed and not np.pad(sizes, (0, 1))[variable.values(request.frame)].all():
            at = ", ".join(f"{name} = {value}" for name, value in request.at.items())
            raise EstimationError(
                f"The curve for {at} needs a level of {variable.label} that none of these patients"
                " has. Choose another value, or simplify the model."
            )


def _choose_times(design: Design, request: PredictionRequest) -> Floats:
    """End with the ordinary curve of the baseline's patients, after which noise dominates."""
    selection = design.selection
    if design.strata and request.kind == "predicted":
        stratum = design.strata.values
        selection = selection.filter_by_mask(stratum(design.frame) == stratum(request.frame))
    return choose_default_times(
        get_estimators(selection.snapshot.study).get_curve_times(selection), DEFAULT_TIME_COUNT
    )


def _format_series(series: Floats, query: CoxQuery) -> Json:
    fields: Json = dict.fromkeys(a + b for a in ("survival", "incidence") for b in _SUFFIXES)
    name = "survival"
    if query.hazard == "subdistribution":
        survival, se, lower, upper = series
        name, series = "incidence", np.array([1 - survival, se, 1 - upper, 1 - lower])
    return fields | {name + suffix: row for suffix, row in zip(_SUFFIXES, series, strict=True)}
