"""File metadata: units, date formats, epochs, missing codes and cached formula results."""

import re
import zipfile
from datetime import datetime

import openpyxl
import pandas as pd
import pyreadstat
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from tests.reading.support import (
    AGE,
    DATA_DIRECTORY,
    DATE_OPTIONS,
    create_event_columns,
    format_outcomes,
    get_error_message,
    read,
)

SHEET = [["time", "died"], [5, 1], [7, 0]]


def edit_workbook(path, edit):
    book = openpyxl.load_workbook(path)
    edit(book)
    book.save(path)
    return path


def replace_xml(path, pattern, replacement):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, xml in parts.items():
            archive.writestr(name, re.sub(pattern, replacement, xml))
    return path


def test_unit_in_variable_label_is_detected():
    assert "--time-unit months" in get_error_message(DATA_DIRECTORY / "months.dta", time="surv_mm")
    assert "says months" in get_error_message(
        DATA_DIRECTORY / "months.dta", time="surv_mm", time_unit="days"
    )
    # 26.5, 55.5 and 177.5 months of 30.4375 days.
    assert (
        format_outcomes(read(DATA_DIRECTORY / "months.dta", time="surv_mm", time_unit="months"))
        == "807 1690 5403+"
    )


@pytest.mark.parametrize(
    ("text", "time"),
    [
        *(
            (f"{name},died\n12,1\n", name)
            for name in [
                "OS_MONTHS",
                "survmonths",
                "fuMos",
                "OSMO",
                "FUMTHS",
                "surv_mm",
                "Follow-up [m]",
                "Überlebensmonate",
                "Months since day of surgery",
                "Zeit (Monate)",
                "pfs2_months",
                "os (m)",
                "monthsfu",
                "permth_int",
            ]
        ),
        ("time,died\nmonths,\n12,1\n", "time"),
        ("#Survival (Months),Status\ntime,died\n12,1\n", "time"),
        (",Follow-up (months)\ndied,time\n1,12\n", "time"),
        ("AVAL,PARAM,died\n12,Overall Survival (months),1\n", "AVAL"),
        ("AVAL,AVALU,died\n12,MONTHS,1\n", "AVAL"),
        ("fu_time,fu_unit,died\n12,mo,1\n", "fu_time"),
        ("os,Time unit,died\n12,Month(s),1\n", "os"),
        *(
            (f"time,{name},died\n12,months,1\n", "time")
            for name in ["unit_time", "Time (unit)", "os_unit", "time_scale", "Zeiteinheit"]
        ),
    ],
)
def test_integer_times_in_different_unit_are_rejected(save_file, text, time):
    assert "says months" in get_error_message(save_file(text), time=time)
    assert "says months" in get_error_message(save_file(text), time=time, time_unit="years")
    assert format_outcomes(read(save_file(text), time=time, time_unit="months")) == "366"
    assert format_outcomes(read(save_file(text), time=time, unit="months")) == "12"


@pytest.mark.parametrize(
    ("text", "time"),
    [
        *(
            (f"{name},died\n12,1\n", name)
            for name in ["time_5_years", "os5yr", "time_until_year_2010", "five-year time", "t_5_y"]
        ),
        ("time_from_year_of_diagnosis,died\n12,1\n", "time_from_year_of_diagnosis"),
        ("AVAL,PARAM,died\n12,Time to death by Week 24,1\n", "AVAL"),
        ("Results by year\ntime,died\n12,1\n", "time"),
        ("time,unit,died\n12,Day surgery,1\n", "time"),
        ("time,age_unit,unit,died\n12,years,ICU,1\n", "time"),
    ],
)
def test_incidental_unit_words_are_ignored(save_file, text, time):
    assert format_outcomes(read(save_file(text), time=time)) == "12"


@pytest.mark.parametrize(
    ("time", "unit", "days"), [("os_m", "months", "61"), ("fuY", "years", "731")]
)
def test_one_letter_unit_suffix_requires_time_unit(time, unit, days):
    data = {time: [2], "died": [1]}
    assert f"--time-unit {unit} or --time-unit days" in get_error_message(data, time=time)
    assert format_outcomes(read(data, time=time, time_unit=unit)) == days
    assert format_outcomes(read(data, time=time, time_unit="days")) == "2"
    assert format_outcomes(read(data, time=time, unit=unit)) == "2"


def test_unit_column_is_detected_despite_outlier():
    assert "says months" in get_error_message(
        create_event_columns([1, 2, 3]) | {"unit": ["months", "months", "mnoths"]}
    )
    assert (
        format_outcomes(read(create_event_columns([1, 2, 3]) | {"unit": ["M", "M", "B"]}))
        == "1 2 3"
    )


def test_unsupported_unit_is_rejected():
    assert "says minutes" in get_error_message({"minutes": [90], "died": [1]}, time="minutes")
    assert "Convert the times to days" in get_error_message(
        create_event_columns([90]) | {"time_unit": ["SECONDS"]}
    )


