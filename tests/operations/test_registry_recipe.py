"""The pooled study of docs/studies.md, with its commands run by the roles that it names."""

import json
import re
import shlex

import pandas as pd
from click.testing import CliRunner

import privsurv
from privsurv._cli import main
from testing.processes import ADMIN_TOKEN
from testing.studies import serve_database
from tests.support import ROOT

PATIENTS_PER_YEAR = 400


def read_commands():
    page = (ROOT / "docs" / "studies.md").read_text().replace("\\\n", "")
    return [block.splitlines() for block in re.findall("```bash\n(.*?)```", page, re.DOTALL)]


def write_export(path, last_year):
    """Of each year's patients, one in four dies 2.5 years after entry."""
    rows = [
        {
            "mrn": f"{year}-{index}",
            "year": year,
            "sex": "FM"[index % 2],
            "diagnosed": f"{year}-01-15",
            "last_seen": f"{year + 2}-07-15" if has_died else f"{last_year}-12-31",
            "died": int(has_died),
        }
        for year in sorted({2025, last_year})
        for index in range(PATIENTS_PER_YEAR)
        for has_died in [index % 4 == 0 and year + 2 <= last_year]
    ]
    pd.DataFrame(rows).to_csv(path, index=False)


def test_yearly_recipe_spends_at_most_twice_alpha(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (*setup, close_round), create_rounds, submissions = read_commands()
    with serve_database(f"sqlite:///{tmp_path}/server.db") as url:

        def run_command(command, name="admin"):
            environment = {
                "PRIVSURV_URL": url,
                "PRIVSURV_TOKEN": tokens[name],
                "PRIVSURV_HOME": name,
            }
            result = CliRunner().invoke(main, shlex.split(command)[1:], env=environment)
            assert result.exit_code == 0, result.output
            return result.stdout

        def complete_round(round_name):
            run_command(close_round.replace("2025", round_name))
            for name in "north", "south":
                run_command("privsurv trustee aggregate --study registry --yes", name)

        tokens = dict.fromkeys(["admin", "north", "south"], ADMIN_TOKEN)
        for name in "north", "south":
            identity = run_command(f"privsurv trustee init --name {name} --json", name)
            (tmp_path / f"{name}.json").write_text(identity)
        for command in setup:
            run_command(command)
        study = privsurv.Client(url, ADMIN_TOKEN).study("registry")
        tokens |= {name: study.create_token("trustee", name) for name in ("north", "south")}
        tokens["site"] = study.create_token("site", "st-mary")

        write_export("export.csv", 2025)
        pin = f"--trustee {json.loads(identity)['fingerprint']}"
        run_command(f"{submissions[0].replace('2030', '2025')} {pin} --yes", "site")
        complete_round("2025")
        write_export("export.csv", 2030)
        for command in create_rounds:
            run_command(command)
        for command in submissions:
            run_command(f"{command} --yes --max-alpha 2", "site")
        complete_round("2030")
        complete_round("2025-final")

        states = {round_.name: round_.state for round_ in study.rounds()}
        assert states == {"2025": "replaced", "2030": "complete", "2025-final": "complete"}
        # The noise in a round's total of 22 counts has a standard deviation of 19.
        assert abs(study.info().records - 2 * PATIENTS_PER_YEAR) < 200
