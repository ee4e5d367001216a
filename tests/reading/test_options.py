import pytest

from privsurv._cohort import read_cohort
from privsurv._cohort.options import ParsedOptions
from privsurv_shared.study import StudyDefinition
from tests.reading.support import AGE, DATE_OPTIONS, format_outcomes, get_error_message, read

DATA = {"time": [1], "died": [1], "age": [60], "start": ["2020-01-01"], "end": ["2020-01-02"]}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"event": None}, "--event"),
        ({"time": None}, "--time"),
        ({"start": "start", "end": "end"}, "either --time"),
        ({"time": None, "end": "end"}, "--start"),
        ({"id": ""}, "--id"),
        ({"id": ["a", "b"]}, "--id"),
        ({"time": "DIED"}, "--event and --time"),
        ({"id": "time"}, "--id and --time"),
        ({"repeats": "longest"}, "--id"),
        ({"repeats": "first"}, "--repeats is not valid: Input should be 'longest'"),
        ({"event_value": 1, "censored_value": "1.0"}, "both"),
        ({"columns": {"AGE_DX": "age"}}, "covariates are: age"),
        ({"columns": "age=AGE"}, "--column is not valid"),
        ({"encoding": "base64"}, "--encoding"),
        ({"sheet": "Cohort"}, "--sheet"),
        ({"time_unit": "fortnights"}, "--time-unit"),
        ({"skip_invalid": "no"}, "True or False"),
        ({"date_format": "dmy"}, "--date-format"),
        (DATE_OPTIONS | {"date_format": "%Q"}, "--date-format"),
        (DATE_OPTIONS | {"date_format": "%d/%m"}, "--date-format"),
        (DATE_OPTIONS | {"time_unit": "years"}, "--time-unit"),
    ],
)
def test_invalid_options_are_named(options, expected):
    assert expected in get_error_message(DATA, AGE, **options)


def test_missing_options_are_reported_together():
    assert len(get_error_message(DATA, time=None, event=None, repeats="longest").splitlines()) == 3


@pytest.mark.parametrize("empty_value", [None, (), []])
def test_empty_option_is_ignored(empty_value):
    options = dict.fromkeys(ParsedOptions.model_fields.keys() - {"time", "event"}, empty_value)
    assert format_outcomes(read(DATA, AGE, **options)) == "1"


def test_progress_reports_each_stage():
    stages = []
    study = StudyDefinition(name="lung", alpha=1, time_unit="days")
    read_cohort(DATA, study, {"time": "time", "event": "died"}, stages.append)
    assert stages == ["Reading the data", "Checking 1 row"]
