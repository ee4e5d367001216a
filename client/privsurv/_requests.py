"""Validates a method's keyword arguments against a request model."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from privsurv._errors import InputError
from privsurv._options import format_option
from privsurv_shared.validation_errors import describe_validation_errors


def validate_arguments[Model: BaseModel](
    model: type[Model], arguments: Mapping[str, Any], prefix: str = ""
) -> Model:
    """Build `model` from `arguments`, which may be `locals()`. None selects a field's default.

    Raises InputError naming the keyword, or the command's flag, preceded by `prefix`.
    """
    values = {k: _to_builtin(v) for k, v in arguments.items() if v is not None and k != "self"}
    try:
        return model.model_validate(values)
    except ValidationError as error:
        errors = error.errors()
        for detail in errors:
            keyword, *nested_location = detail["loc"] or [""]
            detail["loc"] = (
                format_option(f"{prefix}{keyword}") if keyword else "the options",
                *nested_location,
            )
        raise InputError(f"Check {describe_validation_errors(errors)}") from None


def _to_builtin(value: Any) -> Any:
    """Convert NumPy and pandas values, ranges and other iterables to lists, dicts and scalars."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _to_builtin(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | BaseModel):
        return [_to_builtin(item) for item in value]
    return value
