"""The planner's predictions for a table study, against simulation."""

import numpy as np

from privsurv._simulation import SimulatedCohort, simulate_study
from privsurv_shared.analyses.cox import CoxQuery
from privsurv_shared.analyses.curves import CurveQuery
from privsurv_shared.mechanisms.table_design import TableDesign
from testing.snapshots import define_table_study, try_query


def measure_table_precision(design, draw_count, rng):
    """Simulate two equal arms with one constant hazard, and no censoring before the last edge.

    In `design`, `fraction` is each cause's event fraction, and `is_uneven` makes the cells' sizes
    decrease geometrically. Refused queries are excluded from the estimates, and counted.
    """
    patient_count, alpha, site_count, cell_count, interval_count, cause_count, *rest = design
    fraction, is_uneven = rest
    causes = [f"cause {k}" for k in range(cause_count)] if cause_count > 1 else None
    edges = np.arange(1, interval_count + 1) / interval_count
    study = define_table_study({"arm": 2, "other": cell_count // 2}, edges, alpha, causes=causes)
    weights = (0.8 if is_uneven else 1.0) ** np.arange(cell_count // 2)
    survival, coefficients, errors = 1 - cause_count * fraction, [], []
    for _ in range(draw_count):
        covariates = {
            "arm": rng.integers(2, size=patient_count),
            "other": rng.choice(len(weights), patient_count, p=weights / weights.sum()),
        }
        time = rng.exponential(-1 / np.log(survival), patient_count)
        cohort = SimulatedCohort(time, rng.integers(1, cause_count + 1, patient_count), covariates)
        snapshot = simulate_study(study, cohort, rng, site_count)
        fit = try_query(snapshot, CoxQuery(covariates=["arm"], cause=causes and causes[0]))
        curves = try_query(snapshot, CurveQuery(times=[1]))
        if fit and curves:
            coefficients.append(fit["terms"][0]["coefficient"])
            errors.append(curves["curves"][0]["survival"][0] - survival)
    plan = TableDesign(alpha, site_count, cell_count, interval_count, cause_count)
    return {
        "planned inflation": plan.compute_inflation(patient_count, fraction),
        "measured inflation": np.mean(np.square(coefficients)) * patient_count * fraction / 4,
        "planned survival SE": plan.compute_survival_se(patient_count, 1 - survival),
        "measured survival RMSE": np.nanmean(np.square(errors)) ** 0.5,
        "refused": draw_count - len(errors),
    }
