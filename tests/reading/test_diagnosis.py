"""The first error lists every problem, and ends with options that resolve them."""

import shlex

import pytest

from tests.reading.support import (
    AGE,
    DATE_OPTIONS,
    SEX,
    create_event_columns,
    format_outcomes,
    get_error_message,
    read,
)
from tests.support import NO_NOISE

EXPORT = """id,PARAMCD,last_contact_months,death_months,os_status,Age at diagnosis,gender
a1,OS,2,,0:LIVING,60,Female
a1,OS,4,,0:LIVING,60,Female
a1,PFS,1,,0:LIVING,60,Female
a2,OS,,8,1:DECEASED,999,Male
a3,OS,,16,1:DECEASED,70,Male
a4,OS,-4,,0:LIVING,50,Female
a5,OS,32,,0:LIVING,90+,Male
"""


def get_suggested_keywords(data, *covariates, **options):
    last_line = get_error_message(data, *covariates, **options).splitlines()[-1]
    return eval(f"dict({last_line})")


def test_suggested_keywords_resolve_every_problem(save_file):
    path, options = save_file(EXPORT), {"time": "last_contact_months", "event": "os_status"}
    keywords = get_suggested_keywords(path, AGE, SEX, **options)
    assert keywords == options | {
        "id": "id",
        "columns": {"age": "Age at diagnosis", "sex": "gender"},
        "where": {"PARAMCD": ["OS"]},
        "repeats": "longest",
        "event_value": ["1:DECEASED"],
        "time_unit": "months",
        "event_time": "death_months",
        "recode": {"age": {"90+": "90"}, "sex": {"Female": "F", "Male": "M"}},
        "missing_value": {"age": ["999"]},
        "skip_invalid": True,
    }
    assert format_outcomes(read(path, AGE, SEX, **keywords)) == "122+ 244 487 974+"


def test_suggested_command_succeeds_and_the_first_run_sends_nothing(server, save_file):
    trial = server.create_study([AGE, SEX], **NO_NOISE)
    path = save_file(EXPORT, "my export.csv")
    options = ["--time=last_contact_month", "--event", "os_status", "--recode", "SEX", "Male", "M"]
    first = trial.run("submit", path, "--study", trial.name, "--max-alpha", 30, *options, "--yes")
    assert (first.exit_code, trial.records) == (1, 0)
    program, *arguments = shlex.split(first.stderr.splitlines()[-1])
    assert (program, arguments.count("--time"), arguments.count("Male")) == ("privsurv", 1, 1)
    receipt = trial.run_json(*arguments)
    assert (receipt["released"], receipt["events"], receipt["longest_time"]) == (4, 2, 974)


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("status", [1, 2], ["2"]),
        ("OS_STATUS", [0, 1], ["1"]),
        ("CNSR", [0, 1], ["0"]),
        ("dss", ["0:ALIVE OR DEAD TUMOR FREE", "1:DEAD WITH TUMOR"], ["1:DEAD WITH TUMOR"]),
        ("vital_status", [0, 1], ["VALUE"]),
        ("censor", [0, 1], ["VALUE"]),
        ("outcome", ["relapse", "no relapse"], ["VALUE"]),
    ],
)
def test_event_value_is_suggested_only_by_convention(name, values, expected):
    data = {"time": [1, 2, 3, 4], name: values * 2, "sex": ["Female", "Male"] * 2}
    keywords = get_suggested_keywords(data, SEX, event=name)
    assert keywords["event_value"] == expected
    assert keywords["recode"] == {"sex": {"Female": "F", "Male": "M"}}


def test_placeholders_do_not_hide_later_problems():
    data = {"start": ["01/02/2020"] * 4, "end": ["01/03/2020"] * 3 + ["soon"], "died": [1, 0] * 2}
    keywords = get_suggested_keywords(data | {"sex": [1, 2] * 2}, AGE, SEX, **DATE_OPTIONS)
    assert (keywords["date_format"], keywords["columns"]) == ("FORMAT", {"age": "COLUMN"})
    assert keywords["recode"] == {"sex": {"1": "LEVEL", "2": "LEVEL"}}
    assert keywords["skip_invalid"]


def test_problem_without_an_option_does_not_hide_covariate_problems():
    data = {"minutes": [1, 2], "died": [1, 0], "sex": ["Female", "Male"]}
    message = get_error_message(data, SEX, time="minutes")
    assert "says minutes" in message
    assert "--recode sex Female F" in message
    assert "Resolve the last problem" in message


@pytest.mark.parametrize("column", ["last_seen_days", "death_days"])
def test_split_time_columns_are_suggested_without_row_numbers(column):
    data = {"last_seen_days": [1, 2, None, None], "death_days": [None, None, 3, 4]}
    data["died"] = [0, 0, 1, 1]
    assert f"{column!r} is missing in 2 rows\n" in get_error_message(data, time=column)
    assert format_outcomes(read(data, **get_suggested_keywords(data, time=column))) == "1+ 2+ 3 4"


def test_skipping_most_events_is_not_suggested():
    data = {"time": [1, 2, 3, 4, None, None], "died": [0, 0, 0, 0, 1, 1]}
    assert "skip_invalid" not in get_error_message(data)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("\x1b[2Jx", r"'\x1b[2Jx'"), ("x\u202ey", r"'x\u202ey'"), ("x" * 100_000, f"'{'x' * 60}…'")],
    ids=["escape", "override", "long"],
)
def test_unsafe_cell_is_escaped_and_shortened(text, expected):
    data = create_event_columns([1] * 7) | {"sex": [text] * 3 + ["Female", "Male"] * 2}
    message = get_error_message(data, SEX)
    assert expected in message
    assert len(message) < 2000
    assert message.replace("\n", "").isprintable()
