"""The `privsurv` command, as the admin and an analyst use it."""

import json
import shlex
import subprocess
import sys

import pytest
from click.testing import CliRunner

import privsurv
from privsurv._cli import main
from testing.cohorts import create_cohort
from testing.processes import ADMIN_TOKEN, BIN, find_free_port
from tests.client.studies import SPECIAL_CHARACTER_LEVEL
from tests.support import COLUMNS


def run_query_command(trial, command, *arguments):
    return trial.run(command, trial.name, *arguments, token=trial.analyst_token)


def test_study_lifecycle(trial):
    def run_as_admin(*arguments):
        result = trial.run(*arguments, token=ADMIN_TOKEN)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    covariates = ["age=18..110/5", "marker", 'stage=I,"II, III"']
    run_as_admin(
        "study",
        "create",
        "run",
        "--alpha=1",
        "--time-unit=days",
        *(f"--covariate={c}" for c in covariates),
    )
    assert json.loads(run_as_admin("study", "show", "run"))["covariates"] == [
        {"name": "age", "min": 18, "max": 110, "step": 5, "missing": False},
        {"name": "marker", "missing": False},
        {"name": "stage", "levels": ["I", "II, III"], "missing": False},
    ]
    [token] = run_as_admin(
        "token", "create", "--study=run", "--role=site", "--name=east"
    ).splitlines()
    site = privsurv.Client(trial.url, token).study("run")
    release = site.submit(create_cohort(30).assign(marker=1, stage="I"), **COLUMNS).release
    assert release in run_as_admin("release", "list", "--study=run")
    assert len(run_as_admin("study", "export", "run").splitlines()) == 31
    run_as_admin("release", "withdraw", "--study=run", release)
    [token_info] = json.loads(run_as_admin("token", "list", "--study=run", "--json"))["tokens"]
    run_as_admin("token", "revoke", "--study=run", token_info["id"])
    run_as_admin("study", "close", "run")
    [row] = [
        line.split()
        for line in run_as_admin("study", "list").splitlines()
        if line.startswith("run ")
    ]
    assert row[3:5] == ["0", "True"]
    assert "revoke token" in run_as_admin("study", "audit", "run")


@pytest.mark.parametrize(
    ("command", "arguments", "route", "query"),
    [
        (
            "curve",
            "--at age=50:60:10 --at age=70 --by sex --bandwidth age=10 --times 365,730 --bands"
            " --quantiles 0.25 --restricted-mean-to 730 --differences --where age=..80",
            "curves",
            {
                "at": {"age": [50, 60, 70]},
                "by": "sex",
                "bandwidth": {"age": 10},
                "times": [365, 730],
                "bands": True,
                "quantiles": [0.25],
                "restricted_mean_to": 730,
                "differences": True,
                "where": {"age": {"max": 80}},
            },
        ),
        ("logrank", "--by sex --strata arm", "logrank", {"by": "sex", "strata": ["arm"]}),
        (
            "cox",
            "--covariate age --weighting efficient --where sex=F",
            "cox",
            {"covariates": ["age"], "weighting": "efficient", "where": {"sex": "F"}},
        ),
        (
            "curve",
            "--dependence=-0.2,0 --dependence 0.4 --max-times 20",
            "curves",
            {"dependence": [-0.2, 0, 0.4], "max_times": 20},
        ),
        (
            "cox",
            "--formula age+sex --predict age=60,sex=F --predict age=70,sex=M --times 100:300:100"
            " --standardize sex --concordance",
            "cox",
            {
                "formula": "age+sex",
                "predict": [{"age": 60, "sex": "F"}, {"age": 70, "sex": "M"}],
                "times": [100, 200, 300],
                "standardize": "sex",
                "concordance": True,
            },
        ),
        (
            "cox",
            "--subgroups sex --by arm --by I(age>=65)",
            "cox",
            {"subgroups": {"effect": "sex", "by": ["arm", "I(age>=65)"]}},
        ),
        ("summary", "--by sex", "summary", {"by": "sex"}),
    ],
)
def test_json_output_equals_rest_response_and_text_has_table(
    trial, command, arguments, route, query
):
    output = run_query_command(trial, command, *arguments.split(), "--json").stdout
    assert json.loads(output) == trial.run_query(route, **query)
    assert "-----" in run_query_command(trial, command, *arguments.split()).stdout


def test_csv_goes_to_stdout_and_warnings_to_stderr(trial):
    result = run_query_command(
        trial, "curve", f'--at=arm="{SPECIAL_CHARACTER_LEVEL}"', "--at=age=89", "--csv"
    )
    curves = trial.analyst.curves(at={"arm": SPECIAL_CHARACTER_LEVEL, "age": 89})
    assert result.stdout == curves.to_csv()
    assert curves.warnings[0].message in result.stderr
    tests = run_query_command(trial, "cox", "--covariate=sex", "--table=tests").stdout
    assert tests.startswith("term,statistic,df,p_value")


def test_plot_options_apply_to_saved_figure(trial, tmp_path):
    options = (
        "--by sex --plot-kind rising --plot-time-unit years --plot-p-value --plot-title Deaths"
    )
    run_query_command(trial, "curve", *options.split(), "--plot", tmp_path / "plot.svg")
    svg = (tmp_path / "plot.svg").read_text(encoding="utf-8")
    for text in ("Deaths", "Probability of the event", "Time (years)", "Log-rank test p"):
        assert text in svg
    run_query_command(trial, "cox", "--covariate=age", "--plot", tmp_path / "plot.PDF")
    assert (tmp_path / "plot.PDF").read_bytes().startswith(b"%PDF")


