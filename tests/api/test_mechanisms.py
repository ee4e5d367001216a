"""The registry of the server's mechanisms."""

from datetime import UTC, datetime

import pytest

from privsurv_engine import create_snapshot
from privsurv_server.api import snapshots
from privsurv_server.mechanisms import SERVER_MECHANISMS
from privsurv_shared.mechanisms import MECHANISMS

TABLE = {"mechanism": "table", "intervals": [10]}


def test_every_mechanism_has_a_server_implementation():
    assert set(SERVER_MECHANISMS) == set(MECHANISMS)


def test_unregistered_mechanism_stores_and_serves_nothing(server, monkeypatch):
    trial = server.create_study(**TABLE)
    assert trial.put_table([50, 0, 90]).status_code == 201
    monkeypatch.delitem(SERVER_MECHANISMS, "table")
    responses = trial.put(range(10), [1] * 10), trial.put_table([5, 0, 9]), trial.post("summary")
    assert [response.status_code for response in responses] == [500] * 3
    assert len(trial.admin.releases()) == 1


@pytest.mark.parametrize("definition", [{}, TABLE], ids=["records", "table"])
def test_aggregate_carries_site_alpha_and_upload_time(either_server, monkeypatch, definition):
    captured = []

    def capture_aggregates(study, aggregates, **options):
        captured.extend(aggregates)
        return create_snapshot(study, captured, **options)

    monkeypatch.setattr(snapshots, "create_snapshot", capture_aggregates)
    trial, start_time = either_server.create_study(**definition), datetime.now(UTC)
    if definition:
        trial.put_table([50, 0, 90], alpha=0.75)
    else:
        trial.put(range(10), [1] * 10, alpha=0.75)
    trial.run_query("summary")
    [aggregate] = captured
    assert (aggregate.source, aggregate.alpha) == ("north", 0.75)
    assert start_time <= aggregate.created_at <= datetime.now(UTC)
