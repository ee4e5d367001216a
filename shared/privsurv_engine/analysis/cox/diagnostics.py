"""A model's diagnostics: refusals before the fit, and warnings after it."""

import numpy as np

from privsurv_engine.analysis.answer_warnings import (
    MIN_EFFECTIVE_EVENTS,
    Json,
    create_warning,
    warn_empty_levels,
    warn_few_events,
)
from privsurv_engine.analysis.cohort_statistics import EventCount
from privsurv_engine.analysis.cox.model import CoxModel
from privsurv_engine.analysis.formula.design import Design
from privsurv_engine.analysis.outliers import warn_outliers
from privsurv_engine.stats.estimate import EstimationError
from privsurv_shared.analyses.advice import (
    Advice,
)
from privsurv_shared.analyses.cox import CoxQuery
from privsurv_shared.cancellation import check_cancellation

_EVENTS_PER_COEFFICIENT = 10
_SIGNIFICANCE_LEVEL = 0.05
_MERGE_LEVELS = "Merge rare levels, or wait for more patients."
_DROP_OUTLIERS = Advice(
    code="set",
    parameter="where",
    text="Even one can decide a hazard ratio. If it is an error, drop it with `where`.",
)


def drop_aliased_columns(design: Design, warnings: list[Json]) -> Design:
    """Drop the columns that R leaves as NA. A term that would lose all of them is refused."""
    if not (aliased := design.find_aliased_columns()):
        return design
    kept = [column for column in design.columns if column not in aliased]
    for column, constant in aliased.items():
        if any(other.term == column.term for other in kept):
            continue
        if constant:
            raise EstimationError(
                f"{column.name} is constant among these patients, so its effect cannot be"
                " estimated. Leave it out."
            )
        earlier = [other.term for other in design.columns[: design.columns.index(column)]]
        others = dict.fromkeys(["the strata"] * bool(design.strata) + earlier)
        raise EstimationError(
            f"{column.name} is collinear with what comes before it ({', '.join(others)}), so its"
            " effect cannot be told from theirs. Leave one of them out."
        )
    warnings += create_warning(
        "aliased",
        f"There is no coefficient for {', '.join(column.name for column in aliased)}: no patient"
        " has it, or it follows from the other terms. It counts as part of the reference.",
    )
    return design.with_columns(kept)


def warn_outside_levels(excluded: int) -> list[Json]:
    if not excluded:
        return []
    return create_warning(
        "outside_levels",
        f"Records left out because they fall in no level of a term: {excluded:,}. A range of cut()"
        " leaves out its lower break, unless include.lowest = TRUE.",
        "Widen the breaks to keep them.",
    )


def warn_about_design(design: Design, query: CoxQuery, events: EventCount) -> list[Json]:
    warnings = _warn_rare_levels(design, events)
    for variable in design.variables:
        check_cancellation()
        if not variable.levels:
            warnings += warn_outliers(variable.label, variable.values(design.frame), _DROP_OUTLIERS)
        elif variable.kind == "factor" and not query.where.keys() & set(variable.covariates):
            sizes = zip(variable.levels, design.level_sizes[variable], strict=True)
            warnings += warn_empty_levels(variable.label, [name for name, n in sizes if not n])
    coefficient_count = len(design.columns) * (len(query.split_at) + 1)
    return warnings + warn_few_events(
        events.effective_count,
        "Treat the result as exploratory until the study has more patients.",
        max(MIN_EFFECTIVE_EVENTS, _EVENTS_PER_COEFFICIENT * coefficient_count),
    )


def warn_weak_terms(model: CoxModel) -> list[Json]:
    weak = [column.name for index, column in model.iter_coefficients() if model.fit.weak[index]]
    if not weak:
        return []
    return create_warning(
        "weak_terms",
        f"The data say too little about {', '.join(dict.fromkeys(weak))}.",
        "Rely on the interval, not on the estimate.",
        _MERGE_LEVELS,
    )


def warn_influential_values(model: CoxModel) -> list[Json]:
    warnings = []
    for index, values in model.fit.find_influential_values().items():
        column = model.get_column(index)
        if not any(part.variable.spline for part in column.parts):
            warnings += create_warning(
                "influential_values",
                f"The hazard ratio of {column.name} depends heavily on a few patients with extreme"
                f" values ({', '.join(f'{value:.6g}' for value in np.unique(values))}),"
                " so its interval may be too narrow, with or without the privacy noise.",
                "Check those values, or use the covariate's logarithm.",
            )
    return warnings


def warn_nonproportional_hazards(tests: list[Json], query: CoxQuery) -> list[Json]:
    """Apply a Bonferroni correction over the terms, so that a long model is not flagged."""
    *terms, overall = tests
    failed = [test["term"] for test in terms if test["p_value"] < _SIGNIFICANCE_LEVEL / len(terms)]
    if not failed and not overall["p_value"] < _SIGNIFICANCE_LEVEL:
        return []
    advice = [
        Advice(code="set", parameter="split_at", text="Use `split_at` for ratios by period."),
        Advice(code="other", text="Put a category in strata() to give it its own baseline hazard."),
    ]
    if query.weighting == "efficient":
        text = "Efficient weighting then estimates another average, so do not use it here."
        advice.insert(0, Advice(code="omit", parameter="weighting", text=text))
    return create_warning(
        "proportional_hazards",
        f"Hazards do not look proportional for {', '.join(failed) or 'the model as a whole'}, so a"
        f" hazard ratio is an average over time.",
        *advice,
    )


def _warn_rare_levels(design: Design, events: EventCount) -> list[Json]:
    """Use each level's share of the patients, since its own event count would select on noise."""
    events_per_patient = events.effective_count / design.selection.patients
    rare = [
        column.name
        for column in design.columns
        if column.fewest is not None
        and column.fewest * events_per_patient < _EVENTS_PER_COEFFICIENT
    ]
    if not rare:
        return []
    return create_warning(
        "few_events",
        f"Confidence intervals may undercover for {', '.join(rare)}: after the privacy noise, the"
        f" level or its reference is equivalent to fewer than {_EVENTS_PER_COEFFICIENT} events.",
        _MERGE_LEVELS,
    )
