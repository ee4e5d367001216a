"""After a restore of the server, any rerun first brings the server in line with the ledger."""

import pytest

from privsurv import InputError, PrivacyStop
from testing.cohorts import AGE_AND_SEX, create_cohort
from tests.privacy.support import (
    TABLE,
    copy_database,
    extend_follow_up,
    list_active_ids,
    list_release_states,
)
from tests.support import COLUMNS


@pytest.fixture
def back_up(restorable_server, tmp_path):
    """Back up the server's database, and return a function that restores it."""

    def copy():
        copy_database(tmp_path / "server.db", tmp_path / "backup.db")
        return lambda: copy_database(tmp_path / "backup.db", tmp_path / "server.db")

    return copy


def test_replaced_table_is_withdrawn_although_file_stops(restorable_server, back_up, draws):
    study = restorable_server.create_study(**TABLE)
    study.site.submit(create_cohort(), **COLUMNS)
    restore = back_up()
    study.site.withdraw(
        study.site.submit(extend_follow_up(create_cohort()), **COLUMNS, update=True).release
    )
    restore()
    with pytest.raises(PrivacyStop, match=r"^Withdrew 1 .* needs no further action"):
        study.site.submit(extend_follow_up(create_cohort()), **COLUMNS, update=True)
    assert (list_active_ids(study), draws) == ([], [200, 200])


@pytest.mark.parametrize(
    ("patients", "error"),
    [(create_cohort(), PrivacyStop), (create_cohort().assign(sex="X"), InputError)],
)
def test_missing_release_is_resent_although_file_stops(restorable_server, back_up, patients, error):
    study = restorable_server.create_study(AGE_AND_SEX)
    restore = back_up()
    kept, withdrawn = (
        study.site.submit(create_cohort()[:size], **COLUMNS).release for size in (100, 200)
    )
    study.site.withdraw(withdrawn)
    restore()
    with pytest.raises(error, match=r"^Sent 100 earlier patients"):
        study.site.submit(patients, **COLUMNS)
    assert list_active_ids(study) == [kept]


def test_rerun_of_updates_that_restore_undid_only_resends(restorable_server, back_up, draws):
    study = restorable_server.create_study(**TABLE)
    study.site.submit(create_cohort(), **COLUMNS)
    restore = back_up()
    for days in 100, 200:
        latest = study.site.submit(
            extend_follow_up(create_cohort(), days), **COLUMNS, update=True
        ).release
    restore()
    receipt = study.site.submit(extend_follow_up(create_cohort(), 200), **COLUMNS, update=True)
    assert (receipt.resent, list_active_ids(study), draws) == (200, [latest], [200] * 3)


def test_admins_repeated_withdrawal_keeps_release_from_returning(restorable_server, back_up):
    study = restorable_server.create_study(AGE_AND_SEX)
    restore = back_up()
    release_id = study.site.submit(create_cohort(), **COLUMNS).release
    study.admin.withdraw(release_id)
    restore()
    study.admin.withdraw(release_id)
    new_id = study.site.submit(create_cohort(50, 1, 500), **COLUMNS).release
    assert (list_active_ids(study), list_release_states(study)) == ([new_id], ["withdrawn", "sent"])
