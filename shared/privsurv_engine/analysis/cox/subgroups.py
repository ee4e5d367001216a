"""One covariate's effect in each level of others, and whether it differs between them.

Each `by` has a model of its own: the formula without the effect's terms, plus `by + by:effect`.
A coefficient of that interaction is then the effect in one subgroup.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from privsurv_engine.analysis.answer_warnings import Json, create_warning
from privsurv_engine.analysis.cox.model import CoxModel, fit_model
from privsurv_engine.analysis.formula import syntax
from privsurv_engine.analysis.formula.design import Design, build_design, format_variable
from privsurv_engine.analysis.formula.terms import expand
from privsurv_engine.analysis.formula.variables import Variable, VariableCompiler
from privsurv_engine.analysis.selection import (
    require_covariate,
)
from privsurv_engine.analysis.snapshot import Snapshot
from privsurv_engine.stats.estimate import EstimationError
from privsurv_engine.stats.regression import ChiSquare, compute_chi_square
from privsurv_shared.analyses.cox import CoxQuery
from privsurv_shared.analyses.curves import MAX_GROUP_VALUES


@dataclass(frozen=True)
class SubgroupAnalysis:
    design: Design
    effect: Variable
    by: Variable
    excluded: int  # Records of the main model that have no subgroup.

    def estimate_effects(self, query: CoxQuery, warnings: list[Json]) -> list[Json]:
        aliased = self.design.find_aliased_columns()
        kept = [column for column in self.design.columns if column not in aliased]
        effect_columns = [c for c in self.design.columns if c.variables == (self.effect, self.by)]
        # If a subgroup lacks a level of the effect, its coefficients may have another reference.
        dropped_levels = dict.fromkeys(c.parts[1] for c in effect_columns if c in aliased)
        if dropped_levels:
            warnings += create_warning(
                "empty_levels",
                f"{', '.join(map(str, dropped_levels))} is left out of the subgroups:"
                f" {self.effect.label} does not vary there, or lacks a level.",
            )
        if self.excluded > 0:
            warnings += create_warning(
                "missing_covariate",
                f"Records left out of the subgroups of {format_variable(self.by)}"
                f" because they are in none of them: {self.excluded:,}.",
            )
        if not (
            effect_columns := [
                column for column in effect_columns if column.parts[1] not in dropped_levels
            ]
        ):
            return []
        model = fit_model(self.design.with_columns(kept), query)
        rows = []
        for period in range(len(model.periods)):
            indices = [
                i for i in model.get_period_indices(period) if model.get_column(i) in effect_columns
            ]
            test = _test_interaction(model, indices)
            rows += [self._format_row(model, index, test) for index in indices]
        return rows

    def _format_row(self, model: CoxModel, index: int, interaction: ChiSquare) -> Json:
        effect, subgroup = model.get_column(index).parts
        reference = effect.reference
        return {
            "term": str(effect),
            "reference": None if reference is None else self.effect.levels[reference],
            "by": self.by.label,
            "level": self.by.levels[subgroup.index],
            **model.format_ratio(index),
            "patients": model.format_patient_count(
                self.design.count_patients_by_level(self.by)[subgroup.index]
            ),
            "interaction_statistic": interaction.statistic if interaction.df else None,
            "interaction_df": interaction.df,
            "interaction_p_value": interaction.p_value,
        }


def add_effect_term(snapshot: Snapshot, formula: str, effect: str) -> str:
    """Return `formula`, which may be empty, with `effect` added if it is absent."""
    node = _parse_variable(snapshot, effect)
    if not formula:
        return str(node)
    terms = expand(syntax.parse(formula))
    used_names = {
        name
        for term in terms
        for variable in term
        for name in syntax.list_covariate_names(variable)
    }
    return (
        formula if used_names >= set(syntax.list_covariate_names(node)) else f"{formula} + {node}"
    )


def plan_subgroup_analyses(
    variables: VariableCompiler, main_design: Design, query: CoxQuery
) -> Iterator[SubgroupAnalysis]:
    if query.subgroups is None:
        return
    snapshot = main_design.selection.snapshot
    effect = _find_effect(main_design, _parse_variable(snapshot, query.subgroups.effect))
    other_terms = [term for term in main_design.terms if effect not in term]
    for node in dict.fromkeys(_parse_variable(snapshot, text) for text in query.subgroups.by):
        by = variables.as_groups(node)
        if len(by.levels) > MAX_GROUP_VALUES and not variables.compile_model_variable(node).levels:
            raise EstimationError(
                f"{by.label} has more than {MAX_GROUP_VALUES} values, so it has no subgroups. Make "
                "some with cut(), or with a comparison inside I()."
            )
        if set(by.covariates) & set(effect.covariates):
            raise EstimationError(f"{effect.label} cannot be both the effect and its subgroups.")
        terms = list(dict.fromkeys([*other_terms, (by,), (effect, by)]))
        subgroup_design = build_design(variables, terms, main_design.selection)
        yield SubgroupAnalysis(
            subgroup_design,
            effect,
            by,
            round(main_design.selection.patients - subgroup_design.selection.patients),
        )


def _parse_variable(snapshot: Snapshot, text: str) -> syntax.Node:
    """Parse a covariate's plain name, or else one variable in formula notation."""
    nodes = [(syntax.Name(text),)] if text in snapshot.columns else expand(syntax.parse(text))
    if len(nodes) != 1 or len(nodes[0]) != 1 or not syntax.list_covariate_names(nodes[0][0]):
        raise EstimationError(f"{text} is not one variable. List each separately in `subgroups`.")
    for name in syntax.list_covariate_names(nodes[0][0]):
        require_covariate(snapshot, name)
    return nodes[0][0]


def _find_effect(main_design: Design, node: syntax.Node) -> Variable:
    """Find the effect's variable in the formula: `rx` matches `relevel(rx, ref = "Obs")`."""
    forms = [
        v
        for v in main_design.variables
        if set(v.covariates) & set(syntax.list_covariate_names(node))
    ]
    effect = forms[0]
    is_match = isinstance(node, syntax.Name) or node == effect.node
    if len(forms) > 1 or not is_match or effect.kind in ("spline", "strata"):
        raise EstimationError(
            f"The formula has the effect {node} as {' and '.join(map(format_variable, forms))},"
            " which gives it no single hazard ratio. For subgroups, put it in once, as a number or"
            " a category."
        )
    return effect


def _test_interaction(model: CoxModel, indices: list[int]) -> ChiSquare:
    """Wald's test that each of the effect's coefficients is the same in every subgroup."""
    fit = model.fit
    indices_by_effect: dict[int, list[int]] = {}
    for index in indices:
        if not model.is_small_group(index):
            indices_by_effect.setdefault(model.get_column(index).parts[0].index, []).append(index)
    identity, differences = np.eye(len(fit.coefficients)), []
    for effect_indices in indices_by_effect.values():
        # Any base gives the same test. An imprecise one would lose numerical precision.
        base = min(effect_indices, key=lambda index: fit.covariance[index, index])
        differences += [
            identity[index] - identity[base] for index in effect_indices if index != base
        ]
    contrast = np.reshape(differences, (-1, len(identity)))
    return compute_chi_square(contrast @ fit.coefficients, contrast @ fit.covariance @ contrast.T)
