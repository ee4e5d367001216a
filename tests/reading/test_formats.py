import subprocess
import sys
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest

from tests.reading.support import (
    AGE,
    DATE_OPTIONS,
    SEX,
    create_event_columns,
    format_notes,
    format_outcomes,
    get_error_message,
    read,
)

COLUMNS = {
    "id": ["a1", "a2", "a3"],
    "time": [0.0, 2.0, 3.0],
    "start": [date(2020, 2, 28)] * 3,
    "end": [date(2020, 2, 28), date(2020, 3, 1), date(2020, 3, 2)],
    "died": [1, 0, 1],
    "age": [61.5, None, 0.0],
    "sex": ["M", "F", None],
}
SHEET = [["time", "died"], [5, 1], [7, 0]]
WRITERS = {
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, engine="openpyxl"),
    "parquet": pd.DataFrame.to_parquet,
    "xpt": pyreadstat.write_xport,
    "sas7bdat": pyreadstat.write_sas7bdat,
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
}


def assert_reads_expected_cohort(data):
    for time in ({}, DATE_OPTIONS):
        cohort = read(data, AGE, SEX, id="id", **time)
        assert (format_outcomes(cohort), cohort.ids) == ("0 2+ 3", ["a1", "a2", "a3"])
        np.testing.assert_array_equal(cohort.covariates["age"], [61.5, np.nan, 0])
        np.testing.assert_array_equal(cohort.covariates["sex"], [1, 0, np.nan])


@pytest.mark.parametrize("suffix", WRITERS)
def test_format_is_detected_by_content(tmp_path, suffix):
    path = tmp_path / f"export.{suffix}"
    WRITERS[suffix](pd.DataFrame(COLUMNS), path)
    assert_reads_expected_cohort(path.rename(tmp_path / "export.csv"))


@pytest.mark.parametrize("suffix", WRITERS)
def test_truncated_file_is_rejected(tmp_path, suffix):
    path = tmp_path / f"export.{suffix}"
    WRITERS[suffix](pd.DataFrame(create_event_columns(list(range(1000)))), path)
    path.write_bytes(path.read_bytes()[:-1003])
    assert "damaged" in get_error_message(path)


@pytest.mark.parametrize(
    "make",
    [
        dict,
        pl.DataFrame,
        pl.LazyFrame,
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pd.DataFrame(columns).convert_dtypes(dtype_backend="pyarrow"),
        lambda columns: pd.DataFrame(columns).set_index("id"),
        lambda columns: pd.DataFrame(columns).astype({"sex": "category", "end": "M8[ns]"}),
        lambda columns: {name: np.array(values) for name, values in columns.items()},
        lambda columns: columns | {"end": list(np.array(columns["end"], "M8[ns]"))},
        lambda columns: columns | {"age": [Decimal("61.500"), pd.NA, np.float64(0)]},
    ],
)
def test_in_memory_sources_are_read(make):
    assert_reads_expected_cohort(make(COLUMNS))


def test_float32_time_is_not_rounded_up(tmp_path):
    frame = pd.DataFrame(create_event_columns(np.array([0.1, 2.7], np.float32)))
    frame.to_stata(tmp_path / "export.dta")
    as_list = create_event_columns(list(frame["time"].to_numpy()))
    for data in (frame, pl.DataFrame(as_list), as_list, tmp_path / "export.dta"):
        assert format_outcomes(read(data, unit="weeks")) == "0.1 2.7"


