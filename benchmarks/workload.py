"""The speed benchmarks' cohort, server and timers."""

import os
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import numpy as np
import orjson
import pandas as pd

from privsurv._simulation import sample_noisy_counts, sample_noisy_status
from privsurv_shared.life_table import TableLayout
from testing.cohorts import AGE_AND_SEX
from testing.processes import run_server_process
from testing.studies import RunningServer

COVARIATES = [*AGE_AND_SEX, {"name": "marker"}, {"name": "bmi"}, {"name": "dose"}]
COVARIATE_NAMES = [covariate["name"] for covariate in COVARIATES]
_TABLE_COVARIATES = [
    {"name": "age", "edges": [*range(40, 91, 5)]},
    AGE_AND_SEX[1],
    {"name": "marker", "edges": [-9, -1, -0.3, 0.3, 1, 9]},
]
DEFINITIONS = {
    "plain": {"covariates": COVARIATES},
    "distinct": {"covariates": COVARIATES, "time_step": 1e-6},
    "causes": {"covariates": COVARIATES, "causes": ["relapse", "death"]},
    "late entry": {"covariates": COVARIATES, "late_entry": True},
    "table": {
        "covariates": _TABLE_COVARIATES,
        "mechanism": "table",
        "intervals": [*range(180, 3601, 180)],
    },
}


def sample_patients(size, distinct_times=False):
    """Whole days up to 3,650, about 40% censored. Ages are continuous, from 40 to 90."""
    rng = np.random.default_rng(size)
    frame = pd.DataFrame(
        {
            "age": rng.uniform(40, 90, size).round(4),
            "sex": rng.integers(2, size=size),
            "marker": rng.normal(size=size).round(3),
            "bmi": rng.normal(26, 4, size).round(1),
            "dose": rng.integers(1, 6, size) * 10.0,
        }
    )
    risk = np.exp(0.03 * (frame["age"] - 65) + 0.4 * frame["sex"] + 0.2 * frame["marker"])
    event_time, censoring_time = rng.exponential(1900 / risk), rng.uniform(0, 3650, size)
    days = np.minimum(event_time, censoring_time)
    frame["time"] = days.round(6) if distinct_times else np.ceil(days)
    frame["died"] = event_time <= censoring_time
    frame["noisy_event"] = sample_noisy_status(frame["died"].to_numpy(), 1, rng)
    frame["status"] = frame["died"] * rng.integers(1, 3, size)  # Of two causes.
    frame["entry"] = np.floor(frame["time"] * rng.uniform(-1, 1, size).clip(0))
    return frame


def create_loaded_study(server, kind, frame):
    """Create a study from `DEFINITIONS[kind]`, and upload the patients in `frame`."""
    driver = server.create_study(**DEFINITIONS[kind])
    if kind == "table":
        covariates = [
            frame[c["name"]].to_numpy(dtype=float) for c in DEFINITIONS[kind]["covariates"]
        ]
        counts = TableLayout(driver.admin.info()).count_patients(
            frame["time"].to_numpy(), frame["died"].to_numpy(), covariates
        )
        driver.put_table(
            sample_noisy_counts(counts, 1, np.random.default_rng(0))
        ).raise_for_status()
    elif kind == "causes":
        noisy = sample_noisy_status(
            frame["status"].to_numpy(), 1, np.random.default_rng(0), cause_count=2
        )
        upload_records(driver, frame.assign(noisy_event=noisy))
    else:
        upload_records(driver, frame, late_entry=kind == "late entry")
    return driver


def encode_release(frame, names=COVARIATE_NAMES, late_entry=False):
    """Return a release's JSON, sorted by time as the client sends it."""
    frame = frame.sort_values("time")
    columns = {name: frame[name].tolist() for name in names}
    columns["sex"] = ["FM"[code] for code in columns["sex"]]
    statuses = frame["noisy_event"].astype(int).tolist()
    release = {
        "alpha": 1,
        "time": frame["time"].tolist(),
        "noisy_event": statuses,
        "covariates": columns,
    }
    return orjson.dumps(release | ({"entry": frame["entry"].tolist()} if late_entry else {}))


def send_release(driver, content):
    driver.call(
        driver.site_token, "PUT", f"/releases/{uuid4()}", content=content
    ).raise_for_status()


def upload_records(driver, frame, release_size=1_000_000, names=COVARIATE_NAMES, late_entry=False):
    for start in range(0, len(frame), release_size):
        send_release(driver, encode_release(frame[start : start + release_size], names, late_entry))


def request_answer(driver, route, query):
    """Make one REST call and parse its answer."""
    return orjson.loads(driver.post(route, **query).raise_for_status().content)


@contextmanager
def run_empty_server(postgres=None):
    with tempfile.TemporaryDirectory() as directory:
        database = postgres.create_database() if postgres else f"sqlite:///{directory}/server.db"
        with run_server_process(database, Path(directory, "log")) as (url, process):
            yield RunningServer(url, Path(directory)), process


def time_once(function, *arguments):
    """Return the duration in milliseconds."""
    start_time = time.perf_counter()
    function(*arguments)
    return 1000 * (time.perf_counter() - start_time)


def time_interleaved(functions, max_runs=200, budget_ms=1500):
    """Return each function's least duration. They run in turn, so that all meet the same load.

    Each runs until it has used `budget_ms`, and at least three times unless it is much slower.
    """
    durations = {name: [] for name in functions}
    for run_index in range(max_runs):
        limit_ms = 3 * budget_ms if run_index < 3 else budget_ms
        for name, function in functions.items():
            if sum(durations[name]) < limit_ms:
                durations[name].append(time_once(function))
    return {name: min(values) for name, values in durations.items()}


def read_peak_memory_mb(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def read_cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    user_ticks, system_ticks = map(int, fields[11:13])
    return (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")
