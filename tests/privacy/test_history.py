"""A patient is drawn once, however the hospital's files and ledger are handled."""

import math
import shutil

import pandas as pd
import pytest

import privsurv
from privsurv import InputError, PrivacyStop
from testing.cohorts import AGE_AND_SEX, create_cohort
from tests.privacy.proxy import proxy_requests
from tests.privacy.support import (
    NO_ID,
    count_patients_by_alpha,
    extend_follow_up,
    list_release_states,
)
from tests.support import COLUMNS


def test_later_export_adds_only_new_patients(trial, draws):
    first = create_cohort()
    trial.site.submit(first, **COLUMNS)
    stored = set(trial.admin.export().splitlines())
    receipt = trial.site.submit(
        pd.concat([create_cohort(50, 1, 201), extend_follow_up(first)]), **COLUMNS
    )
    assert (receipt.released, receipt.changed) == (50, (first["died"] == 0).sum())
    assert stored < set(trial.admin.export().splitlines())
    assert (draws, trial.records) == ([200, 50], 250)


def test_second_study_needs_consent_and_alpha_adds_up_to_the_cap(trial, second, another, draws):
    trial.site.submit(create_cohort(), **COLUMNS)
    overlapping = pd.concat([create_cohort()[:100], create_cohort(60, 1, 500)])
    with pytest.raises(PrivacyStop, match=f"100 of these .* {trial.name}.*spend_again"):
        second.site.submit(overlapping, **COLUMNS)
    assert second.site.submit(overlapping, **COLUMNS, spend_again=True).alpha_total == 2
    assert second.site.submit(overlapping, **COLUMNS, spend_again=True).released == 0
    assert count_patients_by_alpha(trial) == {1: 160, 2: 100}

    third = another(alpha=1.5)
    with pytest.raises(PrivacyStop, match=r"reach 3\.5, above the cap of 3"):
        third.site.submit(create_cohort(), **COLUMNS, spend_again=True)
    third.site.submit(create_cohort(), **COLUMNS, spend_again=True, alpha=1)
    assert draws == [200, 160, 200]


@pytest.mark.parametrize("by", ["site", "admin"])
def test_withdrawal_does_not_refund_alpha(trial, by):
    release = trial.site.submit(create_cohort(), **COLUMNS).release
    getattr(trial, by).withdraw(release)
    with pytest.raises(PrivacyStop, match="withdrawn release"):
        trial.site.submit(create_cohort(), **COLUMNS)
    assert (trial.records, count_patients_by_alpha(trial)) == (0, {1: 200})
    assert list_release_states(trial) == ["withdrawn"]
    trial.site.submit(create_cohort(), **COLUMNS, spend_again=True)
    assert (trial.records, count_patients_by_alpha(trial)) == (200, {2: 200})


def test_lost_ledger_stops_submission_until_restored(trial, draws, tmp_path):
    trial.site.submit(create_cohort(), **COLUMNS)
    assert trial.run("ledger", "--backup", tmp_path / "copy.sqlite").exit_code == 0
    shutil.rmtree(trial.home)
    with pytest.raises(PrivacyStop, match="Restore the ledger"):
        trial.site.submit(create_cohort(), **COLUMNS, spend_again=True)
    shutil.copy(tmp_path / "copy.sqlite", trial.home / "ledger.sqlite")
    assert trial.site.submit(create_cohort(), **COLUMNS).released == 0
    assert draws == [200]


def test_new_ledger_is_charged_for_lost_releases(trial):
    releases = [
        trial.site.submit(create_cohort(100, s, 100 * s), **COLUMNS).release for s in (0, 1)
    ]
    everyone = pd.concat([create_cohort(100, s, 100 * s) for s in (0, 1)])
    shutil.rmtree(trial.home)
    for release in releases:
        trial.site.withdraw(release)
    with pytest.raises(PrivacyStop, match="spend_again"):
        trial.site.submit(everyone, **COLUMNS)
    with pytest.raises(PrivacyStop, match="above the cap"):
        trial.site.submit(everyone, **COLUMNS, spend_again=True, max_alpha=1.5)
    trial.site.submit(everyone, **COLUMNS, spend_again=True)
    # Later patients need no further consent, but they too may have been in the lost releases.
    assert trial.site.submit(create_cohort(50, 2, 900), **COLUMNS).released == 50
    assert count_patients_by_alpha(trial) == {2: 250}


