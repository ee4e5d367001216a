"""Upload validation that all mechanisms share. No message repeats a submitted value."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from pydantic import BaseModel, ValidationError

from privsurv_shared.study import StudyDefinition
from privsurv_shared.validation_errors import describe_validation_errors


class InvalidReleaseError(ValueError):
    """The upload does not match its study's definition."""


def validate_alpha(alpha: float | None, study: StudyDefinition) -> float:
    if alpha is None or not study.min_alpha <= alpha <= study.alpha:
        raise InvalidReleaseError(f"alpha must be from {study.min_alpha:g} to {study.alpha:g}.")
    return alpha


def validate_model[Model: BaseModel](
    model: type[Model], value: object, message_prefix: str, *covariate_names: str
) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        # Even a key could be a patient's id, so only the study's own names are repeated.
        known_names = frozenset([*model.model_fields, *covariate_names])
        raise InvalidReleaseError(
            f"{message_prefix} {describe_validation_errors(error.errors(), known_names)}"
        ) from None


@contextmanager
def translate_json_errors() -> Iterator[None]:
    try:
        yield
    except msgspec.DecodeError, RecursionError, UnicodeDecodeError:
        raise InvalidReleaseError(
            "The body is not valid JSON, or not an object of lists. Send null, never NaN."
        ) from None
