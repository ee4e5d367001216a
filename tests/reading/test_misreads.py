"""Exports whose plain reading would be wrong."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from tests.reading.support import (
    AGE,
    DATA_DIRECTORY,
    DATE_OPTIONS,
    SEX,
    create_event_columns,
    format_notes,
    format_outcomes,
    get_error_message,
    read,
)

TABLE_STUDY = {"mechanism": "table", "intervals": [90, 180, 365]}


def test_elapsed_time_cell_does_not_set_the_unit_of_other_cells():
    path = DATA_DIRECTORY / "duration-cell.xlsx"
    cohort = read(path, time="followup_hours", unit="hours")
    assert sorted(cohort.time) == [12, 37, 48, 72, 96]
    assert "says hours" in get_error_message(path, time="followup_hours")


def test_numbers_beside_elapsed_time_cells_require_a_unit():
    data = create_event_columns([48, timedelta(hours=72)])
    assert "mixes elapsed-time cells" in get_error_message(data)
    assert format_outcomes(read(data, time_unit="hours")) == "2 3"


def test_death_on_the_day_of_admission_has_time_zero():
    options = {"start": "admittime", "end": "dischtime", "event_time": "dod"}
    cohort = read(DATA_DIRECTORY / "same-day-death.csv", time=None, event=None, **options)
    assert format_outcomes(cohort) == "0 10 10+ 7+"


@pytest.mark.parametrize("id_column", ["patient_id", None])
def test_row_of_units_is_not_a_patient(id_column):
    options = {"start": "enrol_date", "end": "last_seen_date", "event_time": "death_date"}
    cohort = read(DATA_DIRECTORY / "units-row.csv", AGE, SEX, id=id_column, time=None, **options)
    assert (len(cohort), cohort.read_report.rows) == (14, 14)


@pytest.mark.parametrize("unit", ["mg/dL", "[mmHg]", "10^9/L", "%", "(yrs)"])
def test_unit_spellings_mark_a_header_row(save_file, unit):
    assert format_outcomes(read(save_file(f"time,died,x\n,,{unit}\n5,1,3\n"))) == "5"


def test_first_row_with_only_a_category_is_an_invalid_patient(save_file):
    assert "row 2" in get_error_message(save_file("time,died,sex\n,,M\n5,1,F\n"))


@pytest.mark.parametrize("version", [5, 8])
def test_transport_file_truncated_at_a_record_boundary_is_rejected(tmp_path, version):
    frame = pd.DataFrame(create_event_columns(list(range(1, 1001)))).assign(age=50)
    pyreadstat.write_xport(frame, path := tmp_path / "export.xpt", file_format_version=version)
    assert len(read(path)) == 1000
    path.write_bytes(path.read_bytes()[: -59 * 80])  # Rows have 24 bytes.
    assert "truncated" in get_error_message(path)


def test_assumed_unit_is_reported():
    assert "assumed to be in days" in format_notes(read(create_event_columns([5])))
    assert "assumed" not in format_notes(read(create_event_columns([5]), time_unit="days"))
    assert "assumed" not in format_notes(read({"days": [5], "died": [1]}, time="days"))


def test_times_in_the_first_interval_require_a_unit():
    months = create_event_columns([*range(1, 20), 100])
    assert "95% of the times are in the study's first" in get_error_message(
        months, study=TABLE_STUDY, skip_invalid=True
    )
    assert read(months, study=TABLE_STUDY, time_unit="days").time[0] == 1
    assert read(months, study=TABLE_STUDY, time_unit="months").time[0] == pytest.approx(30.44, 0.02)


def test_widened_floats_fall_on_their_edges():
    study, psa = TABLE_STUDY | {"intervals": [1.2, 12]}, {"name": "psa", "edges": [0, 0.7, 10]}
    cohort = read(
        DATA_DIRECTORY / "widened-float.csv", psa, time="months", unit="months", study=study
    )
    assert (cohort.time.tolist(), cohort.covariates["psa"].tolist()) == ([1.2, 6], [0.7, 3])


@pytest.mark.parametrize("digits", [8, 9, 11, 17])
def test_every_widened_decimal_is_restored(digits):
    decimals = [number / 100 for number in range(-3000, 3000, 7)]
    cells = [f"{float(np.float32(number)):.{digits}g}" for number in decimals]
    cohort = read(create_event_columns([1] * len(cells)) | {"x": cells}, {"name": "x"})
    assert cohort.covariates["x"].tolist() == decimals


def test_other_long_decimals_are_unchanged():
    values = [1.2000001, 1.20000004, 0.6999999, 1 / 3, 16777217.0]
    cohort = read(create_event_columns([1] * 5) | {"x": values}, {"name": "x"})
    assert cohort.covariates["x"].tolist() == values


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Europe/London", "America/New_York"])
@pytest.mark.parametrize("first_day", ["2021-03-05", "2021-10-15"])
def test_local_midnights_in_utc_span_whole_days(zone, first_day):
    start, end = pd.date_range(first_day, periods=2, freq="30D", tz=zone).tz_convert("UTC")
    data = {"start": [start.isoformat()], "end": [end.isoformat()], "died": [1]}
    assert format_outcomes(read(data, **DATE_OPTIONS)) == "30"


def test_arff_file_is_named(save_file):
    text = (
        "% Lung, 2020\n@RELATION lung\n@attribute time numeric\n@attribute died {0,1}\n@data\n5,1"
    )
    assert "ARFF" in get_error_message(save_file(text))


def test_bare_unit_column_is_overridden_by_time_unit():
    data = create_event_columns([5, 7]) | {"age": [60, 70], "unit": ["years"] * 2}
    assert "State the times' unit with --time-unit" in get_error_message(data, AGE)
    assert format_outcomes(read(data, AGE, time_unit="days")) == "5 7"
