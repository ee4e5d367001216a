import pandas as pd
import pytest
from lifelines.datasets import load_lung, load_rossi

from testing.cohorts import AGE_AND_SEX
from tests.support import DATA, NO_NOISE


@pytest.fixture(scope="session")
def reference(server):
    """800 simulated patients, already released at α = 1. R's survival package gave the answers."""
    trial = server.create_study([*AGE_AND_SEX, {"name": "marker"}], time_unit="months")
    rows = pd.read_csv(DATA / "released.csv")
    assert trial.put(**rows.to_dict("list")).status_code == 201
    return trial


@pytest.fixture(scope="session")
def lung(server):
    """The NCCTG lung cancer cohort without noise, and its frame."""
    frame = load_lung().rename(columns={"ph.ecog": "ecog", "wt.loss": "loss"})
    frame["sex"] = frame["sex"].map({1: "M", 2: "F"})
    frame["ecog"] = frame["ecog"].map({0: "0", 1: "1", 2: "2", 3: "2"})
    covariates = [*AGE_AND_SEX, {"name": "ecog", "levels": ["0", "1", "2"]}, {"name": "loss"}]
    trial = server.create_study(covariates, **NO_NOISE)
    trial.site.submit(frame, time="time", event="status", event_value=1, max_alpha=30)
    return trial, frame


@pytest.fixture(scope="session")
def rossi(server):
    frame = load_rossi()
    trial = server.create_study([{"name": n} for n in ("fin", "age", "prio")], **NO_NOISE)
    columns = frame[["fin", "age", "prio"]].to_dict("list")
    assert trial.put(frame["week"], frame["arrest"], 30, **columns).status_code == 201
    return trial, frame


@pytest.fixture
def exact(server):
    """A noise-free study from text such as "1, 2+", where + marks a censoring."""

    def make(text, **columns):
        covariates = [
            {"name": name, "levels": sorted(set(values)) if isinstance(values[0], str) else None}
            for name, values in columns.items()
        ]
        trial, times = server.create_study(covariates, **NO_NOISE), text.split(", ")
        events = [not time.endswith("+") for time in times]
        response = trial.put([float(time.rstrip("+")) for time in times], events, 30, **columns)
        assert response.status_code == 201, response.text
        return trial

    return make
