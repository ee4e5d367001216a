"""For random records and queries, a curve is valid or the query is refused."""

import numpy as np
import orjson
import pytest

from privsurv_engine.stats.estimate import EstimationError
from privsurv_shared.analyses.curves import CurveQuery
from privsurv_shared.study import StudyDefinition
from testing.snapshots import create_record_snapshot, query_snapshot

SERIES = {"survival": -1, "cumulative_hazard": 1, "incidence": 1}  # Their directions.


def sample_case(random):
    def choose(*choices):
        return choices[random.integers(len(choices))]

    size, causes, late = choose(1, 2, 5, 30, 300), choose(None, ["a", "b"]), choose(False, True)
    study = StudyDefinition(
        name="s",
        alpha=choose(0.01, 1, 3, 50),
        time_unit="days",
        covariates=[{"name": "x"}, {"name": "arm", "levels": ["a", "b"]}],
        causes=causes,
        late_entry=late,
        min_at_risk=choose(1, 3),
    )
    time = random.integers(choose(1, 4, 500), size=size).astype(float)
    status = choose(0, 1, random.integers(study.cause_count + 1, size=size))
    columns = {"x": random.random(size).round(choose(0, 3)), "arm": random.integers(2, size=size)}
    study_snapshot = create_record_snapshot(
        study, time, status, columns, time * random.random(size) * choose(0.2, 1)
    )
    plain = [{"bands": True}, {"from_time": 2}, {"cause": causes, "bands": choose(False, True)}]
    query = choose({}, *plain, {"dependence": [-0.5, 0.8]})
    query |= choose({}, {"at": {"x": 0.5}}, {"at": {"x": [0, 1]}, "bandwidth": {"x": 0.6}})
    query |= choose({}, {"by": "arm", "differences": True})
    query |= choose({}, {"times": [0, 1, 2.5, 100]}, {"max_times": 10, "restricted_mean_to": 3})
    return study_snapshot, CurveQuery(**query, monotone=choose(True, True, False))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_curves_are_finite_ordered_and_in_range():
    answer_count = 0
    for seed in range(800):
        study_snapshot, query = sample_case(np.random.default_rng(seed))
        try:
            answer = query_snapshot(study_snapshot, query)
        except EstimationError:
            continue
        answer_count += 1
        orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY)
        for curve in answer["curves"]:
            for name, direction in SERIES.items():
                if curve[name] is None or not curve["patients"]:
                    continue
                series = np.array([curve[name + part] for part in ("_lower", "", "_upper", "_se")])
                series = series[:, ~np.isnan(series[1])] if query.times else series
                assert not np.isnan(series).any(), (seed, name)
                assert (np.diff(series[:3], axis=0) >= 0).all(), (seed, name)
                if query.monotone:
                    assert (direction * np.diff(series[1]) >= 0).all(), (seed, name)
                    maximum = np.inf if name == "cumulative_hazard" else 1
                    assert ((series[:3] >= 0) & (series[:3] <= maximum)).all(), (seed, name)
    assert answer_count > 400
