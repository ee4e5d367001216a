"""Random histories of one hospital, against an independent count of each patient's draws."""

import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from unittest.mock import patch

import numpy as np
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from privsurv import PrivacyStop, _submission
from privsurv._accounting.budget import Budget
from privsurv._accounting.ledger import Ledger
from privsurv._http import Connection
from testing.cohorts import AGE_AND_SEX, create_cohort
from tests.privacy.support import NO_ID, TABLE, copy_database, extend_follow_up, list_active_ids

DEPARTMENT_SIZE = 120
# The index identifies a patient. Both departments use the ids 1 to 120, in their own id spaces.
PATIENTS = create_cohort(2 * DEPARTMENT_SIZE).assign(
    age=lambda frame: frame["age"] + frame["mrn"] / 1000,
    mrn=lambda frame: frame.index % DEPARTMENT_SIZE + 1,
)
RELAPSE_DAYS = create_cohort(len(PATIENTS), seed=1)[
    "days"
]  # Another endpoint, whose rows match no others.
MIN_MATCHING_ROWS = 20  # This many shared patients are identified by their rows.
MAX_ALPHA = 4
ID_KINDS = ["mrn", "mrn", "mrn", "pseudonyms", "row numbers", "another column", "none"]
EXPORT_CHANGES = ["drop", "add", "add", "reorder", "extend", "id space", "department", *ID_KINDS]
CRASH_POINTS = [None, None, None, None, "before commit", "before upload", "after upload"]
TABLE_STUDIES = "table", "relapse table"
STUDY_NAMES = st.sampled_from(["first", "second", "table", *TABLE_STUDIES])


class SimulatedCrash(BaseException):
    pass


@dataclass(eq=False)
class Draw:
    """The model of a draw that reached the ledger."""

    release_id: str
    study: str
    department: int
    id_space: str | None
    id_column: str | None
    ids: dict  # By patient.
    times: dict
    state: str = "live"


def find_linked_patients(earlier, draw):
    """Return the patients of both draws that the documented rules link."""
    shared = earlier.ids.keys() & draw.ids.keys()
    is_same_endpoint = (earlier.study == "relapse table") == (draw.study == "relapse table")
    # A reused id is taken for its earlier patient, so only the other rows are matched.
    is_comparable = draw.id_column and earlier.id_column and earlier.id_space == draw.id_space
    known_ids = set(earlier.ids.values()) if is_comparable else set()
    if is_same_endpoint and sum(draw.ids[p] not in known_ids for p in shared) >= MIN_MATCHING_ROWS:
        return shared
    if earlier.id_space != draw.id_space:
        return set()
    if not draw.id_column or draw.id_column != earlier.id_column:
        return shared
    if earlier.study == draw.study and earlier.state == "being replaced":
        common_ids = set(earlier.ids.values()) & set(draw.ids.values())
        if len(common_ids) < len(earlier.ids) / 2:
            return shared
    return {patient for patient in shared if earlier.ids[patient] == draw.ids[patient]}


