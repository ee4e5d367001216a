"""Query times that must equal an interval edge, since a table has no finer resolution."""

import numpy as np

from privsurv_engine.stats.estimate import EstimationError
from privsurv_shared import Floats
from privsurv_shared.grids import RELATIVE_TOLERANCE

_MAX_LISTED_EDGES = 12


def find_edge_index(edges: Floats, time: float, field: str) -> int:
    """Return the index of the edge at `time`, which must be the start of an interval."""
    starts = edges[:-1]
    nearest = np.argsort(np.abs(starts - time))[:_MAX_LISTED_EDGES]
    if abs(starts[nearest[0]] - time) <= RELATIVE_TOLERANCE * time:
        return int(nearest[0])
    choices = ", ".join(f"{edge:.15g}" for edge in np.sort(starts[nearest]) if edge)
    remedy = f"Choose from {choices}." if choices else "This table has one interval: leave it out."
    raise EstimationError(
        f"A table knows only which interval a time is in, so `{field}` must be where one interval"
        f" ends and the next begins. {remedy}"
    )
