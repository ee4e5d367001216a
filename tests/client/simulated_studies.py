"""Seeded in-memory studies of each kind, queried through the server's response formatting."""

from functools import cache

import numpy as np
import orjson

from privsurv._simulation.definition import define_study
from privsurv._simulation.study import SimulatedCohort, simulate_study
from privsurv_server.api.formats import RenderOptions, render_answer
from privsurv_shared.analyses.cox import CoxQuery
from privsurv_shared.analyses.curves import CurveQuery

QUERY_TYPES = {"curves": CurveQuery, "cox": CoxQuery}
REPORT = "application/vnd.privsurv.report+json"
CAUSES = ["relapse", "death"]
EDGES = [3, 6, 12, 24, 36, 60, 120, 240]

_CATEGORIES = [
    {"name": "stage", "levels": ["I", "II", "III"]},
    {"name": "sex", "levels": ["F", "M"]},
]
_RECORDS = {"covariates": ["age", *_CATEGORIES]}
_TABLE = {
    "mechanism": "table",
    "intervals": EDGES,
    "covariates": [{"name": "age", "edges": [40, 55, 70, 90]}, *_CATEGORIES],
}
DESIGNS = {
    "records": _RECORDS,
    "causes": _RECORDS | {"causes": CAUSES},
    "late entry": _RECORDS | {"late_entry": True},
    "table": _TABLE,
    "table with causes": _TABLE | {"causes": CAUSES},
    "pooled": _TABLE | {"mechanism": "pooled"},
}


@cache
def create_snapshot(design, patient_count=1500):
    """Return a study in months, with 20 years of follow-up and mostly early events."""
    study, rng = (
        define_study({"alpha": 3, "time_unit": "months", **DESIGNS[design]}),
        np.random.default_rng(26),
    )
    age, stage = rng.uniform(40, 90, patient_count), rng.integers(3, size=patient_count)
    event_time = 60 * rng.weibull(0.5, patient_count) / np.exp(0.5 * stage + 0.02 * (age - 65))
    entry = rng.uniform(0, 12, patient_count) * rng.integers(2, size=patient_count)
    entry = entry if study.late_entry else np.zeros(patient_count)
    censoring_time = rng.uniform(12, 260, patient_count)
    cause = rng.integers(1, len(study.causes or [None]) + 1, patient_count)
    cohort = SimulatedCohort(
        entry + 0.1 + np.minimum(event_time, censoring_time),
        cause * (event_time <= censoring_time),
        {"age": age, "stage": stage, "sex": rng.integers(2, size=patient_count)},
        entry if study.late_entry else None,
    )
    return simulate_study(study, cohort, rng, sites=2)


def render(design, route, query, media_type, **options):
    snapshot, query = create_snapshot(design), QUERY_TYPES[route](**query)
    return render_answer(snapshot, query, media_type, RenderOptions(**options))


def get_answer(design, route, query):
    return orjson.loads(render(design, route, query, "application/json"))


def get_report(design, route, query, **options):
    return orjson.loads(render(design, route, query, REPORT, **options))["report"]
