"""Formats numbers, covariate values and filters for display."""

import math

from privsurv_shared.analyses.common import (
    Interval,
    Point,
    Range,
    format_equality,
    format_variable_name,
)
from privsurv_shared.wording import format_count

MISSING_VALUE_TEXT = "–"
_MAX_LEGEND_NAME_LENGTH = 20


def format_number(value: float | None, format_spec: str = ".3f") -> str:
    return MISSING_VALUE_TEXT if value is None or math.isnan(value) else format(value, format_spec)


def format_significant(value: float | None) -> str:
    """Use four significant digits, but no exponent for a large value such as a platelet count."""
    return format_number(value, ",.0f" if value and 1e4 <= abs(value) < 1e12 else ".4g")


def format_exact(value: float | str) -> str:
    """Format a query's value or a level, to ten significant digits."""
    return value if isinstance(value, str) else f"{value:.10g}"


def format_range(lower: float | None, upper: float | None, format_spec: str = ".3f") -> str:
    return f"{format_number(lower, format_spec)} to {format_number(upper, format_spec)}"


def format_with_interval(
    interval: Interval, format_spec: str | None = None, placeholder: str = MISSING_VALUE_TEXT
) -> str:
    values = interval.estimate, interval.lower, interval.upper
    if values == (None, None, None):
        return placeholder
    estimate, lower, upper = (
        format_number(v, format_spec) if format_spec else format_significant(v) for v in values
    )
    return f"{estimate} ({lower} to {upper})"


def format_estimated(
    value: float | None, bounds: Interval | None, format_spec: str = ",.0f"
) -> str:
    """Format a count or a share, with its `bounds` unless it is exact."""
    text = format_number(value, format_spec)
    return f"{text} ({format_range(bounds.lower, bounds.upper, format_spec)})" if bounds else text


def format_bounded_count(count: float, noun: str, bounds: Interval | None) -> str:
    """Return text such as "120 patients (95 to 145)"."""
    suffix = f" ({format_range(bounds.lower, bounds.upper, ',.0f')})" if bounds else ""
    return format_count(count, noun) + suffix


def format_quantile(time: Interval) -> str:
    text = format_with_interval(time, placeholder="not reached")
    return text.replace(MISSING_VALUE_TEXT, "not estimable", 1) if time.estimate is None else text


def format_p_value(p: float | None) -> str:
    return "<0.0001" if p is not None and p < 1e-4 else format_number(p, ".4f")


def format_p_statement(p: float) -> str:
    text = format_p_value(p)
    return f"p < {text[1:]}" if text.startswith("<") else f"p = {text}"


def format_ratio(value: float | None, se: float) -> str:
    """Use enough digits to distinguish a ratio from its bounds. `se` is on the log scale."""
    digits = max(1 - math.floor(math.log10(max(se, 1e-12))), 3)
    if value and 1000 <= value < 1e6:
        return f"{value:,.0f}"
    return format_number(value, f"#.{digits}g").removesuffix(".")


def format_percent(fraction: float) -> str:
    return f"{100 * fraction:g}%"


def format_time(time: float, scale: float) -> str:
    """Format `time` × `scale`. A converted time is rarely round, so it gets four digits."""
    return format_exact(time) if scale == 1 else format_significant(time * scale)


def scale_interval(interval: Interval, scale: float) -> Interval:
    values = {name: getattr(interval, name) for name in Interval.model_fields}
    return Interval(**{name: value and value * scale for name, value in values.items()})


def format_point(at: Point) -> str:
    return ", ".join(format_equality(name, value) for name, value in at.items()) or "all patients"


def format_short_point(at: Point) -> str:
    """Format a legend entry. A single long covariate name is omitted, since the title has it."""
    [(name, value), *others] = at.items()
    is_self_explanatory = not others and value not in ("TRUE", "FALSE")
    if len(name) > _MAX_LEGEND_NAME_LENGTH and is_self_explanatory:
        return format_exact(value)
    return format_point(at)


def format_filter(name: str, allowed: float | str | list[float | str] | Range) -> str:
    """Format one entry of `where`."""
    name = format_variable_name(name)
    if not isinstance(allowed, Range):
        return format_equality(
            name,
            " or ".join(map(format_exact, allowed if isinstance(allowed, list) else [allowed])),
        )
    if allowed.min is None:
        return f"{name} known" if allowed.max is None else f"{name} ≤ {format_exact(allowed.max)}"
    if allowed.max is None:
        return f"{name} ≥ {format_exact(allowed.min)}"
    return f"{name} {format_exact(allowed.min)} to {format_exact(allowed.max)}"
