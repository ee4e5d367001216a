"""Simulated submission histories of one hospital, decided in memory without a server or ledger."""

from collections import Counter
from datetime import UTC, datetime
from uuid import uuid4

import numpy as np
import pandas as pd

from privsurv import PrivacyStop
from privsurv._accounting import exposure
from privsurv._accounting.decision import ReleaseRequest, decide_release
from privsurv._accounting.destination import Destination
from privsurv._accounting.patients import Patients, make_records
from privsurv._accounting.release import IdScheme, Release, ReleaseMetadata
from privsurv._cohort import Cohort
from privsurv._status import TrueStatus
from privsurv_shared.rounding import round_up
from privsurv_shared.study import DAYS_PER_UNIT, StudyDefinition, StudyInfo

NOW = datetime.now(UTC)
AGE, SEX = {"name": "age"}, {"name": "sex", "levels": ["F", "M"]}
LABS = [{"name": f"lab{n}"} for n in range(10)]
COVARIATES = [[], [SEX], [AGE], [AGE, SEX], [AGE, SEX, {"name": "year"}]]


def create_study_info(covariates, **definition):
    state = {"records": 0, "releases": 0, "closed": False, "created_at": NOW}
    fields = {"name": "study", "alpha": 1, "time_unit": "days", "covariates": covariates}
    state["capabilities"] = StudyDefinition(**fields | definition).get_capabilities()
    return StudyInfo(id=uuid4(), revision=uuid4(), **state, **fields | definition)


class Hospital:
    def __init__(self):
        self.releases, self.outcomes = [], Counter()

    def submit(self, frame, study, id_space=""):
        """Record the release under the default options, or count the error by its first words."""
        destination = Destination("server", study, "site", [])
        time = round_up(
            frame["days"].to_numpy() / DAYS_PER_UNIT[study.time_unit],
            study.time_step,
        )
        covariates = {c.name: frame[c.name].to_numpy(float) for c in study.covariates}
        records = make_records(destination.definition, time, None, list(covariates.values()))
        file_patients = Patients(destination.definition, frame["id"].to_numpy(np.uint64), records)
        numbering = IdScheme(id_column="id", id_space=id_space, fingerprint=uuid4().hex)
        cohort = Cohort(
            None, time, time, covariates, TrueStatus(frame["died"].to_numpy("u1")), None
        )
        try:
            drawn = decide_release(
                self.releases, file_patients, numbering, destination, ReleaseRequest(1, 3)
            ).drawn
            if drawn.any():
                assessment = exposure.assess_exposure(
                    cohort, drawn, None, destination.definition, 1
                )
                if assessment.exceeds_limit:
                    raise assessment.create_error()
        except PrivacyStop as stop:
            self.outcomes[" ".join(w for w in str(stop).split()[:8] if w.isalpha())] += 1
            return
        self.outcomes["passed"] += 1
        if drawn.any():
            location = {
                "server": "",
                "site": "site",
                "study_id": study.id,
                "study": destination.definition,
            }
            details = {"alpha": 1, "numbering": numbering, "presumed": {}, "state": "sent"}
            entry = ReleaseMetadata(id=uuid4(), created_at=NOW, **location, **details)
            self.releases.append(Release(entry, file_patients[drawn]))


def sample_patients(rng, size, event_fraction=0.4, accrual=1800):
    """Entry is spread over `accrual` days before day 0, and some drop out."""
    age, sex = rng.normal(65, 11, size).round(), rng.integers(0, 2, size)
    scale = 700 * (1 - event_fraction) / event_fraction * np.exp(-0.03 * (age - 65) - 0.3 * sex)
    entered = -rng.integers(1, accrual + 1, size)
    return pd.DataFrame(
        {
            "id": rng.integers(1, 2**62, size),
            "age": age,
            "sex": sex,
            "entered": entered,
            "year": 2026 + entered // 365,
            "death": np.ceil(rng.exponential(scale)),
            "dropout": np.ceil(rng.exponential(2500, size)),
        }
    )


def export_cohort(population, day=0):
    """Return the export as of `day`."""
    frame = population[population["entered"] < day]
    follow_up = np.minimum(frame["dropout"], day - frame["entered"])
    return frame.assign(
        days=np.minimum(frame["death"], follow_up), died=frame["death"] <= follow_up
    )


def _sample_size(rng, low=30, high=3000):
    return int(np.exp(rng.uniform(np.log(low), np.log(high))))


def _sample_covariates(rng, choice_count=4):
    return COVARIATES[rng.integers(choice_count)]


def _sample_export(rng, size=None):
    return export_cohort(sample_patients(rng, size or _sample_size(rng), rng.uniform(0.1, 0.7)))


