"""In-memory table studies."""

import numpy as np

from privsurv_engine import run_query
from privsurv_shared.analyses.cox import CoxQuery
from privsurv_shared.analyses.curves import CurveQuery
from privsurv_shared.analyses.logrank import LogrankQuery
from privsurv_shared.analyses.summary import SummaryQuery
from privsurv_shared.life_table import TableLayout
from testing.snapshots import define_table_study, simulate_table_snapshot

QUERY_TYPES = {
    "curves": CurveQuery,
    "cox": CoxQuery,
    "logrank": LogrankQuery,
    "summary": SummaryQuery,
}


def query_route(snapshot, route, **query):
    return run_query(snapshot, QUERY_TYPES[route](**query), raw=True)


def build_table_snapshot(time, status, intervals, codes=None, alpha=50, sites=1, seed=0, **fields):
    """Assign the patients to `sites` round-robin. The default `alpha` adds no noise."""
    codes = {name: np.asarray(x, float) for name, x in (codes or {}).items()}
    sizes = {name: int(x.max()) + 1 for name, x in codes.items()}
    study = define_table_study(sizes, intervals, alpha, **{"min_at_risk": 1} | fields)
    rng = np.random.default_rng([seed, 1])
    count_indices = TableLayout(study).find_count_indices(
        np.asarray(time, float), np.asarray(status), [*codes.values()], rng.random(len(time))
    )
    tables = [
        np.bincount(count_indices[site::sites], minlength=study.table_length)
        for site in range(sites)
    ]
    return simulate_table_snapshot(study, tables, np.random.default_rng(seed))


def simulate_cohort(patient_count, seed=0, causes=1):
    """The hazard is 0.1 per cause, doubled where `arm` is 1. Censoring is uniform on [2, 10]."""
    rng = np.random.default_rng(seed)
    arm, stage = rng.integers(2, size=patient_count), rng.integers(3, size=patient_count)
    event_time, censoring_time = (
        rng.exponential(10 / causes / 2**arm),
        rng.uniform(2, 10, patient_count),
    )
    status = (event_time <= censoring_time) * rng.integers(1, causes + 1, patient_count)
    return np.minimum(event_time, censoring_time), status, range(1, 7), {"arm": arm, "stage": stage}
