"""Coverage of a record study's hazard ratios on real cohorts, with rare events and small levels.

Each draw resamples a cohort and adds noise. The reference is the whole cohort's noise-free fit. A
refused query or a null bound counts as a failure.
"""

import numpy as np
import pandas as pd

from benchmarks.rates import ALPHAS, check_hazard_ratios, create_rng
from benchmarks.reporting import create_command
from privsurv._simulation import SimulatedCohort, simulate_study
from privsurv_shared.analyses.cox import CoxQuery
from privsurv_shared.mechanisms import MAX_ALPHA
from testing.r_cohorts import load_r_cohort
from testing.snapshots import define_study, query_snapshot, try_query

# The time column, the event expression, and the numeric and categorical covariates.
MODELS = {
    "colon": ("days", "died", ["age", "sex", "node4"], ["rx", "extent"]),
    "flchain": ("days", "died", ["age", "kappa"], ["sex"]),
    "gbsg": ("days", "recurred", ["hormon", "nodes", "meno"], []),
    "lung": ("days", "died", ["age", "sex", "ecog"], []),
    "mgus2": ("months", "died", ["age"], ["sex"]),
    "mgus2, progression": ("first_months", "first_event == 'progression'", ["age"], ["sex"]),
    "myeloid": ("days", "died", [], ["trt", "sex"]),
    "nwtco": ("days", "relapsed", ["age"], ["histol", "stage"]),
    "pbc": ("days", "died", ["bili"], ["edema"]),
    "rotterdam": ("days", "died", ["age", "nodes", "er", "hormon", "chemo"], ["size", "grade"]),
    "transplant": ("days", "outcome == 'death'", ["age"], ["sex", "abo"]),
}


def load_cohort(name):
    """Return the cohort and its covariates' definitions."""
    time, event, numeric, categorical = MODELS[name]
    rows = load_r_cohort(name.partition(",")[0])
    values = {column: rows[column].to_numpy() for column in numeric}
    covariates = [{"name": column} for column in numeric]
    for column in categorical:
        values[column], levels = pd.factorize(rows[column], sort=True)
        covariates.append({"name": column, "levels": [*map(str, levels)]})
    status = rows.eval(event).to_numpy(int)
    return SimulatedCohort(rows[time].to_numpy(float), status, values), covariates


def measure_cohorts(seeds):
    for name in MODELS:
        cohort, covariates = load_cohort(name)
        query = CoxQuery(covariates=list(cohort.covariates))
        exact_study = define_study(MAX_ALPHA, covariates=covariates)
        exact = query_snapshot(simulate_study(exact_study, cohort, np.random.default_rng(0)), query)
        coefficients = [term["coefficient"] for term in exact["terms"]]
        row = {"cohort": name}
        for alpha in (*ALPHAS, MAX_ALPHA):
            study, outcomes = define_study(alpha, covariates=covariates), []
            for seed in seeds:
                rng = create_rng(1, seed)  # Every α resamples the same patients.
                fit = try_query(simulate_study(study, cohort.resample_rows(rng), rng), query)
                outcomes.append(check_hazard_ratios(fit, coefficients))
            coverage = 100 * np.mean(outcomes, axis=0)
            row["no noise" if alpha == MAX_ALPHA else f"α = {alpha}"] = (
                f"{coverage.mean():.1f} ({coverage.min():.1f})"
            )
        yield row


if __name__ == "__main__":
    create_command(measure_cohorts, default_draws=1000)()
