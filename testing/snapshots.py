"""Shortcuts to define, build and query in-memory studies."""

from privsurv._simulation import sample_noisy_counts
from privsurv._simulation.encoding import encode_records
from privsurv_engine import Aggregate, EstimationError, create_snapshot, run_query
from privsurv_shared.study import StudyDefinition


def define_study(alpha, **fields):
    return StudyDefinition(**{"name": "simulated", "alpha": alpha, "time_unit": "days"} | fields)


def define_table_study(level_counts, intervals, alpha=1.0, **fields):
    """`level_counts` maps each covariate to its number of levels, which are named 0, 1, …"""
    covariates = [{"name": k, "levels": [*map(str, range(n))]} for k, n in level_counts.items()]
    intervals = [*map(float, intervals)]
    return define_study(
        float(alpha), mechanism="table", intervals=intervals, covariates=covariates, **fields
    )


def create_record_snapshot(study, time, noisy_status, covariates, entry=None):
    """Return the snapshot of one site's records. No noise is added to `noisy_status`."""
    records = encode_records(study, "site 0", time, noisy_status, covariates, entry)
    return create_snapshot(study, [records])


def simulate_table_snapshot(study, tables, rng):
    """Add noise to each site's exact counts in `tables`, and return their snapshot."""
    noisy_tables = [
        Aggregate(f"site {index}", sample_noisy_counts(counts, study.alpha, rng), study.alpha)
        for index, counts in enumerate(tables)
    ]
    return create_snapshot(study, noisy_tables)


def query_snapshot(snapshot, query):
    """Return the answer as a dictionary, with arrays for series and NaN for their nulls."""
    return run_query(snapshot, query, raw=True)


def try_query(snapshot, query):
    """Like `query_snapshot`, but return None if the engine refuses the query."""
    try:
        return query_snapshot(snapshot, query)
    except EstimationError:
        return None
