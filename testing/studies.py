"""Studies on a running server."""

import json
import os
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import numpy as np
from click.testing import CliRunner

import privsurv
from privsurv._cli import main
from privsurv_server.running import serve_in_background
from privsurv_server.settings import Settings
from testing.processes import ADMIN_TOKEN, http


def send_request(url, token, method, path, **request):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return http.request(method, url + path, headers=headers | request.pop("headers", {}), **request)


@contextmanager
def serve_database(database_url):
    with serve_in_background(Settings(database_url=database_url, admin_token=ADMIN_TOKEN)) as url:
        yield url


@dataclass
class RunningServer:
    url: str
    directory: Path

    def create_study(self, covariates=(), **definition):
        name = self.post_study(covariates, **definition)
        return StudyDriver(self.url, name, self.directory / name)

    def post_study(self, covariates=(), **definition):
        """Create a study, and return its unique name. The defaults are α = 1 and days."""
        name = definition.pop("name", None) or f"s{uuid4().hex[:12]}"
        body = {"name": name, "alpha": 1, "time_unit": "days", "covariates": list(covariates)}
        response = send_request(
            self.url, ADMIN_TOKEN, "POST", "/v1/studies", json=body | definition
        )
        assert response.status_code == 201, response.text
        return name


class StudyDriver:
    """Drives one study through REST, the SDK and the command, as its admin, site or analyst."""

    def __init__(self, url, name, home):
        self.url, self.name, self.home = url, name, home
        self.admin = privsurv.Client(url, ADMIN_TOKEN, home=home / "admin").study(name)
        self.site_token = self.admin.create_token("site", "north")
        self.analyst_token = self.admin.create_token("analyst", "analyst")
        self.analyst = self.open_study(self.analyst_token)

    def open_study(self, token):
        return privsurv.Client(self.url, token, home=self.home).study(self.name)

    @property
    def site(self):
        return self.open_study(self.site_token)

    @property
    def records(self):
        return self.admin.info().records

    def call(self, token, method, path="", **request):
        return send_request(self.url, token, method, f"/v1/studies/{self.name}{path}", **request)

    def put(self, time, noisy_event, alpha=1, release=None, token=None, entry=None, **covariates):
        columns = {name: np.asarray(values).tolist() for name, values in covariates.items()}
        body = {
            "alpha": alpha,
            "time": np.asarray(time).tolist(),
            "noisy_event": np.asarray(noisy_event, dtype=int).tolist(),
            "covariates": columns,
        }
        if entry is not None:
            body["entry"] = np.asarray(entry).tolist()
        path = f"/releases/{release or uuid4()}"
        return self.call(token or self.site_token, "PUT", path, json=body)

    def put_table(self, counts, alpha=1, release=None, token=None, replaces=()):
        body = {"alpha": alpha, "counts": np.asarray(counts).tolist()}
        path = f"/releases/{release or uuid4()}?replaces={','.join(map(str, replaces))}"
        return self.call(token or self.site_token, "PUT", path, json=body)

    def post(self, route, **query):
        return self.call(self.analyst_token, "POST", f"/{route}", json=query)

    def run_query(self, route, **query):
        response = self.post(route, **query)
        assert response.status_code == 200, response.text
        return response.json()

    def get_curve(self, **query):
        [curve] = self.run_query("curves", **query)["curves"]
        return curve

    def get_environment(self, token):
        variables = {
            "PRIVSURV_URL": self.url,
            "PRIVSURV_TOKEN": token,
            "PRIVSURV_HOME": str(self.home),
        }
        return os.environ | variables

    def run(self, *arguments, token=None):
        """Run the command in process, by default as the site. An uncaught exception propagates."""
        environment = self.get_environment(token or self.site_token)
        arguments = [str(argument) for argument in arguments]
        return CliRunner().invoke(main, arguments, env=environment, catch_exceptions=False)

    def run_json(self, *arguments, token=None):
        result = self.run(*arguments, "--json", token=token)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)
