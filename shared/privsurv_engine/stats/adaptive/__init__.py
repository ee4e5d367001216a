"""The adaptive estimator: Bayesian model averaging for the event and censoring hazards jointly.

Exit times are observed without noise, and only the status is noisy. If the censoring hazard is
simple, the exit times alone are therefore informative about the event hazard.
"""

from privsurv_engine.stats.adaptive.model import AdaptiveModel, fit

__all__ = ["AdaptiveModel", "fit"]
