"""Files with a row for each visit, form or endpoint."""

import pandas as pd
import polars as pl
import pyreadstat
import pytest

from tests.reading.support import (
    AGE,
    DATA_DIRECTORY,
    SEX,
    format_notes,
    format_outcomes,
    get_error_message,
    parse_suggested_options,
    read,
)

VISITS = {"id": "id", "time": None, "start": "start", "end": "end", "repeats": "longest"}
HEADER = "id,start,age,sex,end,died\n"
ADTTE = {"time": "AVAL", "event": "CNSR", "event_value": 0}
PERSONS = {
    "time": None,
    "event": None,
    "start": "index_date",
    "end": "last_seen",
    "event_time": "death_date",
}


@pytest.mark.parametrize("order", [1, -1])
def test_start_and_covariates_merge_across_rows(order):
    visits = pd.read_csv(DATA_DIRECTORY / "visits.csv")[::order]
    columns = {"id": "record_id", "start": "enrol_date", "end": "visit_date"}
    cohort = read(visits, AGE, SEX, **VISITS | columns)
    assert format_outcomes(cohort).split()[::order] == ["275", "183+", "60"]
    assert cohort.covariates["age"].tolist()[::order] == [64, 71, 58]
    assert cohort.covariates["sex"].tolist()[::order] == [0, 1, 1]


@pytest.mark.parametrize("baseline", [",", ",0", "2021-03-01,", "NA,NA"])
def test_baseline_row_is_valid(save_file, baseline):
    text = f"1,2021-03-01,64,F,{baseline}\n1,,,,2021-03-11,1\n"
    text += "2,2021-03-01,70,M,,\n3,2021-03-01,,,2021-03-03,0\n"
    cohort = read(save_file(HEADER + text), AGE, SEX, **VISITS)
    assert (format_outcomes(cohort), cohort.covariates["age"][0]) == ("10 2+", 64)
    assert (cohort.read_report.skipped, cohort.read_report.lost_patients) == (0, 1)
    assert "1 patient with no follow-up" in format_notes(cohort)


@pytest.mark.parametrize("row", [",1", "2021-04-01,", "soon,0", ",unknown"])
def test_incomplete_follow_up_row_is_invalid(save_file, row):
    text = f"1,2021-03-01,64,F,2021-03-11,0\n1,,,,{row}\n"
    assert "row 3" in get_error_message(save_file(HEADER + text), **VISITS)


def test_conflicting_start_dates_are_invalid(save_file):
    path = save_file(
        HEADER
        + "1,2021-03-01,,,2021-03-02,0\n1,2021-03-05,,,2021-03-11,1\n2,2021-03-01,,,2021-03-04,0\n"
    )
    assert "'start' is in conflict between the rows of one patient: rows 2, 3" in get_error_message(
        path, **VISITS
    )
    cohort = read(path, skip_invalid=True, **VISITS)
    assert (
        format_outcomes(cohort),
        cohort.read_report.lost_patients,
        cohort.read_report.lost_events,
    ) == (
        "3+",
        1,
        1,
    )


def test_conflicting_covariates(save_file):
    path = save_file(HEADER + "1,,65,M,2022-03-01,1\n1,2021-03-01,64,F,,\n")
    assert "--repeats baseline" in get_error_message(path, SEX, skip_invalid=True, **VISITS)
    longest = read(path, AGE, **VISITS)
    assert longest.covariates["age"].tolist() == [65]
    assert "'age' is in conflict between the rows of 1 patient: rows 2, 3" in format_notes(longest)
    baseline = read(path, AGE, SEX, **VISITS | {"repeats": "baseline"})
    assert (format_outcomes(baseline), baseline.covariates) == ("365", {"age": [64], "sex": [0]})


def test_lost_counts_are_per_patient():
    cohort = read(
        DATA_DIRECTORY / "lost.csv", id="id", time="days", repeats="longest", skip_invalid=True
    )
    assert format_outcomes(cohort) == "100 200+"
    assert (cohort.read_report.lost_patients, cohort.read_report.lost_events) == (1, 0)


def test_lost_event_is_counted_if_censored_row_remains():
    data = {"id": [1, 1], "time": [5, None], "died": [0, 1]}
    reading = read(data, id="id", repeats="longest", skip_invalid=True).read_report
    assert (reading.lost_patients, reading.lost_events) == (0, 1)


