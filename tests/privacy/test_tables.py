"""A table study from the hospital's side: further tables, updates, withdrawal and consent."""

import json
import re
from unittest.mock import patch

import pandas as pd
import pytest

from privsurv import InputError, PrivacyStop, ServerError
from testing.cohorts import create_cohort
from tests.privacy.proxy import proxy_requests
from tests.privacy.support import (
    ARGUMENTS,
    NO_ID,
    TABLE,
    assign_new_ids,
    count_patients_by_alpha,
    extend_follow_up,
    list_active_ids,
    list_release_states,
)
from tests.support import COLUMNS


def test_noise_free_table_equals_expected_counts(server):
    trial = server.create_study(**TABLE, alpha=50, min_release=1, censoring_rule="nearest")
    patients = {
        "days": [200, 201, 90, 400, 5000],
        "died": [1, 1, 0, 0, 1],
        "age": [30, 30, 30, 65, 110],
        "sex": ["F", "F", "F", "M", "M"],
    }
    with proxy_requests(trial) as proxy:
        trial.site.submit(patients, **NO_ID, max_alpha=50)
    # In each cell: events up to 200, 500 and 1000, then censorings at 0, 200, 500 and 1000.
    young_women, old_men = [1, 1, 0, 1, 0, 0, 0], [0, 0, 0, 0, 0, 1, 1]
    assert json.loads(*proxy.releases)["counts"] == young_women + [0] * 14 + old_men


def test_new_patients_go_in_a_further_table(tabled, draws):
    first = tabled.site.submit(create_cohort()[:150], **COLUMNS).release
    assert tabled.site.submit(create_cohort()[:150], **COLUMNS).released == 0
    receipt = tabled.site.submit(extend_follow_up(create_cohort()), **COLUMNS)
    assert (receipt.released, receipt.changed) == (50, sum(create_cohort()["died"][:150] == 0))
    assert (list_active_ids(tabled), draws, count_patients_by_alpha(tabled)) == (
        [first, receipt.release],
        [150, 50],
        {1: 200},
    )


def test_update_replaces_every_table_and_spends_again_up_to_the_cap(tabled, draws):
    first = [tabled.site.submit(create_cohort()[:size], **COLUMNS).release for size in (100, 150)]
    receipt = tabled.site.submit(extend_follow_up(create_cohort()[50:]), **COLUMNS, update=True)
    assert (receipt.released, receipt.dropped, list(receipt.replaces)) == (150, 50, first)
    assert (list_active_ids(tabled), count_patients_by_alpha(tabled)) == (
        [receipt.release],
        {1: 100, 2: 100},
    )
    assert list_release_states(tabled) == ["replaced", "replaced", "sent"]

    with pytest.raises(PrivacyStop, match=r"50 of these .* a replaced release"):
        tabled.site.submit(create_cohort(), **COLUMNS)
    assert tabled.site.submit(create_cohort(), **COLUMNS, update=True).alpha_total == 3
    with pytest.raises(PrivacyStop, match="reach 4, above the cap"):
        tabled.site.submit(extend_follow_up(create_cohort(), 9), **COLUMNS, update=True)
    assert draws == [100, 50, 150, 200]


def test_update_requests_are_independent_of_statuses(server):
    def requests(died):
        trial = server.create_study(**TABLE)
        trial.site.submit(create_cohort(), **COLUMNS)
        with proxy_requests(trial) as proxy:
            receipt = trial.site.submit(
                extend_follow_up(create_cohort()).assign(died=died), **COLUMNS, update=True
            )
        sent = [(method, len(path)) for method, path, _, _ in proxy.requests]
        return sent, receipt.released, receipt.changed, count_patients_by_alpha(trial)

    assert requests(create_cohort()["died"]) == requests(1 - create_cohort()["died"])