def test_units_must_agree_across_columns_and_rows():
    split = {"days": [3, None], "death_years": [None, 1], "died": [0, 1]}
    assert "says years" in get_error_message(
        split, time="days", event_time="death_years", time_unit="days"
    )
    mixed = create_event_columns([1, 2]) | {"units": ["days", "weeks"]}
    assert "days and weeks" in get_error_message(mixed, time_unit="days")
    assert format_outcomes(read(mixed, time_unit="weeks", where={"units": "weeks"})) == "14"


@pytest.mark.parametrize("name", ["datetimes.xpt", "datetimes.dta"])
def test_stored_timestamps_are_read(name):
    assert (
        format_outcomes(read(DATA_DIRECTORY / name, time=None, start="dx", end="exit"))
        == "10 20 30+"
    )


@pytest.mark.parametrize(
    ("file_format", "stored", "number"),
    [
        # 1 March 2021 is day 22,340 since 1960, and day 160,115 since 14 October 1582.
        *(("xport", name, 22_340) for name in ["DATE9.", "WORDDATE18.", "YYMMDDN8.", "EURDFDD10."]),
        *(("xport", name, 22_340 * 86_400) for name in ["DATETIME20.", "E8601DN10.", "DTMONYY7."]),
        *(("dta", name, 22_340) for name in ["%td", "%tdDD/NN/CCYY", "%-td"]),
        ("dta", "%tC", (22_340 * 86_400 + 27) * 1000),
        ("dta", "%tm", 61 * 12 + 2),
        *(("sav", name, 160_115 * 86_400) for name in ["EDATE10", "DATETIME17", "YMDHMS19"]),
    ],
)
def test_display_format_determines_unit_and_epoch(tmp_path, file_format, stored, number):
    frame = pd.DataFrame({"start": [float(number)], "end": ["2021-03-11"], "died": [1]})
    getattr(pyreadstat, f"write_{file_format}")(
        frame, tmp_path / "export", variable_format={"start": stored}
    )
    assert format_outcomes(read(tmp_path / "export", **DATE_OPTIONS)) == "10"


def test_stored_duration_is_in_seconds(tmp_path):
    frame = pd.DataFrame(create_event_columns([3 * 86_400.0]))
    pyreadstat.write_sav(frame, tmp_path / "export", variable_format={"time": "DTIME11"})
    assert format_outcomes(read(tmp_path / "export")) == "3"


@pytest.mark.parametrize("options", [{}, {"date_format": "excel"}])
def test_workbook_with_1904_epoch(tmp_path, options):
    book = openpyxl.Workbook()
    book.epoch = CALENDAR_MAC_1904
    for row in ["start", "end", "died"], [datetime(2021, 3, 1), 44_266 - 1462, 1]:
        book.active.append(row)
    book.save(tmp_path / "export.xlsx")
    assert format_outcomes(read(tmp_path / "export.xlsx", **DATE_OPTIONS, **options)) == "10"


def test_swapped_day_and_month_are_detected_in_date_cells():
    assert "swapped" in get_error_message(
        DATA_DIRECTORY / "swapped.xlsx", skip_invalid=True, **DATE_OPTIONS
    )
    one_column_each = {"start": [datetime(2021, 1, 3)], "end": ["25/03/2021"], "died": [1]}
    assert "swapped" in get_error_message(one_column_each, **DATE_OPTIONS)


@pytest.mark.parametrize(
    ("dates", "unambiguous_date"),
    [
        (["2021-03-01", "2021-04-06", "2021-01-02 00:00:00"], "2021-01-13"),
        (["44256", "44292", "44198"], "44209"),  # The same dates as Excel serial numbers.
    ],
)
def test_swapped_day_and_month_are_detected_in_text(save_file, dates, unambiguous_date):
    text = "start,end,died\n{},25/03/2021,1\n15/01/2021,{},0\n{},14/01/2021,1\n"
    assert "swapped" in get_error_message(save_file(text.format(*dates)), **DATE_OPTIONS)
    assert (
        format_outcomes(read(save_file(text.format(*dates[:2], unambiguous_date)), **DATE_OPTIONS))
        == "24 81+ 1"
    )


@pytest.mark.parametrize("date_format", ["%d/%m/%Y", "DD/MM/YYYY"])
def test_date_format_rejects_short_years_and_serial_numbers(date_format):
    data = {
        "start": ["01/01/2021"] * 4,
        "end": ["01/02/2021", "01/02/21", "44269", "01FEB21"],
        "died": [1] * 4,
    }
    assert "Invalid data in 3 of 4" in get_error_message(
        data, date_format=date_format, **DATE_OPTIONS
    )
    assert (
        format_outcomes(read(data, date_format=date_format, skip_invalid=True, **DATE_OPTIONS))
        == "31"
    )


