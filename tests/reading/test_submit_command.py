"""The options of `privsurv submit`, against a real server."""

import subprocess
import sys

from tests.reading.support import AGE, DATA_DIRECTORY, SEX, parse_suggested_options
from tests.support import NO_NOISE

COLUMNS = ["--id", "id", "--time", "days", "--event", "died"]


def build_submit_arguments(trial, path, *options):
    return ["submit", path, "--study", trial.name, "--max-alpha", 30, *options]


def test_suggested_options_fix_the_error(server, save_file):
    trial = server.create_study([AGE, SEX], **NO_NOISE)
    path = save_file(
        "id,days,died,age,sex\n1,10,1,90+ years,Female\n2,20,0,999,Male\n3,5,1,60,Male\n"
    )
    command = build_submit_arguments(trial, path, *COLUMNS, "--dry-run")
    result = trial.run(*command, *parse_suggested_options(trial.run(*command).stderr))
    assert result.exit_code == 0, result.stderr
    report = " ".join(result.stderr.split())
    assert "60 to 90, median 75; 1 missing" in report
    assert "F 1, M 2" in report
    assert "1 events" not in report


def test_where_selects_one_endpoint(server):
    trial = server.create_study(**NO_NOISE)
    options = ["--id", "USUBJID", "--time", "AVAL", "--event", "CNSR", "--event-value", "0"]
    trial.run_json(
        *build_submit_arguments(
            trial, DATA_DIRECTORY / "endpoints.csv", *options, "--where", "PARAMCD=OS", "--yes"
        )
    )
    assert round(trial.get_curve(times=[300])["survival"][0], 4) == 0.6667


def test_receipt_counts_lost_patients_and_events(server):
    trial = server.create_study(**NO_NOISE)
    options = [*COLUMNS, "--repeats", "longest", "--skip-invalid", "--dry-run"]
    receipt = trial.run_json(*build_submit_arguments(trial, DATA_DIRECTORY / "lost.csv", *options))
    assert (receipt["usable"], receipt["lost_patients"], receipt["lost_events"]) == (2, 1, 0)


def test_causes_and_entries(server, save_file):
    trial = server.create_study(causes=["relapse", "death"], late_entry=True, **NO_NOISE)
    path = save_file("id,days,died,from\n1,10,a,0\n2,20,b,2.5\n3,30,c,3\n4,40,,4\n")
    codes = [
        "--cause",
        "relapse=a",
        "--cause",
        "death=b",
        "--cause",
        "death=c",
        "--blank-is-censored",
    ]
    receipt = trial.run_json(
        *build_submit_arguments(trial, path, *COLUMNS, *codes, "--entry", "from", "--yes")
    )
    assert (receipt["released"], receipt["events"]) == (4, 3)
    assert "a is relapse, b or c is death, an empty cell is censored" in receipt["coding"]


def test_doubtful_unit_stops_before_any_release(server, save_file):
    trial = server.create_study(mechanism="table", intervals=[90, 365], **NO_NOISE)
    path = save_file("time,died\n" + "".join(f"{month},{month % 2}\n" for month in range(1, 31)))
    command = build_submit_arguments(trial, path, "--time", "time", "--event", "died", "--yes")
    result = trial.run(*command)
    assert (result.exit_code, trial.site.releases()) == (1, [])
    assert result.stderr.endswith("--yes --time-unit UNIT\n")
    assert trial.run_json(*command, "--time-unit", "months")["alpha_total"] == NO_NOISE["alpha"]


def test_option_without_value_does_not_consume_dry_run(server):
    trial = server.create_study(**NO_NOISE)
    options = [*COLUMNS, "--yes", "--censored-value", "--dry-run"]
    result = trial.run(*build_submit_arguments(trial, DATA_DIRECTORY / "levels.csv", *options))
    assert (result.exit_code, trial.records) == (2, 0)
    assert "--blank-is-censored" in result.stderr


def test_redirected_report_is_utf_8(server):
    trial = server.create_study(**NO_NOISE)
    arguments = map(
        str, build_submit_arguments(trial, DATA_DIRECTORY / "levels.csv", *COLUMNS, "--dry-run")
    )
    command = [sys.executable, "-c", "from privsurv._cli import main; main()", *arguments]
    environment = trial.get_environment(trial.site_token) | {"PYTHONIOENCODING": "cp1252"}
    assert (
        "α"
        in subprocess.run(command, env=environment, capture_output=True, check=True).stderr.decode()
    )