@pytest.mark.parametrize("arrives", [False, True])
def test_rerunning_an_interrupted_update_resends_the_stored_table(tabled, draws, arrives):
    first = tabled.site.submit(create_cohort(), **COLUMNS).release

    def fail_upload(method, _, forward):
        answer = forward() if method != "PUT" or arrives else None
        return (400, {}, b"") if method == "PUT" else answer

    with proxy_requests(tabled) as proxy:
        proxy.behaviour = fail_upload
        with pytest.raises(ServerError, match="safe in the ledger"):
            tabled.site.submit(extend_follow_up(create_cohort()), **COLUMNS, update=True)
        assert (list_active_ids(tabled) == [first]) != arrives
        proxy.behaviour = lambda method, path, forward: forward()
        receipt = tabled.site.submit(extend_follow_up(create_cohort()), **COLUMNS, update=True)
    assert (receipt.resumed, receipt.released, receipt.unchanged) == (not arrives, 0, True)
    assert (len(set(proxy.releases)), draws, count_patients_by_alpha(tabled)) == (
        1,
        [200, 200],
        {2: 200},
    )
    assert (list_release_states(tabled), len(list_active_ids(tabled))) == (["replaced", "sent"], 1)


@pytest.mark.parametrize("columns", [COLUMNS, NO_ID], ids=["new ids", "no ids"])
def test_update_under_other_ids_still_adds_up(tabled, columns):
    tabled.site.submit(create_cohort(), **columns)
    for total in 2, 3:
        again = assign_new_ids(extend_follow_up(create_cohort(), 100 * total), 1000 * total)
        assert tabled.site.submit(again, **columns, update=True).alpha_total == total
    assert len(list_active_ids(tabled)) == 1


def test_update_without_matching_ids_or_rows_is_charged(tabled):
    tabled.site.submit(create_cohort(), **COLUMNS)
    unlike = create_cohort(seed=1, first_id=500)
    assert tabled.site.submit(unlike, **COLUMNS, update=True).alpha_total == 2


def test_update_needs_spend_again_for_patients_of_another_study(trial, tabled):
    trial.site.submit(create_cohort(50, 1, 500), **COLUMNS)
    tabled.site.submit(create_cohort(), **COLUMNS)
    both = pd.concat([create_cohort(), create_cohort(50, 1, 500)])
    with pytest.raises(PrivacyStop, match=f"50 of these .*{trial.name}"):
        tabled.site.submit(both, **COLUMNS, update=True)
    tabled.site.submit(both, **COLUMNS, update=True, spend_again=True)
    assert tabled.site.submit(extend_follow_up(both), **COLUMNS, update=True).alpha_total == 3


def test_withdrawn_table_needs_spend_again(tabled):
    tabled.site.withdraw(tabled.site.submit(create_cohort(), **COLUMNS).release)
    for update in False, True:
        with pytest.raises(PrivacyStop, match="withdrawn release"):
            tabled.site.submit(create_cohort(), **COLUMNS, update=update)
    assert (list_active_ids(tabled), count_patients_by_alpha(tabled)) == ([], {1: 200})


def test_lost_ledger_is_charged_for_each_update(tabled):
    tabled.site.submit(create_cohort(), **COLUMNS)
    tabled.site.withdraw(
        tabled.site.submit(extend_follow_up(create_cohort()), **COLUMNS, update=True).release
    )
    (tabled.home / "ledger.sqlite").unlink()
    assert tabled.site.submit(create_cohort(), **COLUMNS, spend_again=True).alpha_total == 3


def test_rolled_back_ledger_is_charged_for_missing_releases(tabled):
    tabled.site.submit(create_cohort(), **COLUMNS)
    backup = (tabled.home / "ledger.sqlite").read_bytes()
    missed = [
        tabled.site.submit(extend_follow_up(create_cohort(), days), **COLUMNS, update=True).release
        for days in (9, 99)
    ]
    (tabled.home / "ledger.sqlite").write_bytes(backup)
    tabled.site.withdraw(missed[-1])
    with pytest.raises(PrivacyStop, match="reach 4, above the cap"):
        tabled.site.submit(create_cohort(), **COLUMNS, spend_again=True)


