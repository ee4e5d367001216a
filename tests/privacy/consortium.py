"""A pooled study with its trustees and hospitals, each with its own home directory."""

from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner

import privsurv
from privsurv._accounting.ledger import open_ledger
from privsurv._cli import main
from privsurv._mechanisms import noisy_table
from privsurv._results.spending import LedgerSummary
from tests.support import COLUMNS

DEFINITION = {
    "mechanism": "pooled",
    "intervals": [100, 200, 300],
    "covariates": [{"name": "sex", "levels": ["F", "M"]}],
}


def create_patients(count=60, first_id=0):
    """Censorings are on the intervals' edges, so the true table has no random rounding."""
    rng = np.random.default_rng(first_id)
    died = rng.integers(0, 2, count)
    return pd.DataFrame(
        {
            "mrn": [f"p{first_id + index}" for index in range(count)],
            "days": np.where(died, rng.integers(1, 301, count), 100 * rng.integers(1, 4, count)),
            "died": died,
            "sex": rng.choice(["F", "M"], count),
        }
    )


def count_true_table(*cohorts):
    """Each sex has events in 3 intervals, and then censorings at 4 edges."""
    patients = pd.concat(cohorts)
    interval = (patients["days"] - 1) // 100
    indices = 7 * (patients["sex"] == "M") + np.where(patients["died"], interval, 4 + interval)
    return np.bincount(indices, minlength=14)


def record_noise(monkeypatch):
    """Return the list to which each noise vector is appended. The real sampler still runs."""
    vectors, sample_noise = [], noisy_table.sample_noise

    def sample_and_record(size, alpha):
        vectors.append(sample_noise(size, alpha))
        return vectors[-1]

    monkeypatch.setattr(noisy_table, "sample_noise", sample_and_record)
    return vectors


@dataclass
class Party:
    url: str
    study_name: str
    token: str
    home: Path
    pin: str = ""

    @property
    def study(self):
        return privsurv.Client(self.url, self.token, home=self.home).study(self.study_name)

    @property
    def environment(self):
        return {
            "PRIVSURV_URL": self.url,
            "PRIVSURV_TOKEN": self.token,
            "PRIVSURV_HOME": str(self.home),
        }

    def submit(self, patients, **options):
        return self.study.submit(patients, **COLUMNS | {"trustee": self.pin} | options)

    def run(self, *arguments):
        arguments = [str(argument) for argument in arguments]
        return CliRunner().invoke(main, arguments, env=self.environment, catch_exceptions=False)

    def count_patients_by_alpha(self):
        with open_ledger(self.home, create=False) as ledger:
            return {row.alpha: row.patients for row in LedgerSummary.from_ledger(ledger).spent}


class Consortium:
    """The round `first` is open. Each hospital pins the first trustee."""

    def __init__(self, server, directory, **definition):
        self.directory = directory
        self.keys = [privsurv.init_trustee(name, home=directory / name) for name in ("t1", "t2")]
        self.driver = server.create_study(**DEFINITION | {"trustees": self.keys} | definition)
        self.admin = self.driver.admin
        self.trustees = [self.add_party("trustee", key["name"]) for key in self.keys]
        self.site, self.other_site = (self.add_party("site", n) for n in ("St-Mary", "General"))
        self.admin.create_round("first")

    def add_party(self, role, name):
        token, pin = self.admin.create_token(role, name), self.keys[0]["fingerprint"]
        return Party(self.driver.url, self.driver.name, token, self.directory / name, pin)

    def complete_round(self, name="first"):
        self.admin.close_round(name)
        return [trustee.study.aggregate_round(name) for trustee in self.trustees][-1]

    def get_states(self):
        return {round_.name: round_.state for round_ in self.admin.rounds()}

    def read_sum(self):
        """Return the stored counts of the rounds in use, in the table's order."""
        return pd.read_csv(BytesIO(self.admin.export()))["_noisy_count"].to_numpy()
