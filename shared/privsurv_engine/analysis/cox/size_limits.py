"""The limits that bound a model's memory. A processor-time deadline bounds its duration."""

from privsurv_engine.analysis.formula.design import Design, make_coefficient_limit_error
from privsurv_engine.stats.estimate import EstimationError
from privsurv_shared.analyses.cox import MAX_COEFFICIENTS, MAX_DESIGN_VALUES, CoxQuery


def require_size_limits(design: Design, query: CoxQuery) -> None:
    """Check `design` before its matrix is allocated. Each period has its own coefficients."""
    coefficient_count = (len(query.split_at) + 1) * len(design.columns)
    if coefficient_count > MAX_COEFFICIENTS:
        raise make_coefficient_limit_error()
    if coefficient_count * len(design.selection) > MAX_DESIGN_VALUES:
        raise EstimationError(
            f"The model is too large: the limit is {MAX_DESIGN_VALUES:,} for coefficients ×"
            " patients. Use fewer terms, or a filter."
        )
