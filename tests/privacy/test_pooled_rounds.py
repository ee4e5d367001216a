"""What a hospital's patients spend in a pooled study, and what the rounds then hold."""

import json

import pandas as pd
import pytest

from privsurv import InputError, PrivacyStop
from testing.processes import ADMIN_TOKEN
from tests.privacy.consortium import Party, count_true_table, create_patients
from tests.privacy.support import ARGUMENTS, TABLE
from tests.support import COLUMNS


def test_commands_complete_a_round(either_server, tmp_path, noise_vectors):
    def run(party, *arguments):
        result = party.run(*arguments)
        assert result.exit_code == 0, result.stderr
        return result

    name, study = tmp_path.name, ["--study", tmp_path.name]
    admin, trustee, site = (
        Party(either_server.url, name, ADMIN_TOKEN, tmp_path / n) for n in "ats"
    )
    key = run(trustee, "trustee", "init", "--name", "north", "--json").stdout
    (tmp_path / "north.json").write_text(key, "utf-16")
    definition = "--alpha 1 --time-unit days --mechanism pooled --intervals 100,200,300"
    definition = [
        *definition.split(),
        "--covariate",
        "sex=F,M",
        "--trustee",
        tmp_path / "north.json",
    ]
    fingerprint = json.loads(key)["fingerprint"]
    assert fingerprint not in run(admin, "study", "create", name, *definition).output
    for party, role in (trustee, "trustee"), (site, "site"):
        party.token = run(
            admin, "token", "create", *study, "--role", role, "--name", "north"
        ).stdout
    run(admin, "round", "create", "2026", *study)
    patients = create_patients(3)
    patients.to_csv(tmp_path / "export.csv", index=False)
    submit = ["submit", tmp_path / "export.csv", *study, *ARGUMENTS, "--yes", "--json"]

    result = run(site, *submit, "--round", "2026", "--trustee", fingerprint.upper())
    report = " ".join(result.stderr.split())
    for statement in "You trust north", "collude", "sole trustee", "cannot withdraw alone":
        assert statement in report
    assert json.loads(result.stdout)["round"]["pinned_trustees"] == ["north"]
    run(site, *submit)  # The ledger has the pin, and one round is open.
    assert "No seed is invalid" in run(trustee, "trustee", "check", *study).stderr
    run(admin, "round", "close", "2026", *study)
    assert "--yes" in trustee.run("trustee", "aggregate", *study).stderr
    run(trustee, "trustee", "aggregate", *study, "--round", "2026", "--yes")
    assert "drawn earlier" in run(trustee, "trustee", "aggregate", *study).stderr
    assert "nothing to check" in trustee.run("trustee", "check", *study, "--round", "2026").stderr
    assert "closed earlier" in run(admin, "round", "close", "2026", *study).stderr
    assert "complete" in run(admin, "round", "list", *study).stdout
    [noise] = noise_vectors
    [round_] = admin.study.rounds()
    assert round_.records == max(0, 3 + noise.sum())


def test_corrections_charge_everyone_in_any_version_once(consortium, noise_vectors):
    site, patients = consortium.site, create_patients(80)
    site.submit(patients[:60], max_alpha=1)
    corrected = patients.assign(died=1)
    assert site.submit(corrected, max_alpha=1).round.corrected == 60
    with pytest.raises(PrivacyStop, match=r"lacks 10 patients.*update=True"):
        site.submit(corrected[10:])
    site.submit(corrected[10:], update=True, max_alpha=1)
    consortium.complete_round()
    assert site.count_patients_by_alpha() == {1: 80}
    assert (consortium.read_sum() == count_true_table(corrected[10:]) + sum(noise_vectors)).all()

    with pytest.raises(InputError, match="accepts no upload"):
        site.submit(corrected, round="first")
    consortium.admin.create_round("second")
    with pytest.raises(PrivacyStop, match=r"Up to 10 .* corrected or withdrawn upload"):
        site.submit(corrected)


def test_other_id_space_needs_update(consortium):
    consortium.site.submit(create_patients())
    with pytest.raises(PrivacyStop, match="whole contribution"):
        consortium.site.submit(create_patients(first_id=500), id_space="renal")
    consortium.site.submit(create_patients(first_id=500), id_space="renal", update=True)
    assert consortium.site.count_patients_by_alpha() == {1: 120}


@pytest.mark.parametrize("id_column", ["mrn", None])
def test_correction_is_free_for_patients_of_another_study(consortium, server, id_column):
    site, patients = consortium.site, create_patients().assign(age=50)
    table_study = server.create_study(**TABLE)
    table_study.home = site.home
    table_study.site.submit(patients, **COLUMNS)
    if not id_column:
        patients = patients.drop(columns="mrn")
    with pytest.raises(PrivacyStop, match="released before"):
        site.submit(patients, id=id_column)
    site.submit(patients, id=id_column, spend_again=True)
    # Without ids, a changed time makes every patient a new key.
    consent = {} if id_column else {"update": True, "spend_again": True}
    site.submit(patients.assign(days=patients["days"] + 1), id=id_column, max_alpha=2, **consent)
    assert set(site.count_patients_by_alpha()) == {2}


