"""Formatting helpers for the reader's messages."""

from collections.abc import Collection, Iterable
from itertools import islice

MAX_LISTED_ITEMS = 25
_MAX_TEXT_LENGTH = 60


def format_list(items: Iterable[object], total: int, max_items: int = MAX_LISTED_ITEMS) -> str:
    """Join the first `max_items` of `total` items, without consuming the rest."""
    shown = [str(item) for item in islice(items, max_items)]
    omitted_count = total - len(shown)
    return ", ".join(shown) + (f" and {omitted_count:,} more" if omitted_count else "")


def format_row_numbers(row_numbers: Collection[object], max_items: int = 5) -> str:
    noun = "row" if len(row_numbers) == 1 else "rows"
    return f"{noun} {format_list(row_numbers, len(row_numbers), max_items)}"


def quote_text(text: str) -> str:
    """Quote text from the input, truncated and with control characters escaped."""
    return repr(text if len(text) <= _MAX_TEXT_LENGTH else text[:_MAX_TEXT_LENGTH] + "…")


def is_safe_to_suggest(text: str) -> bool:
    """Whether text from the input can be printed unescaped and whole, as an option's value."""
    return len(text) <= _MAX_TEXT_LENGTH and text.isprintable() and not text.startswith("--")


def escape_control_characters(message: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in message)
