"""Refusing query fields that the study's capabilities do not include."""

from collections.abc import Iterator

from privsurv_engine.stats.estimate import EstimationError
from privsurv_shared.analyses.common import Query
from privsurv_shared.analyses.cox import CoxQuery
from privsurv_shared.analyses.curves import CurveQuery
from privsurv_shared.analyses.logrank import LogrankQuery
from privsurv_shared.mechanisms import Capabilities


def require_capabilities(capabilities: Capabilities, query: Query) -> None:
    """Raise EstimationError for the first field of `query` that the study does not support."""
    if message := next(_iter_refusals(capabilities, query), None):
        raise EstimationError(message)


def _iter_refusals(capabilities: Capabilities, query: Query) -> Iterator[str]:
    if isinstance(query, CurveQuery):
        if any(query.dependence) and not capabilities.dependent_censoring:
            yield "`dependence` needs a record study without late entry. Leave out `dependence`."
        for field in ("method", "kernel"):
            is_default = getattr(query, field) == CurveQuery.model_fields[field].default
            if not is_default and not capabilities.kernel_smoothing:
                yield (
                    f"`{field}` needs a record study, where numeric covariates are smoothed."
                    f" Leave out `{field}`."
                )
    is_weighted = isinstance(query, CoxQuery) and query.weighting != "none"
    if is_weighted and not capabilities.efficient_weighting:
        yield "`weighting` needs a record study. Leave out `weighting`."
    is_subdistribution = (
        isinstance(query, CoxQuery | LogrankQuery) and query.hazard == "subdistribution"
    )
    if is_subdistribution and not capabilities.subdistribution_hazard:
        yield (
            "This study cannot test or model the subdistribution hazard, which needs a record study"
            " with competing causes and without late entry. Leave out `hazard` for the"
            " cause-specific hazard, or compare cumulative incidence with `curves`."
        )
