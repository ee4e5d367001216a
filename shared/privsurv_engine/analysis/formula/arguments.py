"""Argument matching for formula functions, as in R, and parsing of literal arguments."""

from collections.abc import Sequence

import numpy as np

from privsurv_engine.analysis.formula.syntax import Call, Constant, Node, Operation
from privsurv_engine.stats.estimate import EstimationError
from privsurv_shared import Floats


def match_arguments(
    call: Call, positional: Sequence[str], keyword_only: Sequence[str]
) -> dict[str, Node]:
    """Map parameter names to arguments: by keyword, then by position. The first is required."""
    parameters = [*positional, *keyword_only]
    matched = {
        keyword: node for keyword, node in call.arguments if keyword and keyword in parameters
    }
    unmatched = [name for name in positional if name not in matched]
    matched |= zip(
        unmatched, (node for keyword, node in call.arguments if not keyword), strict=False
    )
    if len(matched) < len(call.arguments) or positional[0] not in matched:
        raise EstimationError(
            f"{call} does not match the parameters of {call.function}: {', '.join(parameters)}."
        )
    return matched


def get_positional(call: Call) -> list[Node]:
    if any(keyword for keyword, _ in call.arguments):
        raise EstimationError(f"In {call}, {call.function} takes no named argument.")
    return [node for _, node in call.arguments]


def get_required(call: Call, matched: dict[str, Node], parameter: str) -> Node:
    if parameter not in matched:
        raise EstimationError(f"{call} is missing the required argument {parameter}.")
    return matched[parameter]


def parse_constants(node: Node) -> list[float | str]:
    match node:
        case Constant(value):
            return [value]
        case Operation("-", [Constant(float(number))]):
            return [-number]
        case Call("c"):
            return [value for part in get_positional(node) for value in parse_constants(part)]
    raise EstimationError(
        f'{node} must be a literal: a number, "text" in quotes, or c(…) of those.'
    )


def parse_constant(node: Node) -> float | str:
    value, *extra = parse_constants(node)
    if extra:
        raise EstimationError(f"{node} must be a single value.")
    return value


def parse_numbers(node: Node) -> Floats:
    if any(isinstance(value, str) for value in parse_constants(node)):
        raise EstimationError(f"{node} must be numeric, without quotes.")
    return np.array(parse_constants(node), dtype=float)


def parse_number(node: Node) -> float:
    parse_constant(node)
    return float(parse_numbers(node)[0])


def parse_labels(node: Node, count: int) -> list[str]:
    texts = [
        value if isinstance(value, str) else f"{value:.15g}" for value in parse_constants(node)
    ]
    if not len(set(texts)) == len(texts) == count:
        raise EstimationError(f"{node} must be {count} distinct labels, one for each interval.")
    return texts