@pytest.mark.parametrize(
    "options", [{}, {"id": "USUBJID"}, {"id": "USUBJID", "repeats": "longest"}]
)
def test_mixed_endpoints_require_where(options):
    message = get_error_message(DATA_DIRECTORY / "endpoints.csv", **ADTTE, **options)
    assert "--where PARAMCD=OS\n" in message
    assert "--repeats" not in message
    cohort = read(DATA_DIRECTORY / "endpoints.csv", where={"paramcd": "os"}, **ADTTE, **options)
    assert format_outcomes(cohort) == "400+ 300+ 200"
    assert "Left out 3 rows" in format_notes(cohort)


@pytest.mark.parametrize(
    ("name", "values", "expected_option"),
    [
        ("etype", ["1", "2"], "etype=1"),
        (
            "Which one",
            ["Progression-free survival", "Overall survival"],
            '"Which one=Overall survival"',
        ),
        ("TESTCD", ["OS", "TTNT"], "TESTCD=OS"),
        ("what", ["Time to progression", "Time to death"], '"what=Time to death"'),
        ("Endpunkt", ["Gesamtüberleben", "Rezidiv"], "Endpunkt=Gesamtüberleben"),
        ("event_type", ["relapse", "death"], "event_type=death"),
    ],
)
def test_endpoint_column_names_are_detected(save_file, name, values, expected_option):
    rows = (f"{patient},{value},5,1\n" for value in values for patient in "AB")
    path = save_file(f"id,{name},time,died\n{''.join(rows)}")
    assert f"--where {expected_option}\n" in get_error_message(path, id="id", repeats="longest")


@pytest.mark.parametrize(
    ("other", "death"), [("MI", "Death"), ("readmission", "mortality"), ("TTNT", "OS")]
)
def test_unknown_endpoint_values_are_detected(other, death):
    data = {
        "id": [*range(12)] * 2,
        "outcome": [other] * 12 + [death] * 12,
        "time": [5] * 24,
        "died": [1, 1, 0] * 4 + [1, 0, 0] * 4,
    }
    assert f"--where outcome={death}\n" in get_error_message(data, id="id", repeats="longest")


def test_death_form_is_not_an_endpoint():
    data = {"id": [1, 1, 2, 2], "form": ["visit", "death"] * 2, "time": [3, 4, 5, 6]}
    assert (
        format_outcomes(read(data | {"died": [0, 1, 0, 0]}, id="id", repeats="longest")) == "4 6+"
    )


def test_endpoint_values_are_detected_in_every_source(tmp_path):
    columns = {"id": [1, 1, 1], "k": ["PFS", "TTNT", "OS"], "time": [5] * 3, "died": [1, 1, 0]}
    frame = pd.DataFrame(columns)
    frame.to_parquet(tmp_path / "parquet")
    labels = {"k": dict(enumerate(columns["k"]))}
    pyreadstat.write_sav(frame.assign(k=[0, 1, 2]), tmp_path / "sav", variable_value_labels=labels)
    for data in columns, frame, pl.DataFrame(columns), tmp_path / "parquet", tmp_path / "sav":
        assert "--where k=" in get_error_message(data, id="id", repeats="longest")


def test_blank_visit_status_requires_blank_is_censored(save_file):
    path = save_file(
        HEADER + "1,2021-03-01,64,F,,0\n1,,,,2021-03-11,\n2,2021-03-01,,,2021-03-03,1\n"
    )
    assert "--blank-is-censored" in get_error_message(path, **VISITS)
    assert format_outcomes(read(path, blank_is_censored=True, **VISITS)) == "10+ 2"


def test_event_at_two_times_adds_a_note():
    cohort = read({"id": [1, 1], "time": [5, 9], "died": [1, 1]}, id="id", repeats="longest")
    assert "For 1 patient the event is in rows with different times" in format_notes(cohort)


def test_endpoint_like_column_is_accepted(save_file):
    assert (
        len(
            read(save_file("id,endpoint,time,died\n1,death,5,1\n2,none,6,0\n3,lost,7,0\n"), id="id")
        )
        == 3
    )
    visits = save_file("id,event_type,time,died\n1,visit,5,0\n1,death,6,1\n")
    assert format_outcomes(read(visits, id="id", repeats="longest")) == "6"
    visits = save_file("id,what,time,died\n1,,4,0\n1,relapse,5,0\n1,death,6,1\n")
    assert format_outcomes(read(visits, id="id", repeats="longest")) == "6"


