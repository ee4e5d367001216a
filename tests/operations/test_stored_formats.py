"""Databases and ledgers of earlier versions open completely. Never edit a dump: add new ones."""

import sqlite3
from contextlib import closing
from io import BytesIO

import pandas as pd
import pytest
import sqlalchemy as sa
from pytest import approx

import privsurv
from privsurv_server.running import serve_in_background
from privsurv_server.settings import Settings
from privsurv_server.storage import backup
from privsurv_shared.study import StudyInfo
from testing.processes import ADMIN_TOKEN
from testing.studies import RunningServer, serve_database
from tests.privacy.consortium import count_true_table
from tests.support import COLUMNS, DATA

# These were released at α = 30. Patient 9 was released too, and then withdrawn.
PATIENTS = {
    "mrn": ["17", "a-2", "3"],
    "days": [5, 10, 15],
    "died": [1, 0, 1],
    "age": [61.5, None, 70],
    "sex": ["F", "M", None],
}
VERSION_3 = DATA / "version-3"
TRUSTEE_NAMES = ("east", "west")


def load_dump(dump_file, database_file):
    database_file.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(database_file)) as database:
        database.executescript(dump_file.read_text())


def read_cohort(name):
    """Return the patients that north sent, at α = 30, to the study `table` or to a round."""
    patients = pd.read_csv(VERSION_3 / "patients.csv")
    return patients[patients.pop("cohort") == name]


@pytest.mark.parametrize("version", sorted(DATA.glob("version-*")), ids=lambda path: path.name)
def test_database_and_ledger_of_earlier_version_open(version, tmp_path):
    for dump, file in ("server.sql", "server.db"), ("ledger.sql", "ledger.sqlite"):
        load_dump(version / dump, tmp_path / file)
    settings = Settings(database_url=f"sqlite:///{tmp_path}/server.db", admin_token=ADMIN_TOKEN)
    with serve_in_background(settings) as url:
        admin = privsurv.Client(url, ADMIN_TOKEN).study("kept")
        assert (len(admin.tokens()), len(admin.audit_log())) == (1, 5)
        assert [line.split(b",", 3)[3] for line in admin.export().splitlines()[1:]] == [
            b'5,1,61.5,"F"',
            b'10,0,,"M"',
            b"15,1,70,",
        ]
        assert admin.curves(times=[10])[0].survival == approx([2 / 3])

        site = privsurv.Client(url, admin.create_token("site", "north"), home=tmp_path).study(
            "kept"
        )
        receipt = site.submit(PATIENTS, **COLUMNS, max_alpha=30)
        assert (receipt.already_released, receipt.changed, receipt.resent) == (3, 0, 0)
        with pytest.raises(privsurv.PrivacyStop, match="withdrawn"):
            site.submit(PATIENTS | {"mrn": ["17", "a-2", "9"]}, **COLUMNS, max_alpha=30)


@pytest.fixture
def open_study(empty_database, tmp_path):
    """Serve revision 3 on each database. Yield a function that opens a study as one party."""
    load_dump(VERSION_3 / "server.sql", tmp_path / "stored.db")
    load_dump(VERSION_3 / "ledger.sql", tmp_path / "north/ledger.sqlite")
    for name in TRUSTEE_NAMES:
        load_dump(VERSION_3 / f"trustee-{name}.sql", tmp_path / name / "trustee.sqlite")
    backup.create_backup(sa.make_url(f"sqlite:///{tmp_path}/stored.db"), tmp_path / "backup.db")
    backup.restore_backup(tmp_path / "backup.db", sa.make_url(empty_database))

    def open_study_as(study_name, role="admin", name=None):
        admin = privsurv.Client(url, ADMIN_TOKEN).study(study_name)
        if role == "admin":
            return admin
        token = admin.create_token(role, name)
        return privsurv.Client(url, token, home=tmp_path / name).study(study_name)

    with serve_database(empty_database) as url:
        for study_name in "table", "pooled":
            open_study_as(study_name).resume()
        yield open_study_as


def export_counts(study, **labels):
    rows = pd.read_csv(BytesIO(study.export()))
    for column, label in labels.items():
        rows = rows[rows[column] == label]
    return rows["_noisy_count"].tolist()


def test_table_study_of_revision_3_opens_and_its_ledger_prevents_a_second_draw(open_study):
    admin, patients = open_study("table"), read_cohort("table")
    assert export_counts(admin) == count_true_table(patients).tolist()
    assert admin.curves()[0].patients == 20
    receipt = open_study("table", "site", "north").submit(patients, **COLUMNS, max_alpha=30)
    assert (receipt.released, receipt.already_released, len(admin.releases())) == (0, 20, 1)


def test_open_round_of_revision_3_completes_with_the_stored_ledger_and_trustee_files(open_study):
    admin = open_study("pooled")
    assert {r.name: r.state for r in admin.rounds()} == {"first": "complete", "second": "open"}
    assert admin.curves()[0].patients == 20
    site = open_study("pooled", "site", "north")  # Its ledger has the pinned trustee.
    receipt = site.submit(read_cohort("second"), **COLUMNS, max_alpha=30, dry_run=True)
    assert receipt.round.corrected == 20
    admin.close_round("second")
    for name in TRUSTEE_NAMES:
        open_study("pooled", "trustee", name).aggregate_round("second")
    for name in "first", "second":
        assert export_counts(admin, _round=name) == count_true_table(read_cohort(name)).tolist()


def test_table_study_stored_without_a_censoring_rule_keeps_the_nearest_edge(tmp_path):
    with serve_database(f"sqlite:///{tmp_path}/server.db") as url:
        trial = RunningServer(url, tmp_path).create_study(mechanism="table", intervals=[10])
        assert trial.admin.info().censoring_rule == "proportional"
        with closing(sqlite3.connect(tmp_path / "server.db", autocommit=True)) as database:
            database.execute(
                "UPDATE studies"
                " SET definition = json_remove(definition, '$.censoring_rule', '$.trustees')"
            )
        served = trial.call(ADMIN_TOKEN, "GET").json()
    assert served.pop("censoring_rule") == "nearest"
    assert StudyInfo.model_validate(served).censoring_rule == "nearest"  # From an older server.