def test_spending_under_new_ids_is_charged_back_to_old_ids(tabled, another, draws):
    tabled.site.submit(create_cohort(), **COLUMNS)
    for first_id in 1000, 2000:
        tabled.site.submit(
            assign_new_ids(extend_follow_up(create_cohort()), first_id), **COLUMNS, update=True
        )
    assert count_patients_by_alpha(tabled) == {3: 600}
    other_endpoint = create_cohort().assign(days=create_cohort(seed=1)["days"])
    with pytest.raises(PrivacyStop, match="reach 4, above the cap"):
        another(**TABLE).site.submit(other_endpoint, **COLUMNS, spend_again=True)
    assert draws == [200] * 3


def test_later_spending_under_old_ids_is_charged_to_new_ids(tabled, another):
    new_ids = assign_new_ids(create_cohort())
    tabled.site.submit(create_cohort(), **COLUMNS)
    tabled.site.submit(new_ids, **COLUMNS, update=True)
    other_endpoint, study = (
        create_cohort().assign(days=create_cohort(seed=1)["days"]),
        another(**TABLE),
    )
    for size in 100, 200:  # Disjoint batches cost one α between them.
        assert (
            study.site.submit(other_endpoint[:size], **COLUMNS, spend_again=True).alpha_total == 3
        )
    with pytest.raises(PrivacyStop, match="reach 4, above the cap"):
        tabled.site.submit(extend_follow_up(new_ids), **COLUMNS, update=True)


def test_update_replaces_only_its_own_id_space(tabled):
    departments = {"renal": create_cohort(300), "surgery": create_cohort(200, seed=1)}
    for id_space, patients in departments.items():
        tabled.site.submit(patients, **COLUMNS, id_space=id_space)
    updates = [
        tabled.site.submit(
            extend_follow_up(patients), **COLUMNS, id_space=id_space, update=True
        ).release
        for id_space, patients in departments.items()
    ]
    assert (list_active_ids(tabled), count_patients_by_alpha(tabled)) == (updates, {2: 500})


def test_update_in_new_id_space_cannot_add_the_same_patients(tabled, draws):
    tabled.site.submit(create_cohort(), **COLUMNS)
    with pytest.raises(PrivacyStop, match="would count twice"):
        tabled.site.submit(
            assign_new_ids(create_cohort()), **COLUMNS, id_space="renal", update=True
        )
    assert draws == [200]


@pytest.mark.parametrize("columns", [COLUMNS, NO_ID], ids=["ids", "no ids"])
def test_finished_update_draws_again_only_if_cohort_changed(tabled, draws, columns):
    patients = extend_follow_up(create_cohort()).assign(
        age=50, days=lambda frame: frame["days"] // 100 + 1
    )
    tabled.site.submit(create_cohort(), **columns)
    tabled.site.submit(patients, **columns, update=True)
    receipt = tabled.site.submit(patients[::-1], **columns, update=True)
    assert (receipt.unchanged, receipt.released, draws) == (True, 0, [200, 200])
    patients.loc[7, "died"] = 1 - patients.loc[7, "died"]
    assert tabled.site.submit(patients, **columns, update=True).alpha_total == 3
    assert tabled.site.submit(patients, **columns, update=True).unchanged  # Even at the cap.


def test_update_with_cohort_of_several_tables_draws_nothing(tabled, draws):
    for size in 100, 200:
        tabled.site.submit(create_cohort()[:size], **COLUMNS)
    assert tabled.site.submit(create_cohort(), **COLUMNS, update=True).unchanged
    assert draws == [100, 100]


