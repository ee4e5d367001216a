"""The simulation's speed against lifelines, and its inflation against real submissions.

python -m benchmarks.simulation speed
python -m benchmarks.simulation agreement
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
from lifelines import CoxPHFitter
from threadpoolctl import threadpool_limits

import privsurv
from benchmarks.reporting import format_table
from privsurv_server.running import serve_in_background
from privsurv_server.settings import Settings
from testing.cohorts import AGE_AND_SEX, create_cohort
from testing.processes import ADMIN_TOKEN
from testing.studies import RunningServer

_COLUMNS = {"id": "mrn", "time": "days", "event": "died"}
_RECORDS = {"alpha": 1, "time_unit": "days", "covariates": AGE_AND_SEX}
_TABLE = _RECORDS | {
    "mechanism": "table",
    "intervals": [200, 400, 700, 1000, 1500],
    "covariates": [{"name": "age", "edges": [40, 55, 70, 90]}, AGE_AND_SEX[1]],
}
_STUDIES = {"records": _RECORDS, "table": _TABLE, "pooled": _TABLE | {"mechanism": "pooled"}}


@click.group(help=__doc__)
def main():
    click.get_current_context().with_resource(threadpool_limits(1))


@main.command("speed")
@click.option("--draws", default=200, show_default=True)
def measure_speed(draws):
    """Time draws of a Cox model with its reference, on 3,000 patients at 20 sites."""
    cohort = create_cohort(3000)
    frame = cohort[["days", "died", "age"]].assign(male=cohort["sex"] == "M")
    start_time = time.process_time()
    for _ in range(draws):
        CoxPHFitter().fit(frame, "days", "died")
    lifelines_seconds = time.process_time() - start_time
    rows = [{"": "lifelines, plain fits", "CPU seconds": f"{lifelines_seconds:.1f}", "ratio": "1"}]
    for name, study in _STUDIES.items():
        start_time = time.process_time()
        simulation = privsurv.simulate(cohort, study=study, sites=20, seed=0, **_COLUMNS)
        simulation.evaluate("cox", draws=draws, formula="age + sex", progress=False)
        seconds = time.process_time() - start_time
        ratio = seconds / lifelines_seconds
        rows.append({"": name, "CPU seconds": f"{seconds:.1f}", "ratio": f"{ratio:.2f}"})
    click.echo(format_table(rows))


@main.command("agreement")
@click.option("--draws", default=200, show_default=True, help="Real studies of each kind.")
def measure_agreement(draws):
    """Compare `evaluate` with bootstrap samples that one site submits to a real server."""
    cohort, rows = create_cohort(600), []
    with TemporaryDirectory() as directory:
        settings = Settings(database_url=f"sqlite:///{directory}/db", admin_token=ADMIN_TOKEN)
        with serve_in_background(settings) as url:
            server = RunningServer(url, Path(directory))
            for name in ("records", "table"):
                simulation = privsurv.simulate(
                    cohort, study=_STUDIES[name], sites=1, seed=0, **_COLUMNS
                )
                [row] = simulation.evaluate(
                    "cox", draws=10 * draws, covariates="sex", progress=False
                ).rows
                estimates = [_submit_sample(server, name, cohort, seed) for seed in range(draws)]
                real, exact = (np.transpose(estimates) - row.reference) ** 2
                inflation = real.mean() / exact.mean()
                standard_error = np.std(real - inflation * exact) / exact.mean() / draws**0.5
                rows.append(
                    {
                        "study": name,
                        "simulated inflation": f"{row.inflation:.2f}",
                        "real inflation": f"{inflation:.2f} ± {standard_error:.2f}",
                    }
                )
    click.echo(format_table(rows))


def _submit_sample(server, name, cohort, seed):
    """Return the log hazard ratio of one bootstrap sample, from the server and from exact data."""
    sample = cohort.sample(frac=1, replace=True, random_state=seed).assign(mrn=range(len(cohort)))
    driver = server.create_study(**_STUDIES[name])
    driver.site.submit(sample, **_COLUMNS, accept_exposure=True)
    reference = privsurv.simulate(sample, study=_RECORDS, **_COLUMNS).reference
    return [study.cox("sex").terms[0].coefficient for study in (driver.analyst, reference)]


if __name__ == "__main__":
    main()
