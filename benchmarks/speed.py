"""Time privsurv beside the non-private libraries, and as studies grow. Times are in ms."""

import json
import subprocess
import sys
import warnings
from contextlib import nullcontext
from functools import cache

import click
import numpy as np

from benchmarks import peers, workload
from benchmarks.reporting import format_table
from benchmarks.workload import (
    COVARIATE_NAMES,
    COVARIATES,
    read_peak_memory_mb,
    request_answer,
    run_empty_server,
    sample_patients,
    time_interleaved,
    time_once,
    upload_records,
)
from privsurv._simulation import sample_noisy_counts
from testing.postgres import run_postgres
from testing.processes import BIN
from testing.snapshots import define_table_study

MILLION = 1_000_000
FEATURES = {
    "overall curve": ("curves", {}),
    "curve at an age, automatic bandwidth": ("curves", {"at": {"age": 60}}),
    "by sex, with bands, means and differences": (
        "curves",
        {"by": "sex", "bands": True, "restricted_mean_to": 1825, "differences": True},
    ),
    "three numeric covariates": ("curves", {"at": {"age": 60, "marker": 0, "bmi": 26}}),
    "surface of 25 ages": ("curves", {"at": {"age": [*range(41, 90, 2)]}, "max_times": 200}),
    "adaptive curve at an age": ("curves", {"at": {"age": 60}, "method": "adaptive"}),
    "log-rank, stratified and filtered": (
        "logrank",
        {"by": "sex", "strata": ["_site"], "where": {"age": {"min": 50}}},
    ),
    "Cox, efficient": ("cox", {"covariates": COVARIATE_NAMES, "weighting": "efficient"}),
    "Cox with concordance and subgroups": ("cox", peers.SUBGROUPS),
    "standardized survival": (
        "cox",
        {"formula": "sex + age", "standardize": "sex", "times": [365, 1825]},
    ),
    "dependent censoring, 3 values": ("curves", {"dependence": [-0.3, 0, 0.5]}),
    "summary by sex": ("summary", {"by": "sex"}),
}


def print_table(title, rows):
    print(f"\n{title}\n\n{format_table(rows)}", flush=True)


def format_ms(value):
    return f"{value:,.0f}" if value >= 20 else f"{value:.1f}"


def create_interface_calls(driver, task):
    return {
        "REST": lambda: request_answer(driver, task.route, task.create_query()),
        "SDK": lambda: getattr(driver.analyst, task.route)(**task.create_query()),
    }


def time_against_peers(sizes, postgres):
    rows = []
    for size in sizes:
        with run_empty_server(postgres) as (server, _):

            @cache
            def load_study(kind, size, server=server):
                frame = sample_patients(size, distinct_times=kind == "distinct")
                return frame, workload.create_loaded_study(server, kind, frame)

            for name, task in peers.TASKS.items():
                if size > max(task.max_patients, MILLION):
                    continue
                frame, driver = load_study(task.study, min(size, task.max_patients))
                peer_calls = dict([*task.peers(frame).items()][: 2 if size > MILLION else None])
                interface_calls = create_interface_calls(driver, task)
                durations = time_interleaved(peer_calls | interface_calls)
                library = min(peer_calls, key=durations.get)
                row = {
                    "records": f"{len(frame):,}",
                    "task": name,
                    "fastest peer": f"{library} {format_ms(durations[library])}",
                }
                for interface in interface_calls:
                    speedup = durations[library] / durations[interface]
                    digits = 2 if speedup < 1 else 1
                    row[interface] = f"{format_ms(durations[interface])} ({speedup:,.{digits}f}×)"
                rows.append(row)
    print_table("Against the fastest peer", rows)


def time_features(_, postgres):
    shapes = {
        "1,000,000 records": (sample_patients(MILLION), MILLION, 1),
        "all times distinct": (sample_patients(MILLION, distinct_times=True), MILLION, 1e-6),
        "10,000 releases of 10": (sample_patients(100_000), 10, 1),
    }
    rows = {name: {"REST: first, repeated": name} for name in FEATURES}
    for shape, (frame, release_size, step) in shapes.items():
        with run_empty_server(postgres) as (server, _):
            driver = server.create_study(COVARIATES, time_step=step)
            upload_records(driver, frame, release_size)
            for name, (route, query) in FEATURES.items():
                first, *repeated = (
                    time_once(request_answer, driver, route, query) for _ in range(3)
                )
                rows[name][shape] = f"{format_ms(first)}, {format_ms(min(repeated))}"
            export = rows.setdefault("export", {"REST: first, repeated": "export"})
            export[shape] = format_ms(time_once(driver.admin.export))
    print_table(
        "Other features. The first row's first figure includes loading the study.", rows.values()
    )


def time_startup(_, postgres):
    frame = sample_patients(MILLION)
    content = workload.encode_release(frame, COVARIATE_NAMES[:3])
    with run_empty_server(postgres) as (server, _):
        drivers = [server.create_study(COVARIATES[:3]) for _ in range(3)]
        driver, unused_drivers = drivers[0], iter(drivers)

        def run_process(*arguments):
            environment = driver.get_environment(driver.analyst_token)
            subprocess.run(arguments, env=environment, check=True, capture_output=True)

        calls = {
            "upload as JSON, committed": lambda: workload.send_release(
                next(unused_drivers), content
            ),
            "json.loads of that upload": lambda: json.loads(content),
            "privsurv curve": lambda: run_process(BIN / "privsurv", "curve", driver.name),
            "privsurv --help": lambda: run_process(BIN / "privsurv", "--help"),
            "import pandas": lambda: run_process(sys.executable, "-c", "import pandas"),
        }
        durations = time_interleaved(calls, max_runs=len(drivers))
    rows = [{"task": name, "ms": format_ms(duration)} for name, duration in durations.items()]
    print_table("At 1,000,000 patients with 3 covariates", rows)


