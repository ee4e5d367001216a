"""A table study's draw: two-sided geometric noise on every count. The proof is beside it."""

import os
from decimal import Context, Decimal

import numpy as np

from privsurv._cohort import Cohort
from privsurv._status.reveal import reveal
from privsurv_shared import Bools, Ints
from privsurv_shared.life_table import TableLayout
from privsurv_shared.mechanisms import MAX_ALPHA, MIN_ALPHA


def compute_threshold(alpha: float) -> int:
    """How many of 2⁶⁴ equally likely numbers are a success: 2⁶⁴·e^(−α/2), rounded up."""
    if not MIN_ALPHA <= alpha <= MAX_ALPHA:
        raise ValueError(f"α must be from {MIN_ALPHA} to {MAX_ALPHA}.")
    exact = Context(prec=60)
    share = exact.divide(2**64, exact.exp(Decimal(alpha / 2)))
    return int(share) + 2  # One to round up, and one for the error in the sixtieth digit.


def sample_noise(size: int, alpha: float) -> Ints:
    """Independent integers with P(k) ∝ a^|k|, where a is e^(−α/2) or a trace more."""
    successes = np.zeros(2 * size, dtype=np.int64)
    running, limit = np.arange(2 * size), np.uint64(compute_threshold(alpha))
    while len(running):  # Each run of trials goes on to its first failure, however long that is.
        running = running[np.frombuffer(os.urandom(8 * len(running)), dtype="<u8") < limit]
        successes[running] += 1
    return successes[:size] - successes[size:]


def count_true_patients(cohort: Cohort, patients: Bools, layout: TableLayout) -> Ints:
    """The exact table of the chosen patients. It must get noise or a mask before it is stored."""
    covariates = [values[patients] for values in cohort.covariates.values()]
    return layout.count_patients(cohort.time[patients], reveal(cohort.status)[patients], covariates)


def draw(cohort: Cohort, patients: Bools, alpha: float, layout: TableLayout) -> Ints:
    """The noisy table of the chosen patients. Calling this spends α on each of them."""
    counts = count_true_patients(cohort, patients, layout)
    return counts + sample_noise(len(counts), alpha)
