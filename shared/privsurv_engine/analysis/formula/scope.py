"""The rows that a formula can use. As in R, those are the rows where no variable is missing."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from privsurv_engine.analysis.formula.frame import ModelFrame
from privsurv_engine.analysis.formula.syntax import (
    Call,
    Name,
    Node,
    Operation,
    list_children,
    list_covariate_names,
)
from privsurv_engine.analysis.formula.terms import NodeTerm
from privsurv_engine.analysis.formula.variables import VariableCompiler
from privsurv_engine.analysis.selection import QueryScope, require_covariate, resolve_scope
from privsurv_engine.analysis.snapshot import Snapshot, is_missing
from privsurv_shared.analyses.common import Query


def resolve_formula_scope(
    snapshot: Snapshot, query: Query, terms: Iterable[NodeTerm]
) -> QueryScope:
    inputs = dict.fromkeys(x for term in terms for node in term for x in _iter_inputs(node))
    scope = resolve_scope(snapshot, query, [x.name for x in inputs if isinstance(x, Name)])
    expressions = [x for x in inputs if not isinstance(x, Name)]
    names = [name for expression in expressions for name in list_covariate_names(expression)]
    for name in names:
        require_covariate(snapshot, name)
    has_missing_level = any(c.missing and c.name in names for c in snapshot.study.covariates)
    if not has_missing_level and snapshot.incomplete.isdisjoint(names):
        return scope
    frame = ModelFrame.from_selection(snapshot.select_all())
    compile_variable = VariableCompiler(snapshot, frame).compile_model_variable
    missing = (is_missing(compile_variable(x).values(frame)) for x in expressions)
    is_unknown = reduce(np.logical_or, missing)
    selection = scope.select_rows(snapshot)
    dropped = selection.filter_by_mask(is_unknown[selection.rows])
    excluded = scope.excluded + max(round(dropped.patients), 0)
    return replace(scope, excluded=excluded, mask=~is_unknown)


def _iter_inputs(node: Node) -> Iterator[Node]:
    """Yield the parts of `node` whose missing value makes it missing.

    Logic and %in% may be known although an operand is missing, and a midpoint is missing in a
    table's level for missing values, so those must be evaluated.
    """
    match node:
        case Name() | Operation("&" | "|" | "%in%") | Call("midpoint"):
            if list_covariate_names(node):
                yield node
        case _:
            for child in list_children(node):
                yield from _iter_inputs(child)
