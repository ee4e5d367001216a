"""The log-rank test on a life table, with the events of each interval treated as tied."""

import numpy as np

from privsurv_engine.stats.estimate import EstimationError
from privsurv_engine.stats.life_table.competing_events import compute_variance_ratio
from privsurv_engine.stats.life_table.table import (
    LifeTable,
    require_events,
    require_gradient_size,
    sum_by_group,
)
from privsurv_engine.stats.regression import GroupComparison
from privsurv_shared import Floats, Ints
from privsurv_shared.analyses.advice import LOOSEN_FILTERS, WAIT_FOR_PATIENTS


def compare_groups(
    table: LifeTable, group: Ints, group_count: int, stratum: Ints, cause: int | None
) -> GroupComparison:
    """`group` and `stratum` are per row. The variance is hypergeometric plus the noise variance."""
    require_gradient_size(
        group_count * table.counts.size, "Compare fewer groups, or use fewer strata."
    )
    require_events(table, cause)
    membership = (group == np.arange(group_count)[:, None]).astype(float)
    events, at_risk = table.count_events(cause), table.count_at_risk(cause)
    is_supported = table.sum_rows(stratum).mark_supported_intervals(least=1)
    if table.has_noise and not is_supported.any():
        raise EstimationError(
            "There is nothing to estimate: the privacy noise outweighs the patients at risk.",
            advice=[LOOSEN_FILTERS, "Use fewer strata.", WAIT_FOR_PATIENTS],
        )
    stratum_events = sum_by_group(stratum, events) * is_supported
    stratum_at_risk = np.where(is_supported, sum_by_group(stratum, at_risk), 1)
    hazard = stratum_events / stratum_at_risk
    risk_fractions = (
        sum_by_group(stratum, membership[:, :, None] * at_risk) * is_supported / stratum_at_risk
    )

    hypergeometric = (
        stratum_events
        * (stratum_at_risk - stratum_events).clip(0)
        / np.maximum(stratum_at_risk - 1, 1)
    )
    if cause is not None:
        hypergeometric *= compute_variance_ratio(sum_by_group(stratum, table.stack_exits(cause)))
    flat = risk_fractions.reshape(group_count, -1)
    sampling = np.diag(flat @ hypergeometric.ravel()) - (flat * hypergeometric.ravel()) @ flat.T
    event_gradient = membership[:, :, None] * is_supported[stratum] - risk_fractions[:, stratum]
    gradients = table.compute_gradients(event_gradient, -event_gradient * hazard[stratum], cause)

    # Events in intervals whose risk set is masked by noise count as expected.
    observed = membership @ events.sum(1)
    excess = membership @ (is_supported[stratum] * (events - at_risk * hazard[stratum])).sum(1)
    variance = _clip_negative_eigenvalues(sampling) + table.compute_covariance(
        gradients, sampling=False
    )
    variance = table.add_grouping_allowance(variance, gradients)
    return GroupComparison(observed, observed - excess, variance)


def _clip_negative_eigenvalues(covariance: Floats) -> Floats:
    """Project `covariance`, which negative counts can make indefinite, onto the PSD cone."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    if eigenvalues[0] >= -1e-9 * eigenvalues[-1]:
        return covariance
    clipped: Floats = (eigenvectors * eigenvalues.clip(0)) @ eigenvectors.T
    return clipped