def test_where_combines_values_with_or_and_columns_with_and():
    data = {"time": [1, 2, 3, "x"], "died": [1] * 4, "arm": [*"ABAC"], "safety": [1, 1, 0, 1]}
    assert format_outcomes(read(data, where={"arm": ["A", "B"], "safety": True})) == "1 2"
    assert "'A', 'B', 'C'" in get_error_message(data, where={"arm": ["A", "D"]})
    assert "at once" in get_error_message(data, where={"arm": "B", "safety": 0})
    assert "reveal the status" in get_error_message(data, where={"Died": 1})


def test_death_date_determines_status():
    cohort = read(DATA_DIRECTORY / "death-date.csv", id="person_id", **PERSONS)
    assert format_outcomes(cohort) == "10 20+ 30 40+"
    assert set(cohort.read_report.status_columns) == {"death_date", "last_seen"}


@pytest.mark.parametrize("cell", ["unknown", "9999-12-31", "2099-12-31", "00.00.0000", "Alive"])
def test_sentinel_death_date_is_invalid(cell):
    persons = pd.read_csv(DATA_DIRECTORY / "death-date.csv", keep_default_na=False)
    persons.loc[[1, 3], "death_date"] = [cell, "NULL"]
    assert "row 2" in get_error_message(persons, **PERSONS)
    assert parse_suggested_options(get_error_message(persons, **PERSONS)) == [
        "--missing-value",
        "death_date",
        cell,
    ]
    assert (
        format_outcomes(read(persons, missing_value={"death_date": cell}, **PERSONS))
        == "10 20+ 30 40+"
    )


def test_sentinel_event_time_is_invalid():
    data = {"time": [10, 30, 7], "death": [5, 9999, None]}
    options = {"event": None, "event_time": "death"}
    assert parse_suggested_options(get_error_message(data, **options)) == [
        "--missing-value",
        "death",
        "9999",
    ]
    assert format_outcomes(read(data, missing_value={"death": 9999}, **options)) == "5 30+ 7+"


def test_zero_event_times_before_follow_up_are_rejected():
    data = {"time": [10, 30, 7, 8], "death": [10, 0, 0, None]}
    options = {"event": None, "event_time": "death"}
    assert parse_suggested_options(get_error_message(data, **options)) == [
        "--missing-value",
        "death",
        "0",
    ]
    assert format_outcomes(read(data, missing_value={"death": 0}, **options)) == "10 30+ 7+ 8+"
    assert format_outcomes(read(data | {"time": [10, 0, None, 8]}, **options)) == "10 0 0 8+"


def test_dates_shifted_into_the_future_are_valid():
    persons = {"index_date": ["2180-01-01"], "last_seen": [""], "death_date": ["2180-01-11"]}
    assert format_outcomes(read(persons, **PERSONS)) == "10"


def test_event_time_without_blanks_requires_confirmation():
    data, options = {"time": [5, 6], "death": [0, 4]}, {"event": None, "event_time": "death"}
    assert "none would be censored" in get_error_message(data, **options)
    assert format_outcomes(read(data, missing_value={"death": 0}, **options)) == "5+ 4"
    assert format_outcomes(read(data, blank_is_censored=True, **options)) == "0 4"


def test_event_time_in_any_row_ends_follow_up():
    data = {"id": [1, 1, 2, 2], "time": [None, 50, 5, 9], "death": [40, None, None, None]}
    options = {"id": "id", "repeats": "longest", "event": None, "event_time": "death"}
    assert format_outcomes(read(data, **options)) == "40 9+"
    assert "conflict" in get_error_message(data | {"death": [40, 41, None, None]}, **options)


def test_error_message_limits_row_numbers():
    repeated = {"id": list(range(60)) * 30, "time": [1] * 1800, "died": [1] * 1800}
    invalid = {
        "time": [-1, None, "x", 1e14, 1] * 60,
        "died": [1, None, 1] * 100,
        "age": [-1, "x", 5, 5] * 75,
    }
    for message in get_error_message(repeated, id="id"), get_error_message(invalid, AGE):
        assert max(problem.count(", ") for problem in message.split("\n\n")) < 40
