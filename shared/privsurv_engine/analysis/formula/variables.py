"""Compilation of a formula's names, operators and functions into variables.

As in R, knots and levels are learned before incomplete rows are dropped, and are then fixed, so
that rows for prediction are encoded in the same way as the fitted rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from privsurv_engine.analysis.formula import arguments
from privsurv_engine.analysis.formula.frame import ModelFrame
from privsurv_engine.analysis.formula.syntax import (
    Call,
    Constant,
    Name,
    Node,
    Operation,
    list_covariate_names,
)
from privsurv_engine.analysis.selection import encode_value, find_binned_covariate, find_level_index
from privsurv_engine.analysis.snapshot import Column, Snapshot
from privsurv_engine.stats.estimate import EstimationError
from privsurv_engine.stats.natural_spline import NaturalSpline, compute_quantile_knots
from privsurv_shared import Floats, Ints, limits
from privsurv_shared.analyses.cox import MAX_SPLINE_DF, MAX_STRATA, MAX_STRATA_VARIABLES
from privsurv_shared.cancellation import check_cancellation

Kind = Literal["number", "logical", "factor", "strata", "spline"]

_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
_SIGNS = {"+": np.positive, "-": np.negative}
_COMPARISONS: dict[str, np.ufunc] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
_LOGIC = {"&": np.logical_and, "|": np.logical_or, "!": np.logical_not}
# In R's three-valued logic, one such operand decides the result even if the other is missing.
_DECISIVE_OPERANDS = {"&": False, "|": True}
_ELEMENTWISE = {
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "abs": np.abs,
    "pmin": np.minimum,
    "pmax": np.maximum,
}
# The other functions' parameters, in R's order.
_PARAMETERS = {
    "I": ["x"],
    "log": ["x", "base"],
    "factor": ["x", "levels"],
    "as.factor": ["x"],
    "relevel": ["x", "ref"],
    "cut": ["x", "breaks", "labels"],
    "ns": ["x", "df", "knots"],
    "midpoint": ["x"],
}
_KEYWORD_ONLY = {"cut": ["right", "include.lowest"], "ns": ["Boundary.knots"]}
_FUNCTIONS = sorted([*_ELEMENTWISE, *_PARAMETERS, "strata"], key=str.lower)


@dataclass(frozen=True, eq=False)
class Variable:
    """`values` returns numbers (NaN if missing) or, with `levels`, their indices (−1 if so)."""

    node: Node
    label: str  # The prefix of the level in a coefficient's name.
    values: Callable[[ModelFrame], Column]
    kind: Kind = "number"
    levels: Sequence[str] = ()
    spline: NaturalSpline | None = None  # To be applied to the values.

    @property
    def covariates(self) -> list[str]:
        return list_covariate_names(self.node)

    @property
    def is_covariate(self) -> bool:
        return isinstance(self.node, Name)


class VariableCompiler:
    """Compiles formula nodes into variables, learning knots and levels from `frame`."""

    def __init__(self, snapshot: Snapshot, frame: ModelFrame) -> None:
        self._snapshot, self._frame = snapshot, frame
        self._cache: dict[Node, Variable] = {}

    def compile_model_variable(self, node: Node) -> Variable:
        """Compile `node` as a model term. A logical value becomes a factor of FALSE and TRUE."""
        if node not in self._cache:
            if not list_covariate_names(node):
                raise EstimationError(
                    f"{node} names no covariate, so it is constant. Leave it out."
                )
            variable = self._compile(node)
            self._cache[node] = (
                self._to_factor(variable) if variable.kind == "logical" else variable
            )
        return self._cache[node]

    def as_groups(self, node: Node) -> Variable:
        """Compile `node` as a factor. A numeric variable gets one level per distinct value."""
        variable = self.compile_model_variable(node)
        return variable if variable.levels else self._to_factor(variable)

    def combine_strata(self, variables: Sequence[Variable]) -> Variable:
        """Return a variable with one stratum per observed combination of levels."""
        if len(variables) > MAX_STRATA_VARIABLES:
            raise EstimationError(
                f"Strata combine at most {MAX_STRATA_VARIABLES} variables. Use fewer."
            )
        combined = reduce(self._combine_factors, variables)
        label = ", ".join(variable.label for variable in variables)
        node = Call("strata", tuple((None, variable.node) for variable in variables))
        return replace(combined, node=node, label=label, kind="strata")

    def _compile(self, node: Node) -> Variable:
        check_cancellation()
        match node:
            case Name(name):
                levels = self._snapshot.levels.get(name, ())
                kind: Kind = "factor" if levels else "number"
                return Variable(node, name, lambda frame: frame[name], kind, levels)
            case Constant(float() | bool() as value):
                return Variable(node, str(node), lambda frame: np.full(len(frame), float(value)))
            case Operation():
                return self._compile_operation(node)
            case Call():
                return self._compile_call(node)
        raise EstimationError(
            f"{node} is text, which can only name a level. Write a covariate's name unquoted, or in"
            " backticks."
        )

    def _compile_operation(self, node: Operation) -> Variable:
        operator, operands = node.operator, node.operands
        if operator == "(":
            return replace(self._compile(operands[0]), node=node)
        if operator == ":":
            raise EstimationError(f"{node} is an interaction, which cannot be inside a function.")
        if operator in _ARITHMETIC:
            table = _SIGNS if len(operands) == 1 else _ARITHMETIC
            return _apply_function(
                node, table[operator], [self._compile_numeric(x) for x in operands]
            )
        if operator in _LOGIC:
            compiled = [self._compile_numeric(x) for x in operands]
            return _apply_predicate(
                node, _LOGIC[operator], compiled, _DECISIVE_OPERANDS.get(operator)
            )
        subject = self._compile(operands[0])
        if operator not in ("==", "!=", "%in%"):
            subject = self._to_lower_edges(subject, operands[1], operator in ("<", ">="))
        if subject.kind == "factor":
            return self._compile_level_comparison(node, subject)
        if operator == "%in%":
            targets = arguments.parse_numbers(operands[1])
            is_member = _apply_function(
                node, lambda x: 1.0 * np.isin(x, targets), [_require_numeric(subject)]
            )
            return replace(is_member, kind="logical")
        return _apply_predicate(
            node,
            _COMPARISONS[operator],
            [_require_numeric(subject), self._compile_numeric(operands[1])],
        )

    def _compile_level_comparison(self, node: Operation, subject: Variable) -> Variable:
        targets = arguments.parse_constants(node.operands[1])
        if node.operator != "%in%" and (node.operator not in ("==", "!=") or len(targets) > 1):
            raise EstimationError(
                f"{subject.label} is a category, so compare it with one level by == or !=, or"
                f' with several by %in% c("…", "…"). Its levels are: {", ".join(subject.levels)}.'
            )
        matches = np.isin(
            range(len(subject.levels)),
            [self._find_level_index(subject, level) for level in targets],
        )
        if_missing = 0.0 if node.operator == "%in%" else np.nan  # As in R.
        table = np.append(matches != (node.operator == "!="), if_missing)
        return Variable(node, str(node), lambda frame: table[subject.values(frame)], "logical")

    def _compile_call(self, node: Call) -> Variable:
        function = node.function
        if function == "strata":
            return self.combine_strata(
                [self._to_factor(self._compile(x)) for x in arguments.get_positional(node)]
            )
        if function in _ELEMENTWISE:
            ufunc = _ELEMENTWISE[function]
            if len(operands := arguments.get_positional(node)) != ufunc.nin:
                raise EstimationError(f"In {node}, {function} takes {ufunc.nin} argument(s).")
            return _apply_function(node, ufunc, [self._compile_numeric(x) for x in operands])
        if function not in _PARAMETERS:
            raise EstimationError(
                f"A formula cannot use {function}() here. Its functions are: "
                f"{', '.join(_FUNCTIONS)}."
            )
        matched = arguments.match_arguments(
            node, _PARAMETERS[function], _KEYWORD_ONLY.get(function, [])
        )
        x = self._compile(matched["x"])
        if function == "log":
            base = arguments.parse_number(matched["base"]) if "base" in matched else np.e
            return _apply_function(
                node, lambda value: np.log(value) / np.log(base), [_require_numeric(x)]
            )
        if function == "cut":
            return self._compile_cut(node, x, matched)
        if function == "midpoint":
            return self._compile_midpoint(node, x)
        if function == "ns":
            return self._compile_spline(node, _require_numeric(x), matched)
        if function == "I":
            return replace(x, node=node, label=str(node))
        factor = replace(self._to_factor(x), node=node)
        if function == "relevel":
            first = self._find_level_index(
                factor, arguments.parse_constant(arguments.get_required(node, matched, "ref"))
            )
            return _reorder_levels(factor, [first, *range(len(factor.levels))])
        if "levels" in matched:
            return _reorder_levels(
                factor,
                [
                    self._find_level_index(factor, level)
                    for level in arguments.parse_constants(matched["levels"])
                ],
            )
        return factor

    def _compile_numeric(self, node: Node) -> Variable:
        return _require_numeric(self._compile(node))

    def _find_level_index(self, factor: Variable, level: float | str) -> int:
        if factor.levels is self._snapshot.levels.get(factor.label):
            # A number selects the range that contains it.
            return int(encode_value(self._snapshot, factor.label, level))
        return find_level_index(factor.label, factor.levels, level)

    def _to_factor(self, variable: Variable) -> Variable:
        if variable.kind == "factor":
            return variable
        if _require_numeric(variable).kind == "logical":
            values, levels = np.array([0.0, 1.0]), ["FALSE", "TRUE"]
        else:
            values = np.unique(_filter_finite(variable.values(self._frame)))
            if not 0 < len(values) <= limits.LEVELS:
                raise EstimationError(
                    f"{variable.label} has {len(values):,} values, and a category needs from 1 to"
                    f" {limits.LEVELS} levels. Group them with cut()."
                )
            levels = [f"{value:.15g}" for value in values]

        def compute_codes(frame: ModelFrame) -> Ints:
            numbers = variable.values(frame)
            indices = np.searchsorted(values[:-1], numbers)
            return np.where(values[indices] == numbers, indices, -1)

        return replace(variable, values=compute_codes, kind="factor", levels=levels)

    def _to_lower_edges(self, x: Variable, breaks: Node, lower_included: bool) -> Variable:
        """Replace a table's ranges by their lower edges, if `breaks` splits none of them."""
        ranges = find_binned_covariate(self._snapshot, x.label) if x.is_covariate else None
        if not ranges or not (edges := ranges.edges):
            return x
        inner = [at for at in arguments.parse_numbers(breaks) if edges[0] < at < edges[-1]]
        if not lower_included or not set(inner) <= set(edges):
            raise EstimationError(
                f"{x.label} is known only by its ranges: {', '.join(x.levels)}. Split it at their"
                " edges, with >=, < or cut(…, right = FALSE)."
            )
        starts = np.array([*edges[:-1], np.nan])  # A last level is for missing values.
        return Variable(x.node, x.label, lambda frame: starts[x.values(frame)])

    def _combine_factors(self, first: Variable, second: Variable) -> Variable:
        size = len(second.levels)

        def compute_keys(frame: ModelFrame) -> Ints:
            one, other = first.values(frame).astype(np.intp), second.values(frame)
            pair_keys: Ints = np.where((one < 0) | (other < 0), 0, one * size + other + 1)
            return pair_keys

        observed_keys = np.flatnonzero(np.bincount(compute_keys(self._frame))[1:])
        if not 0 < len(observed_keys) <= MAX_STRATA:
            raise EstimationError(
                f"The patients fall into {len(observed_keys):,} strata, and a model takes from 1 to"
                f" {MAX_STRATA:,}. Use fewer variables in strata()."
            )
        code = np.full(len(first.levels) * size + 1, -1, dtype=np.int16)
        code[observed_keys + 1] = np.arange(len(observed_keys))
        pairs = (divmod(int(key), size) for key in observed_keys)
        levels = [f"{first.levels[one]}, {second.levels[other]}" for one, other in pairs]
        return replace(first, values=lambda frame: code[compute_keys(frame)], levels=levels)

    def _compile_cut(self, node: Call, x: Variable, matched: dict[str, Node]) -> Variable:
        breaks = np.sort(arguments.parse_numbers(arguments.get_required(node, matched, "breaks")))
        if not 2 <= len(np.unique(breaks)) == len(breaks) <= limits.LEVELS:
            raise EstimationError(
                f"{node} needs from 2 to {limits.LEVELS} distinct breaks, ends included, as in"
                " c(0, 50, 70, Inf)."
            )
        right = bool(arguments.parse_number(matched.get("right", Constant(True))))
        include_lowest = bool(
            arguments.parse_number(matched.get("include.lowest", Constant(False)))
        )
        x = _require_numeric(self._to_lower_edges(x, matched["breaks"], not right))
        opening, closing = "(]" if right else "[)"
        formatted_breaks = [str(Constant(float(edge))) for edge in breaks]
        levels = [f"{opening}{low},{high}{closing}" for low, high in pairwise(formatted_breaks)]
        outer = 0 if right else len(levels) - 1
        if include_lowest:
            levels[outer] = f"[{levels[outer][1:-1]}]"
        if "labels" in matched:
            levels = arguments.parse_labels(matched["labels"], len(levels))

        def compute_codes(frame: ModelFrame) -> Ints:
            values = x.values(frame)
            indices = np.searchsorted(breaks, values, side="left" if right else "right") - 1
            indices[indices == len(levels)] = -1
            if include_lowest:
                indices[values == breaks[0 if right else -1]] = outer
            return indices

        return Variable(node, x.label, compute_codes, "factor", levels)

    def _compile_midpoint(self, node: Call, x: Variable) -> Variable:
        ranges = find_binned_covariate(self._snapshot, x.label) if x.is_covariate else None
        if not ranges or not ranges.edges:
            raise EstimationError(
                f"{node} needs a covariate that has `edges`, in a table or pooled study. Use"
                f" {x.node} as it is."
            )
        # A last level is for missing values.
        midpoints = np.array([*((low + high) / 2 for low, high in pairwise(ranges.edges)), np.nan])
        return Variable(node, str(node), lambda frame: midpoints[x.values(frame)])

    def _compile_spline(self, node: Call, x: Variable, matched: dict[str, Node]) -> Variable:
        values = _filter_finite(x.values(self._frame))
        if "Boundary.knots" in matched:
            boundary_knots = np.unique(
                _filter_finite(arguments.parse_numbers(matched["Boundary.knots"]))
            )
        else:
            boundary_knots = np.unique([values.min(), values.max()]) if len(values) else values
        if (
            len(boundary_knots) != 2
            or np.abs(boundary_knots).max() > limits.MAGNITUDE
            or np.ptp(boundary_knots) < 1e-15
        ):
            raise EstimationError(
                f"{node} needs two distinct boundary knots. Is {x.label} constant?"
            )
        if "df" in matched and "knots" in matched:
            raise EstimationError(f"In {node}, give df or knots, not both.")
        knots = arguments.parse_numbers(matched["knots"]) if "knots" in matched else None
        df = (
            len(knots) + 1
            if knots is not None
            else arguments.parse_number(arguments.get_required(node, matched, "df"))
        )
        if df not in range(1, MAX_SPLINE_DF + 1):
            raise EstimationError(
                f"In {node}, df must be a whole number from 1 to {MAX_SPLINE_DF}."
            )
        if knots is None:
            knots = compute_quantile_knots(values, int(df), *boundary_knots)
        if not ((knots > boundary_knots[0]) & (knots < boundary_knots[1])).all():
            raise EstimationError(
                f"The knots of {node} must lie between its boundary knots,"
                f" {boundary_knots[0]:g} and {boundary_knots[1]:g}."
                " Where many values tie at a boundary, choose them with knots = c(…)."
            )
        return replace(x, node=node, kind="spline", spline=NaturalSpline(knots, *boundary_knots))


