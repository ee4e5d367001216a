"""Twenty simulated hospitals in all three kinds of study, on a temporary server."""

import secrets
import tempfile
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
from matplotlib.legend import Legend
from numpy.typing import ArrayLike
from pydantic import SecretStr
from tabulate import tabulate

import privsurv
from privsurv_reports.formatting import format_range
from privsurv_server.running import serve_in_background
from privsurv_server.settings import Settings
from privsurv_shared import Floats
from privsurv_shared.grids import find_last_at_or_before
from privsurv_shared.wording import format_count

_ALPHA = 1.0
_PATIENT_COUNTS = {f"hospital-{index + 1:02}": 1950 - 100 * index for index in range(20)}
_TRUSTEE_NAMES = "north", "south"
_ROUND_NAME = "first"
_STAGE_HAZARD_RATIOS = {"I": 0.6, "II": 1.0, "III": 1.7}
_SEX_HAZARD_RATIOS = {"F": 0.85, "M": 1.15}
_CATEGORIES: list[dict[str, object]] = [
    {"name": "sex", "levels": list(_SEX_HAZARD_RATIOS)},
    {"name": "stage", "levels": list(_STAGE_HAZARD_RATIOS)},
]
_TABLE_FIELDS: dict[str, Any] = {
    "alpha": _ALPHA,
    "time_unit": "months",
    "intervals": range(12, 97, 12),
    "covariates": [{"name": "age", "edges": [40, 65, 90]}, *_CATEGORIES],
}
_AGES = [50, 65, 80]
_MONTHS = [12, 36, 60]
_WEIBULL_SHAPE = 1.2
_AGE_RANGE = np.arange(40, 91)

_Cohort = dict[str, object]


def run_demo(plot_file: Path, keep_serving: bool, port: int) -> None:
    admin_token = secrets.token_urlsafe(24)
    rng = np.random.default_rng(2026)
    hospitals = {name: _simulate_cohort(size, rng) for name, size in _PATIENT_COUNTS.items()}
    with tempfile.TemporaryDirectory() as directory:
        database = f"sqlite:///{directory}/demo.db"
        settings = Settings(database_url=database, admin_token=SecretStr(admin_token))
        with serve_in_background(settings, port) as url:
            print(f"A server is running at {url}.")
            admin = privsurv.Client(url, admin_token)
            records = admin.create_study(
                "demo",
                alpha=_ALPHA,
                time_unit="months",
                time_step=0.1,
                covariates=["age", *_CATEGORIES],
            )
            _submit_cohorts(
                url, records, hospitals, directory, "A record study: a row for each patient."
            )
            _compare_with_truth(records, plot_file)
            tables = admin.create_study("demo-table", mechanism="table", **_TABLE_FIELDS)
            _submit_cohorts(
                url, tables, hospitals, directory, "A table study: one life table a hospital."
            )
            pooled = _run_pooled_study(url, admin, hospitals, directory)
            _compare_studies(records=records, table=tables, pooled=pooled)
            if keep_serving:
                print(f"\nOpen {url} and sign in with one of these tokens. Ctrl-C stops the demo.")
                print(f"  analyst: {records.create_token('analyst', 'analyst')}")
                print(f"  admin:   {admin_token} (for every study)", flush=True)
                with suppress(KeyboardInterrupt):
                    threading.Event().wait()


def _run_pooled_study(
    url: str, admin: privsurv.Client, hospitals: dict[str, _Cohort], directory: str
) -> privsurv.Study:
    trustees = [privsurv.init_trustee(name, home=Path(directory, name)) for name in _TRUSTEE_NAMES]
    study = admin.create_study(
        "demo-pooled", mechanism="pooled", trustees=trustees, **_TABLE_FIELDS
    )
    study.create_round(_ROUND_NAME)
    title = "A pooled study: masked tables, with noise on their sum from each of two trustees."
    fingerprints = [trustee["fingerprint"] for trustee in trustees]
    _submit_cohorts(url, study, hospitals, directory, title, fingerprints)
    study.close_round(_ROUND_NAME)
    for name in _TRUSTEE_NAMES:
        _open_study_as(url, study, "trustee", name, directory).aggregate_round(_ROUND_NAME)
        print(f"Trustee {name} gave its share.")
    return study


def _open_study_as(
    url: str, study: privsurv.Study, role: Literal["site", "trustee"], name: str, directory: str
) -> privsurv.Study:
    client = privsurv.Client(url, study.create_token(role, name), home=Path(directory, name))
    return client.study(study.name)


def _submit_cohorts(
    url: str,
    study: privsurv.Study,
    hospitals: dict[str, _Cohort],
    directory: str,
    title: str,
    fingerprints: list[str] | None = None,
) -> None:
    print(f"\n{title} At α = {_ALPHA:g}, {study.info().create_noise_model(_ALPHA).describe()}.")
    patient_count = 0
    for name, patients in hospitals.items():
        # The same patients join all three studies, so each of them spends α three times.
        receipt = _open_study_as(url, study, "site", name, directory).submit(
            patients, id="id", time="months", event="died", spend_again=True, trustee=fingerprints
        )
        patient_count += receipt.released
    print(f"{len(hospitals)} hospitals submitted {format_count(patient_count, 'patient')}.")


