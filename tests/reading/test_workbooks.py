"""Hidden rows, number formats, merges, formulas and epochs in each workbook format."""

import zipfile

import openpyxl
import pytest

from tests.reading.support import (
    DATA_DIRECTORY,
    DATE_OPTIONS,
    SEX,
    format_outcomes,
    get_error_message,
    read,
)

# Four patients. Row 4 is hidden, `fu` has the format 0.0 "months", and `sex` merges rows 2 and 3.
for_each_format = pytest.mark.parametrize(
    "path",
    [DATA_DIRECTORY / f"features.{suffix}" for suffix in ("xlsx", "xls", "ods")],
    ids=lambda path: path.suffix,
)


def copy_archive(source, destination, part, old, new):
    with zipfile.ZipFile(source) as original, zipfile.ZipFile(destination, "w") as copy:
        assert old in original.read(part)
        for name in original.namelist():
            content = original.read(name)
            copy.writestr(name, content.replace(old, new, 1) if name == part else content)
    return destination


@for_each_format
def test_hidden_rows_require_a_choice(path):
    message = get_error_message(path, skip_invalid=True)
    assert "hides 1 of its 4 rows, as a filter does: row 4" in message
    assert "--hidden-rows exclude" in message
    assert "--hidden-rows include" in message
    assert format_outcomes(read(path, hidden_rows="exclude")) == "5 7+ 11+"
    assert format_outcomes(read(path, hidden_rows="include")) == "5 7+ 9 11+"


def test_hidden_row_above_the_header_is_ignored(save_workbook):
    book = openpyxl.load_workbook(path := save_workbook(A=[["Title"], ["time", "died"], [5, 1]]))
    book["A"].row_dimensions[1].hidden = True
    book.save(path)
    assert format_outcomes(read(path)) == "5"


@for_each_format
def test_unit_in_number_format_is_checked(path):
    options = {"time": "fu", "hidden_rows": "include"}
    assert "The number format of 'fu' says months" in get_error_message(path, **options)
    assert format_outcomes(read(path, unit="months", **options)) == "5 7+ 9 11+"
    assert format_outcomes(read(path, time_unit="months", **options)) == "153 214+ 274 335+"


@pytest.mark.parametrize(
    ("formats", "expected"),
    [
        ([r"0\ \w\e\e\k\s"] * 2, "says weeks"),
        (['#,##0" y";[Red]-#,##0'] * 2, "says years"),
        (['0 "days"', '0 "Monate"'], "show days and months"),
    ],
)
def test_number_format_spellings(save_workbook, formats, expected):
    book = openpyxl.load_workbook(path := save_workbook(A=[["time", "died"], [5, 1], [7, 0]]))
    book["A"]["A2"].number_format, book["A"]["A3"].number_format = formats
    book.save(path)
    assert expected in get_error_message(path)


@for_each_format
def test_merged_cell_applies_to_each_row(path):
    assert read(path, SEX, hidden_rows="include").covariates["sex"].tolist() == [1, 1, 0, 0]


def test_outlying_opendocument_cell_is_rejected_before_loading(tmp_path, monkeypatch):
    stray_rows = (
        b'<table:table-row table:number-rows-repeated="90501"><table:table-cell/></table:table-row>'
        b'<table:table-row><table:table-cell table:number-columns-repeated="1023"/>'
        b'<table:table-cell office:value-type="float" office:value="1"/></table:table-row>'
    )
    first_row = b"<table:table-row "
    source, path = DATA_DIRECTORY / "features.ods", tmp_path / "export.ods"
    copy_archive(source, path, "content.xml", first_row, stray_rows + first_row)
    monkeypatch.delattr("privsurv._sources.workbook.CalamineWorkbook")
    assert "reaches row 90,502 and column 1,024" in get_error_message(path)


def test_uncalculated_xls_formula_is_rejected():
    message = get_error_message(DATA_DIRECTORY / "uncalculated.xls", blank_is_censored=True)
    assert "never calculated, in row 4" in message


def test_day_numbers_use_the_1904_epoch(tmp_path):
    # Day 42,368 is 2019-12-31 in the 1904 system, and 1,462 days earlier in the 1900 system.
    assert format_outcomes(read(DATA_DIRECTORY / "epoch-1904.xls", **DATE_OPTIONS)) == "31"
    source, options = DATA_DIRECTORY / "day-numbers.xlsb", DATE_OPTIONS | {"hidden_rows": "include"}
    assert format_outcomes(read(source, **options)) == "1493"
    properties = b"\x99\x01\x0c\x20", b"\x99\x01\x0c\x21"
    path = copy_archive(source, tmp_path / "export.xlsb", "xl/workbook.bin", *properties)
    assert format_outcomes(read(path, **options)) == "31"


def test_xlsb_filter_requires_confirmation():
    message = get_error_message(DATA_DIRECTORY / "day-numbers.xlsb", **DATE_OPTIONS)
    assert "--hidden-rows include, or save it as .xlsx" in message
