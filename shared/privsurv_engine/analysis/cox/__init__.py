"""Cox regression: a query's models are designed, checked for size, fitted and formatted."""

from privsurv_engine.analysis.cox.answer import run_cox_query

__all__ = ["run_cox_query"]
