"""The parser for R's formula syntax, and a syntax tree that prints as R does."""

import re
from dataclasses import dataclass

from privsurv_engine.stats.estimate import EstimationError
from privsurv_shared.analyses.cox import MAX_FORMULA_DEPTH, MAX_FORMULA_OPERATIONS

_NAME = r"(?:[^\W\d]|\.(?!\d))[\w.]*"
_TOKEN = re.compile(
    rf"""(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)L?
    | (?:(?:splines|survival|stats|base)::)?(?P<name>{_NAME})
    | `(?P<quoted>(?:[^`\\]|\\.)+)`
    | (?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    | (?P<symbol>%in%|[<>=!]=|\S)""",
    re.VERBOSE,
)
_CONSTANTS = {"TRUE": True, "FALSE": False, "Inf": float("inf")}

# Operator precedence, from R's ?Syntax.
_INFIX_PRECEDENCE = {"|": 1, "&": 2, "+": 5, "-": 5, "*": 6, "/": 6, "%in%": 7, ":": 8, "^": 10}
_INFIX_PRECEDENCE |= dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], 4)
_PREFIX_PRECEDENCE = {"!": 3, "-": 9, "+": 9}


@dataclass(frozen=True)
class Name:
    name: str

    def __str__(self) -> str:
        is_syntactic = re.fullmatch(_NAME, self.name) and self.name not in _CONSTANTS
        return self.name if is_syntactic else _quote(self.name, "`")


@dataclass(frozen=True)
class Constant:
    value: float | bool | str

    def __str__(self) -> str:
        if isinstance(self.value, str):
            return _quote(self.value, '"')
        if isinstance(self.value, bool):
            return str(self.value).upper()
        return f"{self.value:.15g}".replace("inf", "Inf")


@dataclass(frozen=True)
class Operation:
    """An operator with one operand or two. Parentheses are the operator `(`."""

    operator: str
    operands: tuple[Node, ...]

    def __str__(self) -> str:
        if len(self.operands) == 1:
            return f"{self.operator}{self.operands[0]}{')' if self.operator == '(' else ''}"
        separator = self.operator if self.operator in "/^:" else f" {self.operator} "
        return separator.join(map(str, self.operands))


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple[tuple[str | None, Node], ...]  # Each with its keyword, if it has one.

    def __str__(self) -> str:
        formatted = (
            f"{keyword} = {node}" if keyword else str(node) for keyword, node in self.arguments
        )
        return f"{self.function}({', '.join(formatted)})"


Node = Name | Constant | Operation | Call


def parse(formula: str) -> Node:
    parser = _Parser(formula)
    parser.accept("~")
    tree = parser.parse_expression(0, depth=0)
    if parser.tokens:
        raise parser.make_syntax_error("an operator such as +")
    return tree


def list_children(node: Node) -> list[Node]:
    if isinstance(node, Operation):
        return list(node.operands)
    return [argument for _, argument in node.arguments] if isinstance(node, Call) else []


def list_descendants(node: Node) -> list[Node]:
    """Return `node` and its descendants in preorder."""
    return [node, *(part for child in list_children(node) for part in list_descendants(child))]


def list_covariate_names(node: Node) -> list[str]:
    """Return the distinct covariate names in `node`."""
    return list(
        dict.fromkeys(part.name for part in list_descendants(node) if isinstance(part, Name))
    )


class _Parser:
    """A precedence climbing parser. Its depth and size limits bound every later tree traversal."""

    def __init__(self, formula: str) -> None:
        self.tokens = list(_TOKEN.finditer(formula))[::-1]
        self.operation_count = 0

    def parse_expression(self, min_precedence: int, depth: int) -> Node:
        left = self._parse_operand(depth)
        while _INFIX_PRECEDENCE.get(operator := self._get_next_symbol(), 0) > min_precedence:
            self._count_operation()
            self.tokens.pop()
            # Only ^ is right-associative.
            right = self.parse_expression(
                _INFIX_PRECEDENCE[operator] - (operator == "^"), depth + (operator == "^")
            )
            left = Operation(operator, (left, right))
        return left

    def accept(self, symbol: str) -> bool:
        is_match = self._get_next_symbol() == symbol
        if is_match:
            self.tokens.pop()
        return is_match

    def make_syntax_error(self, expected: str) -> EstimationError:
        if not self.tokens:
            return EstimationError(f"The formula ends where it needs {expected}.")
        token = self.tokens[-1]
        if token[0] == "~":
            return EstimationError("The study fixes the outcome. Give only what comes after the ~.")
        return EstimationError(
            f"The formula has {token[0]!r} at character {token.start() + 1}, where it needs"
            f" {expected}. Put backticks around a name with spaces or signs: `tumour size`."
        )

    def _parse_operand(self, depth: int) -> Node:
        if depth > MAX_FORMULA_DEPTH:
            raise EstimationError(f"A formula nests at most {MAX_FORMULA_DEPTH} deep. Simplify it.")
        if (operator := self._get_next_symbol()) in _PREFIX_PRECEDENCE:
            self._count_operation()
            self.tokens.pop()
            return Operation(
                operator, (self.parse_expression(_PREFIX_PRECEDENCE[operator], depth + 1),)
            )
        if self.accept("("):
            inner = self.parse_expression(0, depth + 1)
            self._require(")")
            return Operation("(", (inner,))
        if not self.tokens or operator:
            raise self.make_syntax_error("a covariate")
        token = self.tokens.pop()
        if token["number"]:
            return Constant(float(token["number"]))
        if token["text"]:
            return Constant(_strip_escapes(token["text"][1:-1]))
        if token["quoted"]:
            return Name(_strip_escapes(token["quoted"]))
        name = token["name"]
        if self.accept("("):
            return self._parse_call(name, depth + 1)
        return Constant(_CONSTANTS[name]) if name in _CONSTANTS else Name(name)

    def _parse_call(self, function: str, depth: int) -> Call:
        self._count_operation()
        arguments: list[tuple[str | None, Node]] = []
        while not arguments or self.accept(","):
            argument = self.parse_expression(0, depth)
            if isinstance(argument, Name) and self.accept("="):
                arguments.append((argument.name, self.parse_expression(0, depth)))
            else:
                arguments.append((None, argument))
        self._require(")")
        return Call(function, tuple(arguments))

    def _get_next_symbol(self) -> str:
        return (self.tokens[-1]["symbol"] or "") if self.tokens else ""

    def _require(self, symbol: str) -> None:
        if not self.accept(symbol):
            raise self.make_syntax_error(repr(symbol))

    def _count_operation(self) -> None:
        self.operation_count += 1
        if self.operation_count > MAX_FORMULA_OPERATIONS:
            raise EstimationError(
                f"A formula has at most {MAX_FORMULA_OPERATIONS} operators and functions. Shorten "
                "it."
            )


def _quote(text: str, quote: str) -> str:
    return quote + text.replace("\\", "\\\\").replace(quote, "\\" + quote) + quote


def _strip_escapes(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text)
