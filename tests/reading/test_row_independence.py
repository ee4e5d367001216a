"""One patient's rows never change how another patient's are read, unless the file is rejected."""

from datetime import UTC, datetime, timedelta, timezone

import pandas as pd
import pyreadstat
import pytest

from tests.reading.support import (
    AGE,
    DATA_DIRECTORY,
    DATE_OPTIONS,
    count_true_table,
    create_event_columns,
    format_notes,
    format_outcomes,
    get_error_message,
    parse_suggested_options,
    read,
)

TABLE_STUDY = {"mechanism": "table", "intervals": [1, 2, 3, 5, 7, 14, 28]}
EVENT_TIME_AS_STATUS = {"event": None, "event_time": "death"}
LATE_ENTRY = {"study": {"late_entry": True}, "entry": "entry"}


def test_added_time_of_day_moves_one_count():
    options = {"id": "id", "time": None, "start": "admitted", "end": "left", "study": TABLE_STUDY}
    without, with_patient = (
        count_true_table(read(DATA_DIRECTORY / f"neighbor-{name}.csv", **options), **TABLE_STUDY)
        for name in ("without", "with")
    )
    assert abs(with_patient - without).sum() == 1


@pytest.mark.parametrize("status", ["alive", "dead"])
def test_status_changes_no_released_time(status):
    columns = {"start": "admitted", "end": "last_seen", "event_time": "death_datetime"}
    cohort = read(DATA_DIRECTORY / f"neighbor-{status}.csv", unit="months", time=None, **columns)
    # 41 and 10 days, in months of 30.4375 days, rounded up to 0.01.
    assert cohort.time.tolist() == [1.35] * 12 + [0.33]
    assert "Times of day are ignored" in format_notes(cohort)


def test_death_timestamp_does_not_invalidate_same_day_deaths():
    data = {
        "start": ["2021-03-01 09:00"] * 3,
        "end": ["", "", "2021-03-05"],
        "death": ["2021-03-01", "2021-03-04 15:00", ""],
    }
    assert (
        format_outcomes(read(data, skip_invalid=True, **DATE_OPTIONS, **EVENT_TIME_AS_STATUS))
        == "0 3 4+"
    )


def test_study_in_hours_uses_elapsed_time():
    data = {
        "start": ["2021-03-01 09:00", "2021-03-01 00:00", "2021-03-27T12:00+01:00"],
        "end": ["2021-03-02 00:00", "2021-03-01 06:00", "2021-03-28T12:00+02:00"],
        "died": [1] * 3,
    }
    assert format_outcomes(read(data, unit="hours", **DATE_OPTIONS)) == "15 6 23"


def test_study_in_hours_rejects_timestamps_for_deaths_only():
    data = {
        "start": ["2021-03-01"] * 2,
        "end": ["2021-03-03", ""],
        "death": ["", "2021-03-02 07:00"],
    }
    options = {"unit": "hours", **DATE_OPTIONS, **EVENT_TIME_AS_STATUS}
    assert "--time-unit days" in get_error_message(data, skip_invalid=True, **options)
    assert format_outcomes(read(data, time_unit="days", **options)) == "48+ 24"


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("2021-03-09T23:00Z", "2021-04-08T22:00Z"),
        ("2021-10-09T22:00Z", "2021-11-08T23:00Z"),
        ("2021-03-10T00:00Z", "2021-04-08T23:00Z"),
        ("2021-10-09T23:00Z", "2021-11-09T00:00Z"),
    ],
)
def test_local_midnights_in_utc_across_a_clock_change(start, end):
    assert (
        format_outcomes(read({"start": [start], "end": [end], "died": [1]}, **DATE_OPTIONS)) == "30"
    )


def test_many_zero_event_times_reject_the_file():
    data = {"time": [10, 30, 7, 8, 9], "death": [10, 0, 0, None, 9]}
    message = get_error_message(data, skip_invalid=True, **EVENT_TIME_AS_STATUS)
    assert parse_suggested_options(message) == ["--missing-value", "death", "0"]


@pytest.mark.parametrize("other_time", [5, 6000])
def test_sentinel_event_time_is_invalid_whatever_the_other_times(other_time):
    data = {"time": [other_time, 30], "death": [None, 9999]}
    assert (
        format_outcomes(read(data, skip_invalid=True, **EVENT_TIME_AS_STATUS)) == f"{other_time}+"
    )


def test_elapsed_time_cell_does_not_set_the_unit_of_other_cells():
    data = {"followup_hours": [12, timedelta(hours=37), 48], "died": [1] * 3}
    assert format_outcomes(read(data, time="followup_hours", unit="hours")) == "12 37 48"
    assert "says hours" in get_error_message(data, time="followup_hours")


