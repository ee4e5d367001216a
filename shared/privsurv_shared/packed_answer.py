"""A binary encoding of an answer, whose long series are raw floats and need no parsing.

It is one line of JSON, and then little-endian float64 values. In the JSON, `{"": [start, stop]}`
stands for a series of those values, with NaN for null. No name in an answer is empty.
"""

from typing import Any

import numpy as np
import orjson

from privsurv_shared._arrays import Floats

MEDIA_TYPE = "application/vnd.privsurv.packed"
_MIN_PACKED_LENGTH = 50


def encode_answer(answer: dict[str, Any]) -> bytes:
    """`answer` may hold NumPy's arrays and scalars."""
    series: list[Floats] = []
    stop = 0

    def extract_series(value: Any) -> object:
        nonlocal stop
        if value.ndim != 1 or value.dtype.kind != "f" or value.size < _MIN_PACKED_LENGTH:
            return value.tolist()
        series.append(np.ascontiguousarray(value, "<f8"))
        stop += value.size
        return {"": [stop - value.size, stop]}

    header = orjson.dumps(answer, extract_series, orjson.OPT_APPEND_NEWLINE)
    return b"".join([header, *(values.data for values in series)])


def decode_answer(content: bytes) -> Any:
    """Return the answer with NumPy arrays for long series, or raise ValueError if malformed."""
    end = content.index(b"\n") + 1
    values = np.frombuffer(content, "<f8", offset=end)

    def insert_series(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(insert_series, node)) if node and isinstance(node[0], dict) else node
        if not isinstance(node, dict):
            return node
        if "" not in node:
            return {name: insert_series(value) for name, value in node.items()}
        return values[slice(*node[""])]

    return insert_series(orjson.loads(content[:end]))
