"""Crashes, restores and damage in a pooled round lose nothing and draw nothing twice."""

import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count

import pytest

import privsurv
from privsurv import InputError, LedgerError, PrivacyStop, ServerError
from privsurv._accounting.ledger import Ledger, open_ledger
from privsurv._http import Connection
from privsurv._mechanisms import masked_table
from privsurv._trustee.store import TrusteeStore
from testing.processes import ADMIN_TOKEN, BIN, run_server_process
from testing.studies import RunningServer, serve_database
from tests.privacy.consortium import Consortium, Party, count_true_table, create_patients
from tests.privacy.proxy import proxy_requests
from tests.privacy.support import copy_database


class SimulatedCrash(BaseException):
    """No handler in the client catches this, so nothing is written after it."""


def run_with_crash(operation, crash_index):
    """Crash before or after one of the writes to disk or to the server. Return whether it did."""
    step_indices = count()

    def wrap(function, is_write=lambda *_: True):
        def call(*arguments, **keywords):
            if is_write(*arguments) and next(step_indices) == crash_index:
                raise SimulatedCrash
            result = function(*arguments, **keywords)
            if is_write(*arguments) and next(step_indices) == crash_index:
                raise SimulatedCrash
            return result

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Connection, "send", wrap(Connection.send, lambda _, verb, *__: verb != "GET"))
        patch.setattr(Ledger, "add_release", wrap(Ledger.add_release))
        patch.setattr(TrusteeStore, "add_share", wrap(TrusteeStore.add_share))
        try:
            operation()
        except SimulatedCrash:
            return True
    return False


@pytest.mark.parametrize("crash_index", range(6))
def test_rerun_after_crash_at_each_write(consortium, noise_vectors, crash_index):
    site, trustee, patients = consortium.site, consortium.trustees[0], create_patients()
    # A site writes its ledger and the upload, and a trustee the manifest, its file and the share.
    assert run_with_crash(lambda: site.submit(patients), crash_index) == (crash_index < 4)
    site.submit(patients)
    consortium.admin.close_round("first")
    assert run_with_crash(trustee.study.aggregate_round, crash_index)
    if crash_index == 2:  # Drawn, but neither stored nor sent, so nobody can ever see it.
        noise_vectors.clear()
    for party in consortium.trustees:
        party.study.aggregate_round()
    assert len(noise_vectors) == 2
    assert (consortium.read_sum() == count_true_table(patients) + sum(noise_vectors)).all()
    assert site.count_patients_by_alpha() == {1: 60}


def test_killed_trustee_process_resends_same_share(consortium):
    trustee = consortium.trustees[0]
    consortium.site.submit(create_patients())
    consortium.admin.close_round("first")

    def kill_at_share(method, path, forward):
        return process.kill() if path.endswith("/share") else forward()

    with proxy_requests(trustee) as proxy:
        proxy.behaviour = kill_at_share
        command = [BIN / "privsurv", "trustee", "aggregate", "--study", trustee.study_name, "--yes"]
        with subprocess.Popen(command, env=os.environ | trustee.environment) as process:
            assert process.wait() == -signal.SIGKILL
    with proxy_requests(trustee) as retry_proxy:
        assert trustee.study.aggregate_round().pending_trustees == ("t2",)
    assert retry_proxy.releases == proxy.releases[-1:]


def test_concurrent_trustee_commands_draw_once(consortium, noise_vectors):
    consortium.site.submit(create_patients())
    consortium.admin.close_round("first")
    with ThreadPoolExecutor(3) as pool:
        receipts = list(
            pool.map(lambda _: consortium.trustees[0].study.aggregate_round(), range(3))
        )
    assert (sorted(r.resent for r in receipts), len(noise_vectors)) == ([False, True, True], 1)