def test_lost_releases_add_up_across_a_withdrawal(trial):
    for again in False, True:
        trial.site.withdraw(
            trial.site.submit(create_cohort(), **COLUMNS, spend_again=again).release
        )
    shutil.rmtree(trial.home)
    assert trial.site.submit(create_cohort(), **COLUMNS, spend_again=True).alpha_total == 3


def test_listing_releases_records_admins_withdrawal(trial):
    trial.admin.withdraw(trial.site.submit(create_cohort(), **COLUMNS).release)
    assert list_release_states(trial) == ["sent"]
    trial.site.releases()
    assert list_release_states(trial) == ["withdrawn"]


def test_alpha_accumulates_across_files_with_and_without_ids(another):
    totals = []
    for columns in NO_ID, COLUMNS, NO_ID, COLUMNS:
        totals.append(
            another([]).site.submit(create_cohort(), **columns, spend_again=True, max_alpha=9)
        )
    assert [receipt.alpha_total for receipt in totals] == [1, 2, 3, 4]
    with pytest.raises(PrivacyStop, match="spent α = 4"):
        another([]).site.submit(create_cohort()[:50], **COLUMNS, spend_again=True)


@pytest.mark.parametrize("spelling", [" {}", "{}.0", "00{}"])
def test_equivalent_id_formats_identify_same_patient(trial, spelling):
    trial.site.submit(create_cohort(), **COLUMNS)
    respelt = create_cohort().assign(mrn=lambda frame: frame["mrn"].map(spelling.format))
    assert trial.site.submit(respelt, **COLUMNS).released == 0
    with pytest.raises(InputError):
        trial.site.submit(pd.concat([create_cohort(), respelt[:1]]), **COLUMNS)


def test_without_ids_a_site_releases_once(trial, second, draws):
    patients = create_cohort()
    trial.site.submit(patients, **NO_ID)
    reordered = patients.sample(frac=1, random_state=0).assign(died=lambda frame: 1 - frame["died"])
    assert trial.site.submit(reordered, **NO_ID).released == 0
    for other in patients[1:], create_cohort(seed=1):
        with pytest.raises(PrivacyStop, match="cannot be told apart"):
            trial.site.submit(other, **NO_ID, spend_again=True)
    for columns in NO_ID, COLUMNS:
        with pytest.raises(PrivacyStop, match="spend_again"):
            second.site.submit(patients, **columns)
    second.site.submit(patients, **NO_ID, spend_again=True)
    assert (draws, count_patients_by_alpha(trial)) == ([200, 200], {2: 200})


def test_file_without_ids_is_linked_across_time_units(trial, another):
    trial.site.submit(create_cohort(), **NO_ID)
    monthly = another([], time_unit="months")
    with pytest.raises(PrivacyStop, match="spend_again"):
        monthly.site.submit(create_cohort(), **NO_ID, time_unit="days")


@pytest.mark.parametrize(("first", "then"), [("mrn", "code"), (None, "mrn"), ("mrn", None)])
def test_change_of_id_column_stops(trial, draws, first, then):
    patients = create_cohort().assign(code=range(5000, 5200))
    release = trial.site.submit(patients, id=first, **NO_ID).release
    with pytest.raises(PrivacyStop, match="drawn twice"):
        trial.site.submit(patients[1:], id=then, **NO_ID, spend_again=True)
    trial.site.withdraw(release)
    with pytest.raises(PrivacyStop, match="spend_again"):
        trial.site.submit(patients[1:], id=then, **NO_ID)
    assert trial.site.submit(patients[1:], id=then, **NO_ID, spend_again=True).alpha_total == 2


