"""The estimators: NumPy and SciPy functions from a study's aggregates and a query to an answer."""

from privsurv_engine.aggregate import Aggregate
from privsurv_engine.analysis.estimators import create_snapshot, needs_sources
from privsurv_engine.analysis.snapshot import Snapshot
from privsurv_engine.query import run_query
from privsurv_engine.stats.estimate import EstimationError

__all__ = [
    "Aggregate",
    "EstimationError",
    "Snapshot",
    "create_snapshot",
    "needs_sources",
    "run_query",
]
