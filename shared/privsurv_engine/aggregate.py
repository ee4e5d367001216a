"""The engine's input: noisy arrays, independent of how they were uploaded or stored."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Aggregate:
    """The noisy data of one site or round. Aggregates with the same `source` add up."""

    source: str  # The name of the site or round.
    values: NDArray[Any]  # Records of `make_record_dtype`, or counts in `TableLayout`'s order.
    alpha: float
    noise_vector_count: int = 1  # Independent noise vectors, each at `alpha`, summed into counts.
    created_at: datetime | None = None  # None for simulated data.
    cutoff: date | None = None  # The date on which a round's follow-up ends.