@pytest.mark.parametrize(
    ("file_format", "code", "declared"),
    [
        ("sav", 9, {"missing_ranges": {"died": [9], "age": [{"lo": 8, "hi": 9}]}}),
        ("dta", "a", {"missing_user_values": {"died": ["a"], "age": ["a"]}}),
    ],
)
def test_declared_missing_code_is_reported(tmp_path, file_format, code, declared):
    path = tmp_path / "export"
    frame = pd.DataFrame({"time": [1, 2, 3], "died": [1, 0, code], "age": [code, 50, 60]})
    labels = {"died": {code: "Lost"}}
    getattr(pyreadstat, f"write_{file_format}")(
        frame, path, variable_value_labels=labels, **declared
    )
    assert f"{code} = Lost" in get_error_message(path, blank_is_censored=True)
    for value in "lost", 9 if file_format == "sav" else ".a":
        cohort = read(path, AGE, event_value=1, censored_value=[0, value])
        assert format_outcomes(cohort) == "1 2+ 3+"
        assert cohort.read_report.covariate_values["age"] == "50 to 60, median 55; 1 missing"


@pytest.mark.parametrize("version", [5, 8])
def test_xport_special_missing_value_is_not_blank(tmp_path, version):
    path, columns = tmp_path / "export", {"note": [*"UVW"], "time": [1, 2, 3]}
    frame = pd.DataFrame(columns | {"died": [1, None, 255], "age": [255, 50, None]})
    pyreadstat.write_xport(frame, path, file_format_version=version)
    # 255 is 42 FF in IBM's floats, and .U is the letter and then zeros.
    path.write_bytes(path.read_bytes().replace(b"\x42\xff" + bytes(6), b"U" + bytes(7)))
    assert "row 3 ('.U = missing')" in get_error_message(path, blank_is_censored=True)
    cohort = read(path, AGE, censored_value=["", ".U"])
    assert format_outcomes(cohort) == "1 2+ 3+"
    assert cohort.read_report.covariate_values["age"] == "50 to 50, median 50; 2 missing"


@pytest.mark.parametrize("encoding", ["latin-1", "L1", "cp1252"])
def test_stata_accepts_python_encoding_aliases(tmp_path, encoding):
    pd.DataFrame(create_event_columns([1]) | {"id": ["É1"]}).to_stata(
        tmp_path / "export", version=114
    )
    assert read(tmp_path / "export", id="id", encoding=encoding).ids == ["é1"]


@pytest.mark.parametrize("stored", ["<v/>", "<v></v>", "", "<v>0</v>"])
def test_uncalculated_formulas_are_rejected(save_workbook, stored):
    path = save_workbook(Cohort=[[None, *row] for row in [*SHEET, [9, '=IF(1,1,"")']]])
    replace_xml(path, r"</f><v ?/>|</f><v></v>", f"</f>{stored}")
    assert "never calculated, in row 4" in get_error_message(path, blank_is_censored=True)


def test_cached_formulas_and_formulas_outside_table_are_accepted(save_workbook):
    rows = [
        ["id", "time", "died", "note"],
        [1, 5, "=1", "=NOW()"],
        [2, 7, '=""'],
        ["Total", "=SUM(B2:B3)"],
    ]
    path = replace_xml(
        save_workbook(Cohort=rows), r"<f>1</f><v ?/>|<f>1</f><v></v>", "<f>1</f><v>1</v>"
    )
    replace_xml(path, '<c r="C3"', '<c r="C3" t="str"')
    assert format_outcomes(read(path, blank_is_censored=True)) == "5 7+"


@pytest.mark.parametrize("result", ["", "<text:p/>"])
def test_opendocument_formula_requires_cached_result(tmp_path, result):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    gap = '<table:table-cell table:number-columns-repeated="2"/>'
    formula = f'<table:table-cell table:formula="of:=A1">{result}</table:table-cell>'
    rows = [*("".join(map(cell.format, row)) for row in SHEET[:2]), cell.format(7) + formula]
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("table", "office", "text")
    )
    body = "".join(f"<table:table-row>{gap}{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(path := tmp_path / "export.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr(
            "content.xml", f'<table:table {namespaces} table:name="A">{body}</table:table>'
        )
    if result:
        assert format_outcomes(read(path, blank_is_censored=True)) == "5 7+"
    else:
        assert "never calculated, in row 3" in get_error_message(path, blank_is_censored=True)


def test_hidden_sheet_requires_sheet_option(save_workbook):
    path = edit_workbook(
        save_workbook(Notes=[["About"]], Old=SHEET),
        lambda book: setattr(book["Old"], "sheet_state", "hidden"),
    )
    assert "--sheet Old" in get_error_message(path)
    assert format_outcomes(read(path, sheet="Old")) == "5 7+"


def test_outlying_cell_is_rejected_before_loading(save_workbook, monkeypatch):
    path = edit_workbook(
        save_workbook(Cohort=SHEET), lambda book: book["Cohort"].cell(1_048_576, 94, " ")
    )
    monkeypatch.delattr("privsurv._sources.workbook._load_sheet")
    assert "reaches row 1,048,576 and column 94" in get_error_message(path)


def test_outlying_cell_with_only_style_is_accepted(save_workbook):
    def apply_style(book):
        book["Cohort"]["CP1048576"].number_format = "0.00"

    assert format_outcomes(read(edit_workbook(save_workbook(Cohort=SHEET), apply_style))) == "5 7+"
