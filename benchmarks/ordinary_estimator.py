"""Non-private reference estimates that do not use the engine."""

import numpy as np

_NEWTON_STEPS = 7


class OrdinaryEstimator:
    """Kaplan-Meier at `times` and Breslow's Cox fit, with follow-up censored at the last time.

    The covariates are level indices. The "group" is level 1 of the first covariate.
    """

    def __init__(self, cohort, times):
        self.times, self.event = times, cohort.status & (cohort.time <= times[-1])
        self.exit_times, time_index = np.unique(cohort.time, return_inverse=True)
        cells, cell_index = np.unique([*cohort.covariates.values()], axis=1, return_inverse=True)
        self.shape = cells.shape[1], len(self.exit_times)
        self.flat_index = cell_index * len(self.exit_times) + time_index
        self.is_in_group = cells[0] == 1
        self.x = np.array([c == level for c in cells for level in range(1, c.max() + 1)], float)

    def estimate_quantities(self, weights):
        events, exits = (
            np.bincount(self.flat_index, values, np.prod(self.shape)).reshape(self.shape)
            for values in (weights * self.event, weights)
        )
        has_event = events.any(axis=0)
        events, at_risk = events[:, has_event], exits[:, ::-1].cumsum(axis=1)[:, ::-1][:, has_event]
        indices = np.searchsorted(self.exit_times[has_event], self.times, side="right")

        def compute_survival(cells):
            hazard = events[cells].sum(axis=0) / at_risk[cells].sum(axis=0).clip(1)
            return np.r_[1, np.cumprod(1 - hazard)][indices]

        return {
            "curve": compute_survival(slice(None)),
            "group": compute_survival(self.is_in_group),
            "Cox": self._fit_cox(events, at_risk),
        }

    def _fit_cox(self, events, at_risk):
        beta, x, event_counts = np.zeros(len(self.x)), self.x, events.sum(axis=0)
        for _ in range(_NEWTON_STEPS):
            risk = at_risk * np.exp(beta @ x)[:, None]
            risk /= risk.sum(axis=0)
            mean = x @ risk
            information = (x * (risk @ event_counts)) @ x.T - (mean * event_counts) @ mean.T
            beta += np.linalg.solve(information, x @ events.sum(axis=1) - mean @ event_counts)
        return beta
