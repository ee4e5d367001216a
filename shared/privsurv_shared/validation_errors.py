"""Messages for pydantic's validation errors that never repeat an input value."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

_MAX_ERRORS = 5
_MESSAGE_OVERRIDES = {
    "extra_forbidden": "this field is unknown, so remove it",
    "json_invalid": "this is not valid JSON",
    "model_attributes_type": "send a JSON object, with Content-Type: application/json",
    "uuid_parsing": "input should be a UUID",  # Pydantic's message quotes the input.
}


def describe_validation_errors(
    errors: Sequence[Mapping[str, Any]], fields: frozenset[str] | None = None
) -> str:
    """Describe pydantic's errors. With `fields`, no other part of a location is repeated."""

    def format_segment(segment: str | int) -> str:
        if isinstance(segment, int):
            return f"[{segment}]"
        return f".{segment}" if fields is None or segment in fields else ".*"

    lines = [
        f"{''.join(map(format_segment, location)).lstrip('.')}: {message}"
        if location
        else message[0].upper() + message[1:]
        for location, message in group_errors_by_location(errors).items()
    ]
    return "; ".join(lines) + "."


def group_errors_by_location(
    errors: Sequence[Mapping[str, Any]],
) -> dict[tuple[str | int, ...], str]:
    """Return the first `_MAX_ERRORS` messages by location, which is empty for the whole body."""
    messages: dict[tuple[str | int, ...], list[str]] = {}
    for error in errors:
        if error["type"] == "default_factory_not_called":
            continue
        location = tuple(segment for segment in error["loc"] if not _is_tag(segment))
        if error["type"] == "json_invalid":
            location = (f"character {error['loc'][-1]}",)
        messages.setdefault(location, []).append(_format_message(error))
    first_errors = islice(messages.items(), _MAX_ERRORS)
    return {location: ", or ".join(dict.fromkeys(texts)) for location, texts in first_errors}


def _is_tag(segment: str | int) -> bool:
    """Pydantic names the members of a union in a location, and FastAPI the request's part."""
    tags = "body", "constrained-float", "constrained-str", "Range"
    return isinstance(segment, str) and ("[" in segment or segment in tags)


def _format_message(error: Mapping[str, Any]) -> str:
    message = str(error["msg"]).removeprefix("Value error, ")
    return _MESSAGE_OVERRIDES.get(error["type"], message[0].lower() + message[1:])
