"""A snapshot that is summed over the sites answers as one that keeps each site's table."""

import tracemalloc

import numpy as np
import pytest

from privsurv._simulation import sample_noisy_counts
from privsurv_engine import Aggregate, EstimationError, create_snapshot, needs_sources, run_query
from privsurv_shared import limits
from privsurv_shared.analyses.cox import CoxQuery
from privsurv_shared.analyses.curves import CurveQuery
from privsurv_shared.analyses.logrank import LogrankQuery
from privsurv_shared.analyses.summary import SummaryQuery
from testing.snapshots import define_table_study, query_snapshot

STUDY = define_table_study({"arm": 2, "tumour_site": 3}, [1, 2, 3])


def iter_aggregates(study, site_count, release_count):
    rng = np.random.default_rng(0)
    for index in range(release_count):
        alpha, counts = 1 / (1 + index % 2), rng.poisson(60, study.table_length)
        yield Aggregate(
            f"site {index % site_count}", sample_noisy_counts(counts, alpha, rng), alpha
        )


def flatten_answer(value):
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple | np.ndarray):
        return [leaf for item in value for leaf in flatten_answer(item)]
    return [value]


@pytest.mark.parametrize(
    "query",
    [
        CurveQuery(by="tumour_site", differences=True, where={"arm": "1"}),
        LogrankQuery(by="arm", strata=["tumour_site"]),
        CoxQuery(formula="arm + tumour_site", standardize="arm", concordance=True),
        SummaryQuery(by="arm", where={"tumour_site": ["0", "2"]}),
    ],
)
def test_summed_snapshot_gives_the_same_answer(query):
    assert not needs_sources(STUDY, query)
    summed, expected = (
        query_snapshot(create_snapshot(STUDY, iter_aggregates(STUDY, 3, 5), by_source=flag), query)
        for flag in (False, True)
    )
    assert flatten_answer(summed) == pytest.approx(flatten_answer(expected), nan_ok=True)


@pytest.mark.parametrize(
    "query",
    [
        CurveQuery(at={"_site": "site 0"}),
        CurveQuery(by="arm:_site"),
        LogrankQuery(by="arm", strata=["_site"]),
        CoxQuery(formula="arm +\n_site"),
        CoxQuery(formula=r"arm + strata(`_s\ite`)"),
        CoxQuery(formula="arm", subgroups={"effect": "arm", "by": "_site"}),
        SummaryQuery(where={"_site": "site 0"}),
    ],
)
def test_query_that_names_the_site_needs_sources(query):
    assert needs_sources(STUDY, query)
    with pytest.raises(ValueError, match="by_source=True"):
        run_query(create_snapshot(STUDY, iter_aggregates(STUDY, 2, 2), by_source=False), query)


def test_peak_memory_is_nearly_independent_of_site_count():
    study = define_table_study({"a": 20, "b": 20}, range(1, 21))

    def measure_peak_bytes(site_count):
        tracemalloc.start()
        aggregates = iter_aggregates(study, site_count, site_count)
        run_query(create_snapshot(study, aggregates, by_source=False), CoxQuery(formula="a"))
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_bytes(4) > measure_peak_bytes(40) / 1.1


def test_large_counts_are_kept_exactly():
    counts = np.full(STUDY.table_length, 30_000)
    snapshot = create_snapshot(STUDY, [Aggregate(site, counts, 1) for site in "aab"])
    answer = run_query(snapshot, SummaryQuery(by="_site"))
    assert [group.patients for group in answer.groups] == [2 * counts.sum(), counts.sum()]


def test_too_many_sites_are_refused_only_by_source(monkeypatch):
    monkeypatch.setattr(limits, "CELLS_BY_SOURCE", 2 * STUDY.cell_count)
    with pytest.raises(EstimationError, match="at most 2 levels"):
        create_snapshot(STUDY, iter_aggregates(STUDY, 3, 3))
    snapshot = create_snapshot(STUDY, iter_aggregates(STUDY, 3, 3), by_source=False)
    assert len(run_query(snapshot, SummaryQuery()).sites) == 3