def _compute_hazard_scale(age: ArrayLike) -> Floats:
    return np.asarray(np.exp(0.045 * (np.asarray(age, float) - 65)) / 70**_WEIBULL_SHAPE)


def _simulate_cohort(size: int, rng: np.random.Generator) -> _Cohort:
    age = rng.choice(_AGE_RANGE, size)
    sex, stage = (
        rng.choice(list(_SEX_HAZARD_RATIOS), size),
        rng.choice(list(_STAGE_HAZARD_RATIOS), size),
    )
    ratio = np.array(
        [_SEX_HAZARD_RATIOS[a] * _STAGE_HAZARD_RATIOS[b] for a, b in zip(sex, stage, strict=True)]
    )
    death = (rng.exponential(size=size) / (_compute_hazard_scale(age) * ratio)) ** (
        1 / _WEIBULL_SHAPE
    )
    last_seen = rng.uniform(6, 120, size)
    months, died = np.minimum(death, last_seen), death <= last_seen
    return {
        "id": range(size),
        "age": age,
        "sex": sex,
        "stage": stage,
        "months": months,
        "died": died,
    }


def _compute_true_survival(
    months: Floats, ages: ArrayLike = _AGE_RANGE, stages: Iterable[str] = _STAGE_HAZARD_RATIOS
) -> Floats:
    ratios = np.outer(
        list(_SEX_HAZARD_RATIOS.values()), [_STAGE_HAZARD_RATIOS[stage] for stage in stages]
    )
    rates = np.outer(ratios, _compute_hazard_scale(ages)).reshape(-1, 1)
    return np.asarray(np.exp(-rates * months**_WEIBULL_SHAPE).mean(axis=0))


def _estimate_uncorrected_survival(
    export_csv: bytes, age: float, bandwidth: float, months: Floats
) -> Floats:
    """Return the kernel-weighted Kaplan-Meier estimate that treats noisy statuses as true."""
    time, noisy_event, ages = np.loadtxt(
        export_csv.splitlines()[1:], delimiter=",", usecols=(3, 4, 5)
    ).T
    weights = np.maximum(1 - ((ages - age) / bandwidth) ** 2, 0)
    times, time_indices = np.unique(time, return_inverse=True)
    at_risk = np.cumsum(np.bincount(time_indices, weights)[::-1])[::-1]
    survival = np.cumprod(
        1 - np.bincount(time_indices, weights * noisy_event) / np.maximum(at_risk, 1e-12)
    )
    estimates: Floats = np.append(survival, 1)[find_last_at_or_before(times, months)]
    return estimates


def _format_intervals(curve: privsurv.Curve) -> list[str]:
    return list(map(format_range, curve.survival_lower, curve.survival_upper, strict=True))


def _compare_with_truth(study: privsurv.Study, plot_file: Path) -> None:
    export_csv, months, rows = study.export(), np.array(_MONTHS, dtype=float), []
    for age, curve in zip(_AGES, study.curves(at={"age": _AGES}, times=_MONTHS), strict=True):
        naive = _estimate_uncorrected_survival(export_csv, age, curve.bandwidth["age"], months)
        columns = (
            _MONTHS,
            _compute_true_survival(months, age),
            curve.survival,
            _format_intervals(curve),
            naive,
        )
        rows += [[age, *row] for row in zip(*columns, strict=True)]
    header = ["age", "month", "true survival", "private", "95% interval", "uncorrected"]
    print(f"\n{tabulate(rows, header, floatfmt='.3f')}")

    grid = np.linspace(0, 100, 401)
    curves = study.curves(at={"age": _AGES}, times=grid)
    figure = curves.plot()
    axes = figure.axes[0]
    for age, curve, line in zip(_AGES, curves, list(axes.lines), strict=True):
        [true_line] = axes.plot(
            grid, _compute_true_survival(grid, age), "--", color="black", linewidth=1
        )
        naive = _estimate_uncorrected_survival(export_csv, age, curve.bandwidth["age"], grid)
        [naive_line] = axes.plot(grid, naive, ":", color=line.get_color())
    labels = ["true", "uncorrected"]
    axes.add_artist(
        Legend(axes, [true_line, naive_line], labels, loc="lower left", frameon=False, fontsize=9)
    )
    figure.savefig(plot_file)
    print(f"\nSaved {plot_file}.")


def _compare_studies(**studies: privsurv.Study) -> None:
    months, rows = np.array(_MONTHS, dtype=float), []
    answers = [study.curves(by="stage", times=_MONTHS) for study in studies.values()]
    for stage, *curves in zip(_STAGE_HAZARD_RATIOS, *answers, strict=True):
        estimates = [column for c in curves for column in (c.survival, _format_intervals(c))]
        columns = _MONTHS, _compute_true_survival(months, stages=[stage]), *estimates
        rows += [[stage, *row] for row in zip(*columns, strict=True)]
    header = [
        "stage",
        "month",
        "true",
        *(text for name in studies for text in (name, "95% interval")),
    ]
    print(f"\n{tabulate(rows, header, floatfmt='.3f')}")
