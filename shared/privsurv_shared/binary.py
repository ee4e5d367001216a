"""Binary values in JSON, as standard base64 with padding."""

import base64
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema


def encode_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def decode_base64(text: str) -> bytes:
    """Accept only the canonical encoding, so that equal bytes always have equal text."""
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError:
        data = None
    if data is None or encode_base64(data) != text:
        raise ValueError("use standard base64, with padding")
    return data


Binary = Annotated[
    bytes,
    BeforeValidator(lambda value: decode_base64(value) if isinstance(value, str) else value),
    PlainSerializer(encode_base64, when_used="json"),
    WithJsonSchema({"type": "string", "contentEncoding": "base64"}),
]