def test_nullable_long_ids_are_not_converted_to_float(tmp_path):
    data = create_event_columns([1, 2, 3]) | {"id": [2**53, 2**53 + 1, None]}
    pl.DataFrame(data).write_parquet(tmp_path / "export.parquet")
    nullable = pd.DataFrame(data | {"id": pd.array(data["id"], "Int64")})
    for source in (data, nullable, pl.DataFrame(data), tmp_path / "export.parquet"):
        ids = read(source, id="id", skip_invalid=True).ids
        assert ids == ["9007199254740992", "9007199254740993"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ([1, 2], "Cannot read a list"),
        (None, "Cannot read"),
        ({"time": [1, 2], "died": [1]}, "equally long"),
        ({"time": 1, "died": [1]}, "list or an array"),
        ({"time": {1, 2}, "died": [1, 0]}, "list or an array"),
        ({"time": [[1], [2]], "died": [1, 0]}, "not scalars"),
        ({"time": [], "died": []}, "no patients"),
        ({}, "no column"),
        (pd.DataFrame([[1, 1, 2]], columns=["time", "died", "time"]), "more than once"),
    ],
)
def test_non_tabular_data_is_rejected(data, cause):
    assert cause in get_error_message(data)


def test_sheet_with_required_columns_is_selected(save_workbook):
    cohort = read(save_workbook(Empty=[], Notes=[["About this file"]], Cohort=SHEET))
    assert format_outcomes(cohort) == "5 7+"
    assert "'Cohort'" in format_notes(cohort)


def test_two_matching_sheets_require_sheet_option(save_workbook):
    path = save_workbook(Old=SHEET[:2], New=SHEET)
    assert "--sheet" in get_error_message(path)
    assert (
        format_outcomes(read(path, sheet="new")) == format_outcomes(read(path, sheet=2)) == "5 7+"
    )
    assert "'Old', 'New'" in get_error_message(path, sheet="Newer")


def test_row_numbers_match_spreadsheet(save_workbook):
    rows = [[], [], [None, "time", "died", "age"], [None, 5, 1, "#DIV/0!"], [None, 6, 1, "#N/A"]]
    message = get_error_message(save_workbook(Cohort=rows), AGE)
    assert "1 of 2 rows" in message
    assert "row 4 ('#DIV/0!')" in message


def test_workbook_id_over_fifteen_digits_is_invalid(save_workbook):
    rows = [["id", "time", "died"], [41, 1, 1], [1234567890123456, 2, 1], [date(2020, 3, 1), 3, 1]]
    assert read(save_workbook(Cohort=rows), id="id", skip_invalid=True).ids == ["41"]


@pytest.mark.parametrize("times", [[True, 1.0, 2.0], [1.0, True, 2.0]])
def test_boolean_cell_is_not_merged_with_equal_number(save_workbook, times):
    path = save_workbook(Cohort=[["time", "died"], *([time, 1] for time in times)])
    for source in (path, create_event_columns(times)):
        assert format_outcomes(read(source, skip_invalid=True)) == "1 2"


def test_merged_cell_applies_to_each_row(save_workbook):
    rows = [["sex", "Outcome"], [None, "time", "died"], ["M", 1, 1], [None, 2, 1], ["F", 3, 1]]
    path = save_workbook(Cohort=[[None, *row] for row in rows])
    book = openpyxl.load_workbook(path)
    for cells in ("B1:B2", "C1:D1", "B3:B4"):
        book["Cohort"].merge_cells(cells)
    book.save(path)
    assert read(path, SEX).covariates["sex"].tolist() == [1, 1, 0]


def test_outlying_cell_is_rejected(save_workbook):
    path = save_workbook(Cohort=SHEET)
    book = openpyxl.load_workbook(path)
    book["Cohort"]["XFD1048576"] = "x"
    book.save(path)
    assert "stray cells" in get_error_message(path)


def test_transport_file_with_two_members_is_rejected(tmp_path):
    path = tmp_path / "export.xpt"
    pyreadstat.write_xport(pd.DataFrame(create_event_columns([1, 2])), path, file_format_version=5)
    content = path.read_bytes()
    path.write_bytes(content + content[3 * 80 :])  # All but the library's own three records.
    assert "several data sets" in get_error_message(path)


