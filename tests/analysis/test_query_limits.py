"""The processor-time deadline and the size limits. A fake clock makes the deadline exact."""

import itertools
import time
from types import SimpleNamespace

import numpy as np
import pytest

from privsurv_engine import EstimationError, run_query
from privsurv_engine.analysis.cox import size_limits
from privsurv_shared import cancellation
from privsurv_shared.analyses.cox import CoxQuery
from privsurv_shared.analyses.curves import CurveQuery
from privsurv_shared.analyses.logrank import LogrankQuery
from privsurv_shared.analyses.summary import SummaryQuery
from privsurv_shared.cancellation import (
    QueryCancelledError,
    QueryTimeoutError,
    cancel_when,
    check_cancellation,
    limit_cpu_time,
)
from testing.snapshots import (
    create_record_snapshot,
    define_study,
    define_table_study,
    simulate_table_snapshot,
)

RECORD_COUNT = 600
GROUP_COUNT = 6


def create_records():
    rng = np.random.default_rng(0)
    covariates = [{"name": "x"}, {"name": "g", "levels": [*map(str, range(GROUP_COUNT))]}]
    columns = {"x": rng.random(RECORD_COUNT), "g": np.arange(RECORD_COUNT) % GROUP_COUNT}
    times, statuses = rng.exponential(100, RECORD_COUNT), rng.integers(2, size=RECORD_COUNT)
    return create_record_snapshot(define_study(3, covariates=covariates), times, statuses, columns)


def create_table():
    study = define_table_study({"g": GROUP_COUNT}, [1, 2, 3])
    counts = np.full(study.table_length, 50)
    return simulate_table_snapshot(study, [counts], np.random.default_rng(0))


@pytest.fixture
def clock(monkeypatch):
    """Advances one second at each reading."""
    ticks = itertools.count()
    monkeypatch.setattr(cancellation, "time", SimpleNamespace(thread_time=ticks.__next__))
    return ticks


def count_checks(clock, snapshot, query):
    with limit_cpu_time(1e9):
        start = next(clock)
        run_query(snapshot, query, raw=True)
    return next(clock) - start - 1


def test_timeout_is_raised_at_the_deadline_with_limit_and_remedy(clock):
    with limit_cpu_time(3):
        check_cancellation()
        check_cancellation()
        with pytest.raises(QueryTimeoutError, match=r"limit of 3 s of processor time\. Split"):
            check_cancellation()
    check_cancellation()


def test_sleeping_does_not_count_toward_the_deadline():
    with limit_cpu_time(0.05):
        time.sleep(0.1)
        check_cancellation()


def test_inner_context_keeps_the_outer_checks():
    with limit_cpu_time(0), limit_cpu_time(1e9), pytest.raises(QueryTimeoutError):
        check_cancellation()
    with cancel_when(lambda: True), limit_cpu_time(1e9), pytest.raises(QueryCancelledError):
        check_cancellation()


@pytest.mark.parametrize(
    ("create", "query"),
    [
        (create_records, CurveQuery(at={"x": 0.5}, by="g")),
        (create_records, CurveQuery(at={"x": 0.5}, method="adaptive")),
        (create_records, LogrankQuery(by="g")),
        (create_records, CoxQuery(formula="x + g", standardize="g", concordance=True)),
        (create_records, SummaryQuery(by="g")),
        (create_table, CurveQuery(by="g")),
        (create_table, CoxQuery(formula="g")),
    ],
)
def test_timeout_during_a_query_leaves_the_snapshot_usable(clock, create, query):
    check_count = count_checks(clock, create(), query)
    assert check_count > 1  # The first check precedes the analysis.
    snapshot = create()
    with limit_cpu_time(max(check_count // 2, 2)), pytest.raises(QueryTimeoutError):
        run_query(snapshot, query)
    assert run_query(snapshot, query) == run_query(create(), query)


@pytest.mark.parametrize(
    "create_query",
    [
        lambda count: CurveQuery(at={"g": ["0"] * count}),
        lambda count: CoxQuery(formula="x", predict=[{"x": 0.5}] * count),
    ],
)
def test_each_additional_curve_checks_the_deadline(clock, create_query):
    one, eleven = (count_checks(clock, create_records(), create_query(n)) for n in (1, 11))
    assert eleven - one >= 10


@pytest.mark.parametrize(
    ("fields", "coefficient_count"),
    [
        ({"formula": "x + g"}, 6),
        ({"formula": "x + g", "split_at": 50}, 12),
        ({"subgroups": {"effect": "x", "by": "g"}}, 11),
    ],
)
def test_design_size_limit_is_exact(monkeypatch, fields, coefficient_count):
    snapshot, size = create_records(), coefficient_count * RECORD_COUNT
    monkeypatch.setattr(size_limits, "MAX_DESIGN_VALUES", size)
    assert run_query(snapshot, CoxQuery(**fields)).patients == RECORD_COUNT
    monkeypatch.setattr(size_limits, "MAX_DESIGN_VALUES", size - 1)
    with pytest.raises(EstimationError, match=f"the limit is {size - 1:,} for coefficients"):
        run_query(snapshot, CoxQuery(**fields))
