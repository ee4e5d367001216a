"""A record study's draw: each status is kept, or replaced at random. The proof is beside it."""

import os
from decimal import Context, Decimal

import numpy as np

from privsurv._status import TrueStatus
from privsurv._status.reveal import reveal
from privsurv_shared import Bools, Ints
from privsurv_shared.mechanisms import MAX_ALPHA, MIN_ALPHA


def compute_threshold(alpha: float, causes: int) -> int:
    """How many of 2⁶⁴ equally likely numbers give each false status: 2⁶⁴/(e^α + K), rounded up."""
    if not MIN_ALPHA <= alpha <= MAX_ALPHA:
        raise ValueError(f"α must be from {MIN_ALPHA} to {MAX_ALPHA}.")
    exact = Context(prec=60)
    share = exact.divide(2**64, exact.add(causes, exact.exp(Decimal(alpha))))
    return int(share) + 2  # One to round up, and one for the error in the sixtieth digit.


def draw(status: TrueStatus, patients: Bools, alpha: float, causes: int) -> Ints:
    """The noisy statuses of the chosen patients. Calling this spends α on each of them."""
    true = reveal(status)[patients]
    numbers = np.frombuffer(os.urandom(8 * len(true)), dtype="<u8")
    # Blocks 0 to K − 1 move the status on by 1 to K places. All the rest go full circle.
    block = np.minimum(numbers // np.uint64(compute_threshold(alpha, causes)), causes).astype(
        np.uint8
    )
    noisy: Ints = (true + block + 1) % (causes + 1)
    return noisy
