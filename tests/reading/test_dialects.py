"""A cohort round-trips through every CSV dialect, and corruption affects only the corrupt row."""

import csv
import io
from collections import Counter
from datetime import date, timedelta

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from privsurv._errors import InputError
from privsurv._status.reveal import reveal
from tests.reading.support import AGE, DATE_OPTIONS, SEX, read

patients = st.lists(
    st.fixed_dictionaries(
        {
            "start": st.dates(date(1990, 1, 1), date(2015, 1, 1)),
            "days": st.integers(0, 4000),
            "event": st.booleans(),
            "age": st.none() | st.integers(0, 1200).map(lambda tenths: tenths / 10),
            "sex": st.sampled_from([0, 1, None]),
            "remark": st.sampled_from(["", "a, b; c", 'said "no"', "two\nlines", "naïve"]),
        }
    ),
    max_size=8,
)
# These two patients determine the order of day and month, and include both statuses.
ANCHORS = [
    {"start": date(2001, 3, 25), "days": 9, "event": event, "age": 1.5, "sex": 0, "remark": ""}
    for event in (True, False)
]
dialects = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(",;\t|"),
        "line_end": st.sampled_from(["\n", "\r\n", "\r"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "encoding": st.sampled_from([None, "utf-8-sig", "cp1252", "utf-16"]),
        "decimal": st.sampled_from(".,"),
        "date": st.sampled_from(["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d%b%Y", "%Y%m%d"]),
        "statuses": st.sampled_from([("0", "1"), ("alive", "dead"), ("false", "true")]),
        "missing": st.sampled_from(["", "NA", ".", "[Not Available]"]),
        "id": st.sampled_from(["{}", "{:05}", "{}.0"]),
        "case": st.sampled_from([str.lower, str.upper, str.title]),
        "padding": st.sampled_from(["{}", " {} ", "{}\xa0"]),
        "titles": st.sampled_from([[], [["Time, died; id"], []], [["# exported", "2020"]]]),
        "gaps": st.sampled_from([[], [[]], [[""] * 8]]),
        "order": st.permutations(range(8)),
    }
)


def serialize_cohort(cohort, dialect) -> bytes:
    rows = [["id", "start", "end", "time", "died", "age", "sex", "remark"]]
    for number, patient in enumerate(cohort, 1):
        age, sex = patient["age"], patient["sex"]
        rows.append(
            [
                dialect["id"].format(number),
                patient["start"].strftime(dialect["date"]),
                (patient["start"] + timedelta(patient["days"])).strftime(dialect["date"]),
                str(patient["days"]),
                dialect["statuses"][patient["event"]],
                dialect["missing"] if age is None else str(age).replace(".", dialect["decimal"]),
                dialect["missing"] if sex is None else "FM"[sex],
                patient["remark"],
            ]
        )
    lines = list(dialect["titles"])
    for row in rows:
        cells = [dialect["padding"].format(dialect["case"](row[i])) for i in dialect["order"]]
        lines += [cells, *dialect["gaps"]]
    text = io.StringIO(newline="")
    style = {"delimiter": dialect["separator"], "quoting": dialect["quoting"]}
    csv.writer(text, **style).writerows(lines)
    return (
        text.getvalue().replace("\r\n", dialect["line_end"]).encode(dialect["encoding"] or "utf-8")
    )


@settings(max_examples=200)
@given(patients, dialects, st.sampled_from([{}, DATE_OPTIONS]))
def test_cohort_round_trips_in_any_dialect(save_file, other_patients, dialect, time):
    cohort = other_patients + ANCHORS
    path = save_file(serialize_cohort(cohort, dialect))
    actual = read(path, AGE, SEX, id="id", encoding=dialect["encoding"], **time)
    assert actual.ids == [str(number + 1) for number in range(len(cohort))]
    assert actual.time.tolist() == [patient["days"] for patient in cohort]
    assert reveal(actual.status).tolist() == [patient["event"] for patient in cohort]
    for name in ("age", "sex"):
        expected = np.array([patient[name] for patient in cohort], float)
        np.testing.assert_array_equal(actual.covariates[name], expected)


EDIT_CHARACTERS = ',;"\n\r\0#-./:e19 '
edits = st.tuples(st.floats(0, 1), st.integers(0, 9), st.text(EDIT_CHARACTERS, max_size=4))


def apply_edit(content, offset_fraction, length, text):
    start = int(offset_fraction * len(content))
    return content[:start] + text.encode() + content[start + length :]


def test_corrupt_file_is_rejected_or_valid_and_many_are_accepted(save_file):
    results = Counter()

    @settings(max_examples=200, derandomize=True)
    @given(dialects, st.lists(edits, min_size=1, max_size=4), st.sampled_from([{}, DATE_OPTIONS]))
    def check_corrupt_file(dialect, file_edits, time):
        original = content = serialize_cohort(ANCHORS * 3, dialect | {"encoding": None})
        for edit in file_edits:
            content = apply_edit(content, *edit)
        assume(content != original)
        try:
            actual = read(save_file(content), AGE, SEX, id="id", skip_invalid=True, **time)
        except InputError:
            results["rejected"] += 1
            return
        results["accepted"] += 1
        assert (
            len(set(actual.ids))
            == len(actual)
            == actual.read_report.rows - actual.read_report.skipped
        )
        assert (actual.time >= 0).all()
        assert not (actual.covariates["age"] > 120).any()

    check_corrupt_file()
    assert min(results["accepted"], results["rejected"]) >= results.total() / 10


@settings(max_examples=50, derandomize=True)
@given(dialects, st.integers(0, 5), st.sampled_from([{"days": -1}, {"age": 121.0}]))
def test_invalid_row_is_skipped_and_other_rows_are_unchanged(
    save_file, dialect, index, invalid_fields
):
    cohort = [patient | {"days": 10 + i} for i, patient in enumerate(ANCHORS * 3)]
    cohort[index] |= invalid_fields
    path = save_file(serialize_cohort(cohort, dialect))
    actual = read(path, AGE, SEX, id="id", encoding=dialect["encoding"], skip_invalid=True)
    expected_indices = [i for i in range(6) if i != index]
    assert actual.read_report.skipped == 1
    assert actual.ids == [str(i + 1) for i in expected_indices]
    assert actual.time.tolist() == [10 + i for i in expected_indices]
    assert reveal(actual.status).tolist() == [cohort[i]["event"] for i in expected_indices]
    assert actual.covariates["age"].tolist() == [1.5] * 5