class HospitalMachine(RuleBasedStateMachine):
    def __init__(self, server, database, coverage):
        super().__init__()
        self.database, self.directory = database, Path(tempfile.mkdtemp())
        self.studies = {name: server.create_study(AGE_AND_SEX) for name in ("first", "second")}
        self.studies |= {name: server.create_study(**TABLE) for name in TABLE_STUDIES}
        for trial in self.studies.values():
            trial.home = self.directory
        self.sites = {name: trial.site for name, trial in self.studies.items()}
        self.rows, self.extra_days, self.department = list(range(40)), 0, 0
        self.id_kind, self.id_space = "mrn", None
        self.export_numbers, self.draws, self.bodies = count(1), [], {}
        self.undetectable = set()  # Patients who returned in a way that no rule links.
        self.coverage = coverage  # The situations reached by any history.
        self.back_up_server()

    def teardown(self):
        shutil.rmtree(self.directory)

    def change_export(self, change, amount):
        if change == "drop":
            if len(self.rows) >= MIN_MATCHING_ROWS + amount:
                self.rows = self.rows[amount:]
        elif change == "add":
            self.rows += [n for n in range(DEPARTMENT_SIZE) if n not in self.rows][:amount]
        elif change == "reorder":
            self.rows = np.random.default_rng(amount).permutation(self.rows).tolist()
        elif change == "extend":
            self.extra_days += 10 * amount
        elif change == "id space":
            self.id_space = None if self.id_space else f"space {amount}"
        elif change == "department":
            self.department = 1 - self.department
        else:
            self.id_kind = change

    def create_export(self, study):
        patients = PATIENTS.assign(days=RELAPSE_DAYS) if study == "relapse table" else PATIENTS
        offset = self.department * DEPARTMENT_SIZE
        frame = extend_follow_up(patients, self.extra_days).iloc[np.add(self.rows, offset)]
        if self.id_kind in ("pseudonyms", "row numbers"):
            first_id = 1000 * next(self.export_numbers) * (self.id_kind == "pseudonyms")
            frame = frame.assign(mrn=first_id + np.arange(len(frame)))
        id_column = {"another column": "code", "none": None}.get(self.id_kind, "mrn")
        return frame.assign(code=frame["mrn"] + 500), id_column

    @rule(
        changes=st.lists(
            st.tuples(st.sampled_from(EXPORT_CHANGES), st.sampled_from([1, 12, 30])), max_size=2
        ),
        study=STUDY_NAMES,
        crash=st.sampled_from(CRASH_POINTS),
        spend_again=st.booleans(),
        accept_exposure=st.booleans(),
        update=st.booleans(),
    )
    def submit(self, changes, study, crash, spend_again, accept_exposure, update):
        for change in changes:
            self.change_export(*change)
        frame, id_column = self.create_export(study)
        id_space = "surgery" if self.department else self.id_space
        consents = {
            "spend_again": spend_again,
            "accept_exposure": accept_exposure,
            "update": update and study in TABLE_STUDIES,
        }
        real_draw, real_add, drawn = _submission.draw_release, Ledger.add_release, []

        def draw_release(cohort, patients, decision, *arguments):
            drawn.append(frame[decision.drawn])
            return real_draw(cohort, patients, decision, *arguments)

        def add_release(ledger, release):
            if crash == "before commit":  # That draw is never stored or sent.
                raise SimulatedCrash
            real_add(ledger, release)
            [rows] = drawn  # This fails if the rerun of an update draws.
            ids, times = dict(rows[id_column or "mrn"]), dict(rows["days"])
            release_id = str(release.entry.id)
            draw = Draw(release_id, study, self.department, id_space, id_column, ids, times)
            self.record_draw(draw, set(map(str, release.entry.replaces)), **consents)
            self.check_upper_bound(ledger)
            if crash == "before upload":
                raise SimulatedCrash

        with (
            patch.object(_submission, "draw_release", draw_release),
            patch.object(Ledger, "add_release", add_release),
            self.monitor_uploads(crash),
            suppress(SimulatedCrash),
        ):
            options = {"id": id_column, "id_space": id_space, "max_alpha": MAX_ALPHA, **consents}
            with suppress(PrivacyStop):
                self.sites[study].submit(frame, **NO_ID, **options)
                if drawn and consents["update"]:
                    assert self.sites[study].submit(frame, **NO_ID, **options).unchanged
            expected = {draw.release_id for draw in self.get_live_draws(study)}
            assert set(list_active_ids(self.studies[study])) == expected

    def record_draw(self, draw, replaced_ids, spend_again, accept_exposure, update):
        """Check a draw against all earlier ones, and add it to the model."""
        live_draws = self.get_live_draws(draw.study)
        for earlier in live_draws:
            if earlier.release_id in replaced_ids:
                assert update and earlier.department == draw.department
                earlier.state = "being replaced"
            elif update:
                assert earlier.id_space != draw.id_space
                self.coverage.add("update beside another id space")
        released = {patient for earlier in live_draws for patient in earlier.ids}
        linked_by_draw = {earlier: find_linked_patients(earlier, draw) for earlier in self.draws}
        # Links are transitive, so a link to any one of a patient's earlier draws is enough.
        repeated = {
            patient for earlier in self.draws for patient in earlier.ids if patient in draw.ids
        }
        self.undetectable |= repeated.difference(*linked_by_draw.values())
        for earlier, linked in linked_by_draw.items():
            linked -= self.undetectable
            follows = update and earlier.study == draw.study and earlier.state != "withdrawn"
            has_consent = spend_again or follows or (update and linked <= released)
            assert has_consent or not linked, "a second draw without consent"
            if not {earlier.study, draw.study} & set(TABLE_STUDIES) and not accept_exposure:
                assert all(earlier.times[p] == draw.times[p] for p in linked), "a changed time"
            if linked:
                self.coverage |= {self.id_kind, "update" if follows else "second study"}
            if earlier.state == "being replaced":
                earlier.state = "replaced"
        self.draws.append(draw)

    def check_upper_bound(self, ledger):
        """Under each id that a patient has had, the ledger counts at least all their draws."""
        budget = Budget(ledger.releases)
        for release, draw in zip(ledger.releases, self.draws, strict=True):
            totals = budget.get_totals(release.entry.id)
            total_by_key = dict(zip(release.patients.keys.tolist(), totals, strict=True))
            keys = ledger.hash_ids(map(str, draw.ids.values())).tolist()
            for patient, key in zip(draw.ids, keys, strict=True):
                if patient not in self.undetectable:
                    ids = [other.ids[patient] for other in self.draws if patient in other.ids]
                    total = total_by_key[key] if draw.id_column else totals.max()
                    assert len(ids) <= min(total, MAX_ALPHA)
                    if ids[-1] != ids[-2:][0] and ids[-1] in ids[:-2]:
                        self.coverage.add("old ids after new ids")

    def get_live_draws(self, study):
        return [draw for draw in self.draws if draw.study == study and draw.state == "live"]

    def monitor_uploads(self, crash):
        """Every upload was recorded first, and has the same bytes each time."""
        real_send = Connection.send

        def send(connection, method, path, content=None, **options):
            if method == "PUT":
                release_id = path.partition("?")[0].rpartition("/")[2]
                assert release_id in {d.release_id for d in self.draws if d.state != "withdrawn"}
                assert self.bodies.setdefault(release_id, content) == content
            response = real_send(connection, method, path, content, **options)
            if method != "GET" and crash == "after upload":
                raise SimulatedCrash
            return response

        return patch.object(Connection, "send", send)

    @rule(study=STUDY_NAMES, crash=st.sampled_from([None, "after upload"]))
    def withdraw_release(self, study, crash):
        stored_ids = {str(release.id) for release in self.sites[study].releases()}
        for draw in [d for d in self.get_live_draws(study) if d.release_id in stored_ids][:1]:
            with self.monitor_uploads(crash), suppress(SimulatedCrash):
                self.sites[study].withdraw(draw.release_id)
            draw.state = "withdrawn"

    @rule()
    def back_up_server(self):
        copy_database(self.database, self.directory / "backup.db")

    @rule()
    def restore_server(self):
        copy_database(self.directory / "backup.db", self.database)


def test_ledger_bounds_each_patients_draws(restorable_server, tmp_path):
    coverage = set()
    # Shrinking a history against a real server takes minutes.
    run_settings = settings(max_examples=20, stateful_step_count=30, phases=[Phase.generate])
    expected = {*ID_KINDS, "update", "second study"}
    expected |= {"update beside another id space", "old ids after new ids"}

    def create_machine():
        return HospitalMachine(restorable_server, tmp_path / "server.db", coverage)

    for seed_value in range(8):  # Add histories until every situation has been reached.
        run_state_machine_as_test(seed(seed_value)(create_machine), settings=run_settings)
        if coverage == expected:
            break
    assert coverage == expected
