"""The command's help screens, and its output when a write fails."""

import subprocess

import pytest
from click.testing import CliRunner

from privsurv._cli import main
from privsurv._cli.common import parse_cause_codes
from testing.processes import BIN


@pytest.mark.parametrize("command", ["curve", "cox", "submit", "simulate", "plan", "study create"])
def test_long_command_starts_with_example_and_common_options(command):
    lines = CliRunner().invoke(main, [*command.split(), "--help"]).stdout.splitlines()
    headings = [line for line in lines if line.endswith(":") and not line.startswith(" ")]
    assert headings[:2] == ["Example:", "Common options:"]
    assert lines.index(headings[2]) < 32
    other_options = lines[lines.index("Other options:") :]
    assert sum(line.startswith("  --") for line in other_options) <= 3


@pytest.mark.parametrize(
    ("item", "causes", "expected"),
    [
        ("toxicity grade >=3=2", ["Toxicity grade >=3"], {"toxicity grade >=3": ["2"]}),
        ("stage=IV=stage=4", ["stage", "stage=IV"], {"stage=IV": ["stage=4"]}),
        ("severe=grade >=3", ["severe"], {"severe": ["grade >=3"]}),
        ("grade >=3=>=3", None, {"grade >=3": [">=3"]}),
    ],
)
def test_cause_name_and_code_may_contain_equals_signs(item, causes, expected):
    assert parse_cause_codes([item], lambda: causes) == expected


@pytest.mark.parametrize("output", ["--plot figure.svg", "--csv > table.csv"])
def test_failed_write_gives_the_cause_and_leaves_no_partial_output(trial, tmp_path, output):
    (directory := tmp_path / "output").mkdir()
    process = subprocess.run(
        ["bash", "-c", f"ulimit -f 1; {BIN / 'privsurv'} curve {trial.name} {output}"],
        cwd=directory,
        env=trial.get_environment(trial.analyst_token) | {"PYTHONUNBUFFERED": "1"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 1
    assert process.stderr.splitlines()[-1].startswith("Error: Cannot write")
    assert "File too large" in process.stderr
    sizes = {path.name: path.stat().st_size for path in directory.iterdir()}
    assert sizes == ({"table.csv": 0} if ">" in output else {})  # The shell creates that file.