@pytest.mark.parametrize("covariates", [AGE_AND_SEX, [{"name": "age", "step": 1000}], []])
def test_overlapping_ids_of_another_department_need_id_space(server, covariates):
    trial = server.create_study(covariates)
    trial.site.submit(create_cohort(), **COLUMNS)
    with pytest.raises(PrivacyStop, match="id_space"):
        trial.site.submit(create_cohort(seed=1), **COLUMNS)
    assert trial.site.submit(create_cohort(seed=1), **COLUMNS, id_space="Surgery").released == 200
    assert trial.site.submit(create_cohort(seed=1), **COLUMNS, id_space="surgery").released == 0
    assert count_patients_by_alpha(trial) == {1: 400}


def test_id_space_does_not_hide_the_same_patients(trial, second, draws):
    trial.site.submit(create_cohort(), **COLUMNS, id_space="surgery")
    for study in trial, second:
        with pytest.raises(PrivacyStop, match="with id_space='surgery' again"):
            study.site.submit(
                pd.concat([create_cohort(), create_cohort(20, 1, 500)]), **COLUMNS, spend_again=True
            )
    with pytest.raises(PrivacyStop, match="under other ids"):
        trial.site.submit(
            create_cohort().assign(code=range(900, 1100)), id="code", **NO_ID, id_space="x"
        )
    assert draws == [200]


def test_two_sites_cannot_share_a_ledger(trial):
    trial.site.submit(create_cohort(), **COLUMNS)
    south = trial.open_study(trial.admin.create_token("site", "south"))
    with pytest.raises(PrivacyStop, match="One ledger is one hospital"):
        south.submit(create_cohort(seed=1, first_id=900), **COLUMNS)
    renewed = trial.open_study(trial.admin.create_token("site", "north"))
    assert renewed.submit(create_cohort(), **COLUMNS).released == 0


def test_too_few_new_patients_wait_for_the_next_file(trial, draws):
    trial.site.submit(create_cohort()[:100], **COLUMNS)
    assert trial.site.submit(create_cohort()[:109], **COLUMNS).waiting == 9
    assert trial.site.submit(create_cohort()[:110], **COLUMNS).released == 10
    assert draws == [100, 10]


def test_nothing_is_drawn_that_the_server_would_refuse(trial, draws, monkeypatch):
    bad_last_row = create_cohort().assign(sex=["F"] * 199 + ["X"])
    with pytest.raises(InputError):
        trial.site.submit(bad_last_row, **COLUMNS)
    for alpha in 0, -1, math.nan, math.inf, 1000, 0.4, 1.1:
        with pytest.raises(InputError, match="alpha"):
            trial.site.submit(create_cohort(), **COLUMNS, alpha=alpha)
    with pytest.raises(InputError, match="max_alpha"):
        trial.site.submit(create_cohort(), **COLUMNS, max_alpha=math.nan)
    with pytest.raises(InputError, match="True or False"):
        trial.site.submit(create_cohort(), **COLUMNS, spend_again="no")
    with pytest.raises(InputError, match="role site"):
        trial.analyst.submit(create_cohort(), **COLUMNS)
    for limit, value in ("RECORDS_PER_RELEASE", 199), ("BODY_BYTES", 2000):
        with monkeypatch.context() as patched, pytest.raises(InputError, match="Split the file"):
            patched.setattr(f"privsurv_shared.limits.{limit}", value)
            trial.site.submit(create_cohort(), **COLUMNS)
    trial.admin.close_to_releases()
    with pytest.raises(InputError, match="closed"):
        trial.site.submit(create_cohort(), **COLUMNS)
    assert draws == []


def test_dry_run_draws_and_writes_nothing(trial, draws):
    receipt = trial.site.submit(create_cohort(), **COLUMNS, dry_run=True)
    assert (receipt.new, receipt.released, draws, trial.records) == (200, 0, [], 0)
    assert not trial.home.exists()
    trial.site.submit(create_cohort(), **COLUMNS)
    assert trial.site.submit(create_cohort(), **COLUMNS, dry_run=True).exposure.unique_rows == 200


def test_study_alpha_above_cap_needs_smaller_alpha(server):
    trial = server.create_study(alpha=4)
    with pytest.raises(PrivacyStop, match="α = 4 is above this hospital's cap of 3"):
        trial.site.submit(create_cohort(), **COLUMNS)
    trial.site.submit(create_cohort(), **COLUMNS, alpha=2)
    assert [release.alpha for release in trial.site.releases()] == [2]


