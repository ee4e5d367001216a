"""Administrative censoring at `cutoff`."""

from datetime import date, datetime

import pytest

from privsurv._cohort import read_cohort
from tests.reading.support import (
    DATA_DIRECTORY,
    DATE_OPTIONS,
    SEX,
    create_study,
    format_notes,
    format_outcomes,
    get_error_message,
    read,
)

DEATH_DATE_OPTIONS = {"time": None, "event": None, "start": "start", "event_time": "death"}
COLUMNS = {
    "id": ["a1", "a2", "a3", "a4", "a5", "a6"],
    "start": ["2020-01-01"] * 4 + ["2020-01-31", "2020-02-01"],
    "end": ["2020-01-11", "2020-01-31 18:00", "2020-02-01", "2020-01-21", "2020-03-01", "soon"],
    "died": [1, 1, 1, 0, 1, 1],
    "sex": [*"FMFMF", "other"],
}


@pytest.mark.parametrize("cutoff", ["2019-01-01", date(2019, 1, 1), datetime(2019, 1, 1, 9)])
def test_cutoff_replaces_end(cutoff):
    options = DEATH_DATE_OPTIONS | {"start": "index_date", "event_time": "death_date"}
    assert format_outcomes(read(DATA_DIRECTORY / "cutoff.csv", cutoff=cutoff, **options)) == (
        "60 214+ 31+"
    )


def test_later_events_are_censored_and_later_entries_are_excluded():
    cohort = read(COLUMNS, SEX, id="id", cutoff="2020-01-31", **DATE_OPTIONS)
    assert (format_outcomes(cohort), cohort.ids) == ("10 30 30+ 20+ 0+", COLUMNS["id"][:5])
    report = cohort.read_report
    assert (report.skipped, report.merged, report.lost_patients, report.lost_events) == (0,) * 4
    assert "Left out 1 patient who entered after" in format_notes(cohort)
    assert "censors 2 later events" in format_notes(cohort)


def test_cutoff_includes_its_whole_day_in_a_study_in_hours():
    data = {
        "start": ["2020-01-01 12:00"] * 3,
        "death": ["2020-01-02 23:00", "2020-01-03 00:00", ""],
    }
    data["death"].append("2020-01-01 13:00")
    data["start"].append("2020-01-01 12:00")
    cohort = read(data, unit="hours", cutoff="2020-01-02", **DEATH_DATE_OPTIONS)
    assert format_outcomes(cohort) == "35 36+ 36+ 1"


def test_censored_patient_with_a_date_is_censored_on_it():
    data = {"start": ["2020-01-01"] * 3, "death": ["2020-01-05", "2020-01-09", ""]}
    options = DEATH_DATE_OPTIONS | {"event": "died", "cutoff": "2020-01-31"}
    assert format_outcomes(read(data | {"died": [1, 0, 0]}, **options)) == "4 8+ 30+"


def test_late_entry_at_or_after_the_cutoff_is_excluded():
    data = {"start": ["2020-01-01"] * 3, "end": ["2020-06-01"] * 3, "died": [1, 1, 0]}
    data["entry"] = ["2020-01-30", "2020-01-31", "2020-02-05"]
    options = DATE_OPTIONS | {"entry": "entry", "cutoff": "2020-01-31"}
    cohort = read(data, study={"late_entry": True}, **options)
    assert (format_outcomes(cohort), cohort.entry.tolist()) == ("30+", [29])


def test_visits_after_the_cutoff_extend_follow_up_to_it():
    data = {"id": [1, 1], "start": ["2020-01-01", ""], "end": ["2020-01-10", "2020-03-01"]}
    options = DATE_OPTIONS | {"id": "id", "repeats": "longest", "cutoff": "2020-01-31"}
    assert format_outcomes(read(data | {"died": [0, 1]}, **options)) == "30+"


def test_day_numbers_need_an_origin_to_compare_with_the_cutoff():
    data, options = {"start": [21915], "end": [22000], "died": [1]}, {"cutoff": "2020-01-31"}
    assert "--date-format sas" in get_error_message(data, **options, **DATE_OPTIONS)
    assert format_outcomes(read(data, date_format="sas", **options, **DATE_OPTIONS)) == "30+"


@pytest.mark.parametrize(
    ("options", "expected", "note"),
    [
        (DATE_OPTIONS, "30+", "ends on 2020-01-31"),
        (DATE_OPTIONS | {"cutoff": "2020-01-21"}, "20+", "not applied: the cutoff is 2020-01-21"),
        ({"time": "time"}, "60", "not applied: times are durations"),
    ],
)
def test_default_cutoff_applies_only_to_dates(options, expected, note):
    data = {"start": ["2020-01-01"], "end": ["2020-03-01"], "time": [60], "died": [1]}
    options = options | {"event": "died"}
    cohort = read_cohort(data, create_study(), options, default_cutoff=date(2020, 1, 31))
    assert format_outcomes(cohort) == expected
    assert note in format_notes(cohort)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (DATE_OPTIONS | {"cutoff": "01/02/2020"}, "YYYY-MM-DD"),
        (DATE_OPTIONS | {"cutoff": "2019-12-31"}, "Every patient entered after"),
        (DATE_OPTIONS | {"cutoff": "2020-01-31", "end": None}, "With --event-time"),
        (DEATH_DATE_OPTIONS | {"cutoff": "2200-01-01"}, "in the future"),
        ({"cutoff": "2020-01-31"}, "--cutoff needs dates"),
    ],
)
def test_invalid_cutoff_is_rejected(options, cause):
    assert cause in get_error_message(COLUMNS, **options)
