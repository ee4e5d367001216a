import pytest
from matplotlib import pyplot

from testing.cohorts import AGE_AND_SEX
from tests.client.studies import ARM, LONG_NAME, REGIMEN, create_patients
from tests.support import COLUMNS


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="session")
def trial(server):
    """A record study with names that are long or need escaping."""
    regimen = {"name": LONG_NAME, "levels": REGIMEN}
    wards = {"name": "ward", "levels": [f"w{index}" for index in range(20)]}
    trial = server.create_study([*AGE_AND_SEX, ARM, regimen, wards, {"name": "platelets"}], alpha=2)
    trial.site.submit(create_patients(), **COLUMNS)
    return trial


@pytest.fixture(scope="session")
def causes(server):
    trial = server.create_study(AGE_AND_SEX, alpha=3, causes=["relapse", "toxicity", "other"])
    codes = {"relapse": 1, "toxicity": 2, "other": 3}
    trial.site.submit(
        create_patients(), id="mrn", time="days", event="outcome", cause=codes, censored_value=0
    )
    return trial


@pytest.fixture(scope="session")
def tabled(server):
    covariates = [{"name": "age", "edges": [40, 65, 90]}, AGE_AND_SEX[1]]
    trial = server.create_study(covariates, mechanism="table", intervals=[200, 400, 730, 1095])
    trial.site.submit(create_patients(), **COLUMNS)
    return trial