def test_table_study_creation_prints_definition_and_cost(trial):
    def run_study_command(*arguments):
        return trial.run("study", *arguments, token=ADMIN_TOKEN)

    create_arguments = shlex.split(
        "create tabled --alpha 1 --time-unit years --mechanism table --intervals 0.5,1,2"
        " --covariate sex=F,M --edges age=18,50,110 --allow-missing sex --cause a --cause b"
    )
    preview = run_study_command(*create_arguments, "--dry-run").stderr
    assert "3 levels: F | M | missing" in preview and "patients" in preview
    assert run_study_command("show", "tabled").exit_code == 1
    created = json.loads(run_study_command(*create_arguments, "--json").stdout)
    assert (created["intervals"], created["causes"]) == ([0.5, 1, 2], ["a", "b"])
    assert created["covariates"][0]["missing"] and created["covariates"][1]["edges"] == [
        18,
        50,
        110,
    ]
    assert (
        "no --covariate or --edges"
        in run_study_command(*create_arguments, "--allow-missing=stage").stderr
    )
    assert privsurv.Client(trial.url, ADMIN_TOKEN).study("tabled").describe() in preview
    assert run_study_command("delete", "tabled").exit_code == 0
    assert (
        run_study_command("show", "tabled").exit_code
        == run_study_command("delete", trial.name).exit_code
        == 1
    )


@pytest.mark.parametrize(
    "arguments", ["study create --help", "ledger", "summary STUDY", "curve STUDY --by=α"]
)
def test_redirected_output_is_utf_8_in_any_code_page(trial, arguments):
    process = subprocess.run(
        [BIN / "privsurv", *arguments.replace("STUDY", trial.name).split()],
        env=trial.get_environment(trial.analyst_token) | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
    )
    assert "α" in (process.stdout + process.stderr).decode("utf-8")


@pytest.mark.parametrize(
    "arguments",
    [
        "study create s --alpha 1 --time-unit days --covariate --dry-run",
        "token create --study s --role site --name --expires-in-days=1",
        "curve s --by --csv",
        "submit f.csv --study s --event e --censored-value --dry-run",
    ],
)
def test_option_name_is_rejected_as_value(trial, arguments):
    result = trial.run(*arguments.split(), token=ADMIN_TOKEN)
    assert result.exit_code == 2 and "needs a value" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("curve --at height=1", "Unknown covariate"),
        ("curve --at age", "NAME=VALUE"),
        ("curve --at age=500", "No patients are near"),
        ("curve --at age=60 --bandwidth age=wide", "not a valid float"),
        ("curve --times soon", "numbers"),
        ("curve --confidence 95", "confidence"),
        ("curve --plot missing/directory/plot.png", "Check the path"),
        ("curve --plot plot.txt", ".png"),
        ("curve --plot-kind rising", "--plot"),
        ("curve --plot plot.png --plot-time-unit eons", "--plot-time-unit"),
        ("cox --subgroups sex", "--by"),
        ("cox", "formula"),
        ("curve --plot plot.png --plot-kind surface", "several values"),
    ],
)
def test_invalid_argument_prints_error(trial, arguments, message):
    result = run_query_command(trial, *arguments.split())
    assert (result.exit_code > 0, result.stdout) == (True, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"PRIVSURV_TOKEN": "wrong"}, "ask the study's admin"),
        ({"PRIVSURV_TOKEN": ""}, "Set PRIVSURV_TOKEN"),
        ({"PRIVSURV_TOKEN": "two\nlines"}, "Copy it again"),
        ({"PRIVSURV_URL": "localhost:8000"}, "https://host"),
        ({"PRIVSURV_URL": "http://127.0.0.1:{port}"}, "that the server is running"),
    ],
)
def test_invalid_environment_variable_prints_error(trial, overrides, message):
    overrides = {name: value.format(port=find_free_port()) for name, value in overrides.items()}
    environment = trial.get_environment(trial.analyst_token) | overrides
    result = CliRunner().invoke(
        main, ["curve", trial.name], env=environment, catch_exceptions=False
    )
    assert result.exit_code == 1
    assert message in result.stderr


def test_plan_matches_schoenfeld_formula():
    # (1.959964 + 0.841621)² / (0.25 × 0.4 × ln² 1.5) = 477.42, and σ² = e/(e − 1)² = 0.920674,
    # so privacy multiplies it by 1 + 0.920674/0.4 = 3.301684.
    arguments = ["plan", "--alpha=1", "--event-fraction=0.4", "--hazard-ratio=1.5"]
    answer = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)
    assert (answer["patients"], answer["patients_without_privacy"]) == (1577, 478)
    assert "1,577" in CliRunner().invoke(main, arguments).stdout
    assert "not 1" in CliRunner().invoke(main, [*arguments, "--hazard-ratio=1"]).stderr


def test_command_starts_without_heavy_imports():
    code = "import sys, privsurv._cli; print({'numpy', 'pydantic', 'httpx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_unexpected_error_prints_no_traceback_or_value():
    code = (
        "import privsurv, privsurv._cli; privsurv.Client = lambda: {}['MRN-' + '7391'];"
        " privsurv._cli.main(['summary', 'lung'])"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (process.returncode, process.stderr.count("\n")) == (1, 1)
    assert "KeyError" in process.stderr and "7391" not in process.stderr
