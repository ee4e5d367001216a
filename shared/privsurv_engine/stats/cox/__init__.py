"""Cox regression on records: Breslow's score with Z as the event indicator."""

from privsurv_engine.stats.cox.model import CoxFit

__all__ = ["CoxFit"]
