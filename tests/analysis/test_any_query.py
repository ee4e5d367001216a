"""On every kind of study, any well-formed query gives a valid answer or a reason."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import privsurv_reports as reports
from privsurv._simulation import sample_noisy_status
from privsurv_shared.analyses.cox import CoxAnswer
from privsurv_shared.analyses.curves import CurvesAnswer
from privsurv_shared.analyses.logrank import LogrankAnswer
from privsurv_shared.analyses.summary import SummaryAnswer
from privsurv_shared.life_table import TableLayout
from privsurv_shared.study import StudyDefinition

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ARM = {"name": "arm", "levels": ["a", "b", "c"]}
RECORDS = {"covariates": [{"name": "x"}, {"name": "y"}, ARM]}
TABLE = {
    "mechanism": "table",
    "intervals": [1, 2, 4, 6],
    "covariates": [
        {"name": "x", "edges": [-1e15, 1, 1e15], "missing": True},
        {"name": "y", "edges": [-1e15, 1, 1e15]},
        ARM | {"missing": True},
    ],
}
CAUSES = {"causes": ["relapse", "death"]}
KINDS = {
    "records": RECORDS,
    "causes": RECORDS | CAUSES,
    "late entry": RECORDS | {"late_entry": True},
    "causes and late entry": RECORDS | CAUSES | {"late_entry": True},
    "table": TABLE,
    "table with causes": TABLE | CAUSES,
}
ANSWERS = {
    "curves": CurvesAnswer,
    "logrank": LogrankAnswer,
    "cox": CoxAnswer,
    "summary": SummaryAnswer,
}


def is_any_kind(kind):
    return True


def is_record_study(kind):
    return "table" not in kind


def has_causes(kind):
    return "causes" in kind


def has_no_late_entry(kind):
    return is_record_study(kind) and "late" not in kind


FILTER = ({"where": {"arm": ["a", "b"]}}, is_any_kind)
CAUSE = ({"cause": "relapse"}, has_causes)
FINE_AND_GRAY = ({"cause": "death", "hazard": "subdistribution"}, lambda kind: kind == "causes")

# For each route: its minimal query, then each option with the kinds of study that support it.
QUERIES = {
    "curves": [
        ({}, is_any_kind),
        FILTER,
        CAUSE,
        ({"by": "arm", "differences": True}, is_any_kind),
        ({"at": {"x": 1}}, is_any_kind),
        ({"at": {"x": 0, "y": [1, 2.5]}}, is_any_kind),
        ({"at": {"y": 2}, "kernel": "uniform", "bandwidth": {"y": 1}}, is_record_study),
        ({"at": {"y": 1}, "method": "adaptive"}, lambda kind: kind == "records"),
        ({"times": [0, 2.5, 1e300]}, is_any_kind),
        ({"bands": True}, is_any_kind),
        ({"monotone": False}, is_any_kind),
        ({"survival_form": "exponential"}, is_any_kind),
        ({"restricted_mean_to": 2, "quantiles": 0.1}, is_any_kind),
        ({"restricted_mean_to": 1e300}, is_any_kind),
        ({"from_time": 1}, is_any_kind),
        ({"dependence": [-0.5, 0.8]}, has_no_late_entry),
    ],
    "logrank": [
        ({"by": "arm"}, is_any_kind),
        FILTER,
        CAUSE,
        FINE_AND_GRAY,
        ({"strata": "_site"}, is_any_kind),
    ],
    "cox": [
        ({"formula": "y + arm"}, is_any_kind),
        FILTER,
        CAUSE,
        FINE_AND_GRAY,
        ({"formula": None, "covariates": ["arm", "y"]}, is_any_kind),
        ({"formula": "y * arm + strata(_site)"}, is_any_kind),
        ({"formula": "y + strata(arm)"}, is_any_kind),
        ({"formula": "ns(y, df = 2) + arm + I(x^2)"}, is_record_study),
        ({"formula": "cut(y, c(-9, 1, 9)) + I(arm == 'b')"}, is_record_study),
        ({"weighting": "efficient"}, is_record_study),
        ({"split_at": 2}, is_any_kind),
        ({"concordance": True}, is_any_kind),
        ({"predict": {"y": 1, "arm": "a"}}, is_any_kind),
        ({"standardize": "arm", "times": [0, 2.5, 1e300]}, is_any_kind),
        ({"subgroups": {"effect": "y", "by": "arm"}}, is_any_kind),
    ],
    "summary": [
        ({}, is_any_kind),
        FILTER,
        ({"by": "arm"}, is_any_kind),
        ({"by": "_site"}, is_any_kind),
    ],
}

NUMBERS = st.sampled_from([0, 1, 2, 2.5, -1e-9, 1e15]) | st.floats(-5, 5)
EXTREME_ROWS = st.tuples(
    st.integers(0, 6),
    st.integers(0, 2),
    NUMBERS | st.just(np.nan),
    NUMBERS,
    st.sampled_from([0, 1, 2, np.nan]),
)


def create_typical_rows(size):
    """Time, status, x, y and the arm's index."""
    random = np.random.default_rng(size)
    outcomes = [random.integers(0, 7, size), random.integers(0, 3, size)]
    return np.c_[*outcomes, random.normal(1, 2, (size, 2)), random.integers(0, 3, size)]


