import pytest

from privsurv._status.reveal import reveal
from tests.reading.support import DATE_OPTIONS, format_outcomes, get_error_message, read

CAUSES = {"study": {"causes": ["relapse", "death"]}, "event": "outcome"}
CODES = {"cause": {"Death": [2, 3], "relapse": 1}, "censored_value": 0}
LATE = {"study": {"late_entry": True}, "entry": "entry"}


def create_outcome_columns(values):
    return {"time": [5] * len(values), "outcome": values}


def create_entry_columns(entries, times):
    return {"entry": entries, "time": times, "died": [1] * len(times)}


def test_cause_codes_follow_study_order():
    cohort = read(create_outcome_columns([3, 0, 1, 2]), **CAUSES, **CODES)
    assert reveal(cohort.status).tolist() == [2, 0, 1, 2]
    assert cohort.read_report.coding == "outcome: 1 is relapse, 2 or 3 is death, 0 is censored"


@pytest.mark.parametrize("later", [0, 1])
def test_row_after_cause_is_a_conflict(later):
    visits = {"id": [1, 1], "time": [5, 9], "outcome": [1, later]}
    assert "in conflict" in get_error_message(visits, id="id", repeats="longest", **CAUSES, **CODES)


def test_unmapped_cause_code_is_not_skippable():
    assert "No meaning is given for 4" in get_error_message(
        create_outcome_columns([1, 0, 4]), skip_invalid=True, **CAUSES, **CODES
    )
    assert "No meaning is given for 0" in get_error_message(
        create_outcome_columns([1, 0, 2]), cause=CODES["cause"], **CAUSES
    )
    assert "'outcome' is missing: row 3" in get_error_message(
        create_outcome_columns([1, 0, None]), **CAUSES, **CODES
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (CAUSES, "--cause relapse=CODE --cause death=CODE"),
        (CAUSES | {"event_value": 1}, "The study has causes"),
        (CAUSES | {"event": None, "event_time": "outcome"}, "The study has causes"),
        (CAUSES | {"cause": {"other": 1}}, "causes are: relapse, death"),
        (CAUSES | {"cause": {"relapse": 1, "death": "1.0"}, "censored_value": 0}, "two meanings"),
        (CODES | {"event": "outcome"}, "has no causes"),
        ({"event": "outcome", "entry": "entry"}, "has no late entry"),
        (LATE | {"event": "outcome", "entry": None}, "has late entry"),
    ],
)
def test_options_must_match_study(options, cause):
    assert cause in get_error_message(create_outcome_columns([1, 0]), **options)


def test_two_causes_are_a_conflict():
    data = {"id": [1, 1, 2], "time": [5, 9, 4], "outcome": [1, 2, 0]}
    assert "conflict" in get_error_message(data, id="id", repeats="longest", **CAUSES, **CODES)


def test_entry_rounds_down_and_time_rounds_up():
    cohort = read(
        create_entry_columns([0, 0.5, 1, 1.01], [0, 1, 2, 1.02]), time_unit="weeks", **LATE
    )
    assert (cohort.entry.tolist(), format_outcomes(cohort)) == ([0, 3, 7, 7], "0 7 14 8")
    assert read(create_entry_columns([1], [2])).entry is None


@pytest.mark.parametrize(
    ("entry", "time"), [(5, 5), (6, 5), (0.5, 0.3), (-1, 5), (None, 5), ("x", 5)]
)
def test_invalid_entry_is_reported(entry, time):
    assert "row 2" in get_error_message(create_entry_columns([0, entry], [9, time]), **LATE)


@pytest.mark.parametrize(
    ("start", "entry", "end"),
    [
        ("2021-03-01", "2021-03-04", "2021-03-14"),
        ("01/03/2021", "04/03/2021", "14/03/2021"),
        ("2021-03-01", "3", "2021-03-14"),
        (44256, 44259, 44269),
        (20210301, 20210304, 20210314),
        ("2021-03-01", 20210304, "2021-03-14"),
        (44256, 3, 44269),
    ],
)
def test_entry_with_start_is_date_or_duration(start, entry, end):
    cohort = read(
        {"start": [start], "entry": [entry], "end": [end], "died": [1]}, **DATE_OPTIONS, **LATE
    )
    assert (cohort.entry.tolist(), format_outcomes(cohort)) == ([3], "13")


def test_entry_requires_start_for_dates_and_matching_unit():
    assert "--start" in get_error_message(create_entry_columns(["2021-03-04"], [9]), **LATE)
    data = create_entry_columns([1], [400]) | {"entry_years": [1]}
    assert "says years" in get_error_message(data, **LATE | {"entry": "entry_years"})


def test_entry_merges_from_baseline_row():
    data = {"id": [1, 1], "entry": [4, None], "time": [4, 9], "died": [0, 1]}
    cohort = read(data, id="id", repeats="longest", **LATE)
    assert (cohort.entry.tolist(), format_outcomes(cohort)) == ([4], "9")
    assert "conflict" in get_error_message(
        data | {"entry": [2, 4]}, id="id", repeats="longest", **LATE
    )
