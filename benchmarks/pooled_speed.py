"""A pooled round of many sites and 2,000 counts: the trustee's command, and the queries."""

import os
import subprocess
import time
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from uuid import uuid4

import click
import numpy as np
import pandas as pd

import privsurv
from benchmarks.reporting import format_table
from privsurv._mechanisms.masked_table import mask_counts
from privsurv._round_delivery import create_round_context
from privsurv_shared.binary import decode_base64
from privsurv_shared.life_table import TableLayout
from privsurv_shared.rounds import MaskedUpload
from testing.processes import BIN, run_server_process
from testing.studies import RunningServer

LEVEL_COUNTS = {"stage": 8, "region": 10}  # 80 cells of 25 counts.
DEFINITION = {
    "intervals": list(range(100, 1300, 100)),
    "covariates": [
        {"name": name, "levels": [f"level{index}" for index in range(level_count)]}
        for name, level_count in LEVEL_COUNTS.items()
    ],
}
QUERIES = {
    "curves": {"by": "stage"},
    "logrank": {"by": "stage"},
    "cox": {"formula": "stage + region"},
}
COLUMN_ARGUMENTS = ["--id", "mrn", "--time", "days", "--event", "died"]
TRUSTEE_COUNT, QUERY_REPEATS = 3, 15


def create_patients(rng, count):
    return pd.DataFrame(
        {
            "mrn": np.arange(count),
            "days": rng.exponential(700, count).round() + 1,
            "died": rng.integers(0, 2, count),
            **{name: rng.integers(0, size, count) for name, size in LEVEL_COUNTS.items()},
        }
    )


def upload_site_tables(pooled, round_, site_count, rng):
    """Upload 50 patients for each site without a ledger, and return the sum of the true tables."""
    context = create_round_context(pooled.admin.info(), round_)
    public_keys = [decode_base64(trustee.public_key) for trustee in context.study.trustees]
    total = 0
    for site in (f"site{index}" for index in range(site_count)):
        patients = create_patients(rng, 50)
        covariates = [patients[name].to_numpy(float) for name in LEVEL_COUNTS]
        counts = TableLayout(context.study).count_patients(
            patients["days"].to_numpy(), patients["died"].to_numpy(), covariates
        )
        masked_counts, seeds = mask_counts(counts, public_keys, context.build_info(site))
        body = MaskedUpload.from_content(masked_counts.tobytes(), seeds).model_dump(mode="json")
        path = f"/rounds/{round_.name}/uploads/{uuid4()}"
        token = pooled.admin.create_token("site", site)
        pooled.call(token, "PUT", path, json=body).raise_for_status()
        total += counts
    return total


def measure_seconds(operation):
    start_time = time.perf_counter()
    operation()
    return time.perf_counter() - start_time


def measure_command(study, role, name, home, *arguments):
    environment = study.get_environment(study.admin.create_token(role, name))
    environment["PRIVSURV_HOME"] = os.fspath(home)
    command = [BIN / "privsurv", *arguments, "--study", study.name, "--yes"]
    return measure_seconds(
        partial(subprocess.run, command, env=environment, check=True, capture_output=True)
    )


def measure_round(server, site_count):
    directory, rng = server.directory, np.random.default_rng(0)
    names = [f"trustee{index}" for index in range(TRUSTEE_COUNT)]
    keys = [privsurv.init_trustee(name, home=directory / name) for name in names]
    pooled = server.create_study(mechanism="pooled", trustees=keys, **DEFINITION)
    table = server.create_study(mechanism="table", **DEFINITION)
    counts = upload_site_tables(pooled, pooled.admin.create_round("first"), site_count, rng)
    pooled.admin.close_round("first")
    table.put_table(counts + rng.laplace(0, 2, len(counts)).round().astype(int)).raise_for_status()

    patients = create_patients(rng, 500)
    patients = patients.assign(**{n: "level" + patients[n].astype(str) for n in LEVEL_COUNTS})
    patients.to_csv(directory / "export.csv", index=False)
    submit = ["submit", directory / "export.csv", *COLUMN_ARGUMENTS]
    submit_study = server.create_study(mechanism="table", **DEFINITION)
    seconds = [
        (
            measure_command(pooled, "trustee", name, directory / name, "trustee", "aggregate"),
            measure_command(submit_study, "site", name, directory / f"site-{name}", *submit),
        )
        for name in names
    ]
    assert pooled.admin.rounds()[0].state == "complete"
    yield (
        "slowest `trustee aggregate`, against a 500-row `submit`",
        (
            max(pair[0] for pair in seconds),
            median(pair[1] for pair in seconds),
        ),
    )
    for route, query in QUERIES.items():
        seconds = [
            [measure_seconds(partial(s.run_query, route, **query)) for s in (pooled, table)]
            for _ in range(QUERY_REPEATS)
        ]
        yield f"`{route}`, against one site's table", np.median(seconds, axis=0)


@click.command(help=__doc__)
@click.option("--sites", type=click.IntRange(1), default=1000, show_default=True)
def run_benchmark(sites):
    with (
        TemporaryDirectory() as name,
        run_server_process(f"sqlite:///{name}/server.db", Path(name) / "server.log") as (url, _),
    ):
        rows = [
            {
                "operation": operation,
                "pooled (s)": f"{pooled:.3f}",
                "reference (s)": f"{reference:.3f}",
                "ratio": f"{pooled / reference:.2f}",
            }
            for operation, (pooled, reference) in measure_round(
                RunningServer(url, Path(name)), sites
            )
        ]
    click.echo(format_table(rows))


if __name__ == "__main__":
    run_benchmark()
