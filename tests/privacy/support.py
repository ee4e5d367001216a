"""Cohorts and studies that several of the privacy tests use."""

import sqlite3
from contextlib import closing

import numpy as np

NO_ID = {"time": "days", "event": "died"}
ARGUMENTS = ["--id", "mrn", "--time", "days", "--event", "died"]
TABLE = {
    "mechanism": "table",
    "intervals": [200, 500, 1000],
    "covariates": [{"name": "age", "edges": [18, 65, 110]}, {"name": "sex", "levels": ["F", "M"]}],
}
CAUSES = {"cause": {"relapse": 1, "death": 2}, "censored_value": 0}


def extend_follow_up(patients, days=365):
    """A later data cut, in which the living have been followed for longer."""
    return patients.assign(days=patients["days"] + days * (patients["died"] == 0))


def assign_new_ids(patients, first=900_000):
    return patients.assign(mrn=first + np.random.default_rng(first).permutation(len(patients)))


def assign_causes(patients):
    cause = np.random.default_rng(0).integers(1, 3, len(patients))
    return patients.assign(died=patients["died"] * cause)


def count_patients_by_alpha(trial):
    """Return the number of patients at each total α, as `privsurv ledger` shows it."""
    return {row["alpha"]: row["patients"] for row in trial.run_json("ledger")["spent"]}


def list_release_states(trial):
    return [release["state"] for release in trial.run_json("ledger")["releases"]]


def list_active_ids(trial):
    return [str(release.id) for release in trial.admin.releases() if not release.withdrawn_at]


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as reader, closing(sqlite3.connect(target)) as writer:
        reader.backup(writer)
