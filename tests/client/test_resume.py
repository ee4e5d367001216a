"""The admin reviews and resumes a restored study with the command."""

import json

import pytest
import sqlalchemy as sa

import privsurv
from privsurv_server.running import serve_in_background
from privsurv_server.settings import Settings
from privsurv_server.storage import backup
from testing.cohorts import create_cohort
from testing.processes import ADMIN_TOKEN
from testing.studies import RunningServer
from tests.support import COLUMNS


def test_admin_withdraws_unknown_release_and_resumes_restored_study(tmp_path):
    source_url, restored_url = (
        f"sqlite:///{tmp_path}/{name}.db" for name in ("source", "restored")
    )
    with serve_in_background(Settings(database_url=source_url, admin_token=ADMIN_TOKEN)) as url:
        trial = RunningServer(url, tmp_path).create_study()
        backed_up_id = trial.site.submit(create_cohort(30), **COLUMNS).release
        backup.create_backup(sa.make_url(source_url), tmp_path / "backup.db")
        later_id = trial.site.submit(create_cohort(30, 1, 1000), **COLUMNS).release
    backup.restore_backup(tmp_path / "backup.db", sa.make_url(restored_url))

    def run_as_admin(*arguments):
        result = trial.run(*arguments, token=ADMIN_TOKEN)
        assert result.exit_code == 0, result.stderr
        return result

    with serve_in_background(
        Settings(database_url=restored_url, admin_token=ADMIN_TOKEN)
    ) as trial.url:
        with pytest.raises(privsurv.ServerError, match="privsurv study resume"):
            trial.site.info()
        header, *_, row = run_as_admin("study", "list").stdout.splitlines()
        assert (header.split()[-1], row.split()[-1]) == ("paused", "True")
        assert json.loads(run_as_admin("study", "show", trial.name).stdout)["paused"] is True

        withdrawal = run_as_admin("release", "withdraw", "--study", trial.name, later_id)
        assert "holds no release" in withdrawal.stderr
        review = run_as_admin("study", "resume", trial.name).stderr
        assert backed_up_id in review and "site token" in review and "Resumed" in review
        assert "not paused" in run_as_admin("study", "resume", trial.name).stderr

        assert [str(release.id) for release in trial.site.releases()] == [backed_up_id]
        trial.site.submit(create_cohort(30), **COLUMNS)
        assert trial.site.info().records == 30  # The withdrawn release was not resent.
