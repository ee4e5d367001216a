from datetime import timedelta

import pandas as pd
import pytest

from tests.reading.support import (
    DATE_OPTIONS,
    create_event_columns,
    format_notes,
    format_outcomes,
    get_error_message,
    read,
)


def create_date_columns(starts, ends):
    return {"start": starts, "end": ends, "died": [1] * len(starts)}


def test_time_zero_is_valid():
    assert format_outcomes(read({"time": [0, "-0", 2, 3], "died": [1, 0, 1, 0]})) == "0 0+ 2 3+"


def test_negative_time_is_reported_and_skippable(save_file):
    path = save_file("time,died\n-2,1\n1,1\n2,1\n3,0\n")
    assert "'time' is negative: row 2 ('-2')" in get_error_message(path)
    cohort = read(path, skip_invalid=True)
    assert format_outcomes(cohort) == "1 2 3+"
    assert (
        cohort.read_report.rows,
        cohort.read_report.skipped,
        cohort.read_report.skipped_events,
    ) == (4, 1, 1)
    assert "row 2 ('-2')" in format_notes(cohort)


@pytest.mark.parametrize(
    "time", ["-Inf", "inf", "nan", "", "1_0", "3+", "2 years", "1.2.3", "(4)", 1e14, 10**400, True]
)
def test_invalid_time_is_reported(time):
    assert "row 2" in get_error_message(create_event_columns([5, time, 6]))


def test_time_unit_is_converted():
    cohort = read(create_event_columns([1, 0.5]), time_unit="years")
    assert format_outcomes(cohort) == "366 183"  # 365.25 and 182.625, rounded up.
    assert cohort.source_time.tolist() == [1, 0.5]
    assert "from years" in format_notes(cohort)


def test_large_rounding_shift_requires_time_unit():
    data = create_event_columns([0.4, 1.3, 2.5, 4.1])
    assert "--time-unit" in get_error_message(data)
    assert format_outcomes(read(data, time_unit="days")) == "1 2 3 5"


def test_small_rounding_shift_is_accepted():
    assert format_outcomes(read(create_event_columns([0.5, 100.5, 200.5]))) == "1 101 201"
    assert format_outcomes(read(create_event_columns([0.1 + 0.2, 0.1]), unit="weeks")) == "0.3 0.1"


def test_sentinel_time_adds_a_note():
    assert "9999" in format_notes(read(create_event_columns([10, 200, 9999])))


def test_duration_with_unit_suffix_or_timedelta():
    assert format_outcomes(read(create_event_columns(["12 days", "1 day", "3d"]))) == "12 1 3"
    spans = [timedelta(days=14), timedelta(hours=84)]
    for data in (create_event_columns(spans), pd.DataFrame(create_event_columns(spans))):
        assert format_outcomes(read(data, unit="weeks")) == "2 0.5"


def test_event_time_column_applies_to_events_only():
    data = {"time": [10, 20, 30, None], "death": [15, None, None, 40], "died": [1, 0, 1, 0]}
    cohort = read(data, event_time="death", skip_invalid=True)
    assert format_outcomes(cohort) == "15 20+"
    assert cohort.read_report.time_columns == ("time", "death")


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("2020-02-03", "2020-03-14"),
        ("2020/2/3", "2020.03.14"),
        ("03.02.2020", "14. 3. 2020"),
        ("2/3/2020", "3/14/2020"),
        ("03FEB2020", "14Mar2020:00:00:00"),
        ("3rd February 2020", "Mar 14, 2020"),
        ("20200203", 20200314),
        (43864, "43904"),
        (43864, "2020-03-14"),
        (21948, 21988),
        ("2020-02-03 23:00", "2020-03-14"),
        ("2/3/2020 12:00 PM", "3/14/2020 11:59 AM"),
        ("3 Febr. 2020 13:05 PM", "14.03.2020 1:05 pm"),
        ("2020-02-03T10:00Z", "2020-03-14T15:30:00+05:30"),
    ],
)
def test_supported_date_formats(start, end):
    # 26 days to the end of a leap February, and 14 more.
    assert format_outcomes(read(create_date_columns([start], [end]), **DATE_OPTIONS)) == "40"


@pytest.mark.parametrize(
    ("start", "end", "date_format", "days"),
    [
        ("01/02/2024", "01/03/2024", "%d/%m/%Y", "29"),
        ("01/02/2024", "01/03/2024", "MM/DD/YYYY", "1"),
        ("01.02.2024", "2024-03-01", "dmy", "29"),
        ("13.01.2024", "01/02/2024", "dmy", "19"),
        ("31/12/99", "13/01/00", "%d/%m/%y", "13"),
        ("31DEC68", "01JAN69", "%d%b%y", "1"),
        ("1/2/2024", "1/3/2024", "%-d/%-m/%Y", "29"),
        (10224, 130224, "%d%m%y", "12"),
        (21948, "2020-03-14", "sas", "40"),
    ],
)
def test_ambiguous_date_requires_date_format(start, end, date_format, days):
    data = create_date_columns([start], [end])
    assert "--date-format" in get_error_message(data, skip_invalid=True, **DATE_OPTIONS)
    assert format_outcomes(read(data, date_format=date_format, **DATE_OPTIONS)) == days


def test_date_order_is_inferred_and_reported():
    cohort = read(
        create_date_columns(["01/02/2024", "13/02/2024"], ["01/03/2024"] * 2), **DATE_OPTIONS
    )
    assert format_outcomes(cohort) == "29 17"
    assert "day first" in format_notes(cohort)


def test_conflicting_date_order_is_not_skippable():
    mixed = create_date_columns(["13/02/2024", "02/13/2024"], ["2025-01-01"] * 2)
    assert "in some rows" in get_error_message(mixed, skip_invalid=True, **DATE_OPTIONS)
    day_first = create_date_columns(["13/02/2024", "01/02/2024"], ["2025-01-01"] * 2)
    assert "are day first" in get_error_message(
        day_first, date_format="mdy", skip_invalid=True, **DATE_OPTIONS
    )


@pytest.mark.parametrize(
    "end", ["2021-02-30", "9999-12-31", "2021", "2021-03", "20219999", "2019-12-31", "soon", None]
)
def test_invalid_date_is_reported(end):
    assert "row 2" in get_error_message(
        create_date_columns(["2020-01-01"] * 2, ["2020-01-05", end]), **DATE_OPTIONS
    )


def test_dates_in_time_column_are_rejected():
    assert "--start" in get_error_message(create_event_columns(["2020-01-01", "2020-02-01"]))
