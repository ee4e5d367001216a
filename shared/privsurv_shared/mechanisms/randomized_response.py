"""A record study's noise: each patient's status is kept, or replaced by another at random."""

import math
from dataclasses import dataclass
from typing import override

from privsurv_shared.mechanisms.noise import NoiseModel


@dataclass(frozen=True)
class RandomizedResponse(NoiseModel):
    """With K causes, the true status has probability e^α/(e^α + K), and each other 1/(e^α + K).

    An *event* below is any of `statuses` of the K + 1 statuses: 1 for a single cause or for
    censoring, and K for any cause.
    """

    causes: int = 1

    @property
    def flip_probability(self) -> float:
        """The probability that the reported status is not the true one."""
        return self.causes / (math.exp(self.alpha) + self.causes)

    def compute_debiased_values(self, statuses: int = 1) -> tuple[float, float]:
        """Return Z without and with a reported event. E[Z] is the true event indicator."""
        excess = 1 / math.expm1(self.alpha)
        return -statuses * excess, 1 + (self.causes + 1 - statuses) * excess

    def compute_noise_variance(self, event_fraction: float = 0.0, statuses: int = 1) -> float:
        """σ² = Var[Z | true status], averaged over patients. Z(Z − 1) is unbiased for it.

        With one cause it is e^α/(e^α − 1)², whatever the status.
        """
        low, high = self.compute_debiased_values(statuses)
        return event_fraction * (high - 1) * (1 - low) - (1 - event_fraction) * high * low

    def compute_variance_inflation(self, event_fraction: float, statuses: int = 1) -> float:
        """The factor by which the noise multiplies a hazard's variance: 1 + σ²/π."""
        return 1 + self.compute_noise_variance(event_fraction, statuses) / event_fraction

    @override
    def describe(self) -> str:
        q = self.flip_probability
        flipped = "flipped" if self.causes == 1 else "replaced by another"
        if q >= 0.01:
            return f"{round(100 * q)} of every 100 statuses are {flipped}"
        if q >= 1e-6:
            return f"only 1 of every {round(1 / q):,} statuses is {flipped}"
        return f"almost no status is {flipped}, so there is no privacy"
