"""A query for Cox regression, from its formula to its answer."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from privsurv_engine.analysis.answer_warnings import Json, warn_missing_covariate
from privsurv_engine.analysis.count_intervals import format_event_interval, format_patient_interval
from privsurv_engine.analysis.cox import diagnostics, predictions, subgroups
from privsurv_engine.analysis.cox.model import CoxModel, fit_model, format_test
from privsurv_engine.analysis.cox.size_limits import require_size_limits
from privsurv_engine.analysis.cox.splines import compute_spline_curves
from privsurv_engine.analysis.estimators import create_statistics, get_estimators
from privsurv_engine.analysis.formula.design import (
    ColumnFactor,
    DesignColumn,
    build_design,
    format_variable,
)
from privsurv_engine.analysis.formula.frame import ModelFrame
from privsurv_engine.analysis.formula.scope import resolve_formula_scope
from privsurv_engine.analysis.formula.syntax import Name, parse
from privsurv_engine.analysis.formula.terms import expand
from privsurv_engine.analysis.formula.variables import VariableCompiler
from privsurv_engine.analysis.selection import (
    get_cause_status,
    require_reportable,
    resolve_scope,
    select_rows,
)
from privsurv_engine.analysis.snapshot import Snapshot
from privsurv_engine.stats.estimate import EstimationError
from privsurv_engine.stats.regression import compute_chi_square
from privsurv_shared.analyses.cox import CoxQuery


def run_cox_query(snapshot: Snapshot, query: CoxQuery) -> Json:
    cause = get_cause_status(snapshot, query.cause)
    formula = _resolve_formula(snapshot, query)
    filters = resolve_scope(snapshot, query, []).conditions
    with _attach_formula_field():
        terms = expand(parse(formula))
        scope = resolve_formula_scope(snapshot, query, terms)
    complete = scope.select_rows(snapshot)
    if query.from_time:
        complete = get_estimators(snapshot.study).select_from_time(complete, query.from_time)
    complete = require_reportable(complete)
    variables = VariableCompiler(
        snapshot,
        ModelFrame.from_selection(select_rows(snapshot, filters) if scope.excluded else complete),
    )
    with _attach_formula_field():
        main_design = build_design(
            variables,
            [tuple(map(variables.compile_model_variable, term)) for term in terms],
            complete,
        )
    outside_count = max(round(complete.patients - main_design.selection.patients), 0)

    requests = predictions.plan_predictions(main_design, query)
    require_size_limits(main_design, query)
    analyses = list(subgroups.plan_subgroup_analyses(variables, main_design, query))
    for analysis in analyses:
        require_size_limits(analysis.design, query)

    warnings = warn_missing_covariate(scope.excluded)
    warnings += diagnostics.warn_outside_levels(outside_count)
    with _attach_formula_field():
        main_design = diagnostics.drop_aliased_columns(main_design, warnings)
    answer = _format_main_model(fit_model(main_design, query), requests, warnings)
    statistics = create_statistics(main_design.selection)
    events = statistics.count_events(cause)
    event_interval = format_event_interval(statistics, cause)
    if patient_interval := format_patient_interval(statistics):
        answer |= {"patients_interval": patient_interval, "events_interval": event_interval}
    return answer | {
        "formula": formula,
        "strata": [
            variable.label for variable in main_design.variables if variable.kind == "strata"
        ],
        "subgroups": [row for each in analyses for row in each.estimate_effects(query, warnings)],
        "patients": round(main_design.selection.patients),
        "events": event_interval["estimate"],
        "cause": cause and (snapshot.study.causes or [])[cause - 1],
        "hazard": query.hazard,
        "weighting": query.weighting,
        "confidence": query.confidence,
        "time_unit": snapshot.study.time_unit,
        "excluded": scope.excluded + outside_count,
        "warnings": warnings + diagnostics.warn_about_design(main_design, query, events),
    }


@contextmanager
def _attach_formula_field() -> Iterator[None]:
    try:
        yield
    except EstimationError as error:
        error.field = "formula"
        raise


def _resolve_formula(snapshot: Snapshot, query: CoxQuery) -> str:
    """Return the formula to fit: `covariates` expanded, and the subgroups' effect added."""
    for index, name in enumerate(query.covariates):
        if name in query.covariates[:index]:
            raise EstimationError(f"{name} is collinear with itself. List it once.")
    formula = query.formula or " + ".join(str(Name(name)) for name in query.covariates)
    if query.subgroups:
        return subgroups.add_effect_term(snapshot, formula, query.subgroups.effect)
    return formula


def _format_main_model(
    model: CoxModel, requests: list[predictions.PredictionRequest], warnings: list[Json]
) -> Json:
    """Format all that needs the fit, so that it is freed before the subgroups are fitted."""
    fit, by_term = model.fit, model.group_indices_by_term()
    all_indices = list(range(len(fit.coefficients)))
    score_tests = fit.check_proportional_hazards([*by_term.values(), all_indices])
    ph_tests = [format_test(*pair) for pair in zip([*by_term, "GLOBAL"], score_tests, strict=True)]
    warnings += diagnostics.warn_weak_terms(model) + diagnostics.warn_influential_values(model)
    warnings += diagnostics.warn_nonproportional_hazards(ph_tests, model.query)
    return {
        "terms": [
            _format_term(model, index, column) for index, column in model.iter_coefficients()
        ],
        "covariance": fit.covariance.tolist(),
        "tests": [_test_term(model, term, indices) for term, indices in by_term.items()],
        "proportional_hazards": ph_tests,
        "splines": compute_spline_curves(model),
        "curves": predictions.predict_curves(model, requests),
        "concordance": _format_concordance(model) if model.query.concordance else None,
    }


def _format_term(model: CoxModel, index: int, column: DesignColumn) -> Json:
    parts = [_format_part(part) for part in column.parts]
    return {
        "term": column.name,
        "formula_term": column.term,
        "parts": parts,
        "reference": parts[0]["reference"] if len(parts) == 1 else None,
        **model.format_ratio(index),
        "variance_inflation": None if model.is_weak(index) else model.fit.variance_inflation[index],
    }


def _format_part(part: ColumnFactor) -> Json:
    variable = part.variable
    return {
        "variable": format_variable(variable) if variable.spline else variable.label,
        "covariates": variable.covariates,
        "level": variable.levels[part.index] if variable.levels else None,
        "reference": None if part.reference is None else variable.levels[part.reference],
        "basis": part.index + 1 if variable.spline else None,
    }


def _test_term(model: CoxModel, term: str, indices: list[int]) -> Json:
    tested = [index for index in indices if not model.is_small_group(index)]
    fit = model.fit
    test = compute_chi_square(fit.coefficients[tested], fit.covariance[np.ix_(tested, tested)])
    return format_test(term, test)


def _format_concordance(model: CoxModel) -> Json:
    estimate, se = model.fit.compute_concordance()
    estimate, lower, upper = np.clip(estimate + np.array([0, -1, 1]) * model.z * se, 0, 1)
    return {"estimate": estimate, "lower": lower, "upper": upper}
