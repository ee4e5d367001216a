"""Run the code blocks of the guides, and check their links."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import privsurv
from privsurv._cli import main
from testing.cohorts import create_cohort
from testing.processes import ADMIN_TOKEN, BIN
from testing.studies import serve_database
from tests.support import ROOT


def read_code_blocks(page, language):
    """Return the page's code in `language`, with each simulation reduced to 5 draws."""
    code_blocks = re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert code_blocks
    return re.sub(r"(draws[= ])\d+", r"\g<1>5", "\n".join(code_blocks))


def read_commands(page, language):
    return list(filter(None, read_code_blocks(page, language).replace("\\\n", "").splitlines()))


def run_command(command, **variables):
    """Run a `privsurv` command line in this process, with its `> FILE` if it has one."""
    command, _, output_path = command.partition(" > ")
    result = CliRunner().invoke(main, shlex.split(command)[1:], env=variables)
    assert result.exit_code == 0, result.output
    if output_path:
        Path(output_path).write_text(result.stdout)
    return result.stdout


def run_script(program, script, directory, variables):
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | variables
    process = subprocess.run(
        [*program, "-c", script], cwd=directory, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_the_analysts_guide_on_the_flchain_example(tmp_path):
    command = [sys.executable, ROOT / "examples" / "flchain.py", "--serve"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as example:
        try:
            output = ""
            while "PRIVSURV_TOKEN" not in output:
                line = example.stdout.readline()
                assert line, output
                output += line
            variables = dict(re.findall(r"(PRIVSURV_\w+)=(\S+)", output))
            python = run_script(
                [sys.executable],
                read_code_blocks("docs/analysis.md", "python"),
                tmp_path,
                variables,
            )
            shell = run_script(
                ["bash", "-e"], read_code_blocks("docs/analysis.md", "sh"), tmp_path, variables
            )
        finally:
            example.terminate()
    distances = re.findall(r"^ +[678]0 .* (\S+) +\S+$", output, re.MULTILINE)
    assert len(distances) == 3 and max(map(float, distances)) < 0.1
    kinds = re.findall(r"^(?:normal|high) +(\S+) +(\S+) +\S+ +(\S+)", output, re.MULTILINE)
    assert len(kinds) == 2 and np.ptp(np.array(kinds, dtype=float), axis=1).max() < 0.15
    assert "7,874 patients" in python and "light_chains=high (against normal)" in python
    assert "1,577 patients" in shell
    assert {"flchain.png", "survival.pdf", "surface.csv"} < {
        path.name for path in tmp_path.iterdir()
    }


@pytest.fixture
def isolated_server(tmp_path):
    """The guides use fixed study names, which could collide on the shared server."""
    with serve_database(f"sqlite:///{tmp_path}/server.db") as url:
        yield url


def test_the_admins_and_the_hospitals_guides(isolated_server, tmp_path):
    variables = {"PRIVSURV_URL": isolated_server, "PRIVSURV_TOKEN": ADMIN_TOKEN}
    last_token = "$(privsurv token list --study lung | awk 'END {print $1}')"
    admin = read_code_blocks("docs/studies.md", "sh").replace("TOKEN_ID", last_token)
    [site, _] = re.findall(r"psv_\S+", run_script(["bash", "-e"], admin, tmp_path, variables))

    create_cohort().to_csv(tmp_path / "export.csv", index=False)
    last_release = "$(privsurv release list --study lung | awk 'END {print $2}')"
    hospital = re.sub("pip install.*", "", read_code_blocks("docs/hospital.md", "sh"))
    hospital = hospital.replace("died\n", "died --yes\n").replace("RELEASE_ID", last_release)
    assert "withdrawn" in run_script(
        ["bash", "-e"], hospital, tmp_path, variables | {"PRIVSURV_TOKEN": site}
    )
    assert (tmp_path / "ledger-2027-01.sqlite").exists()


@pytest.fixture
def export_directory(tmp_path, monkeypatch):
    """The working directory, with the `export.csv` that the guides assume."""
    monkeypatch.chdir(tmp_path)
    create_cohort(600).to_csv("export.csv", index=False)
    return tmp_path


def test_readme_study_runs_from_definition_to_model(isolated_server, export_directory):
    script = read_code_blocks("README.md", "bash").replace("THE_ADMIN_TOKEN", ADMIN_TOKEN)
    script = script.replace("died\n", "died --yes\n")
    output = run_script(["bash", "-e"], script, export_directory, {"PRIVSURV_URL": isolated_server})
    assert "600 patients" in output and "sex=M (against F)" in output
    assert (export_directory / "lung.png").exists()


def assert_compares_all_mechanisms(output):
    assert "not private" in output
    assert set(re.findall(r" (\w+) +[+-]\d.*%", output)) == {"record", "table", "pooled"}


def test_readme_simulation_compares_all_mechanisms(export_directory, capsys):
    exec(read_code_blocks("README.md", "python"), {})
    assert_compares_all_mechanisms(capsys.readouterr().out)


def test_analyst_guide_simulate_command_compares_all_mechanisms(export_directory):
    [command] = read_commands("docs/analysis.md", "bash")
    assert_compares_all_mechanisms(run_command(command))
    assert (export_directory / "cost.png").exists()


def test_table_guide_plan_command_recommends_a_mechanism():
    [command] = read_commands("docs/tables.md", "sh")
    assert "Recommended" in run_command(command)


def test_trustee_and_hospital_guides_complete_rounds(isolated_server, export_directory):
    init, back_up, check, aggregate, restore, aggregate_after_restore = read_commands(
        "docs/trustee.md", "sh"
    )
    create_study, create_token, create_round, _, close_round, *_ = read_commands(
        "docs/studies.md", "bash"
    )
    [submit] = read_commands("docs/hospital.md", "bash")
    tokens = {"admin": ADMIN_TOKEN}

    def run_as(name, command, home=None):
        return run_command(
            command,
            PRIVSURV_URL=isolated_server,
            PRIVSURV_TOKEN=tokens.get(name),
            PRIVSURV_HOME=home or name,
        )

    for name in "north", "south":
        run_as(name, init.replace("north", name))
        run_as(name, back_up.replace("north", name))
    run_as("admin", create_study)
    for name in "north", "south":
        tokens[name] = run_as("admin", create_token.replace("north", name)).strip()
    study = privsurv.Client(isolated_server, ADMIN_TOKEN).study("registry")
    tokens["site"] = study.create_token("site", "st-mary")
    fingerprint = json.loads(Path("north.json").read_text())["fingerprint"]
    submit = submit.replace("FINGERPRINT", fingerprint) + " --yes"

    run_as("admin", create_round)
    run_as("site", submit)
    run_as("north", check)
    run_as("admin", close_round)
    for name in "north", "south":
        run_as(name, f"{aggregate} --yes")

    create_cohort(400, seed=1, first_id=1000).to_csv("export.csv", index=False)
    run_as("admin", create_round.replace("2025", "2026"))
    run_as("site", submit.replace("2025", "2026"))
    run_as("admin", close_round.replace("2025", "2026"))
    run_as("north", restore, home="restored")
    run_as("north", f"{aggregate_after_restore} --yes", home="restored")
    run_as("south", f"{aggregate.replace('2025', '2026')} --yes")

    assert [round_.state for round_ in study.rounds()] == ["complete", "complete"]
    # The noise in two rounds' total of 44 counts has a standard deviation of 26.
    assert study.info().records == pytest.approx(1000, abs=200)


def test_the_demo_touches_no_real_ledger_or_database(tmp_path):
    real = {"PRIVSURV_HOME": "home", "PRIVSURV_DATABASE_URL": "sqlite:///real.db"}
    windows_encoding = {"PYTHONIOENCODING": "cp1252"}
    output = run_script(["bash", "-e"], "privsurv-server demo", tmp_path, real | windows_encoding)
    assert "α" in output
    rows = re.findall(r"^ +\d+ +\d+ +(\S+) +(\S+) ", output, re.MULTILINE)
    rows += re.findall(r"^I+ +\d+ +(\S+) .* (\S+) +\S+ to \S+$", output, re.MULTILINE)
    assert len(rows) == 18
    assert all(float(private) == pytest.approx(float(true), abs=0.12) for true, private in rows)
    assert [path.name for path in tmp_path.iterdir()] == ["privsurv-demo.png"]


def test_the_analysts_guide_lists_every_warning():
    source = "".join(
        path.read_text() for path in (ROOT / "shared" / "privsurv_engine").rglob("*.py")
    )
    table = (ROOT / "docs" / "analysis.md").read_text().partition("## Warnings")[2]
    listed = re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE)
    assert set(listed) == set(re.findall(r'create_warning\(\s*"(\w+)"', source))


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_relative_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]
