"""R's formula algebra: `a * b` expands to the terms a, b and a:b, in R's order."""

from collections.abc import Iterable

from privsurv_engine.analysis.formula.syntax import Call, Constant, Name, Node, Operation
from privsurv_engine.stats.estimate import EstimationError
from privsurv_shared.analyses.cox import MAX_COEFFICIENTS

NodeTerm = tuple[Node, ...]  # The variables that it multiplies.
_IndexTerms = list[frozenset[int]]  # Variables as indices, in order of first appearance.


def expand(formula: Node) -> list[NodeTerm]:
    """Return the terms sorted by interaction order, and then in the order written."""
    variable_indices: dict[Node, int] = {}
    terms = sorted(_expand_node(formula, variable_indices), key=len)
    variables = list(variable_indices)
    return [tuple(variables[index] for index in sorted(term)) for term in terms]


def _expand_node(node: Node, variable_indices: dict[Node, int]) -> _IndexTerms:
    match node:
        case (
            Name()
            | Call()
            | Operation("(", [Operation("<" | "<=" | ">" | ">=" | "==" | "!=" | "&" | "!")])
        ):
            return [frozenset([variable_indices.setdefault(node, len(variable_indices))])]
        case Constant(0 | 1) | Operation("-", [Constant(1)]):
            return []  # The baseline hazard absorbs the intercept.
        case Operation("(" | "+", [inner]):
            return _expand_node(inner, variable_indices)
        case Operation("^", [base, Constant(float(power))]) if power.is_integer() and power >= 1:
            crossed = terms = _expand_node(base, variable_indices)
            for _ in range(min(int(power), len(terms)) - 1):
                crossed = _deduplicate_terms(one | other for one in terms for other in crossed)
            return crossed
        case Operation("+" | "-" | ":" | "*" | "/" as operator, [first, second]):
            left, right = (
                _expand_node(first, variable_indices),
                _expand_node(second, variable_indices),
            )
            if operator in "+-" or (left and right):
                return _combine_terms(operator, left, right)
    raise EstimationError(
        f"{node} is not a term of a model. Put arithmetic and comparisons inside I(), as in"
        " I(age / 10), and backticks around a name with spaces or signs."
    )


def _combine_terms(operator: str, left: _IndexTerms, right: _IndexTerms) -> _IndexTerms:
    if operator == "+":
        return _deduplicate_terms(left + right)
    if operator == "-":
        return [term for term in left if term not in right]
    if operator == "/":
        return _deduplicate_terms(left + [term.union(*left) for term in right])
    products = [one | other for one in left for other in right]
    return _deduplicate_terms(products if operator == ":" else left + right + products)


def _deduplicate_terms(terms: Iterable[frozenset[int]]) -> _IndexTerms:
    distinct = list(dict.fromkeys(terms))
    if len(distinct) > MAX_COEFFICIENTS:
        raise EstimationError(
            f"The formula expands to more than the limit of {MAX_COEFFICIENTS} terms."
            " Use fewer interactions."
        )
    return distinct