def test_patient_is_in_one_round_and_replacement_spends_again(consortium, noise_vectors):
    site, admin = consortium.site, consortium.admin
    old, new = create_patients(), create_patients(40, first_id=500)
    both = pd.concat([old, new])
    site.submit(old)
    consortium.complete_round()
    admin.create_round("second")
    assert site.submit(old).release  # An empty table hides that no patient is new.
    receipt = site.submit(both)
    assert (receipt.released, receipt.already_released) == (40, 60)
    consortium.complete_round("second")
    assert site.count_patients_by_alpha() == {1: 100}

    admin.create_round("later", replaces="first", alpha=0.5)
    with pytest.raises(PrivacyStop, match="update=True"):
        site.submit(both)
    with pytest.raises(PrivacyStop, match="above the cap"):
        site.submit(both, update=True, max_alpha=1.4)
    assert site.submit(both, update=True).released == 60
    site.submit(both)
    consortium.complete_round("later")
    assert site.count_patients_by_alpha() == {1: 40, 1.5: 60}
    assert consortium.get_states() == {
        "first": "replaced",
        "second": "complete",
        "later": "complete",
    }
    total = consortium.read_sum().reshape(2, -1).sum(axis=0)
    assert (total == count_true_table(both) + sum(noise_vectors[2:])).all()


def test_round_cutoff_censors_and_leaves_out_later_entries(consortium, noise_vectors):
    consortium.admin.create_round("dated", cutoff="2020-04-10")
    patients = {
        "mrn": ["a", "b", "c"],
        "entered": ["2020-01-01", "2020-01-01", "2020-05-01"],
        "ended": ["2020-02-01", "2020-09-01", "2020-06-01"],
        "died": [1, 1, 1],
        "sex": ["F", "F", "M"],
    }
    options = {"time": None, "start": "entered", "end": "ended", "event_value": 1}
    with pytest.raises(InputError, match="Several rounds are open"):
        consortium.site.submit(patients, **options)
    consortium.site.submit(patients, round="dated", **options)
    consortium.complete_round("dated")
    assert consortium.site.count_patients_by_alpha() == {1: 2}
    assert (consortium.read_sum() - sum(noise_vectors)).tolist() == [1, 0, 0, 0, 1] + [0] * 9


def test_upload_can_be_withdrawn_until_first_share(consortium):
    site, other_site = consortium.site, consortium.other_site
    withdrawn, kept = site.submit(create_patients()), other_site.submit(create_patients())
    consortium.admin.close_round("first")
    assert site.study.withdraw(withdrawn.release)
    assert consortium.trustees[0].study.aggregate_round().sites == ("General",)
    with pytest.raises(InputError, match="whole round"):
        other_site.study.withdraw(kept.release)
    consortium.admin.withdraw_round("first")
    consortium.admin.create_round("second")
    for party in site, other_site:
        with pytest.raises(PrivacyStop, match=r"withdrawn round first.*spend_again"):
            party.submit(create_patients())


def test_lost_ledger_is_charged_for_its_rounds(consortium):
    site, patients = consortium.site, create_patients()
    for _ in range(2):
        site.submit(patients)
    site.home = site.home / "new"
    with pytest.raises(PrivacyStop, match="ledger does not know"):
        site.submit(patients)
    consortium.complete_round()
    consortium.admin.create_round("later", replaces="first")
    with pytest.raises(PrivacyStop, match="no record"):
        site.submit(patients, update=True)
    site.submit(patients, spend_again=True)
    assert site.count_patients_by_alpha() == {2: 60}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"trustee": None}, PrivacyStop, "Pin at least one"),
        ({"trustee": "0123456789abcdef"}, InputError, "40 hexadecimal"),
        ({"alpha": 0.5}, InputError, "round's α of 1"),
        ({"max_alpha": 0.9}, PrivacyStop, "round with a smaller α"),
        ({"round": "third"}, InputError, "no round named"),
        ({"confirm": lambda _: False}, PrivacyStop, "did not agree"),
    ],
)
def test_refused_submission_spends_nothing(consortium, options, error, message):
    with pytest.raises(error, match=message) as raised:
        consortium.site.submit(create_patients(), **options)
    assert not any(key["fingerprint"] in str(raised.value) for key in consortium.keys)
    assert (consortium.site.count_patients_by_alpha(), consortium.admin.uploads()) == ({}, [])


def test_dry_run_reports_without_writing(consortium):
    receipt = consortium.site.submit(create_patients(), dry_run=True)
    assert (receipt.new, receipt.round.trustees, receipt.release) == (60, ("t1", "t2"), None)
    assert (consortium.site.home.exists(), consortium.admin.uploads()) == (False, [])


def test_pin_stops_submission_to_another_kind_of_study(tabled):
    with pytest.raises(InputError, match="Only a pooled study"):
        tabled.site.submit(create_patients(), **COLUMNS, trustee="0" * 40)
