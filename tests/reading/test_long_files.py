"""The pandas fast path for long text files must equal the row-by-row reader."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from privsurv._errors import InputError
from privsurv._sources import csv_fast_path, delimited
from tests.reading.support import AGE, SEX, format_outcomes, read

HEADER = "id,time,died,age,sex,note"
ROWS = [f"P{n},{n % 37},{n % 2},{40 + n / 8},{'FM'[n % 3 % 2]},ok" for n in range(60)]
IRREGULAR_ROWS = [
    *(
        "",
        ",,,,,",
        " ",
        HEADER,
        "# checked",
        "#P99,1,1,50,F,ok",
        "Total,90,30,,,",
        ",days,,years,,",
    ),
    *(
        "Q1,1,1,50,F",
        "Q1,1,1,50,F,a,b",
        'Q1,1,1,50,F,"a,b"',
        'Q1,1,1,50,F,"a\nb"',
        'Q1,1,1,50,F,5"',
    ),
    *(
        '"Q1","1","1","50","F",""',
        "Q1,1,1,50,F,a\rb",
        " 017 , 1, 1, 50, f,",
        "É1,1,,NA,,",
        "Q\0,1,1,5,F,",
    ),
    *(
        "Q1,1,1,unknown,F,",
        "Q1,1_0,1,50,F,",
        "Q1,True,1,inf,F,",
        "Q1,3 days,1,1.234,F,",
        ",1,1,50,F,",
    ),
    *(f"{'Q' * 30},1,1,50,F,", "P1,1,1,50,F,", "Q1,-1,1,1e2,X,"),
    *(',"a,"', '"Q1,a",1,1,50,F', 'Q1,1,1,50,F,5",6"', 'Q1,1,1,50,F,"a,""b"",c"', "Q1,1,1,50,F,a,"),
]


def read_with_threshold(path, fast_path_min_lines):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_FAST_PATH_MIN_LINES", fast_path_min_lines)
        patch.setattr(csv_fast_path, "_END_LINE_COUNT", 15)
        patch.setattr(csv_fast_path, "_BLOCK_BYTES", 60)
        try:
            cohort = read(path, AGE, SEX, id="id", skip_invalid=True)
        except InputError as error:
            return str(error)
    covariates = str([values.tolist() for values in cohort.covariates.values()])
    return cohort.ids, format_outcomes(cohort), covariates, cohort.read_report


@settings(max_examples=100, derandomize=True)
@given(
    st.lists(
        st.tuples(st.sampled_from([0, 5, 30, 31, 55, 70]), st.sampled_from(IRREGULAR_ROWS)),
        max_size=2,
    ),
    st.sampled_from(",;"),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)
def test_fast_path_equals_row_reader(
    save_file, irregular_rows, separator, line_end, has_final_terminator
):
    rows = list(ROWS)
    for index, row in irregular_rows:
        rows.insert(index, row)
    text = line_end.join([HEADER, *rows, *[""] * has_final_terminator]).replace(",", separator)
    assert read_with_threshold(save_file(text), 0) == read_with_threshold(save_file(text), 1000)


def test_fast_path_handles_titles_totals_quotes_and_irregular_rows(save_file, monkeypatch):
    rows = ['"' + row.replace(",", '","') + '"' for row in ROWS]
    rows[30:30] = ["", "# checked", "Q1,1,1", 'Q2,1,1,50,F,"lung, left"']
    path = save_file(
        "\r\n".join(["\ufeffCohort", "", HEADER, ",days,,,,", *rows, "", "Total,90,30,,,", ""])
    )
    expected = read_with_threshold(path, 1000)
    monkeypatch.delattr(delimited, "read_grid")
    assert read_with_threshold(path, 0) == expected
    assert len(expected[0]) == 61
