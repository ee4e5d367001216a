"""The guide for R users, run by R."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from pytest import approx

from testing.cohorts import AGE_AND_SEX, create_cohort
from tests.support import ROOT

REPORT = """
frames <- Filter(is.data.frame, mget(ls()))
refusal <- tryCatch(ask("cox", formula = "agee"), error = conditionMessage)
jsonlite::write_json(digits = NA, path = "report.json", list(
  rows = lapply(frames, nrow), se = ratios$se, from_covariance = standard_errors,
  sex = predicted$sex, refusal = refusal, no_fields = ask("summary")$patients[1]
))
"""


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
def test_every_result_reaches_r_as_a_data_frame(server, tmp_path):
    chains = {"name": "light_chains", "levels": ["normal", "high"]}
    trial = server.create_study([*AGE_AND_SEX, chains], name="flchain", time_unit="years", alpha=2)
    rows = create_cohort(2000).assign(light_chains=["normal", "high"] * 1000)
    columns = {name: rows[name] for name in ("age", "sex", "light_chains")}
    trial.put(rows["days"] / 100, rows["died"], 2, **columns)

    blocks = re.findall("```r\n(.*?)```", (ROOT / "docs" / "r.md").read_text(), re.DOTALL)
    (tmp_path / "guide.R").write_text("\n".join([*blocks, REPORT]))
    environment = trial.get_environment(trial.analyst_token)
    process = subprocess.run(
        ["Rscript", "guide.R"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr

    report = json.loads((tmp_path / "report.json").read_text())
    sizes = {name: size for name, [size] in report["rows"].items()}
    assert min(sizes.pop(name) for name in ("first_table", "at_70", "by_age")) > 20
    assert sizes == {
        "curves": 6,
        "summaries": 4,
        "differences": 1,
        "logrank": 2,
        "ratios": 5,
        "tests": 3,
        "drift": 4,
        "by_period": 10,
        "concordance": 1,
        "subgroups": 4,
        "adjusted": 4,
        "patients": 2,
        "predicted": 4,
    }
    direct = trial.run_query("cox", formula="light_chains + sex + ns(age, df = 3)")
    assert report["se"] == approx(np.sqrt(np.diag(direct["covariance"])))
    assert report["from_covariance"] == approx(report["se"])
    assert "Did you mean 'age'?" in report["refusal"][0]
    assert report["sex"] == ["F"] * 4
    assert report["no_fields"] == [2000]
    assert (tmp_path / "survival.pdf").read_bytes().startswith(b"%PDF")
