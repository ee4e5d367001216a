"""The consent prompt, and the checks of what the clear fields disclose."""

import io
import os
import pty
import shutil
import subprocess
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from privsurv import InputError, PrivacyStop
from testing.cohorts import create_cohort
from testing.processes import BIN
from tests.privacy.support import ARGUMENTS, CAUSES, NO_ID, assign_causes, extend_follow_up
from tests.support import COLUMNS

PATIENTS = create_cohort(600)
DIED = PATIENTS["died"].to_numpy()
NOISE = np.random.default_rng(0).random(600)
LEVELS = [f"code {n}" for n in range(12)]


@pytest.fixture
def command(trial, tmp_path):
    PATIENTS.to_csv(tmp_path / "export.csv", index=False)
    return ["submit", tmp_path / "export.csv", "--study", trial.name, *ARGUMENTS]


def test_without_terminal_report_is_printed_and_nothing_is_drawn(trial, command, draws):
    result = trial.run(*command)
    report = " ".join(result.stderr.split())
    assert (result.exit_code, draws) == (1, [])
    for fact in (
        f"study {trial.name} at {trial.url}, as the site north",
        "600 to release",
        f"{DIED.sum()} events",
        "age, from age",
        "27 of every 100 statuses are flipped",
        "from the clear fields",
        "events could be picked out with 90% certainty",
        "rows are unique",
        "A release is final",
        "--yes",
    ):
        assert fact in report
    assert (
        trial.run(*command, "--dry-run").stderr.split("\n\n")[0] == result.stderr.split("\n\n")[0]
    )


@pytest.mark.parametrize(("answer", "records"), [(b"\n", 0), (b"y\n", 600)])
def test_terminal_prompts_for_consent(trial, command, answer, records):
    controller_fd, terminal_fd = pty.openpty()
    os.write(controller_fd, answer)
    environment = trial.get_environment(trial.site_token)
    run = subprocess.run([BIN / "privsurv", *command], stdin=terminal_fd, env=environment)
    assert (run.returncode == 0, trial.records) == (records > 0, records)


@pytest.mark.parametrize("column", ["mrn", "died"])
def test_id_and_event_columns_are_rejected_as_covariates(server, draws, column):
    with pytest.raises((PrivacyStop, InputError), match="never leaves"):
        server.create_study([{"name": "x"}]).site.submit(
            PATIENTS[:15], **COLUMNS, columns={"x": column}
        )
    assert draws == []


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (2 - DIED, "almost determines"),
        (np.where(NOISE < 0.02, 1 - DIED, DIED), "almost determines"),
        (np.where(DIED, 2015 + 8 * NOISE, 2024), "almost determines"),
        (np.array(LEVELS)[2 * (6 * NOISE).astype(int) + DIED], "almost determines"),
        (np.where(DIED & (NOISE < 0.15), NOISE, np.nan), "only one status"),
        (np.where(DIED, np.nan, NOISE), "only one status"),
    ],
    ids=[
        "recoded",
        "with typos",
        "last year seen",
        "many levels",
        "cause of death",
        "for the living",
    ],
)
def test_covariate_that_reveals_status_is_rejected(server, draws, values, message):
    trial = server.create_study(
        [{"name": "x", "levels": LEVELS if values.dtype.kind == "U" else None}]
    )
    with pytest.raises(PrivacyStop, match=f"covariate x .*{message}"):
        trial.site.submit(PATIENTS.assign(x=values), **COLUMNS, accept_exposure=True)
    assert draws == []


@pytest.mark.parametrize(
    "values",
    [np.where(NOISE < 0.1, 1 - DIED, DIED), np.where(DIED & (DIED.cumsum() < 20), 1, np.nan)],
    ids=["strong but not decisive", "too few filled in"],
)
def test_covariate_below_thresholds_is_accepted(server, values):
    site = server.create_study([{"name": "x"}]).site
    assert site.submit(PATIENTS.assign(x=values), **COLUMNS, accept_exposure=True).released


