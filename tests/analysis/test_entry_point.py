"""The engine's public interface: aggregates, snapshots and `run_query`."""

import math

import numpy as np
import pytest
from pytest import approx

from privsurv_engine import Aggregate, EstimationError, create_snapshot, run_query
from privsurv_shared.analyses.curves import CurveQuery, CurvesAnswer
from privsurv_shared.analyses.summary import SummaryQuery
from privsurv_shared.records import make_record_dtype
from testing.snapshots import create_record_snapshot, define_study, define_table_study

TABLE_STUDY = define_table_study({}, [1, 2])
COUNTS = np.array([300, 200, 10, 100, 400])  # Events in two intervals, censorings at three edges.


def test_typed_answer_has_null_where_the_raw_answer_has_nan():
    study = define_study(50, min_at_risk=1)
    snapshot = create_record_snapshot(study, np.arange(1.0, 5), np.array([1, 0, 1, 0]), {})
    query = CurveQuery(times=[1, 3, 9])
    answer, raw = run_query(snapshot, query), run_query(snapshot, query, raw=True)
    assert isinstance(answer, CurvesAnswer)
    assert answer.curves[0].survival == [approx(3 / 4), approx(3 / 8), None]
    assert raw["curves"][0]["survival"] == approx(np.array([3 / 4, 3 / 8, np.nan]), nan_ok=True)
    assert answer.query == raw["query"] == {"times": [1, 3, 9]}
    assert answer.study.name == raw["study"]["name"] == study.name


def test_answer_states_the_range_of_alpha():
    aggregates = [Aggregate("north", COUNTS, 0.5), Aggregate("south", COUNTS, 0.8)]
    facts = run_query(create_snapshot(TABLE_STUDY, aggregates), SummaryQuery()).study
    assert (facts.lowest_alpha, facts.alpha) == (0.5, 0.8)


@pytest.mark.parametrize("vector_count", [1, 3])
def test_noise_vectors_add_their_variances(vector_count):
    snapshot = create_snapshot(TABLE_STUDY, [Aggregate("2026", COUNTS, 1, vector_count)])
    answer = run_query(snapshot, SummaryQuery())
    variance = 2 * math.exp(-0.5) / (1 - math.exp(-0.5)) ** 2
    margin = 1.959964 * math.sqrt(2 * vector_count * variance)  # Two counts hold events.
    assert answer.events.upper - answer.events.estimate == math.ceil(margin)
    assert answer.site_noise[0].alpha == approx(1)


def test_record_study_rejects_counts_and_summed_noise():
    study = define_study(1)
    records = np.zeros(3, make_record_dtype(study))
    for aggregate in Aggregate("north", COUNTS, 1), Aggregate("north", records, 1, 2):
        with pytest.raises(ValueError, match="make_record_dtype"):
            create_snapshot(study, [aggregate])


def test_unknown_mechanism_is_refused():
    study = TABLE_STUDY.model_copy(update={"mechanism": "unknown"})
    with pytest.raises(EstimationError, match="no estimators for the mechanism 'unknown'"):
        create_snapshot(study, [Aggregate("north", COUNTS, 1)])
