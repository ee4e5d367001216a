"""Helpers that define a study, read an input and format the result."""

import shlex
from pathlib import Path

import numpy as np
import pytest

from privsurv._cohort import Cohort, read_cohort
from privsurv._errors import InputError
from privsurv._options import use_command_option_names
from privsurv._status.reveal import reveal
from privsurv_shared.life_table import TableLayout
from privsurv_shared.study import StudyDefinition

DATA_DIRECTORY = Path(__file__).parent / "data"
AGE = {"name": "age", "min": 0, "max": 120}
SEX = {"name": "sex", "levels": ["F", "M"]}
DATE_OPTIONS = {"time": None, "start": "start", "end": "end"}


def create_study(*covariates, unit="days", **fields) -> StudyDefinition:
    defaults = {"name": "lung", "alpha": 30, "time_unit": unit, "covariates": covariates}
    return StudyDefinition(**defaults | fields)


def count_true_table(cohort: Cohort, *covariates, **study):
    layout = TableLayout(create_study(*covariates, **study))
    values, uniforms = [*cohort.covariates.values()], np.full(len(cohort), 0.5)
    return layout.count_patients(cohort.time, reveal(cohort.status), values, uniforms)


def read(data, *covariates, unit="days", study=None, **options) -> Cohort:
    """Read for a study with these covariates. The columns are `time` and `died` by default."""
    definition = create_study(*covariates, unit=unit, **study or {})
    with use_command_option_names():
        return read_cohort(data, definition, {"time": "time", "event": "died"} | options)


def get_error_message(data, *covariates, **options) -> str:
    with pytest.raises(InputError) as caught:
        read(data, *covariates, **options)
    assert caught.value.__cause__ is None
    assert caught.value.__context__ is None
    return str(caught.value)


def format_outcomes(cohort: Cohort) -> str:
    """Format the outcomes: 3 is an event at time 3, and 3+ is censored."""
    pairs = zip(cohort.time, reveal(cohort.status), strict=True)
    return " ".join(f"{time:g}{'' if event else '+'}" for time, event in pairs)


def format_notes(cohort: Cohort) -> str:
    return "\n".join(cohort.read_report.notes)


def create_event_columns(times) -> dict:
    return {"time": times, "died": [1] * len(times)}


def parse_suggested_options(message: str) -> list[str]:
    """Return the options that an error suggests, split as a shell would."""
    lines = [line for line in message.splitlines() if line.startswith("  --")]
    return shlex.split(" ".join(lines))
