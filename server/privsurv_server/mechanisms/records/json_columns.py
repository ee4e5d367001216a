"""Decoding a long JSON list in chunks. As Python objects it would take 30 times its size."""

import re
from collections.abc import Iterator
from itertools import repeat
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from privsurv_server.mechanisms.records.validation import create_value_error
from privsurv_server.mechanisms.validation import InvalidReleaseError

_CHUNK_BYTES = 2**13
_MAX_VALUE_BYTES = 4096  # A level of 200 characters, each escaped, and some whitespace.
_UNKNOWN_LEVEL_CODE = -2  # `normalize_block` rejects it.
_COMMA = re.compile(b",")
_Status = Annotated[int, msgspec.Meta(ge=0, le=255)]


class JsonColumnReader:
    """Reads a well-formed JSON list as one field of the records."""

    def __init__(
        self, name: str, text: msgspec.Raw, dtype: np.dtype[Any], levels: list[str] | None = None
    ) -> None:
        self._name, self._dtype = name, dtype
        self._codes = levels and {None: -1} | {level: code for code, level in enumerate(levels)}
        self._item_type, self._violation = {
            "f": (float | None, f"is not a number, and {name} is numeric"),
            "i": (str | None, f"is not null or one of {levels}"),
            "u": (_Status, "is not a status"),
        }[dtype.kind]
        self._chunks = self._iter_chunks(memoryview(text)[1:-1])
        self._buffer = np.empty(0, dtype)

    def read_values(self, count: int) -> NDArray[Any]:
        """Return the next `count` values, or all that remain."""
        chunks, size = [self._buffer], len(self._buffer)
        while size < count and (chunk := next(self._chunks, None)) is not None:
            chunks.append(chunk)
            size += len(chunk)
        values: NDArray[Any] = np.concatenate(chunks)
        self._buffer = values[count:]
        return values[:count]

    def _iter_chunks(self, text: memoryview) -> Iterator[NDArray[Any]]:
        decoder = msgspec.json.Decoder(list[self._item_type])  # type: ignore[name-defined]
        first_row = 0
        while text:
            values, end = self._decode_chunk(text, decoder, first_row)
            if self._codes:
                values = list(map(self._codes.get, values, repeat(_UNKNOWN_LEVEL_CODE)))
            yield np.array(values, self._dtype)
            text, first_row = text[end + 1 :], first_row + len(values)

    def _decode_chunk(
        self, text: memoryview, decoder: msgspec.json.Decoder[list[Any]], first_row: int
    ) -> tuple[list[Any], int]:
        """Decode about `_CHUNK_BYTES` of `text`. Return the values and the end offset."""
        end = _CHUNK_BYTES
        while end < _CHUNK_BYTES + _MAX_VALUE_BYTES:
            comma = _COMMA.search(text, end + 1)
            end = comma.start() if comma else len(text)
            try:
                return decoder.decode(b"".join([b"[", text[:end], b"]"])), end
            except msgspec.ValidationError as error:
                index_match = re.search(r"`\$\[(\d+)\]`$", str(error))
                row_index = first_row + int(index_match[1] if index_match else 0)
                raise create_value_error(self._name, row_index, self._violation) from None
            except msgspec.DecodeError, UnicodeDecodeError:
                if not comma:  # Otherwise, that comma was inside a string.
                    break
        raise InvalidReleaseError(
            f"{self._name} holds a string that is not a level. Correct it and send again."
        )
