"""The base class of the noise distributions. Only the client samples from them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

MIN_ALPHA = 0.01
MAX_ALPHA = 50.0


@dataclass(frozen=True)
class NoiseModel(ABC):
    """The noise in one release, which costs each of its patients `alpha`."""

    alpha: float

    @abstractmethod
    def describe(self) -> str:
        """Return a clause that explains the noise to a non-specialist."""
