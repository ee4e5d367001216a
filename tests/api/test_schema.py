"""Generated requests, valid and not, against the OpenAPI schema of a real server."""

import subprocess

import pytest

from testing.cohorts import AGE_AND_SEX, create_cohort
from testing.processes import ADMIN_TOKEN, BIN


@pytest.mark.parametrize("role", ["admin", "site"])
def test_generated_requests_cause_no_server_error(server, tmp_path, role):
    trial, rows = server.create_study(AGE_AND_SEX), create_cohort()
    trial.put(rows["days"], rows["died"], age=rows["age"], sex=rows["sex"])
    (tmp_path / "schemathesis.toml").write_text(f'[parameters]\n"path.study" = "{trial.name}"')
    token, filter_option = (
        (ADMIN_TOKEN, "--exclude") if role == "admin" else (trial.site_token, "--include")
    )
    command = [
        *(BIN / "schemathesis", "run", f"{server.url}/openapi.json", f"{filter_option}-method=PUT"),
        *(
            "--seed=1",
            "--max-examples=25",
            "--phases=coverage,fuzzing",
            "--generation-database=none",
        ),
        "--checks=not_a_server_error,response_schema_conformance",
        "--suppress-health-check=all",
        f"--header=Authorization: Bearer {token}",
    ]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