# Histories that no privacy check should stop


def submit_whole_months(rng, hospital):
    """Disjoint cohorts, to one study or several, with times in whole months."""

    def create_random_study():
        return create_study_info(_sample_covariates(rng), time_unit="months", time_step=1)

    study = create_random_study()
    for _ in range(4):
        hospital.submit(_sample_export(rng), study if rng.random() < 0.5 else create_random_study())


def submit_visit_schedule(rng, hospital):
    """Disjoint cohorts in days, whose times are all multiples of 30."""
    study = create_study_info(_sample_covariates(rng))
    for _ in range(4):
        frame = _sample_export(rng)
        hospital.submit(frame.assign(days=np.ceil(frame["days"] / 30) * 30), study)


def submit_departments(rng, hospital):
    """Each numbers its rows from 1 in order of time, and has an id space of its own."""
    study, size = create_study_info(_sample_covariates(rng), time_step=30), _sample_size(rng)
    for name in "abc":
        frame = _sample_export(rng, size).sort_values("days").assign(id=range(1, size + 1))
        hospital.submit(frame, study, id_space=name)


def submit_sparse_covariates(rng, hospital):
    """10% events, and ten lab values that are each measured in 30 patients."""
    frame = export_cohort(sample_patients(rng, _sample_size(rng, 300, 1500), 0.1))
    for lab in LABS:
        measured = rng.permutation(len(frame)) < 30
        frame[lab["name"]] = np.where(measured, rng.normal(size=len(frame)), np.nan)
    hospital.submit(frame, create_study_info(LABS))


def submit_corrections(rng, hospital):
    """New patients, with some or all of the known ones, of whom a few have been corrected."""
    study, frame = create_study_info(_sample_covariates(rng)), _sample_export(rng)
    hospital.submit(frame, study)
    for _ in range(3):
        corrected_rows = frame.index[: rng.integers(1, 16)]
        field = rng.choice(["age", "days"] if AGE["name"] in str(study.covariates) else ["days"])
        frame.loc[corrected_rows, field] = (
            frame.loc[corrected_rows, field] - rng.integers(1, 9, len(corrected_rows))
        ).abs()
        known = frame if rng.random() < 0.5 else frame.loc[corrected_rows]
        hospital.submit(pd.concat([known, _sample_export(rng, 300)]), study)


def submit_monthly_additions(rng, hospital):
    """A year of exports, in which follow-up grows and patients join."""
    study = create_study_info(_sample_covariates(rng, 5), time_step=rng.choice([1.0, 30.0]))
    population = sample_patients(rng, _sample_size(rng, 600, 4000), rng.uniform(0.1, 0.7))
    population["entered"] += 360
    for month in range(12):
        hospital.submit(export_cohort(population, 30 * month), study)


VALID_HISTORIES = [
    *(submit_whole_months, submit_visit_schedule, submit_departments),
    *(submit_sparse_covariates, submit_corrections, submit_monthly_additions),
]


def count_outcomes(scenario, history_count, seed=0):
    rng, outcomes = np.random.default_rng(seed), Counter()
    for _ in range(history_count):
        hospital = Hospital()
        scenario(rng, hospital)
        outcomes += hospital.outcomes
    return outcomes


# The same 1,000 patients repeated, under new ids

REPEATS = {
    "all but one": lambda rng, population: export_cohort(population[1:]),
    "a cut 90 days later": lambda rng, population: export_cohort(population, 90),
    "half of them": lambda rng, population: export_cohort(population[:500]),
    "50 of them": lambda rng, population: export_cohort(population[:50]),
    "100 among 1,000 others": lambda rng, population: export_cohort(
        pd.concat([population[:100], sample_patients(rng, 1000, 0.11)])
    ),
}
FIELDS = {
    "days, age and sex": ([AGE, SEX], 1.0),
    "days": ([], 1.0),
    "months, age and sex": ([AGE, SEX], 30.0),
    "months": ([], 30.0),
}


def measure_detection_rate(repeat, covariates, step, history_count, seed=0):
    rng, stopped = np.random.default_rng(seed), 0
    for _ in range(history_count):
        hospital, population = Hospital(), sample_patients(rng, 1000, 0.11)
        hospital.submit(export_cohort(population), create_study_info(covariates, time_step=step))
        repeated = repeat(rng, population)
        repeated["id"] = rng.integers(1, 2**62, len(repeated))
        hospital.submit(repeated, create_study_info(covariates, time_step=step))
        stopped += hospital.outcomes["Up to of these patients were released"]
    return stopped / history_count
