"""Limits on concurrent queries and on their processor time, and the snapshot cache."""

import gc
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from uuid import uuid4

import httpx
import numpy as np
import pytest

from privsurv_engine import create_snapshot, run_query
from privsurv_server.api import formats, queries, snapshots
from privsurv_server.running import serve_in_background
from privsurv_server.settings import Settings
from privsurv_shared.analyses.summary import SummaryQuery
from privsurv_shared.cancellation import check_cancellation, limit_cpu_time
from testing.processes import ADMIN_TOKEN, is_healthy, wait_until
from testing.studies import RunningServer


class BlockingSummaries:
    """Replaces `run_query`. A summary blocks until `unblock` is set or it is cancelled."""

    def __init__(self):
        self.unblock, self.started, self.ended = threading.Event(), [], []

    def __call__(self, snapshot, query, **options):
        if isinstance(query, SummaryQuery):
            self.started.append(query)
            try:
                while not self.unblock.wait(0.01):
                    check_cancellation()
            finally:
                self.ended.append(query)
        return run_query(snapshot, query, **options)


@pytest.fixture
def summaries(monkeypatch):
    monkeypatch.setattr(formats, "run_query", blocking := BlockingSummaries())
    return blocking


@contextmanager
def serve_two_studies(directory, summaries, **limits):
    database_url = f"sqlite:///{directory}/server.db"
    settings = Settings(database_url=database_url, admin_token=ADMIN_TOKEN, **limits)
    with serve_in_background(settings) as url, ThreadPoolExecutor(8) as pool:
        trials = [RunningServer(url, directory).create_study([{"name": "x"}]) for _ in range(2)]
        for trial in trials:
            trial.put(range(10), [1] * 10, x=[1] * 10)
        try:
            yield *trials, pool
        finally:
            summaries.unblock.set()


def test_excess_query_gets_429_while_other_routes_are_served(tmp_path, summaries):
    with serve_two_studies(tmp_path, summaries, max_queries=1) as (trial, _, pool):
        running = pool.submit(trial.post, "summary")
        wait_until(lambda: summaries.started)
        retrying = pool.submit(trial.analyst.curves)
        refused = trial.post("curves", times=[1])
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        assert is_healthy(trial.url)
        assert trial.put(range(10), [1] * 10, x=[1] * 10).status_code == 201
        summaries.unblock.set()
        assert (running.result().status_code, len(retrying.result())) == (200, 1)


def test_one_study_cannot_use_every_query_thread(tmp_path, summaries):
    with serve_two_studies(tmp_path, summaries, max_queries=3) as (busy, other, pool):
        futures = [pool.submit(busy.post, "summary", where={"x": {"max": k}}) for k in range(1, 5)]
        wait_until(lambda: sum(future.done() for future in futures) == 2)
        assert other.post("curves").status_code == 200
        summaries.unblock.set()
        assert sorted(future.result().status_code for future in futures) == [200, 200, 429, 429]


def test_query_is_cancelled_when_its_client_disconnects(tmp_path, summaries):
    with serve_two_studies(tmp_path, summaries, max_queries=1) as (trial, _, _):
        with pytest.raises(httpx.ReadTimeout):
            trial.call(trial.analyst_token, "POST", "/summary", timeout=1)
        wait_until(lambda: summaries.ended, 20)
        assert trial.post("curves").status_code == 200


def test_identical_queries_share_a_computation_that_survives_one_disconnect(tmp_path, summaries):
    with serve_two_studies(tmp_path, summaries, max_queries=1) as (trial, _, pool):
        futures = [pool.submit(trial.post, "summary") for _ in range(3)]
        with pytest.raises(httpx.ReadTimeout):
            trial.call(trial.analyst_token, "POST", "/summary", timeout=1)
        time.sleep(0.1)
        summaries.unblock.set()
        assert [future.result().status_code for future in futures] == [200] * 3
        assert len(summaries.started) == 1


def test_query_past_its_processor_time_limit_is_refused_with_a_remedy(tmp_path, summaries):
    with serve_two_studies(tmp_path, summaries, max_query_seconds=0.001) as (trial, _, _):
        response = trial.post("summary")
    assert response.status_code == 422
    assert "0.001 s of processor time" in response.text and "smaller queries" in response.text


def test_processor_time_limit_is_the_same_for_a_large_study(server, monkeypatch):
    applied_limits = []

    def record_limit(seconds):
        applied_limits.append(seconds)
        return limit_cpu_time(seconds)

    monkeypatch.setattr(queries, "limit_cpu_time", record_limit)
    trial = server.create_study()
    for record_count in 10, 299_990:
        trial.put([1] * record_count, [0] * record_count)
        trial.run_query("summary")
    assert applied_limits == [9, 9]


def test_snapshot_is_loaded_once_for_each_version_and_then_freed(server, monkeypatch):
    references = []

    def record_snapshot(*arguments, **options):
        references.append(weakref.ref(snapshot := create_snapshot(*arguments, **options)))
        return snapshot

    def is_freed(index):
        gc.collect()
        return references[index]() is None

    monkeypatch.setattr(snapshots, "create_snapshot", record_snapshot)
    trial, release_id = server.create_study(), uuid4()
    trial.put(range(10), [1] * 10, release=release_id)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda time: trial.run_query("curves", times=[time]), range(3)))
    assert len(references) == 1
    trial.put(range(10), [1] * 10)
    assert trial.get_curve()["patients"] == 20
    assert (is_freed(0), is_freed(1)) == (True, False)
    trial.admin.withdraw(release_id)
    assert is_freed(1)


def test_summed_and_per_site_snapshots_are_cached_together(server, monkeypatch):
    loads = []

    def record_load(study, aggregates, by_source):
        loads.append(by_source)
        return create_snapshot(study, aggregates, by_source=by_source)

    monkeypatch.setattr(snapshots, "create_snapshot", record_load)
    trial = server.create_study(mechanism="table", intervals=[10])
    trial.put_table([50, 0, 90])
    trial.put_table([20, 0, 70], token=trial.admin.create_token("site", "south"))
    for _ in range(2):
        assert trial.get_curve()["patients"] == 230
        assert [c["patients"] for c in trial.run_query("curves", by="_site")["curves"]] == [140, 90]
    assert loads == [False, True]


def test_table_query_memory_does_not_grow_with_the_sites(either_server):
    covariates = [{"name": name, "levels": list("abcdefghijklmnop")} for name in "xy"]
    trial = either_server.create_study(covariates, mechanism="table", intervals=[*range(1, 11)])
    counts, peak_bytes = np.ones(trial.admin.info().table_length, np.int64), []
    for site_indices in range(20), range(20, 60):
        for index in site_indices:
            trial.put_table(counts, token=trial.admin.create_token("site", f"site-{index}"))
        tracemalloc.start()
        try:
            assert trial.get_curve()["patients"] == site_indices.stop * len(counts)
            peak_bytes.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peak_bytes[1] - peak_bytes[0] < 4 * counts.nbytes  # 40 tables were added.