def test_concurrent_release_during_confirmation_stops_draw(trial, draws, tmp_path):
    elsewhere = privsurv.Client(trial.url, trial.site_token, home=tmp_path).study(trial.name)

    def submit_concurrently(_):
        return elsewhere.submit(create_cohort(), **COLUMNS).released

    with pytest.raises(PrivacyStop, match="the ledger does not know"):
        trial.site.submit(create_cohort(), **COLUMNS, confirm=submit_concurrently)
    assert (draws, trial.records) == ([200], 200)


def test_server_accepts_one_of_two_simultaneous_ledgers(trial, tmp_path):
    other_ledger = privsurv.Client(trial.url, trial.site_token, home=tmp_path).study(trial.name)
    accepted = []

    def submit_before_upload(method, _, forward):
        if method == "PUT":
            accepted.append(other_ledger.submit(create_cohort(), **COLUMNS).release)
        return forward()

    with (
        proxy_requests(trial) as proxy,
        pytest.raises(privsurv.ServerError, match="another ledger"),
    ):
        proxy.behaviour = submit_before_upload
        trial.site.submit(create_cohort(), **COLUMNS)
    with pytest.raises(PrivacyStop, match="the ledger does not know"):
        trial.site.submit(create_cohort(), **COLUMNS)
    assert [str(release.id) for release in trial.admin.releases()] == accepted
    assert (trial.records, count_patients_by_alpha(trial)) == (
        200,
        {2: 200},
    )  # The server saw both draws.


def test_server_change_during_confirmation_stops_draw(trial, draws):
    def release_and_withdraw(_):
        trial.admin.withdraw(
            trial.put([5] * 10, [1] * 10, age=[60] * 10, sex=["F"] * 10).json()["id"]
        )
        return True

    with pytest.raises(PrivacyStop, match="changed on the server"):
        trial.site.submit(create_cohort(), **COLUMNS, confirm=release_and_withdraw)
    with pytest.raises(InputError, match="closed"):
        trial.site.submit(
            create_cohort(),
            **COLUMNS,
            spend_again=True,
            confirm=lambda _: not trial.admin.close_to_releases(),
        )
    assert draws == []


@pytest.mark.parametrize("name", ["North", "NORTH"])
def test_site_names_are_case_insensitive(trial, draws, name):
    trial.site.submit(create_cohort(), **COLUMNS)
    with pytest.raises(privsurv.ServerError, match="north"):
        trial.admin.create_token("site", name)
    assert (draws, trial.records) == ([200], 200)


@pytest.mark.parametrize("known", [1, 12])
@pytest.mark.parametrize("field", ["age", "days"])
def test_corrections_do_not_block_new_patients(trial, known, field):
    trial.site.submit(create_cohort(), **COLUMNS)
    corrected = create_cohort()[:known]
    corrected[field] -= 5
    receipt = trial.site.submit(pd.concat([create_cohort(300, 1, 1000), corrected]), **COLUMNS)
    assert (receipt.released, receipt.changed) == (300, known)


def test_times_that_differ_by_one_day_are_still_the_same_patients(trial, draws):
    trial.site.submit(create_cohort(), **COLUMNS)
    shifted = create_cohort().assign(days=lambda frame: frame["days"] + frame["mrn"] % 3 - 1)
    assert (trial.site.submit(shifted, **COLUMNS).already_released, draws) == (200, [200])


def test_renamed_id_column_is_accepted_if_all_ids_match(trial):
    trial.site.submit(create_cohort()[:150], **COLUMNS)
    renamed = create_cohort().rename(columns={"mrn": "patient"})
    assert trial.site.submit(renamed, id="patient", **NO_ID).released == 50
    assert trial.site.submit(create_cohort(20, 1, 500), **COLUMNS).released == 20


def test_presumed_patients_are_charged_once_for_disjoint_batches(trial, second):
    for size in 50, 100, 150, 200:
        trial.site.submit(create_cohort()[:size], **COLUMNS)
    assert second.site.submit(create_cohort(), **NO_ID, spend_again=True).alpha_total == 2
