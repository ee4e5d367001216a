"""Cumulative sums and products over a curve's times, evaluated lazily for long curves.

`np.cumsum` is serial. Reducing the terms between consecutive requested indices is over ten times
faster, and a long curve is evaluated at only a few thousand of its times.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from scipy.linalg.blas import dtrmm

from privsurv_shared import Floats, Ints

LAZY_LENGTH_THRESHOLD = 10_000  # Longer series are evaluated only at the requested indices.
_BLOCK_SIZE = 8
_BLOCK_SUMS = np.tri(_BLOCK_SIZE)
type TimeIndices = Ints | slice  # Strictly increasing.


class Series(Protocol):
    """One value per time. An array satisfies this protocol, and `[:]` returns an array."""

    def __getitem__(self, time_indices: TimeIndices, /) -> Floats: ...


class _LazySeries:
    def __init__(self, evaluate: Callable[[TimeIndices], Floats]) -> None:
        self._evaluate = evaluate
        # Several derived series may request the same indices.
        self._cached: tuple[TimeIndices, Floats] | None = None

    def __getitem__(self, time_indices: TimeIndices) -> Floats:
        if self._cached is None or self._cached[0] is not time_indices:
            self._cached = time_indices, self._evaluate(time_indices)
        return self._cached[1]


def sum_prefixes(terms: Floats) -> Floats:
    """Return the sums of the first 0, 1, …, `len(terms)` finite `terms`.

    For a long array, a triangular matrix product within blocks takes half the time of `np.cumsum`.
    """
    if len(terms) <= LAZY_LENGTH_THRESHOLD:
        return np.cumulative_sum(terms, include_initial=True)
    padding = np.zeros(-(len(terms) + 1) % _BLOCK_SIZE)
    blocks = np.concatenate([[0], terms, padding]).reshape(-1, _BLOCK_SIZE)
    blocks[:, 0] += sum_prefixes(blocks[:-1] @ _BLOCK_SUMS[-1])
    sums: Floats = dtrmm(1, _BLOCK_SUMS, blocks.T, lower=True, overwrite_b=True).T.ravel()
    return sums[: len(terms) + 1]


def accumulate_series(terms: Floats, operation: np.ufunc = np.add) -> Series:
    """Return the cumulative sum of `terms`, or with `np.multiply` the cumulative product."""

    def evaluate(time_indices: TimeIndices) -> Floats:
        if isinstance(time_indices, slice):
            if not time_indices.start:
                return operation.accumulate(terms[time_indices])
            time_indices = np.arange(*time_indices.indices(len(terms)))
        segments = operation.reduceat(
            terms[: time_indices[-1] + 1], np.append(0, time_indices[:-1] + 1)
        )
        return operation.accumulate(segments)

    return (
        _LazySeries(evaluate) if len(terms) > LAZY_LENGTH_THRESHOLD else operation.accumulate(terms)
    )


def combine_series(function: Callable[..., Floats], *operands: Series) -> Series:
    """Apply `function` elementwise to `operands`, lazily if any operand is lazy."""
    if all(isinstance(operand, np.ndarray) for operand in operands):
        return function(*operands)
    return _LazySeries(
        lambda time_indices: function(*(operand[time_indices] for operand in operands))
    )
