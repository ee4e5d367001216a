import numpy as np
import pytest

from tests.reading.support import AGE, SEX, create_event_columns, get_error_message, read

DOSE = {"name": "dose"}


def read_covariate_values(covariate, cells):
    data = create_event_columns([1] * len(cells)) | {covariate["name"]: cells}
    return read(data, covariate).covariates[covariate["name"]].tolist()


def save_dose_file(save_file, separator, cells, time="1"):
    rows = [f'{time}{separator}1{separator}"{cell}"' for cell in cells]
    return save_file("\n".join([separator.join(["time", "died", "dose"]), *rows]))


def test_declared_level_overrides_placeholder():
    pain = {"name": "pain", "levels": ["None", "NA", "Mild"]}
    values = read_covariate_values(pain, ["none", "NA", " MILD", "", "n/a"])
    np.testing.assert_array_equal(values, [0, 1, 2, np.nan, np.nan])


def test_numeric_levels():
    assert read_covariate_values({"name": "ecog", "levels": ["2", "1"]}, [1.0, "2.0", "01"]) == [
        1,
        0,
        1,
    ]
    assert read_covariate_values({"name": "code", "levels": ["1", "01"]}, ["01", "1"]) == [1, 0]


@pytest.mark.parametrize("cell", ["", " NA", "n/a", "NULL", ".", "[Not Available]", ".a", None])
def test_missing_covariate_is_valid(cell):
    cohort = read(create_event_columns([1, 2]) | {"age": [50, cell]}, AGE)
    np.testing.assert_array_equal(cohort.covariates["age"], [50, np.nan])
    assert cohort.read_report.covariate_values == {"age": "50 to 50, median 50; 1 missing"}


def test_all_faults_are_reported_together():
    data = create_event_columns([2] * 5) | {"age": [150, "old", "inf", -1, 9], "sex": [*"FFFMX"]}
    assert get_error_message(data, AGE, SEX).splitlines()[3:6] == [
        "  'age' is outside 0 to 120: rows 1 ('150'), 4 ('-1')",
        "  'age' is not a finite number: rows 2 ('old'), 3 ('inf')",
        "  'sex' is not one of the levels F, M: row 5 ('X')",
    ]


def test_number_is_rounded_to_step():
    assert read_covariate_values(AGE | {"step": 5}, [62.4, 62.5]) == [60, 65]


def test_columns_option_maps_covariate():
    cohort = read(
        create_event_columns([1]) | {"age": [1], "AGE_DX": [60]}, AGE, columns={"Age": "age_dx"}
    )
    assert cohort.covariates["age"].tolist() == [60]
    assert cohort.read_report.covariate_columns == {"age": "AGE_DX"}


@pytest.mark.parametrize(
    ("separator", "cells", "expected"),
    [
        (",", ["1.234", "987"], [1.234, 987]),
        (",", ["1,234", "2.5"], [1234, 2.5]),
        (",", ["1,234", "1,234,567"], [1234, 1234567]),
        (",", ["1,234", "2,5"], [1.234, 2.5]),
        (";", ["1,234", "2,345"], [1.234, 2.345]),
        (";", ["1.234", "1.234,5"], [1234, 1234.5]),
        (";", ["1.234", "0.125"], [1.234, 0.125]),
        (
            "\t",
            ["1\u202f234,5", "1'234.5", "\u22122", "\uff15", "1e3"],
            [1234.5] * 2 + [-2, 5, 1e3],
        ),
    ],
)
def test_decimal_marks_and_thousands_separators(save_file, separator, cells, expected):
    assert (
        read(save_dose_file(save_file, separator, cells), DOSE).covariates["dose"].tolist()
        == expected
    )


@pytest.mark.parametrize(
    ("separator", "cells"),
    [
        (",", ["1,234", "12"]),
        (";", ["1.234", "12"]),
        (";", ["1,234", "987"]),
        ("\t", ["1.234", "987"]),
        (";", ["1,234", "2,5", "3.5"]),
    ],
)
def test_ambiguous_decimal_mark_is_rejected(save_file, separator, cells):
    message = get_error_message(
        save_dose_file(save_file, separator, cells), DOSE, skip_invalid=True
    )
    assert "decimals or thousands" in message
    assert "row 2" in message


def test_decimal_mark_is_inferred_from_other_column(save_file):
    cohort = read(save_dose_file(save_file, ";", ["1.234"], time="100.5"), DOSE)
    assert cohort.covariates["dose"].tolist() == [1.234]