def test_site_resends_version_that_shares_name_after_restore(
    restorable_server, tmp_path, noise_vectors
):
    consortium = Consortium(restorable_server, tmp_path)
    site, patients = consortium.site, create_patients(80)
    site.submit(patients[:60])
    copy_database(tmp_path / "server.db", tmp_path / "backup.db")
    site.submit(patients[:70])
    consortium.complete_round()
    copy_database(tmp_path / "backup.db", tmp_path / "server.db")

    site.submit(patients)  # A nightly job finds the round open again.
    with pytest.raises(InputError, match="open again"):
        consortium.trustees[0].study.aggregate_round("first")
    assert consortium.complete_round().resent
    assert "uploads of St-Mary" in site.run("round", "list", "--study", site.study_name).stderr
    assert site.submit(patients).resent == 70
    assert consortium.get_states() == {"first": "complete"}
    assert len(noise_vectors) == 2
    assert (consortium.read_sum() == count_true_table(patients[:70]) + sum(noise_vectors)).all()
    assert site.count_patients_by_alpha() == {1: 80}


def test_restore_undoes_no_withdrawal_and_lost_round_can_be_recreated(restorable_server, tmp_path):
    consortium = Consortium(restorable_server, tmp_path)
    site, admin = consortium.site, consortium.admin
    upload_id = site.submit(create_patients()).release
    copy_database(tmp_path / "server.db", tmp_path / "backup.db")
    site.study.withdraw(upload_id)
    lost_round, patients = admin.create_round("second"), create_patients(first_id=500)
    site.submit(patients, round="second")
    copy_database(tmp_path / "backup.db", tmp_path / "server.db")

    with pytest.raises(PrivacyStop, match=str(lost_round.id)):
        site.submit(patients)
    assert admin.rounds()[0].sites == []
    admin.create_round("second", id=lost_round.id)
    site.submit(patients, round="second")
    assert site.count_patients_by_alpha() == {1: 120}


@pytest.mark.parametrize("version_index", [0, 1])
def test_withdrawing_either_version_leaves_the_round(consortium, version_index):
    """The server has the first version, and only the ledger has the second."""
    site, admin = consortium.site, consortium.admin
    site.submit(create_patients())
    assert run_with_crash(lambda: site.submit(create_patients()), 1)
    with open_ledger(site.home, create=False) as ledger:
        upload_id = ledger.releases[version_index].entry.id
    assert site.study.withdraw(upload_id)
    assert admin.rounds()[0].sites == []
    admin.create_round("second")
    site.submit(create_patients(first_id=500), round="second")
    assert admin.rounds()[0].sites == []


def test_unsent_upload_needs_consent_after_another_ledger_submitted(consortium):
    site, admin, patients = consortium.site, consortium.admin, create_patients()
    assert run_with_crash(lambda: site.submit(patients), 1)
    admin.create_round("second")
    replace(site, home=site.home / "other").submit(patients, round="second")
    consortium.complete_round("second")
    with pytest.raises(PrivacyStop, match="no record"):
        site.submit(patients)
    with pytest.raises(PrivacyStop, match="above the cap"):
        site.submit(patients, spend_again=True, max_alpha=1.5)
    assert admin.rounds()[0].sites == []
    site.submit(patients, spend_again=True)
    site.submit(patients)
    assert site.count_patients_by_alpha() == {2: 60}


def test_killed_server_process_loses_nothing(empty_database, tmp_path, noise_vectors):
    """SIGKILL follows the commit of the first share, whose response never arrives."""
    cohorts, log_path = (create_patients(), create_patients(first_id=500)), tmp_path / "server.log"
    with run_server_process(empty_database, log_path) as (url, process):
        consortium = Consortium(RunningServer(url, tmp_path), tmp_path)
        for site, cohort in zip((consortium.site, consortium.other_site), cohorts, strict=True):
            site.submit(cohort)
        consortium.admin.close_round("first")

        def kill_after_share(method, path, forward):
            response = forward()
            if not path.endswith("/share"):
                return response
            process.kill()
            return 400, {}, b""  # A status that the client does not retry.

        with proxy_requests(consortium.trustees[0]) as proxy:
            proxy.behaviour = kill_after_share
            with pytest.raises(ServerError, match="share is safe"):
                consortium.trustees[0].study.aggregate_round()
        assert process.wait() == -signal.SIGKILL

    with serve_database(empty_database) as url:
        admin = Party(url, consortium.driver.name, ADMIN_TOKEN, tmp_path)
        consortium.admin = admin.study
        assert consortium.admin.rounds()[0].pending_trustees == ["t2"]
        receipts = [replace(t, url=url).study.aggregate_round() for t in consortium.trustees]
        assert ([r.resent for r in receipts], len(noise_vectors)) == ([True, False], 2)
        assert (consortium.read_sum() == count_true_table(*cohorts) + sum(noise_vectors)).all()


