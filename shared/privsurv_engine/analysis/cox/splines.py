"""A spline term's hazard ratio as a curve, since its coefficients are not interpretable."""

from collections.abc import Callable
from functools import cache
from itertools import product
from math import prod

import numpy as np

from privsurv_engine.analysis.answer_warnings import Json
from privsurv_engine.analysis.cox.model import CoxModel
from privsurv_engine.analysis.formula.design import Design
from privsurv_engine.analysis.formula.frame import ModelFrame
from privsurv_engine.analysis.snapshot import Column, is_missing
from privsurv_engine.stats.cells import find_run_starts
from privsurv_engine.stats.percentiles import compute_percentiles
from privsurv_shared.analyses.curves import MAX_GROUP_VALUES
from privsurv_shared.cancellation import check_cancellation
from privsurv_shared.grids import make_round_grid

_CURVE_PERCENTILES = [1, 50, 99]  # A curve's start, reference and end.
_GRID_SIZE = 200

type _ProfileGetter = Callable[[str], tuple[list[float], list[float]]]


def compute_spline_curves(model: CoxModel) -> list[Json]:
    design = model.design
    levels = design.selection.snapshot.levels
    splined = [name for v in design.variables if v.spline for name in v.covariates]
    get_profile = cache(lambda name: _compute_profile(design.frame[name]))
    return [
        curve
        for name in dict.fromkeys(splined)
        if name not in levels
        for curve in _compute_covariate_curves(model, name, get_profile)
    ]


def _compute_covariate_curves(
    model: CoxModel, name: str, get_profile: _ProfileGetter
) -> list[Json]:
    """Vary `name` in every term that uses it. The other terms cancel in the contrast."""
    design = model.design
    levels = design.selection.snapshot.levels
    _, (low, reference, high) = get_profile(name)
    values = np.union1d(make_round_grid(low, high, _GRID_SIZE), reference)
    baseline_row = {other: design.frame.sample(1)[other][0] for other in design.covariates}
    curves = []
    for setting in _list_partner_settings(design, name, get_profile):
        check_cancellation()
        x = design.build_predictors(
            ModelFrame.from_values(baseline_row | setting | {name: values})
        ).x
        contrast = x - x[:, values == reference]
        at = {k: levels[k][int(value)] if k in levels else value for k, value in setting.items()}
        for period_index, period in enumerate(model.periods):
            indices = model.get_period_indices(period_index)
            variance = (
                model.interval_covariance[np.ix_(indices, indices)] @ contrast * contrast
            ).sum(axis=0)
            ratio, lower, upper = model.compute_hazard_ratios(
                model.fit.coefficients[indices] @ contrast, np.sqrt(variance.clip(0))
            )
            curves.append(
                {
                    "covariate": name,
                    "reference": reference,
                    "at": at,
                    "period": period,
                    "values": values,
                    "hazard_ratio": ratio,
                    "hazard_ratio_lower": lower,
                    "hazard_ratio_upper": upper,
                }
            )
    return curves


def _list_partner_settings(
    design: Design, name: str, get_profile: _ProfileGetter
) -> list[dict[str, float]]:
    """Set each interacting covariate to each of its few values, or else to its median."""
    term_covariates = [[other for v in term for other in v.covariates] for term in design.terms]
    partners = dict.fromkeys(
        k for term in term_covariates if name in term for k in term if k != name
    )
    choices: dict[str, list[float]] = {}
    for partner in partners:
        values, (_, median, _) = get_profile(partner)
        is_within_limit = len(values) * prod(map(len, choices.values())) <= MAX_GROUP_VALUES
        choices[partner] = values if is_within_limit else [median]
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def _compute_profile(column: Column) -> tuple[list[float], list[float]]:
    """Return up to MAX_GROUP_VALUES + 1 distinct values, and the curve's percentiles."""
    ordered = np.sort(column[~is_missing(column)])
    values = ordered[find_run_starts(ordered)[: MAX_GROUP_VALUES + 1]]
    return values.tolist(), compute_percentiles(ordered, _CURVE_PERCENTILES).tolist()
