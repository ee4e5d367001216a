import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from privsurv._cohort.ids import normalize_ids
from tests.reading.support import (
    AGE,
    create_event_columns,
    format_notes,
    format_outcomes,
    get_error_message,
    read,
)

# Ledgers hold hashes of these forms. A change would release known patients again.
CELLS_BY_CANONICAL_ID = {
    "17": [17, 17.0, " 17", "017", "17.0", "17,00", "+17", "'017", '="017"', "1.7E+01", "\uff117"],
    "0": [0, "000"],
    "100000": ["1e+05", "100,000", "100 000"],
    "9007199254740993": ["9007199254740993", 2**53 + 1],
    "ab-017": ["AB-017", "ab\u2011017 ", "\u200bAb-017", b"AB-017"],
    "01-701-1015": ["01-701-1015"],
    "1.10": ["1.10"],
    "12e3": ["12E3"],
    "é 1": ["É  1", "E\u0301\xa01"],
}


@pytest.mark.parametrize(
    ("id_", "cell"), [(k, cell) for k in CELLS_BY_CANONICAL_ID for cell in CELLS_BY_CANONICAL_ID[k]]
)
def test_canonical_id_is_stable(id_, cell):
    assert read(create_event_columns([1]) | {"id": [cell]}, id="id").ids == [id_]


@pytest.mark.parametrize(
    "cell",
    ["1.23457E+15", "1,23457E+11", "1E+15", 2.0**53, "9007199254740992.0", 1.5, "17.000", "#REF!"],
)
def test_corrupted_id_is_invalid(cell):
    message = get_error_message(create_event_columns([1, 2]) | {"id": [5, cell]}, id="id")
    assert "export ids as text): row 2\n" in message


def test_float32_id_above_exact_range_is_invalid():
    assert "row 2" in get_error_message(
        create_event_columns([1, 2]) | {"id": np.float32([5, 20_000_001])}, id="id"
    )


def test_missing_ids_are_invalid_and_not_grouped():
    assert "'id' is missing: rows 1, 3" in get_error_message(
        create_event_columns([1] * 3) | {"id": ["", 4, "NA"]}, id="id"
    )


def test_id_matches_across_workbook_and_csv(save_workbook, save_file):
    first = read(save_workbook(Cohort=[["id", "time", "died"], [41, 5, 0]]), id="id")
    later = read(save_file("id,time,died\n041,9,1\n"), id="id")
    assert first.ids == later.ids == ["41"]


@settings(max_examples=300)
@given(
    st.lists(
        st.text("001Eenaif-_ \n\x01\u0301", max_size=5) | st.integers(), min_size=1, max_size=4
    )
)
def test_id_normalization_is_independent_of_other_cells(cells):
    assert normalize_ids(cells) == [id_ for cell in cells for id_ in normalize_ids([cell])]


@pytest.mark.parametrize("time", [3, -3])
def test_duplicate_id_is_not_skippable(save_file, time):
    path = save_file(f"id,time,died\n0777,1,1\n5,2,0\n777.0,{time},1\n")
    message = get_error_message(path, id="id", skip_invalid=True)
    assert "rows 2, 4" in message
    assert "--repeats longest" in message
    assert "777" not in message


def test_repeats_keeps_longest_row_and_event_wins_tie():
    data = {
        "id": [*"aabbccdd"],
        "time": [5, 9, 7, 7, 8, 2, 4, None],
        "died": [0, 1, 0, 1, 0, 1, 0, 0],
        "age": [1, 2, 3, 4, 5, 6, 7, 8],
    }
    cohort = read(data, AGE, id="id", repeats="longest")
    assert (cohort.ids, format_outcomes(cohort)) == ([*"abcd"], "9 7 8+ 4+")
    assert cohort.covariates["age"].tolist() == [2, 3, 5, 7]
    assert (cohort.read_report.rows, cohort.read_report.skipped, cohort.read_report.merged) == (
        8,
        0,
        4,
    )
    assert "For 1 patient the row kept is censored" in format_notes(cohort)
