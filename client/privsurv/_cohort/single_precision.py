"""Recovery of the decimal behind a single-precision number that was exported in full.

1.2 in single precision is 1.2000000477, which would fall on the wrong side of an edge at 1.2.
"""

import numpy as np

from privsurv_shared import Floats

_EXACT_DIGITS = 6  # Single precision preserves any decimal of this many significant digits.
_PRINTED_DIGITS = range(8, 18)
_POWERS_OF_TEN = 10.0 ** np.arange(20)
_BLOCK_SIZE = 2**14  # The temporary arrays of a block fit in the processor's cache.


def restore_single_precision(numbers: Floats) -> Floats:
    """Replace each number that is exactly a printed form of a short decimal's float32 value."""
    blocks = np.split(numbers, range(_BLOCK_SIZE, len(numbers), _BLOCK_SIZE))
    return np.concatenate(list(map(_restore_block, blocks)))


def _restore_block(numbers: Floats) -> Floats:
    magnitudes = np.abs(numbers)
    is_in_range = (magnitudes > 1e-12) & (magnitudes < 10**_EXACT_DIGITS)
    rows = np.flatnonzero(is_in_range & (numbers != np.floor(numbers)))
    values = numbers[rows]
    scales = _POWERS_OF_TEN[_EXACT_DIGITS - 1 - np.floor(np.log10(magnitudes[rows])).astype(int)]
    decimals = np.round(values * scales) / scales
    widened = decimals.astype(np.float32).astype(float)
    # Half a unit of the 8th digit is 0.005 units of the 6th.
    is_candidate = (values != decimals) & (np.abs(values - widened) * scales < 0.0051)
    distinct, first_indices, codes = np.unique(
        values[is_candidate], return_index=True, return_inverse=True
    )
    is_widened = [
        any(float(f"{exact:.{digits}g}") == value for digits in _PRINTED_DIGITS)
        for value, exact in zip(
            distinct.tolist(), widened[is_candidate][first_indices].tolist(), strict=True
        )
    ]
    is_candidate[is_candidate] = np.array(is_widened, bool)[codes]
    restored = numbers.copy()
    restored[rows[is_candidate]] = decimals[is_candidate]
    return restored
