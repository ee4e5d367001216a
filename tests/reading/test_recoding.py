"""Mapping of a file's values to the study's levels and ranges."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from privsurv._errors import InputError
from privsurv._options import format_option, use_command_option_names
from tests.reading.support import (
    AGE,
    DATA_DIRECTORY,
    SEX,
    create_event_columns,
    format_outcomes,
    get_error_message,
    parse_suggested_options,
    read,
)


def create_columns(name, cells):
    return create_event_columns(list(range(1, len(cells) + 1))) | {name: cells}


def test_error_suggests_recode_options():
    message = get_error_message(DATA_DIRECTORY / "levels.csv", AGE, SEX, time="days")
    assert "--recode sex Female F --recode sex Male M" in message
    cohort = read(
        DATA_DIRECTORY / "levels.csv",
        SEX,
        time="days",
        recode={"SEX": {"female": "f", "Male": "M"}},
    )
    assert cohort.covariates["sex"].tolist() == [0, 1]


def test_number_with_text_is_recoded():
    message = get_error_message(DATA_DIRECTORY / "ages.csv", AGE, id="id", time="days")
    assert parse_suggested_options(message)[:8] == [
        "--recode",
        "age",
        "67 years",
        "67",
        "--recode",
        "age",
        "90+ years",
        "90",
    ]
    recode = {"age": {"67 years": "67", "90+ years": 90, "> 89": 90}}
    assert read(DATA_DIRECTORY / "ages.csv", AGE, time="days", recode=recode).covariates[
        "age"
    ].tolist() == [
        67,
        90,
        90,
        58,
    ]


@pytest.mark.parametrize(
    ("covariate", "cells", "expected"),
    [
        (SEX, [1, 2, 1], ["LEVEL", "LEVEL"]),
        (SEX, ["Mujer", "Hombre"], ["LEVEL", "LEVEL"]),
        (SEX, ["Female", "Male", "Other"] * 2, ["F", "M", "LEVEL"]),
        ({"name": "sex", "levels": ["Female", "Male"]}, ["M", "F"], ["Male", "Female"]),
        (
            {"name": "stage", "levels": ["I", "II"]},
            ["Stage II", "Stage I", "IV"] * 2,
            ["II", "I", "LEVEL"],
        ),
        (
            {"name": "er", "levels": ["pos", "neg"]},
            ["positive", "negative", "not pos"] * 2,
            ["pos", "neg", "LEVEL"],
        ),
        (AGE, ["8 months", "9 years"], ["NUMBER", "NUMBER"]),
        (AGE, ["60-69", "1 year", "9 years"], ["NUMBER", "1", "9"]),
    ],
)
def test_only_unambiguous_recoding_is_suggested(covariate, cells, expected):
    assert (
        parse_suggested_options(
            get_error_message(create_columns(covariate["name"], cells), covariate)
        )[3::4]
        == expected
    )


def test_missing_code_is_suggested_and_applied():
    data = create_columns("age", [50, 999, -99, 60])
    assert "--missing-value age 999 --missing-value age -99" in get_error_message(data, AGE)
    assert parse_suggested_options(
        get_error_message(create_columns("age", [5, "#DIV/0!"]), AGE)
    ) == [
        "--missing-value",
        "age",
        "#DIV/0!",
    ]
    for source in data, pd.DataFrame(data, dtype=float):
        cohort = read(source, AGE, missing_value={"age": ["999.0", -99, "refused"]})
        np.testing.assert_array_equal(cohort.covariates["age"], [50, np.nan, np.nan, 60])


def test_missing_time_or_status_is_invalid():
    data = {"time": [1, 9999, 3, 4], "died": [1, 1, 9, None]}
    options = {"missing_value": {"time": 9999, "died": 9}, "blank_is_censored": True}
    assert format_outcomes(read(data, skip_invalid=True, **options)) == "1 4+"


def test_recode_swaps_levels():
    arm = {"name": "arm", "levels": ["1", "2"]}
    cohort = read(create_columns("arm", [1, 2]), arm, recode={"arm": {1: 2, 2: 1}})
    assert cohort.covariates["arm"].tolist() == [1, 0]


@pytest.mark.parametrize("recode", [{1: "M", 2: "F"}, {"Homme": "M", "femme": "F"}])
def test_recode_matches_code_or_label(tmp_path, recode):
    frame, labels = pd.DataFrame(create_columns("sex", [1, 2])), {"sex": {1: "Homme", 2: "Femme"}}
    pyreadstat.write_sav(frame, tmp_path / "export", variable_value_labels=labels)
    assert read(tmp_path / "export", SEX, recode={"sex": recode}).covariates["sex"].tolist() == [
        1,
        0,
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"recode": {"sex": {"Female": "W"}}}, "one of the levels F, M"),
        ({"recode": {"age": {"old": 130}}}, "a number from 0 to 120"),
        ({"recode": {"age": {"old": "many"}}}, "a number from 0 to 120"),
        ({"recode": {"gender": {"Female": "F"}}}, "covariates are: age, sex"),
        ({"missing_value": {"weight": 999}}, "columns in use"),
    ],
)
def test_invalid_recode_is_rejected(options, cause):
    assert cause in get_error_message(
        create_columns("sex", ["F"]) | {"age": [5]}, AGE, SEX, **options
    )


def test_covariate_summary():
    data = create_columns("age", [27455, None, 20001, 30000]) | {"sex": [*"FMFF"]}
    assert read(data, {"name": "age"}, SEX).read_report.covariate_values == {
        "age": "20001 to 30000, median 27455; 1 missing",
        "sex": "F 3, M 1; none missing",
    }


def test_table_study_requires_missing_level():
    table, age = {"mechanism": "table", "intervals": [1, 2]}, {"name": "age", "edges": [18, 60, 90]}
    data = create_columns("age", [18, None, 90, 91])
    message = get_error_message(data, age, study=table)
    assert "'age' is outside 18 to 90: row 4" in message
    assert "no level for missing values: row 2" in message
    cohort = read(data, age | {"missing": True}, study=table, skip_invalid=True)
    np.testing.assert_array_equal(cohort.covariates["age"], [18, np.nan, 90])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Female", "Female"),
        ("-99", "-99"),
        ("> 89", '"> 89"'),
        ("a,b", '"a,b"'),
        ("Crohn's (ileal) & more", '"Crohn\'s (ileal) & more"'),
        ("$(date)", "'$(date)'"),
    ],
)
def test_suggested_value_is_shell_quoted(text, expected):
    with use_command_option_names():
        assert format_option("missing_value", {"age": text}) == f"--missing-value age {expected}"


def test_sdk_error_suggests_keywords(server):
    trial = server.create_study([SEX], min_release=1)
    with pytest.raises(InputError, match=r"recode=\{'sex': \{'Female': 'F', 'Male': 'M'"):
        trial.site.submit(DATA_DIRECTORY / "levels.csv", time="days", event="died", dry_run=True)


def test_level_codes_are_listed_despite_matching_ids():
    data = create_event_columns([5, 6]) | {"id": [1, 2], "sex": [1, 2]}
    assert "--recode sex 1 LEVEL --recode sex 2 LEVEL" in get_error_message(data, SEX, id="id")
