"""Derived groups: a formula term in `by` becomes a categorical column for one query."""

from copy import copy
from typing import override

import numpy as np

from privsurv_engine.analysis.formula.frame import ModelFrame
from privsurv_engine.analysis.formula.syntax import Node, list_covariate_names, parse
from privsurv_engine.analysis.formula.terms import expand
from privsurv_engine.analysis.formula.variables import Variable, VariableCompiler
from privsurv_engine.analysis.selection import require_covariate
from privsurv_engine.analysis.snapshot import Column, Snapshot
from privsurv_engine.stats.estimate import EstimationError
from privsurv_shared.analyses.common import Query
from privsurv_shared.analyses.curves import MAX_GROUP_VALUES

_FORMULA_SYMBOLS = frozenset("(`:+*<>=")  # Text without any of these is a covariate's name.


class _ColumnsWithGroups(dict[str, Column]):
    """A lookup finds the derived column. Iteration omits it, because it is not a covariate."""

    def __init__(self, columns: dict[str, Column], name: str, codes: Column) -> None:
        super().__init__(columns)
        self._derived = {name: codes}

    def __missing__(self, name: str) -> Column:
        return self._derived[name]

    @override
    def __contains__(self, name: object) -> bool:
        return name in self._derived or super().__contains__(name)


def add_derived_groups(snapshot: Snapshot, query: Query) -> Snapshot:
    """Return a view of `snapshot` in which the term in the query's `by`, if any, is a category.

    The view shares the snapshot's caches. That is valid because the column is named by the term's
    text, and its levels are learned from all rows, whatever the query's filters.
    """
    by: str | None = getattr(query, "by", None)
    if by is None or by in snapshot.columns or not len(snapshot) or _FORMULA_SYMBOLS.isdisjoint(by):
        return snapshot
    frame = ModelFrame.from_selection(snapshot.select_all())
    try:
        groups = _compile_groups(snapshot, frame, by)
    except EstimationError as error:
        error.field = "by"
        raise
    codes = np.empty(len(frame), np.int16)
    for rows, chunk in frame.iter_chunks():
        codes[rows] = groups.values(chunk)
    view = copy(snapshot)
    view.columns = _ColumnsWithGroups(snapshot.columns, by, codes)
    view.levels = snapshot.levels | {by: list(groups.levels)}
    view.incomplete = snapshot.incomplete | ({by} if codes.min() < 0 else set())
    return view


def _compile_groups(snapshot: Snapshot, frame: ModelFrame, text: str) -> Variable:
    terms = expand(parse(text))
    if len(terms) != 1:
        raise EstimationError(
            f"`by` takes one term, and {text} has {len(terms)}. For each combination of two"
            " categories, write a:b."
        )
    compiler = VariableCompiler(snapshot, frame)
    factors = [_compile_factor(snapshot, compiler, node) for node in terms[0]]
    return compiler.combine_strata(factors)


def _compile_factor(snapshot: Snapshot, compiler: VariableCompiler, node: Node) -> Variable:
    for name in list_covariate_names(node):
        require_covariate(snapshot, name)
    factor = compiler.as_groups(node)
    if len(factor.levels) > MAX_GROUP_VALUES and not compiler.compile_model_variable(node).levels:
        raise EstimationError(
            f"{node} is numeric, with more than {MAX_GROUP_VALUES} values, so it has no groups."
            " Make some with cut(), or with a comparison inside I()."
        )
    return factor