def test_entry_date_among_durations_rejects_the_file():
    data = {"start": ["2021-03-01"] * 2, "end": ["2021-03-14"] * 2, "died": [1, 1]}
    options = {"skip_invalid": True, **DATE_OPTIONS, **LATE_ENTRY}
    assert "both dates and durations" in get_error_message(
        data | {"entry": [3, "2021-03-04"]}, **options
    )
    assert read(data | {"entry": [0, "2021-03-04"]}, **options).entry.tolist() == [0, 3]


def test_unlabelled_number_among_labelled_rejects_the_file(tmp_path):
    frame = pd.DataFrame(create_event_columns([1, 2, 3]) | {"age": [1, 2, 50]})
    labels = {"age": {1: "Infant", 2: "Toddler"}}
    pyreadstat.write_sav(frame, tmp_path / "export", variable_value_labels=labels)
    assert "has a value label" in get_error_message(tmp_path / "export", AGE, skip_invalid=True)


def test_spelling_of_a_placeholder_does_not_censor_other_patients():
    data = {"time": [1, 2, 3, 4], "died": ["unknown.", "unknown", 1, 0]}
    assert format_outcomes(read(data, event_value=1, skip_invalid=True)) == "3 4+"


def test_one_cell_cannot_override_the_decimal_mark_of_the_file(save_file):
    text = "time;died\n1,234;1\n"
    assert "The decimal mark of 'time' is ','" in format_notes(
        read(save_file(text), time_unit="days")
    )
    assert "decimals or thousands" in get_error_message(
        save_file(text + "2.5;1\n"), time_unit="days"
    )


def create_visits(id_column, patient_count=1000):
    rows = [(id_, 30 * visit, 0) for id_ in range(patient_count) for visit in range(1, 6)]
    return pd.DataFrame(rows, columns=[id_column, "time", "died"])


@pytest.mark.parametrize(
    "name",
    [
        "record_id",
        "Patient ID",
        "USUBJID",
        "MRN",
        "id",
        "study_id",
        "registryID",
        "PatNr",
        "FallNr",
    ],
)
def test_repeated_id_column_without_id_option_is_named(save_file, name):
    visits = create_visits(name, 20)
    for data in visits, save_file(visits.to_csv(index=False)):
        assert f"{name!r} looks like a patient id" in get_error_message(data, skip_invalid=True)
    assert len(read(visits, id=name, repeats="longest")) == 20


def test_row_id_does_not_hide_a_repeated_patient_id():
    visits = create_visits("record_id").assign(visit_id=range(5000))
    assert "1,000 distinct values in 5,000 rows" in get_error_message(visits, id="visit_id")


@pytest.mark.parametrize(
    ("name", "value_count"), [("site_id", 20), ("STUDYID", 1), ("thyroid", 20), ("record_id", 100)]
)
def test_group_column_or_unique_id_is_accepted(name, value_count):
    data = create_event_columns([5] * 100) | {name: [row % value_count for row in range(100)]}
    assert len(read(data)) == 100


@pytest.mark.parametrize("template", ["P{},5,1,", "#{},5,1"])
def test_one_patient_cannot_invalidate_a_row_layout(save_file, template):
    def create_file(irregular_count, regular_count):
        rows = [*map(template.format, range(irregular_count))]
        rows += map("Q{},5,1".format, range(regular_count))
        return save_file("\n".join(["id,time,died", *rows]))

    assert len(read(create_file(3, 0), id="id")) == 3
    assert read(create_file(1, 2), id="id", skip_invalid=True).ids == ["q0", "q1"]
    for counts in (3, 1), (1, 1), (3, 2):
        assert "different layouts" in get_error_message(
            create_file(*counts), id="id", skip_invalid=True
        )


def test_last_patient_with_a_total_label_is_kept(save_file):
    path = save_file("surgery,id,time,died\n1,P1,5,1\n2,P2,7,0\nTotal,P3,9,1\n")
    assert format_outcomes(read(path, id="id")) == "5 7+ 9"
    assert "may be a total or a patient" in get_error_message(path, skip_invalid=True)


def test_boolean_cell_does_not_invalidate_times_of_one(save_workbook):
    path = save_workbook(Cohort=[["time", "died"], [True, 1], [1, 1]])
    for data in path, create_event_columns([True, 1]):
        assert format_outcomes(read(data, skip_invalid=True)) == "1"


def test_equal_instants_keep_their_own_calendar_dates():
    instant = datetime(2021, 3, 10, 23, 30, tzinfo=UTC)
    ends = [instant, instant.astimezone(timezone(timedelta(hours=2)))]
    assert (
        format_outcomes(
            read({"start": ["2021-03-01"] * 2, "end": ends, "died": [1, 1]}, **DATE_OPTIONS)
        )
        == "9 10"
    )