def test_bad_seed_after_the_manifest_needs_withdrawal_of_the_round(consortium, monkeypatch):
    encrypt_seed, infos = masked_table.encrypt_seed, iter([b"", b"other"])
    monkeypatch.setattr(
        masked_table, "encrypt_seed", lambda s, key, info: encrypt_seed(s, key, info + next(infos))
    )
    consortium.site.submit(create_patients())
    with pytest.raises(PrivacyStop, match=r"seeds of St-Mary .* must withdraw the round"):
        consortium.complete_round()


def test_failed_round_needs_spend_again(consortium, monkeypatch):
    site, patients = consortium.site, create_patients()
    with monkeypatch.context() as patch:  # A defective site encrypts seeds that are not its masks'.
        encrypt_seed = masked_table.encrypt_seed
        patch.setattr(masked_table, "encrypt_seed", lambda _, *rest: encrypt_seed(bytes(32), *rest))
        consortium.other_site.submit(patients)
    site.submit(patients)
    assert consortium.complete_round().state == "failed"
    assert consortium.driver.post("summary").is_error
    assert "No table plus noise" in site.run("round", "list", "--study", site.study_name).stderr
    consortium.admin.create_round("second")
    with pytest.raises(PrivacyStop, match=r"failed round first.*spend_again"):
        site.submit(patients)
    site.submit(patients, spend_again=True)
    assert site.count_patients_by_alpha() == {2: 60}


def test_restored_trustee_needs_confirmation_for_each_round(consortium, tmp_path, noise_vectors):
    trustee, admin, backup = consortium.trustees[0], consortium.admin, tmp_path / "backup.sqlite"
    assert trustee.run("trustee", "backup", backup).exit_code == 0
    assert "already exists" in trustee.run("trustee", "restore", backup).stderr
    consortium.site.submit(create_patients())
    admin.close_round("first")
    trustee.study.aggregate_round()

    trustee.home = tmp_path / "restored"
    assert privsurv.restore_trustee(backup, home=trustee.home) == consortium.keys[0]
    with pytest.raises(PrivacyStop, match="another copy"):
        trustee.study.aggregate_round("first", never_answered=True)
    with pytest.raises(InputError, match="server would choose the round"):
        trustee.study.aggregate_round(never_answered=True)
    for index, name in enumerate(["second", "third"], 1):
        admin.create_round(name)
        consortium.site.submit(create_patients(first_id=500 * index))
        admin.close_round(name)
        command = ["trustee", "aggregate", "--study", trustee.study_name, "--round", name, "--yes"]
        assert "--never-answered" in trustee.run(*command).stderr
        assert len(noise_vectors) == index
        assert trustee.run(*command, "--never-answered").exit_code == 0
        if name == "second":  # Copying the backup into place is a restore too.
            trustee.home = tmp_path / "copied"
            trustee.home.mkdir()
            shutil.copy(backup, trustee.home / "trustee.sqlite")


def test_trustee_file_is_private_kept_and_verified(tmp_path):
    identity, path = privsurv.init_trustee("north", home=tmp_path), tmp_path / "trustee.sqlite"
    assert path.stat().st_mode & 0o777 == 0o600
    assert privsurv.init_trustee("north", home=tmp_path) == identity
    with pytest.raises(InputError, match="already holds"):
        privsurv.init_trustee("south", home=tmp_path)
    for damaged in path.read_bytes().replace(b"north", b"nortH"), b"":
        path.write_bytes(damaged)
        with pytest.raises(LedgerError, match="damaged"):
            privsurv.init_trustee("north", home=tmp_path)
