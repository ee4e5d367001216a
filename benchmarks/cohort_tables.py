"""Inflation and coverage of table and pooled studies on real cohorts, at α = 1.

Each draw resamples a cohort and adds noise vectors: one for each site of a table study, or for each
trustee of a pooled one. The reference is the ordinary estimate on the whole cohort, followed to the
last edge. Inflation is the table's mean squared error divided by that of Kaplan-Meier or Cox on the
draw's exact times.
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import gmean, norm

from benchmarks.ordinary_estimator import OrdinaryEstimator
from benchmarks.rates import create_rng
from benchmarks.reporting import create_command
from privsurv._simulation import SimulatedCohort, simulate_study
from privsurv_shared.analyses.cox import CoxQuery
from privsurv_shared.analyses.curves import CurveQuery
from testing.r_cohorts import load_r_cohort
from testing.snapshots import define_table_study, try_query

ALPHA, INTERVAL_COUNT = 1, 8

# Time, status, and each covariate's level index. The first covariate is binary.
COHORTS = {
    "lung": lambda d: (d.days, d.died, {"sex": d.sex - 1, "age": d.age >= 65}),
    "pbc": lambda d: (d.days, d.died, {"bili": d.bili > 2, "edema": d.edema > 0}),
    "myeloid": lambda d: (d.days, d.died, {"trt": d.trt == "B", "sex": d.sex == "m"}),
    "colon": lambda d: (d.days, d.died, {"rx": d.rx == "Lev+5FU", "node4": d.node4}),
    "mgus2": lambda d: (
        d.months,
        d.died,
        {"sex": d.sex == "M", "age": np.digitize(d.age, [60, 70, 80])},
    ),
    "rotterdam": lambda d: (
        d.days,
        d.died,
        {"size": d["size"] != "<=20", "nodes": np.digitize(d.nodes, [1, 4]), "hormon": d.hormon},
    ),
    "nwtco": lambda d: (d.days, d.relapsed, {"histol": d.histol - 1, "stage": d.stage - 1}),
}
SMALL_COHORTS = ["lung", "pbc"]
LARGE_COHORTS = [name for name in COHORTS if name not in SMALL_COHORTS]


class Accuracy(NamedTuple):
    inflation: float
    shown: float  # The fraction of the estimates that are given.
    coverage: float


def load_cohort(name):
    time, event, covariates = COHORTS[name](load_r_cohort(name))
    covariates = {column: np.asarray(values, int) for column, values in covariates.items()}
    return SimulatedCohort(time.to_numpy(float), event.to_numpy(bool), covariates)


def choose_intervals(cohort):
    """Average equal lengths and equal event counts, up to the 80% quantile of follow-up."""
    end, fractions = np.quantile(cohort.time, 0.8), np.linspace(0, 1, INTERVAL_COUNT + 1)[1:]
    event_times = cohort.time[cohort.status & (cohort.time <= end)]
    return (end * fractions + np.r_[np.quantile(event_times, fractions[:-1]), end]) / 2


def estimate_quantities(snapshot):
    """Return each quantity's estimates and bounds as three rows, or NaN if it is refused."""
    names, times = [c.name for c in snapshot.study.covariates], snapshot.study.intervals
    estimates = dict.fromkeys(["curve", "group", "Cox"], np.nan)
    for quantity, at in ("curve", {}), ("group", {names[0]: "1"}):
        if answer := try_query(snapshot, CurveQuery(times=times, at=at)):
            series = [answer["curves"][0][f"survival{end}"] for end in ("", "_lower", "_upper")]
            estimates[quantity] = np.array(series, float)
    if fit := try_query(snapshot, CoxQuery(covariates=names)):
        beta, se = np.array([[term["coefficient"], term["se"]] for term in fit["terms"]], float).T
        estimates["Cox"] = beta + norm.ppf([0.5, 0.025, 0.975])[:, None] * se
    return estimates


def measure_cohort(name, scale, noise_vector_count, seeds):
    """Return the accuracy of each quantity."""
    cohort = load_cohort(name)
    level_counts = {column: values.max() + 1 for column, values in cohort.covariates.items()}
    study = define_table_study(level_counts, choose_intervals(cohort), ALPHA)
    ordinary, exact, private = OrdinaryEstimator(cohort, study.intervals), [], []
    for seed in seeds:
        rng = create_rng(ALPHA, seed)
        rows = rng.integers(len(cohort), size=scale * len(cohort))
        snapshot = simulate_study(study, cohort.select_rows(rows), rng, noise_vector_count)
        exact.append(ordinary.estimate_quantities(np.bincount(rows, minlength=len(cohort))))
        private.append(estimate_quantities(snapshot))

    results = {}
    for quantity, truth in ordinary.estimate_quantities(np.ones(len(cohort))).items():
        draws = [np.broadcast_to(each[quantity], (3, len(truth))) for each in private]
        estimate, lower, upper = np.ma.masked_invalid(np.stack(draws, axis=1))
        exact_error = np.mean([(each[quantity] - truth) ** 2 for each in exact], axis=0)
        results[quantity] = Accuracy(
            gmean((((estimate - truth) ** 2).mean(axis=0) / exact_error).compressed()),
            estimate.count() / estimate.size,
            ((lower <= truth) & (truth <= upper)).mean(),
        )
    return results


def format_row(label, noise_vector_count, cohorts):
    """Average the results of `cohorts`, geometrically for inflation."""
    row = {"cohort": label, "noise vectors": noise_vector_count}
    for quantity in ("curve", "Cox"):
        row[f"{quantity} inflation"] = f"{gmean([c[quantity].inflation for c in cohorts]):.2f}"
    row["curve estimates shown"] = f"{100 * np.mean([c['curve'].shown for c in cohorts]):.0f}"
    for quantity in cohorts[0]:
        row[f"{quantity} coverage"] = (
            f"{100 * np.mean([c[quantity].coverage for c in cohorts]):.1f}"
        )
    return row


def measure_cohorts(seeds):
    for name in SMALL_COHORTS:
        yield format_row(name, 3, [measure_cohort(name, 1, 3, seeds)])
    for count, scale in (3, 1), (2, 1), (2, 10):
        cohorts = [measure_cohort(name, scale, count, seeds) for name in LARGE_COHORTS]
        yield format_row("five cohorts" + f" ×{scale}" * (scale > 1), count, cohorts)


if __name__ == "__main__":
    create_command(measure_cohorts, default_draws=1000)()