@pytest.mark.parametrize(
    "censored_at", [np.full(600, 9000), 365 * (1 + (6 * NOISE).astype(int))], ids=["end", "visits"]
)
def test_censoring_at_fixed_times_requires_accept_exposure(trial, command, draws, censored_at):
    patients = PATIENTS.assign(days=np.where(DIED, PATIENTS["days"], censored_at))
    patients.to_csv(command[1], index=False)
    assert "--accept-exposure" in trial.run(*command, "--yes").stderr
    with pytest.raises(PrivacyStop, match=r"table study.*accept_exposure"):
        trial.site.submit(patients, **COLUMNS)
    assert draws == []
    assert trial.run_json(*command, "--yes", "--accept-exposure")["released"] == 600


def test_rare_events_in_large_file_are_assessed(trial):
    patients = create_cohort(40_000)
    died = np.arange(40_000) % 1000 == 0
    patients = patients.assign(died=died, days=np.where(died, patients["days"], 30_000))
    with pytest.raises(PrivacyStop, match=r"table study.*accept_exposure"):
        trial.site.submit(patients, **COLUMNS)


def test_twelve_events_in_300_patients_are_assessed(trial):
    died = np.arange(300) < 12
    patients = create_cohort(300).assign(died=died, days=np.where(died, np.arange(300) + 5, 365))
    with pytest.raises(PrivacyStop, match="two thirds"):
        trial.site.submit(patients, **COLUMNS)


def test_small_file_is_not_assessed(trial):
    patients = create_cohort(59).assign(died=[1] * 19 + [0] * 40, days=[5] * 19 + [900] * 40)
    assert trial.site.submit(patients, **COLUMNS).exposure.from_clear_fields is None


def test_exposure_measures_match_analytic_values(server):
    # Half have x = 1, of whom 90% die. For the rest (50%), the noisy status predicts better.
    x = np.repeat([1, 0], 2000)
    died = np.concatenate([np.arange(2000) % 10 > 0, np.arange(2000) % 2 > 0])
    patients = {"x": x, "died": died, "days": [100] * 3997 + [1, 2, 2]}
    trial = server.create_study([{"name": "x"}])
    exposure = trial.site.submit(patients, time="days", event="died", dry_run=True).exposure
    assert exposure.unique_rows == 1
    assert exposure.from_nothing == approx(0.7)
    assert exposure.from_clear_fields == approx(0.7, abs=0.01)
    assert exposure.with_noisy_bit == approx((0.9 + 0.7311) / 2, abs=0.005)
    # A reported event takes the odds from 9 to 24 where x = 1, and only from 1 to 2.7 elsewhere.
    assert 0.7311 * 1800 - 20 < exposure.events_picked_out <= 1800


def test_later_data_cut_reveals_survivors_despite_noise(trial, second, draws):
    trial.site.submit(PATIENTS, **COLUMNS)
    with pytest.raises(PrivacyStop, match=r"other times for .*table study"):
        second.site.submit(extend_follow_up(PATIENTS), **COLUMNS, spend_again=True)
    assert draws == [600]

    consents = {"spend_again": True, "accept_exposure": True}
    exposure = second.site.submit(extend_follow_up(PATIENTS), **COLUMNS, **consents).exposure
    assert exposure.events_picked_out == DIED.sum()
    old, new = (pd.read_csv(io.BytesIO(study.admin.export())) for study in (trial, second))
    unchanged_rows = set(
        old.merge(new, on=["time", "age", "sex"])[["time", "age"]].itertuples(index=False)
    )
    predictions = [
        row in unchanged_rows for row in PATIENTS[["days", "age"]].itertuples(index=False)
    ]
    assert np.mean(predictions == DIED) > 0.98


@pytest.mark.parametrize("column", ["days", "death_day"])
def test_split_time_columns_are_rejected_as_covariates(server, column):
    patients = PATIENTS.assign(death_day=PATIENTS["days"] + 3)[:15]
    site = server.create_study([{"name": "x"}]).site
    with pytest.raises(PrivacyStop, match="one status only"):
        site.submit(patients, **COLUMNS, event_time="death_day", columns={"x": column})


