"""No message shows an id or a row's valid status, whichever cell contains it."""

from itertools import permutations

import pytest

from privsurv._errors import InputError
from tests.reading.support import AGE, SEX, format_notes, get_error_message, read

ID_SCHEMES = {
    "coded": [f"MRN-{n}" for n in range(7001, 7007)],
    "long": [str(n) for n in range(880_001, 880_007)],
    "short": [str(n) for n in range(701, 707)],
    "letters": ["qwxa", "qwxb", "qwxc", "qwxd", "qwxe", "qwxf"],
}
HEADER = ["id", "time", "died", "age", "sex"]
CODING = {"event_value": "dead", "censored_value": "alive"}


def create_rows(ids):
    return [[id_, str(10 + i), ["dead", "alive"][i % 2], "60", "F"] for i, id_ in enumerate(ids)]


def format_csv(rows):
    return "\n".join(map(",".join, rows))


def collect_messages(path, *covariates, **options):
    try:
        cohort = read(path, *covariates, skip_invalid=True, **options)
    except InputError as error:
        return str(error).replace(str(path), "")
    return format_notes(cohort) + cohort.read_report.coding


@pytest.mark.parametrize("ids", ID_SCHEMES.values(), ids=ID_SCHEMES)
def test_permuted_cells_are_redacted(save_file, ids):
    rows = create_rows(ids)
    for shifted_row in [*permutations(rows[2]), ["", *rows[2]], rows[2][1:], ["", *rows[2][:-1]]]:
        path = save_file(format_csv([HEADER, *rows[:2], shifted_row, *rows[3:]]))
        messages = collect_messages(path, AGE, SEX, id="id", **CODING).lower()
        assert ids[2].lower() not in messages, shifted_row
        assert "('dead')" not in messages, shifted_row


@pytest.mark.parametrize("ids", ID_SCHEMES.values(), ids=ID_SCHEMES)
@pytest.mark.parametrize(
    "roles",
    [
        {"event": "id"},
        {"event": "id", "event_value": 1},
        {"time": "id"},
        {"time": None, "start": "id", "end": "time"},
        {"columns": {"age": "id"}},
        {"columns": {"sex": "id"}},
        {"columns": {"sex": "id"}, "id": "id"},
        {"columns": {"sex": "died", "age": "died"}},
        {"id": "time", "time": "id"},
    ],
)
def test_wrong_column_is_redacted(save_file, ids, roles):
    messages = collect_messages(
        save_file(format_csv([HEADER, *create_rows(ids)])), AGE, SEX, **roles
    )
    assert not [id_ for id_ in ids if id_ in messages]
    assert "('dead')" not in messages


@pytest.mark.parametrize("ids", ID_SCHEMES.values(), ids=ID_SCHEMES)
def test_headerless_file_is_redacted(save_file, ids):
    message = get_error_message(save_file(format_csv(create_rows(ids))), id="mrn", event="dead")
    assert "header" in message
    assert not [id_ for id_ in ids if id_ in message]


def test_message_does_not_reveal_time_column_used():
    def get_message(died):
        data = {"time": [1, None], "death": [1, None], "died": [0, died]}
        return get_error_message(data, event_time="death")

    assert get_message(died=1) == get_message(died=0)


def test_ordinary_invalid_value_is_shown(save_file):
    rows = create_rows([str(n) for n in range(1, 201)])
    rows[3][3], rows[4][1], rows[5][4] = "150", "about 90", "X"
    message = get_error_message(save_file(format_csv([HEADER, *rows])), AGE, SEX, id="id")
    for entry in ["row 5 ('150')", "row 6 ('about 90')", "row 7 ('X')"]:
        assert entry in message
