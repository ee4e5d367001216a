"""The proofs' assumption on the reader, for random files that differ in one patient."""

import csv
import random
from datetime import datetime, timedelta
from itertools import combinations

import numpy as np
import openpyxl
import pytest

from privsurv._errors import InputError
from privsurv._status.reveal import reveal
from tests.reading.support import SEX, count_true_table, read

TABLE_STUDY = {"mechanism": "table", "intervals": [1, 2, 3, 5, 7, 14, 28, 100, 500]}
COVARIATES = [SEX, {"name": "age", "edges": [0, 60, 120], "missing": True}]
HEADER = ["id", "start", "end", "death_date", "time", "death_time", "entry", "died", "sex", "age"]
DATES = {"time": None, "start": "start", "end": "end"}
OPTIONS_BY_SHAPE = {
    "durations": {},
    "event times": {"event": None, "event_time": "death_time"},
    "dates": DATES,
    "death dates": DATES | {"event": None, "event_time": "death_date"},
    "status and death dates": DATES | {"event_time": "death_date"},
    "late entry": DATES | {"entry": "entry"},
    "cutoff": DATES | {"cutoff": "2021-03-22"},
    "cutoff as the end": DATES
    | {"end": None, "event": None, "event_time": "death_date", "cutoff": "2021-03-22"},
    "late entry and cutoff": DATES | {"entry": "entry", "cutoff": "2021-03-22"},
    "cutoff and visits": DATES | {"repeats": "baseline", "cutoff": "2021-03-22"},
    "duration visits": {"repeats": "longest"},
    "date visits": DATES | {"repeats": "baseline"},
}
INVALID_CELLS = ["", "unknown", "soon", -1, 0, 9999, "9999-12-31", "2,5", True]


def draw_style(rng):
    """Draw how a patient's rows are written. All patients but the varied one share a style."""
    return {
        "timestamp_columns": rng.choice(
            [(), (), ("start",), ("end",), ("death_date",), ("start", "end", "death_date", "entry")]
        ),
        "elapsed_time_cells": rng.random() < 0.3,
        "entry_is_date": rng.random() < 0.5,
        "zero_for_no_event": rng.random() < 0.2,
        "trailing_cells": [""] * (rng.random() < 0.15),
    }


def draw_patient_rows(rng, id_, style, has_visits):
    origin, died = datetime(2021, 3, rng.randint(1, 28)), rng.random() < 0.5

    def create_date(column, days):
        has_clock = column in style["timestamp_columns"]
        return origin + timedelta(days, hours=rng.randint(1, 23) * has_clock)

    start, rows = create_date("start", 0), []
    entry = create_date("entry", 1) if style["entry_is_date"] else 1
    sex, age = rng.choice("FM"), rng.choice([40.5, 70, ""])
    visit_days = sorted(rng.sample(range(20), rng.randint(1, 3) if has_visits else 1))
    for days in visit_days:
        is_event = died and days == visit_days[-1]
        duration = timedelta(days) if style["elapsed_time_cells"] else days
        no_event = 0 if style["zero_for_no_event"] and rng.random() < 0.3 else ""
        death_date = create_date("death_date", days) if is_event else ""
        times = [create_date("end", days), death_date, duration, duration if is_event else no_event]
        row = [id_, start, *times, entry, int(is_event), sex, age]
        if rng.random() < 0.2:
            row[rng.randrange(1, len(row))] = rng.choice(INVALID_CELLS)
        rows.append(row + style["trailing_cells"])
    return rows


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        cells = ([c.days if isinstance(c, timedelta) else c for c in row] for row in rows)
        csv.writer(file).writerows([HEADER, *cells])
    return path


def write_workbook(path, rows):
    book = openpyxl.Workbook()
    for row in [HEADER, *rows]:
        book.active.append(row)
    book.save(path)
    return path


def create_columns(_, rows):
    return {name: [row[index] for row in rows] for index, name in enumerate(HEADER)}


def get_parsed_values(cohort, excluded_id):
    fields = [cohort.time, reveal(cohort.status), *cohort.covariates.values()]
    fields += [] if cohort.entry is None else [cohort.entry]
    patients = zip(cohort.ids, np.stack(fields).T, strict=True)
    return {id_: str(values.tolist()) for id_, values in patients if id_ != excluded_id}


@pytest.mark.parametrize("shape", OPTIONS_BY_SHAPE)
@pytest.mark.parametrize(
    ("write", "file_count"), [(write_csv, 30), (create_columns, 20), (write_workbook, 6)]
)
def test_one_patient_changes_no_other_patient(tmp_path, shape, write, file_count):
    rng = random.Random(f"{shape} {write.__name__}")
    options = OPTIONS_BY_SHAPE[shape] | {"id": "id", "skip_invalid": True}
    is_table, has_visits = "entry" not in options, "repeats" in options
    study, covariates = (TABLE_STUDY, COVARIATES) if is_table else ({"late_entry": True}, [SEX])
    compared_count = 0
    for _ in range(file_count):
        style, unit = draw_style(rng), rng.choice(["hours", "days", "days", "months"])
        others = [row for n in range(12) for row in draw_patient_rows(rng, n, style, has_visits)]
        # Absent, and present in two forms: the pairs add, remove and change the patient.
        variants = [[], *(draw_patient_rows(rng, 99, draw_style(rng), has_visits) for _ in "ab")]
        cohorts = []
        for variant in variants:
            index = rng.choice([0, len(others), rng.randrange(len(others))])
            data = write(tmp_path / "export", [*others[:index], *variant, *others[index:]])
            try:
                cohorts.append(read(data, *covariates, unit=unit, study=study, **options))
            except InputError:
                continue
        for first, second in combinations(cohorts, 2):
            compared_count += 1
            assert get_parsed_values(first, "99") == get_parsed_values(second, "99")
            if is_table:
                first_table, second_table = (
                    count_true_table(cohort, *covariates, unit=unit, **study)
                    for cohort in (first, second)
                )
                difference = np.abs(first_table - second_table)
                assert difference.max() <= 1
                assert difference.sum() <= 2 - abs(len(first) - len(second))
    assert compared_count >= file_count / 2, "Too many files were rejected to test the property."
