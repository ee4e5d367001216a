"""The guide's recipes, run from its own text against a real server."""

import io
import re
import shlex
from pathlib import Path

import pandas as pd
import pyreadstat
import pytest

from privsurv._sources import limits
from testing.cohorts import AGE_AND_SEX
from tests.support import NO_NOISE, ROOT

GUIDE = (ROOT / "docs" / "exports.md").read_text(encoding="utf-8")
RECIPE = re.compile(
    r"```csv\n(?P<data>.*?)```\s+```sh\n(?P<command>.*?)```\s+This gives (?P<patients>\d+) "
    r"patients and (?P<events>\d+) events?, with times of (?P<times>.*?) days",
    re.DOTALL,
)


@pytest.mark.parametrize("title", re.findall("### (.*)", GUIDE))
def test_recipe_matches_documented_result(server, tmp_path, monkeypatch, title):
    recipe = RECIPE.search(GUIDE.split(f"### {title}\n")[1].split("\n##")[0])
    trial = server.create_study(AGE_AND_SEX, **NO_NOISE)
    command = recipe["command"].replace("--study lung", f"--study {trial.name}")
    arguments = [*shlex.split(command)[1:], "--max-alpha", NO_NOISE["alpha"]]
    monkeypatch.chdir(tmp_path)
    path = Path(arguments[1])
    if path.suffix == ".xpt":
        frame = pd.read_csv(io.StringIO(recipe["data"]))
        pyreadstat.write_xport(frame, path, file_format_version=5)
    else:
        path.write_text(recipe["data"], encoding="utf-8")

    summary = trial.run_json(*arguments)
    assert (summary["usable"], summary["events"]) == (
        int(recipe["patients"]),
        int(recipe["events"]),
    )

    arguments.remove("--dry-run")
    trial.run_json(*arguments, "--yes")
    times = sorted(map(int, re.findall(r"\d+", recipe["times"])))
    # One patient leaves just after each of the stated times.
    at_risk = trial.get_curve(times=sorted([*times, *(time + 1 for time in times[:-1])]))["at_risk"]
    assert at_risk == [len(times) - (i + 1) // 2 for i in range(2 * len(times) - 1)]


def test_error_example_matches_message(server, save_file, monkeypatch):
    trial = server.create_study(AGE_AND_SEX, **NO_NOISE)
    rows = ["10,1,60,Female", "20,2,61,Male", "-2,1,62,M", "30,2,63,F", "40,1,64,Female"]
    rows += ["50,2,65,Male", "60,1,66,Female", "70,2,67,Male"]
    monkeypatch.chdir(save_file("\n".join(["days,status,age,sex", *rows]), "lung.csv").parent)
    options = ["--time", "days", "--event", "status", "--max-alpha", 30]
    message = trial.run("submit", "lung.csv", "--study", trial.name, *options).stderr
    example = GUIDE.split("```text\n")[1].split("```")[0]
    message = message.replace(trial.name, "lung").replace(" --max-alpha 30", "")
    for excerpt in example.split("…"):
        assert excerpt in message


def test_documented_limits_match_constants():
    assert f"| {limits.MAX_ROWS:,} |" in GUIDE
    assert f"| {limits.MAX_FILE_BYTES // 2**30} GiB |" in GUIDE
    assert f"| {limits.MAX_WORKBOOK_BYTES // 2**30} GiB," in GUIDE
    assert f"{limits.MAX_SPARSE_CELLS:,} if" in GUIDE
    assert f"The first {limits.MAX_ROWS_ABOVE_HEADER} rows" in GUIDE