def test_update_of_table_without_digest_needs_consent_if_rows_are_equal(tabled, draws):
    with patch("privsurv._submission.compute_cohort_digest", return_value=None):
        tabled.site.submit(create_cohort(), **COLUMNS)
    with pytest.raises(PrivacyStop, match="no action is needed"):
        tabled.site.submit(create_cohort(), **COLUMNS, update=True)
    assert (
        tabled.site.submit(
            extend_follow_up(create_cohort()), **COLUMNS, update=True, dry_run=True
        ).new
        == 200
    )
    tabled.site.submit(create_cohort(), **COLUMNS, update=True, spend_again=True)
    assert draws == [200, 200]


def test_newer_file_is_released_after_interrupted_update(tabled, draws):
    tabled.site.submit(create_cohort(), **COLUMNS)
    with proxy_requests(tabled) as proxy, pytest.raises(ServerError, match="safe in the ledger"):
        proxy.behaviour = lambda method, _, forward: (
            (400, {}, b"") if method == "PUT" else forward()
        )
        tabled.site.submit(extend_follow_up(create_cohort()), **COLUMNS, update=True)
    preview, receipt = (
        tabled.site.submit(
            extend_follow_up(create_cohort(), 700), **COLUMNS, update=True, dry_run=dry_run
        )
        for dry_run in (True, False)
    )
    assert (preview.replaces, preview.alpha_total) == (receipt.replaces, 3)
    assert (list_active_ids(tabled), draws, receipt.resent) == ([receipt.release], [200] * 3, 200)


def test_new_patients_wait_until_further_table_adds_precision(tabled, draws):
    patients = create_cohort(644)
    receipts = [tabled.site.submit(patients[:size], **COLUMNS) for size in range(500, 645, 12)]
    # A table's noise is worth about 165 patients: 4 cells × a variance of 7.8 × 2.1 / 40% events.
    # Then 596²/(596 + 330) exceeds 500²/(500 + 165), and 584²/(584 + 330) does not.
    assert draws == [500, 96]
    assert "12 new but waiting" in receipts[1].report()


@pytest.mark.parametrize("max_alpha", [1, 1.3, 1.7])
def test_cap_error_suggests_smaller_alpha_only_if_accepted(another, max_alpha):
    study, options = another(**TABLE, min_alpha=0.5), {"update": True, "max_alpha": max_alpha}
    study.site.submit(create_cohort(), **COLUMNS)
    with pytest.raises(PrivacyStop, match="above the cap") as error:
        study.site.submit(extend_follow_up(create_cohort()), **COLUMNS, **options)
    suggested = re.findall(r"\balpha=([\d.]+)", str(error.value))
    assert suggested == (["0.7"] if max_alpha == 1.7 else [])
    for alpha in suggested:
        assert study.site.submit(
            extend_follow_up(create_cohort()), **COLUMNS, **options, alpha=float(alpha)
        ).released


def test_update_of_record_study_or_too_few_patients_is_refused(trial, tabled, draws):
    with pytest.raises(InputError, match="Only a table study"):
        trial.site.submit(create_cohort(), **COLUMNS, update=True)
    tabled.site.submit(create_cohort(), **COLUMNS)
    with pytest.raises(InputError, match="whole of the later data cut"):
        tabled.site.submit(create_cohort()[:9], **COLUMNS, update=True)
    assert draws == [200]


def test_dry_run_reports_table_layout_and_precision(tabled, draws, tmp_path):
    create_cohort().to_csv(tmp_path / "export.csv", index=False)
    command = ["submit", tmp_path / "export.csv", "--study", tabled.name, *ARGUMENTS]
    report = " ".join(tabled.run(*command, "--dry-run").stderr.split())
    for fact in "in 3 intervals up to 1000", "typically by 2.8", "Precision", "percentage points":
        assert fact in report
    assert ("Exposure" in report, "rounded" in report, draws) == (False, False, [])
    assert "a later data cut can replace it" in tabled.run(*command, "--yes").stderr
    extend_follow_up(create_cohort()).to_csv(tmp_path / "export.csv", index=False)
    assert tabled.run_json(*command, "--update", "--yes")["alpha_total"] == 2