def test_new_patients_are_assessed_separately(trial):
    trial.site.submit(PATIENTS, **COLUMNS)
    added = create_cohort(100, 1, 1000).assign(died=[1, 0] * 50, days=[40, 900] * 50)
    with pytest.raises(PrivacyStop, match=r"table study.*accept_exposure"):
        trial.site.submit(pd.concat([PATIENTS, added]), **COLUMNS)


def test_sparse_covariate_may_miss_rare_events_by_chance(server):
    patients = create_cohort(2000).assign(died=np.arange(2000) < 40, x=[np.nan] * 1970 + [1.5] * 30)
    assert server.create_study([{"name": "x"}]).site.submit(patients, **COLUMNS).released == 2000


def test_missingness_test_is_corrected_for_covariate_count(server):
    # Each covariate (30 values) misses all events (10%) with probability 0.04, so one of ten often
    # does.
    labs = {f"lab{n}": np.where(np.arange(600) // 30 == n + 2, NOISE, np.nan) for n in range(10)}
    patients = PATIENTS.assign(died=np.arange(600) < 60, **labs)
    assert (
        server.create_study([{"name": lab} for lab in labs])
        .site.submit(patients, **COLUMNS)
        .released
    )


@pytest.mark.parametrize(("overlap", "should_stop"), [(0.25, True), (0.42, False)])
def test_error_reduction_limit_is_two_thirds(trial, overlap, should_stop):
    # Early times are events and late times censored, except in an overlap where statuses
    # alternate. The classifier errs on half of the overlap, and the baseline on half of all rows.
    rank = np.random.default_rng(1).permutation(4000) / 4000
    is_overlapping = abs(rank - 0.5) < overlap / 2
    died = np.where(is_overlapping, np.arange(4000) % 2, rank < 0.5)
    patients = create_cohort(4000).assign(days=1 + (4000 * rank).round(), died=died)
    exposure = trial.site.submit(patients, **COLUMNS, dry_run=True, accept_exposure=True).exposure
    assert exposure.errors_removed == approx(1 - overlap, abs=0.03)
    with pytest.raises(PrivacyStop, match="two thirds") if should_stop else nullcontext():
        trial.site.submit(patients, **COLUMNS)


@pytest.fixture(scope="module")
def r_datasets():
    if not shutil.which("Rscript"):
        pytest.skip("R is not installed")
    script = """
        library(survival)
        some <- function(name, days, died, age, group) data.frame(name, days, died, age, group)
        write.csv(row.names = FALSE, rbind(
            with(subset(colon, etype == 2), some("colon", time, status, age, node4)),
            with(myeloid, some("myeloid", futime, death, 0, as.integer(trt == "A"))),
            with(rotterdam, some("rotterdam", dtime, death, age, nodes)),
            with(nwtco, some("nwtco", edrel, rel, age, histol)),
            with(flchain, some("flchain", futime, death, age, flc.grp))))"""
    return pd.read_csv(io.BytesIO(subprocess.check_output(["Rscript", "-e", script])))


@pytest.mark.parametrize("name", ["colon", "myeloid", "rotterdam", "nwtco", "flchain"])
def test_real_trials_stop_and_real_registries_pass(server, r_datasets, name):
    site = server.create_study([{"name": "age"}, {"name": "group"}]).site
    should_stop = name in ("colon", "myeloid")
    with pytest.raises(PrivacyStop, match="table study") if should_stop else nullcontext():
        site.submit(r_datasets[r_datasets["name"] == name], **NO_ID)


@pytest.mark.parametrize("columns", [COLUMNS, NO_ID], ids=["ids", "no ids"])
def test_one_changed_time_requires_accept_exposure(trial, second, draws, columns):
    trial.site.submit(PATIENTS, **COLUMNS)
    moved = PATIENTS.assign(days=PATIENTS["days"] + (PATIENTS["mrn"] == 7))
    with pytest.raises(PrivacyStop, match=r"other times .*table study.*accept_exposure"):
        second.site.submit(moved, **columns, spend_again=True)
    assert draws == [600]
    assert second.site.submit(moved, **columns, spend_again=True, accept_exposure=True).released


def test_times_in_withdrawn_release_count_as_released(trial):
    trial.site.withdraw(trial.site.submit(PATIENTS, **COLUMNS).release)
    with pytest.raises(PrivacyStop, match="other times"):
        trial.site.submit(extend_follow_up(PATIENTS, 1), **COLUMNS, spend_again=True)


@pytest.mark.parametrize("columns", [COLUMNS, NO_ID], ids=["ids", "no ids"])
@pytest.mark.parametrize(("unit", "step"), [("years", 0.001), ("months", 1), ("weeks", 0.1)])
def test_different_unit_or_step_is_not_a_changed_time(trial, another, columns, unit, step):
    patients = create_cohort(1500).assign(days=range(1, 1501))  # Covers every rounding residue.
    trial.site.submit(patients, **COLUMNS)
    site = another(time_unit=unit, time_step=step).site
    assert site.submit(patients[5:], **columns, time_unit="days", spend_again=True).released == 1495


def test_exposure_checks_do_not_apply_to_table_study(trial, tabled, second):
    """The times that the ledger keeps for a table do not count as released either."""
    trial.site.submit(PATIENTS[:300], **COLUMNS)
    revealing = PATIENTS.assign(days=np.where(DIED, PATIENTS["days"], 9000), age=40 + 40 * DIED)
    assert tabled.site.submit(revealing, **COLUMNS, spend_again=True).exposure is None
    assert second.site.submit(PATIENTS[300:], **COLUMNS, spend_again=True).alpha_total == 2


def test_entry_time_is_a_clear_field(another):
    patients = PATIENTS.assign(days=PATIENTS["days"] + 400)
    entry_times = patients["days"] - np.where(DIED, 1 + 300 * NOISE, 365).astype(int)
    first, second = (another(late_entry=True).site for _ in range(2))
    with pytest.raises(PrivacyStop, match="two thirds"):
        first.submit(patients.assign(entry=entry_times), **COLUMNS, entry="entry")
    receipt = first.submit(patients.assign(entry=30), **COLUMNS, entry="entry")
    assert "entry, from entry, rounded down to 1" in receipt.report()
    with pytest.raises(PrivacyStop, match="other times for 600 patients"):
        second.submit(patients.assign(entry=31), **COLUMNS, entry="entry", spend_again=True)
    with pytest.raises(PrivacyStop, match="other times"):
        second.submit(patients.assign(entry=31), **NO_ID, entry="entry", spend_again=True)


def test_report_counts_each_cause(server):
    patients = assign_causes(PATIENTS)
    site = server.create_study(causes=["relapse", "death"]).site
    report = " ".join(site.submit(patients, **COLUMNS, **CAUSES).report().split())
    _, relapses, deaths = np.bincount(patients["died"])
    assert f"{DIED.sum()} events (relapse {relapses}, death {deaths})" in report
    assert "42 of every 100 statuses are replaced by another" in report  # 2/(e + 2)


def test_causes_are_assessed_separately(server, draws):
    patients = assign_causes(PATIENTS)
    site = server.create_study([{"name": "x"}], causes=["relapse", "death"]).site
    for x, message in (
        (patients["died"] == 1, "x almost determines"),  # It cannot tell death from censoring.
        (np.where(DIED & (NOISE < 0.15), NOISE, np.nan), "x is filled in for only one status"),
    ):
        with pytest.raises(PrivacyStop, match=message):
            site.submit(patients.assign(x=x * 1), **COLUMNS, **CAUSES, accept_exposure=True)
    fixed_end = patients.assign(x=1, days=np.where(DIED, PATIENTS["days"], 9000))
    with pytest.raises(PrivacyStop, match="two thirds"):
        site.submit(fixed_end, **COLUMNS, **CAUSES)
    assert draws == []