def _apply_function(node: Node, function: Callable[..., Any], operands: list[Variable]) -> Variable:
    def evaluate(frame: ModelFrame) -> Floats:
        with np.errstate(all="ignore"):  # The design rejects non-finite values.
            result: Floats = function(*(operand.values(frame) for operand in operands))
        return result

    return Variable(node, str(node), evaluate)


def _apply_predicate(
    node: Node,
    predicate: Callable[..., Any],
    operands: list[Variable],
    decisive_operand: bool | None = None,
) -> Variable:
    """The result is missing where an operand is, unless another equals `decisive_operand`."""

    def evaluate_unless_missing(*values: Floats) -> Floats:
        result: Floats = np.where(
            reduce(np.logical_or, map(np.isnan, values)), np.nan, predicate(*values)
        )
        if decisive_operand is not None:
            for value in values:
                result[(value.astype(bool) == decisive_operand) & ~np.isnan(value)] = (
                    decisive_operand
                )
        return result

    return replace(_apply_function(node, evaluate_unless_missing, operands), kind="logical")


def _reorder_levels(factor: Variable, order: list[int]) -> Variable:
    """Return `factor` with its levels in `order`. Levels not in `order` become missing."""
    order = list(dict.fromkeys(order))
    code = np.full(len(factor.levels) + 1, -1, dtype=np.int16)
    code[order] = range(len(order))
    levels = [factor.levels[old] for old in order]
    return replace(factor, values=lambda frame: code[factor.values(frame)], levels=levels)


def _require_numeric(variable: Variable) -> Variable:
    if variable.kind in ("spline", "strata"):
        raise EstimationError(
            f"{variable.node} cannot be inside a function. Make it the outermost call."
        )
    if variable.kind == "factor":
        raise EstimationError(
            f"{variable.label} is a category in this study, so it cannot be used as a number. Use"
            f' it as it is, or pick levels as in I({variable.node} == "{variable.levels[0]}").'
            f" Its levels are: {', '.join(variable.levels)}."
            f" If those are ranges, midpoint({variable.node}) is a number."
        )
    return variable


def _filter_finite(values: Floats) -> Floats:
    finite = np.isfinite(values)
    return values if finite.all() else values[finite]