def upload_study(server, kind, rows, alpha):
    definition = KINDS[kind] | {"alpha": alpha, "min_at_risk": 1, "min_release": 1}
    trial = server.create_study(**definition)
    study = StudyDefinition(name="any", time_unit="days", **definition)
    time, status, x, y, arm = rows.T
    status, random = np.minimum(status.astype(int), study.cause_count), np.random.default_rng(0)
    if not study.get_capabilities().patient_records:
        counts = TableLayout(study).count_patients(
            time, status, [x, y, arm], random.random(len(time))
        )
        noise = random.geometric(-np.expm1(-alpha / 2), (2, len(counts)))
        response = trial.put_table(counts + noise[0] - noise[1], alpha)
    else:
        response = trial.put(
            time,
            sample_noisy_status(status, alpha, random, study.cause_count),
            alpha,
            entry=np.floor(time * random.random(len(time))) if study.late_entry else None,
            x=[None if np.isnan(value) else value for value in x],
            y=y,
            arm=[None if np.isnan(code) else "abc"[int(code)] for code in arm],
        )
    assert response.status_code == 201, response.text
    return trial


def is_answered(trial, route, query):
    response = trial.post(route, **query)
    assert response.status_code in (200, 422), response.text
    if response.status_code == 200:
        answer = ANSWERS[route].model_validate_json(response.content)
        assert_bounds_enclose(answer.model_dump())
        assert reports.build_report(
            answer, reports.FigureOptions()
        ).blocks and reports.build_tidy_csv(answer)
    else:
        assert len(response.json()["detail"].split()) > 5
    return response.status_code == 200


def assert_bounds_enclose(part):
    if isinstance(part, dict):
        for name in part:
            if name.endswith("lower"):
                stem = name.removesuffix("lower")
                fields = [name, stem.rstrip("_") or "estimate", stem + "upper"]
                lower, value, upper = (np.array(part[field], dtype=float) for field in fields)
                assert not np.any((lower > value) | (value > upper)), part
        part = list(part.values())
    if isinstance(part, list):
        for inner in part:
            assert_bounds_enclose(inner)


@pytest.mark.parametrize("kind", KINDS)
def test_typical_study_answers_exactly_its_supported_options(server, kind):
    trial = upload_study(server, kind, create_typical_rows(1500), alpha=2)
    mismatches = [
        (route, option)
        for route, options in QUERIES.items()
        for option, is_supported in options
        if is_answered(trial, route, options[0][0] | option) != is_supported(kind)
    ]
    assert not mismatches


@pytest.mark.parametrize("kind", KINDS)
def test_extreme_study_gives_a_valid_answer_or_a_refusal(server, kind):
    query_counts, answer_counts = Counter(), Counter()

    @settings(max_examples=15)
    @given(
        st.lists(EXTREME_ROWS, min_size=1, max_size=20),
        st.sampled_from([400, 0] if "table" in kind else [0, 40]),
        st.sampled_from([50, 1, 0.01]),
        st.data(),
    )
    def check_queries(extreme_rows, typical_count, alpha, data):
        trial = upload_study(
            server, kind, np.r_[extreme_rows, create_typical_rows(typical_count)], alpha
        )
        for route in [*QUERIES, "curves", "cox", "cox"]:
            query = QUERIES[route][0][0]
            supported = [option for option, is_supported in QUERIES[route] if is_supported(kind)]
            for option in data.draw(st.lists(st.sampled_from(supported), max_size=3)):
                query = query | option
            query_counts[route] += 1
            answer_counts[route] += is_answered(trial, route, query)

    check_queries()
    assert all(answer_counts[route] >= query_counts[route] / 5 for route in QUERIES), (
        answer_counts,
        query_counts,
    )
