import numpy as np
import pytest

from tests.reading.support import format_notes, format_outcomes, get_error_message, read


def create_status_columns(values, name="status"):
    return {"time": list(range(1, len(values) + 1)), name: values}


def test_one_two_coding_requires_event_value():
    data = create_status_columns([2, 1, 2, 1])
    message = get_error_message(data, event="status")
    assert "1 (2 rows), 2 (2 rows)" in message
    assert "--event-value" in message
    cohort = read(data, event="status", event_value="2")
    assert format_outcomes(cohort) == "1 2+ 3 4+"
    assert cohort.read_report.coding == "status: 2 is an event, 1 is censored"


def test_three_values_require_censored_value():
    data = create_status_columns([0, 1, 2, 0], "CNSR")
    assert "--event-value" in get_error_message(data, event="CNSR")
    assert "--censored-value" in get_error_message(data, event="CNSR", event_value=0)
    assert (
        format_outcomes(read(data, event="CNSR", event_value=0, censored_value=[1, 2]))
        == "1 2+ 3+ 4"
    )


@pytest.mark.parametrize(
    "name",
    "status cnsr alive event_free vital_status no_event notDead death_censored !died".split(),  # noqa: SIM905
)
def test_ambiguous_column_name_requires_event_value(name):
    assert "--event-value" in get_error_message(create_status_columns([1, 0], name), event=name)
    assert (
        format_outcomes(read(create_status_columns([1, 0], name), event=name, event_value=0))
        == "1+ 2"
    )


@pytest.mark.parametrize("name", ["died", "DEATH_EVENT", "failure", "isDead", "Death (yes/no)"])
@pytest.mark.parametrize("values", [[1, 0], ["1.0", "0,0"], [True, False], ["YES", " no "]])
def test_event_column_name_determines_coding(name, values):
    assert format_outcomes(read(create_status_columns(values, name), event=name)) == "1 2+"


def test_dead_alive_coding_is_inferred():
    assert (
        format_outcomes(
            read(create_status_columns(["Dead", "ALIVE", "dead."], "alive"), event="alive")
        )
        == "1 2+ 3"
    )


@pytest.mark.parametrize("values", [[1, 2], [0, 1, 2], ["dead", "alive", "lost"]])
def test_event_column_name_rejects_other_values(values):
    assert str(values[-1]) in get_error_message(
        create_status_columns(values, "died"), skip_invalid=True
    )


def test_constant_status_is_valid():
    assert format_outcomes(read(create_status_columns([1, 1, 1], "died"))) == "1 2 3"
    cohort = read(create_status_columns([0, 0, 0]), event="status", event_value=1)
    assert format_outcomes(cohort) == "1+ 2+ 3+"
    assert "all are censored" in format_notes(cohort)


@pytest.mark.parametrize("declared", [1, 1.0, "1", True, np.int64(1), ["1"], np.array([1])])
def test_event_value_matches_any_type(declared):
    assert (
        format_outcomes(
            read(create_status_columns([1.0, 0.0]), event="status", event_value=declared)
        )
        == "1 2+"
    )


@pytest.mark.parametrize(
    ("values", "declared"),
    [
        (["Dead", "Alive"], {"event_value": "Deceased"}),
        (["Dead", "Dead"], {"event_value": 1}),
        (["1", "yes"], {"event_value": 1}),
        (["Dead", "Alive"], {"event_value": "Ded", "censored_value": "Alive"}),
        (["Dead", "Alive"], {"event_value": "Dead", "censored_value": "Alve"}),
        (["Dead", "Alive"], {"censored_value": "Dead"}),
    ],
)
def test_mistyped_status_value_is_rejected(values, declared):
    assert "The values of" in get_error_message(
        create_status_columns(values), event="status", skip_invalid=True, **declared
    )


def test_blank_status_requires_blank_is_censored():
    data = create_status_columns([1, None, None, 1], "died")
    assert "--blank-is-censored" in get_error_message(data, skip_invalid=True)
    assert format_outcomes(read(data, censored_value="")) == "1 2+ 3+ 4"
    assert format_outcomes(read(data, blank_is_censored=True)) == "1 2+ 3+ 4"
    assert format_outcomes(read(data, censored_value=0, skip_invalid=True)) == "1 4"


def test_undeclared_status_is_invalid():
    message = get_error_message(
        create_status_columns([1, 0, 7]), event="status", event_value=1, censored_value=0
    )
    assert "row 3 ('7')" in message
