import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from privsurv_shared.cancellation import QueryCancelledError, cancel_when
from privsurv_shared.study import StudyDefinition
from testing.snapshots import create_record_snapshot

STUDY = StudyDefinition(name="s", alpha=1, time_unit="days", covariates=[{"name": "x"}])


@given(st.lists(st.floats(-1e15, 1e15) | st.just(np.nan), min_size=1))
@example([np.nextafter(1, 2), np.nan, 1.0, -1.0, np.nextafter(-1, -2)])
def test_index_sorts_floats_with_nan_last(values):
    x, time = np.array(values) + 0.0, np.arange(len(values), dtype=float)
    index = create_record_snapshot(STUDY, time, time > 0, {"x": x}).get_index("x")
    assert index.rows.tolist() == np.argsort(x, stable=True).tolist()
    np.testing.assert_array_equal(index.values, np.sort(x))


def test_index_above_cache_capacity_is_cached():
    one, huge = np.ones(1), SimpleNamespace(nbytes=2**40)
    data = create_record_snapshot(STUDY, one, one > 0, {"x": one})
    assert data.get_cached_index("x", lambda: huge) is huge
    assert data.get_cached_index("x", object) is huge


def test_concurrent_fit_is_shared_and_a_waiter_can_be_cancelled():
    one = np.ones(1)
    data = create_record_snapshot(STUDY, one, one > 0, {"x": one})
    started, release = threading.Event(), threading.Event()

    def fit_slowly():
        started.set()
        release.wait(10)
        return object()

    with ThreadPoolExecutor(4) as pool:
        first = pool.submit(data.get_cached_fit, "key", fit_slowly)
        started.wait(10)
        others = [pool.submit(data.get_cached_fit, "key", object) for _ in range(3)]
        with cancel_when(lambda: True), pytest.raises(QueryCancelledError):
            data.get_cached_fit("key", object)
        release.set()
    assert all(other.result() is first.result() for other in others)
