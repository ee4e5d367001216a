"""Comparing hazards in a record study: by regression, or between groups."""

from collections.abc import Sequence

from privsurv_engine.analysis.records.selection import (
    RecordSelection,
)
from privsurv_engine.analysis.selection import get_cause_status
from privsurv_engine.stats import logrank, subdistribution
from privsurv_engine.stats.cox import CoxFit
from privsurv_engine.stats.estimate import EstimationError
from privsurv_engine.stats.regression import GroupComparison, Predictors, RegressionFit
from privsurv_engine.stats.risk_set import RiskSet
from privsurv_shared import Ints
from privsurv_shared.analyses.advice import (
    LOOSEN_FILTERS,
    WAIT_FOR_PATIENTS,
)
from privsurv_shared.analyses.logrank import Hazard


def fit_records(
    records: RecordSelection,
    predictors: Predictors,
    *,
    cause: str | None = None,
    hazard: Hazard = "cause-specific",
    split_at: Sequence[float] = (),
    efficient: bool = False,
) -> RegressionFit:
    return CoxFit(
        _create_risk_set(records, cause, hazard),
        predictors,
        min_at_risk=records.snapshot.study.min_at_risk,
        split_at=split_at,
        subdistribution=hazard == "subdistribution",
        efficient=efficient,
    )


def compare_records(
    records: RecordSelection,
    group: Ints,
    group_count: int,
    stratum: Ints | None,
    *,
    cause: str | None,
    hazard: Hazard,
) -> GroupComparison:
    test = subdistribution.compare_groups if hazard == "subdistribution" else logrank.compare_groups
    return test(_create_risk_set(records, cause, hazard), group, group_count, stratum)


def _create_risk_set(records: RecordSelection, cause: str | None, hazard: Hazard) -> RiskSet:
    study = records.snapshot.study
    if hazard == "subdistribution" and cause is None:
        raise EstimationError(
            "The subdistribution hazard is that of one cause. Name it with `cause`:"
            f" {', '.join(study.causes or [])}."
        )
    risk_set = records.risk_set.with_status(get_cause_status(records.snapshot, cause))
    # Noise can make the estimated event count 0 or less, so test the reported statuses instead.
    reported = risk_set.cells.z > 0
    if not (reported[risk_set.cell[:1000]].any() or reported[risk_set.cell].any()):
        raise EstimationError(
            "There is nothing to estimate: these patients show no events.",
            advice=[LOOSEN_FILTERS, WAIT_FOR_PATIENTS],
        )
    return risk_set