def measure_site_growth(_, postgres):
    """Each site count has a new server, since peak memory never falls."""
    study = define_table_study({"a": 50, "b": 50, "c": 4}, range(1, 10))
    definition = study.model_dump(mode="json", exclude_defaults=True)
    queries = {
        "Cox": ("cox", {"formula": "a + c"}),
        "summary": ("summary", {}),
        "Cox with strata(_site)": ("cox", {"formula": "c + strata(_site)"}),
    }
    rng, rows = np.random.default_rng(0), {name: {"first query": name} for name in queries}
    for site_count in 40, 400:
        with run_empty_server(postgres) as (server, process):
            driver = server.create_study(**definition | {"name": None})
            for index in range(site_count):
                counts = sample_noisy_counts(rng.poisson(2, study.table_length), 1, rng)
                token = driver.admin.create_token("site", f"site {index}")
                driver.put_table(counts, token=token).raise_for_status()
            for name, query in queries.items():
                duration = time_once(request_answer, driver, *query)
                rows[name][f"{site_count} sites"] = (
                    f"{format_ms(duration)} ms, {read_peak_memory_mb(process):,.0f} MB"
                )
    print_table("A table of 10,000 cells, with the server's peak memory so far", rows.values())


def measure_largest_queries(_, postgres):
    splines = "ns(age, df = 20) + ns(marker, df = 20) + dose:ns(bmi, df = 10)"
    patient = {"age": 60, "marker": 0, "bmi": 26, "dose": 10}
    points = {"age": [*range(45, 85)], "marker": [-1, -0.5, 0, 0.5, 1], "bmi": 26}
    periods = {"split_at": [*range(200, 2000, 200)], "concordance": True, "standardize": "sex"}
    queries = {
        "200 kernel curves": ("curves", {"at": points}),
        "200 adaptive curves": ("curves", {"at": points, "method": "adaptive"}),
        "Cox, 10 periods": ("cox", {"formula": "ns(age, df = 4) + sex"} | periods),
        "Cox, 50 coefficients": ("cox", {"formula": splines, "predict": [patient]}),
    }
    rows = []
    with run_empty_server(postgres) as (server, process):
        frame = sample_patients(MILLION, distinct_times=True)
        driver = workload.create_loaded_study(server, "distinct", frame)
        request_answer(driver, "curves", {})
        for name, (route, query) in queries.items():
            start_seconds = workload.read_cpu_seconds(process)
            status_code = driver.post(route, **query).status_code
            rows.append(
                {
                    "query": name,
                    "status": status_code,
                    "CPU s": f"{workload.read_cpu_seconds(process) - start_seconds:.1f}",
                    "peak MB so far": f"{read_peak_memory_mb(process):,.0f}",
                }
            )
    print_table("The largest queries, on 1,000,000 distinct times", rows)


def time_scaling(_, postgres):
    names = COVARIATE_NAMES[:3]
    queries = {
        "first query": ("curves", {}),
        "first automatic bandwidth": ("curves", {"at": {"age": 60}}),
        "curve at one age": ("curves", peers.ONE_AGE),
        "first adaptive curve": FEATURES["adaptive curve at an age"],
        "log-rank": ("logrank", {"by": "sex"}),
        "Cox": ("cox", {"covariates": names}),
        "summary": ("summary", {}),
    }
    columns = []
    for size in MILLION, 10 * MILLION:
        with run_empty_server(postgres) as (server, process):
            driver = server.create_study(COVARIATES[:3])
            upload_records(driver, sample_patients(size), names=names)
            column = {}
            for name, query in queries.items():
                column[name] = min(
                    time_once(request_answer, driver, *query)
                    for _ in range(1 if "first" in name else 3)
                )
            column["server's peak memory, MB"] = read_peak_memory_mb(process)
            columns.append(column)
    small, large = columns
    rows = [
        {
            "over REST": name,
            "1,000,000": format_ms(small[name]),
            "10,000,000": format_ms(large[name]),
        }
        | {"ratio": f"{large[name] / small[name]:.1f}"}
        for name in small
    ]
    print_table("Ten times the records, with 3 covariates", rows)


PARTS = {
    "peers": time_against_peers,
    "startup": time_startup,
    "sites": measure_site_growth,
    "limits": measure_largest_queries,
    "scaling": time_scaling,
    "features": time_features,
}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--size", "sizes", multiple=True, default=[10_000, MILLION], type=int)
@click.option("--postgres", is_flag=True, help="Use PostgreSQL instead of SQLite.")
def run_benchmark(parts, sizes, postgres):
    warnings.simplefilter("ignore")  # Lifelines warns of non-integer weights.
    with run_postgres() if postgres else nullcontext() as database:
        for part in parts or PARTS:
            PARTS[part](sizes, database)


if __name__ == "__main__":
    run_benchmark()
