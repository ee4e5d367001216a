"""Formatting numbers in sentences."""

import math
from collections.abc import Iterable

EXAMPLE_EVENT_FRACTIONS = (0.1, 0.3, 0.6)  # Reports use these, since the true fraction is private.


def format_count(count: float, noun: str, plural: str | None = None) -> str:
    """Return the rounded count and its noun, such as "1 event" or "1,200 events"."""
    whole = round(count)
    return f"{whole:,} {noun if whole == 1 else plural or noun + 's'}"


def format_by_event_fraction(values: Iterable[str]) -> str:
    """Join one value for each of `EXAMPLE_EVENT_FRACTIONS` into a clause."""
    first, second, third = (
        f"{value} if {fraction:.0%}"
        for value, fraction in zip(values, EXAMPLE_EVENT_FRACTIONS, strict=True)
    )
    return f"{first} have the event, {second} do, and {third} do"


def format_sample_size(patient_count: float) -> str:
    """Round to two significant digits, which is the accuracy of the planning formulas."""
    return f"{math.ceil(float(f'{patient_count:.2g}')):,}"


def format_names(names: list[str], max_count: int = 10) -> str:
    """Join the first `max_count` of `names` with commas, and count the rest."""
    listed, omitted_count = ", ".join(names[:max_count]), len(names) - max_count
    return f"{listed} and {omitted_count:,} more" if omitted_count > 0 else listed
