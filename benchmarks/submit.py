"""Time `privsurv submit` against pandas.read_csv, and as the ledger grows."""

import os
import sqlite3
import statistics
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime
from typing import NamedTuple
from uuid import uuid4

import click
import numpy as np

from benchmarks.reporting import format_table
from benchmarks.workload import COVARIATE_NAMES, COVARIATES, run_empty_server, sample_patients
from privsurv._accounting.destination import extract_definition
from privsurv._accounting.ledger import open_ledger
from privsurv._accounting.patients import Patients, make_records
from privsurv._accounting.release import IdScheme, Release, ReleaseMetadata
from testing.processes import BIN

NAMES = COVARIATE_NAMES[:3]
RELEASE_SIZE = 100
# A child's peak memory starts at its parent's, so a small process starts each measured command.
LAUNCHER = """
import os, subprocess, sys
process = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(process.pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(bool(status))
"""


class Usage(NamedTuple):
    wall_seconds: float
    processor_seconds: float
    peak_megabytes: float


def measure_command(command, environment):
    start_time = time.perf_counter()
    result = subprocess.run(
        [sys.executable, "-S", "-c", LAUNCHER, *command],
        env=environment | {"PYTHONDONTWRITEBYTECODE": ""},
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise click.ClickException(result.stderr)
    return Usage(time.perf_counter() - start_time, *map(float, result.stdout.split()))


def compare_commands(factories, run_count):
    """Interleave the commands, and print each one's medians with their ratios to the first's."""
    runs = [[measure_command(*create()) for create in factories.values()] for _ in range(run_count)]
    medians = [
        map(statistics.median, zip(*usages, strict=True)) for usages in zip(*runs, strict=True)
    ]
    usages = [Usage(*values) for values in medians]
    rows = [
        {"task": name}
        | {
            field.replace("_", " "): f"{value:,.2f} ({value / baseline:.2f}×)"
            for field, value, baseline in zip(Usage._fields, usage, usages[0], strict=True)
        }
        for name, usage in zip(factories, usages, strict=True)
    ]
    print(f"{format_table(rows)}\n", flush=True)


def write_export(directory, row_count):
    frame, path = sample_patients(row_count), directory / f"{row_count}.csv"
    frame["id"] = [f"MRN{number:08}" for number in range(row_count)]
    frame["sex"], frame["died"] = frame["sex"].map({0: "F", 1: "M"}), frame["died"] + 0
    frame[["id", "time", "died", *NAMES]].to_csv(path, index=False)
    return path


def create_submit_command(server, path, *options, home=None):
    driver = server.create_study(COVARIATES[:3])
    driver.home = home or driver.home
    arguments = [f"--study={driver.name}", "--id=id", "--time=time", "--event=died", *options]
    return [BIN / "privsurv", "submit", path, *arguments], driver.get_environment(driver.site_token)


def create_releases(server, release_count):
    """Return releases of distinct patients, none of whom is in an export, to one record study."""
    info = server.create_study(COVARIATES[:3]).admin.info()
    study, rng, releases = extract_definition(info), np.random.default_rng(0), []
    frame = sample_patients(release_count * RELEASE_SIZE + 1)
    for start in range(0, release_count * RELEASE_SIZE, RELEASE_SIZE):
        batch = frame[start : start + RELEASE_SIZE].sort_values("time")
        covariates = [batch[name].to_numpy(float) for name in NAMES]
        records = make_records(study, batch["time"].to_numpy(), None, covariates)
        entry = ReleaseMetadata(
            id=uuid4(),
            created_at=datetime.now(UTC),
            state="sent",
            server=server.url,
            study_id=info.id,
            study=study,
            site="north",
            alpha=1,
            numbering=IdScheme(id_column="id", id_space="", fingerprint=uuid4().hex),
            presumed={},
        )
        keys = rng.integers(1, 2**64, RELEASE_SIZE, np.uint64)
        releases.append(Release(entry, Patients(study, keys, records)))
    return releases


def write_ledger(server, release_count):
    home = server.directory / uuid4().hex
    with open_ledger(home, create=True) as ledger:
        for release in create_releases(server, release_count):
            ledger.add_release(release)
    return home


def write_version_1_ledger(server, release_count):
    home = server.directory / uuid4().hex
    home.mkdir()
    with closing(sqlite3.connect(home / "ledger.sqlite")) as database, database:
        database.executescript(
            "PRAGMA user_version = 1; CREATE TABLE secret (value);"
            "CREATE TABLE released_rows (release_id, keys, clear, noisy);"
            "CREATE TABLE releases (id, created_at, state, server, study_id, site, alpha,"
            " id_column, id_space, fingerprint, definition, records, presumed)"
        )
        database.execute("INSERT INTO secret VALUES (?)", [os.urandom(32)])
        for release in create_releases(server, release_count):
            entry, patients = release.entry, release.patients
            fields = entry.model_dump(mode="json")
            row = [fields[name] for name in ("id", "created_at", "state", "server", "study_id")]
            row += [entry.site, entry.alpha, *fields["numbering"].values()]
            row += [entry.study.model_dump_json(), len(patients), "{}"]
            database.execute(f"INSERT INTO releases VALUES ({', '.join('?' * len(row))})", row)
            clear = [patients.records["time"], *map(patients.get_covariate, range(len(NAMES)))]
            contents = patients.keys.tobytes(), np.array(clear).tobytes(), bytes(len(patients))
            database.execute("INSERT INTO released_rows VALUES (?, ?, ?, ?)", [row[0], *contents])
    return home


def compare_with_pandas(server, run_count):
    path = write_export(server.directory, 1_000_000)
    read_command = [sys.executable, "-c", f"import pandas; pandas.read_csv({str(path)!r})"]
    factories = {
        "pandas.read_csv, 1,000,000 rows": lambda: (read_command, dict(os.environ)),
        "submit to a record study": lambda: create_submit_command(server, path, "--yes"),
    }
    compare_commands(factories, run_count)


def compare_ledger_sizes(server, run_count):
    homes = {count: write_ledger(server, count) for count in (0, 50, 500)}
    for row_count in 100_000, 1_000_000:
        path = write_export(server.directory, row_count)
        factories = {
            f"dry run of {row_count:,} rows, {count} releases": lambda path=path, home=home: (
                create_submit_command(server, path, "--dry-run", home=home)
            )
            for count, home in homes.items()
        }
        compare_commands(factories, run_count)


def compare_migration_sizes(server, run_count):
    factories = {
        f"version 1 ledger, {count} releases": lambda count=count: (
            [BIN / "privsurv", "ledger"],
            os.environ | {"PRIVSURV_HOME": str(write_version_1_ledger(server, count))},
        )
        for count in (15, 50, 150)
    }
    compare_commands(factories, run_count)


PARTS = {
    "pandas": compare_with_pandas,
    "ledger": compare_ledger_sizes,
    "migration": compare_migration_sizes,
}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--runs", "run_count", default=5, help="Runs of each command.")
def run_benchmark(parts, run_count):
    with run_empty_server() as (server, _):
        for part in parts or PARTS:
            PARTS[part](server, run_count)


if __name__ == "__main__":
    run_benchmark()