def test_partially_converted_dates_are_rejected(save_workbook):
    ends = [datetime(2021, 2, 3), "25/03/2021"]
    rows = [["start", "end", "died"], *([datetime(2020, 1, 1), end, 1] for end in ends)]
    assert "swapped" in get_error_message(save_workbook(Cohort=rows), **DATE_OPTIONS)


@pytest.fixture(params=["dta", "sav"])
def labelled(request, tmp_path):
    def save(columns, **labels):
        path = tmp_path / "export"
        WRITERS[request.param](pd.DataFrame(columns), path, variable_value_labels=labels)
        return path

    return save


def test_value_label_takes_precedence_over_code(labelled):
    data = {"time": [1, 2], "died": [0, 1], "sex": [1, 2], "age": [999, 50]}
    labels = {"sex": {1: "M", 2: "F"}, "age": {999: "Unknown"}}
    cohort = read(labelled(data, died={0: "Dead", 1: "Alive"}, **labels), AGE, SEX)
    assert format_outcomes(cohort) == "1 2+"
    np.testing.assert_array_equal(cohort.covariates["sex"], [1, 0])
    np.testing.assert_array_equal(cohort.covariates["age"], [np.nan, 50])


def test_unrecognized_status_labels_accept_code_or_label(labelled):
    path = labelled({"time": [1, 2], "died": [0, 1]}, died={0: "Relapsed", 1: "Well"})
    assert "0 = Relapsed" in get_error_message(path)
    for value in (0, "relapsed", "0 = Relapsed"):
        assert format_outcomes(read(path, event_value=value)) == "1 2+"


def test_labels_that_conflict_with_codes_are_rejected(labelled):
    shifted = {1: "0", 2: "1"}
    path = labelled({"time": [1, 2], "died": [1, 2], "ecog": [1, 2]}, died=shifted, ecog=shifted)
    assert "--event-value" in get_error_message(path)
    assert "label of another" in get_error_message(path, event_value=1)
    ecog = {"name": "ecog", "levels": ["0", "1", "2"]}
    assert "value label" in get_error_message(path, ecog, event_value=2)


def test_fully_labelled_scale_is_read_by_code(labelled):
    path = labelled(create_event_columns([1, 2]) | {"pain": [0, 1]}, pain={0: "None", 1: "Mild"})
    assert read(path, {"name": "pain"}).covariates["pain"].tolist() == [0, 1]


def test_labelled_code_is_not_a_numeric_value(labelled):
    data = {"time": [1, 888, 3], "died": [1, 1, 1], "age": [50, 60, 99]}
    path = labelled(data, time={888: "Emigrated"}, age={99: "Refused"})
    assert "--missing-value age Refused" in get_error_message(path, AGE, skip_invalid=True)
    cohort = read(path, AGE, missing_value={"age": "Refused"}, skip_invalid=True)
    assert format_outcomes(cohort) == "1 3"


@pytest.mark.parametrize(
    ("suffix", "library"), [("parquet", "pyarrow.parquet"), ("sav", "pyreadstat")]
)
def test_missing_extra_error_gives_install_command(tmp_path, monkeypatch, suffix, library):
    WRITERS[suffix](pd.DataFrame(COLUMNS), tmp_path / "export")
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, "privsurv._sources.statistical", raising=False)
    assert 'pip install ".[formats]"' in get_error_message(tmp_path / "export")


def test_text_reader_needs_no_other_reader_library(save_file):
    script = """
import sys
sys.modules.update(dict.fromkeys(["pandas", "polars", "pyarrow", "pyreadstat", "python_calamine"]))
from privsurv._cohort import read_cohort
from privsurv_shared.study import StudyDefinition
study = StudyDefinition(name="lung", alpha=1, time_unit="days")
print(len(read_cohort(sys.argv[1], study, {"time": "time", "event": "died"})))
"""
    command = [sys.executable, "-c", script, save_file("time,died\n1,1\n2,0\n")]
    assert subprocess.check_output(command, text=True).strip() == "2"
