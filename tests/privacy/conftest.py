import pytest

from privsurv._mechanisms import noisy_table, randomized_response
from privsurv_server.running import serve_in_background
from privsurv_server.settings import Settings
from testing.cohorts import AGE_AND_SEX
from testing.processes import ADMIN_TOKEN
from testing.studies import RunningServer
from tests.privacy.consortium import Consortium, record_noise
from tests.privacy.support import TABLE


@pytest.fixture
def trial(server):
    return server.create_study(AGE_AND_SEX)


@pytest.fixture
def another(server, trial):
    """A factory of studies that share the ledger of `trial`."""

    def create(covariates=AGE_AND_SEX, **definition):
        study = server.create_study(covariates, **definition)
        study.home = trial.home
        return study

    return create


@pytest.fixture
def second(another):
    return another()


@pytest.fixture
def tabled(another):
    return another(**TABLE)


@pytest.fixture
def draws(monkeypatch):
    """The number of patients in each draw, of either kind. The real draw still runs."""
    sizes = []
    for sampler in randomized_response, noisy_table:

        def count_draw(source, patients, *rest, draw=sampler.draw):
            sizes.append(int(patients.sum()))
            return draw(source, patients, *rest)

        monkeypatch.setattr(sampler, "draw", count_draw)
    return sizes


@pytest.fixture
def restorable_server(tmp_path):
    """A server whose database the test may overwrite."""
    database_url = f"sqlite:///{tmp_path}/server.db"
    with serve_in_background(Settings(database_url=database_url, admin_token=ADMIN_TOKEN)) as url:
        yield RunningServer(url, tmp_path)


@pytest.fixture
def consortium(server, tmp_path):
    return Consortium(server, tmp_path)


@pytest.fixture
def noise_vectors(monkeypatch):
    return record_noise(monkeypatch)
