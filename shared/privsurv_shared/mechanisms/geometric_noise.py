"""A table study's noise: two-sided geometric noise on each count of a life table."""

import math
from dataclasses import dataclass
from typing import override

import numpy as np

from privsurv_shared._arrays import Ints
from privsurv_shared.mechanisms.noise import NoiseModel

MAX_PATIENT_COUNT = 2**31 - 1  # The maximum of the database's integer column.
_LOG_FALSE_REJECTION_RATE = -64 * math.log(2)


@dataclass(frozen=True)
class GeometricNoise(NoiseModel):
    """P(noise = k) ∝ a^|k| with a = e^(−α/2), since a change to one patient moves two counts.

    The noise has mean 0, so the noisy counts are unbiased.
    """

    @property
    def noise_variance(self) -> float:
        """v = 2a / (1 − a)², for each count."""
        return 2 * math.exp(-self.alpha / 2) / math.expm1(-self.alpha / 2) ** 2

    def is_plausible(self, counts: Ints, noise_vector_count: int = 1) -> bool:
        """Return whether `counts` can be a true table plus `noise_vector_count` noise vectors.

        True counts are not negative, so the j lowest of n counts sum to at least their noise.
        Chernoff's bound, with a union bound over the n values of j and the subsets of size j,
        rejects an honest table with probability below 2⁻⁶⁴.
        """
        lowest_sums = np.sort(counts).astype(float).cumsum()
        size, subset_sizes = len(counts), np.arange(1, len(counts) + 1)
        rate = self.alpha / 2
        tilts = rate * np.r_[0.5 ** np.arange(1, 10), 0.75, 0.9][:, None]
        log_mgf = np.log(math.expm1(-rate) ** 2 / np.expm1(tilts - rate) / np.expm1(-tilts - rate))
        log_tail = (noise_vector_count * subset_sizes * log_mgf + tilts * lowest_sums).min(axis=0)
        log_subset_count = math.log(size) + np.log(subset_sizes[::-1] / subset_sizes).cumsum()
        is_too_negative = (log_tail + log_subset_count < _LOG_FALSE_REJECTION_RATE).any()
        return not is_too_negative and bool(lowest_sums[-1] <= MAX_PATIENT_COUNT)

    @override
    def describe(self) -> str:
        if self.noise_variance < 1e-4:
            return "almost no count is changed, so there is no privacy"
        return f"each count is moved at random, typically by {self.noise_variance**0.5:.2g}"
