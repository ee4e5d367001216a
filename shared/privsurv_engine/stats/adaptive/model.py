"""The fitted adaptive model, which gives a curve at any covariate values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from privsurv_engine.stats.adaptive.basis import HazardBasis
from privsurv_engine.stats.adaptive.curve import AdaptiveCurve
from privsurv_engine.stats.adaptive.exposure_table import tabulate
from privsurv_engine.stats.adaptive.gaussian import MultivariateNormal
from privsurv_engine.stats.adaptive.posterior import HazardRegression
from privsurv_engine.stats.cells import OutcomeCells
from privsurv_engine.stats.estimate import CurveEstimate, EstimationError
from privsurv_shared import Floats, Ints
from privsurv_shared.analyses.advice import (
    LOOSEN_FILTERS,
    WAIT_FOR_PATIENTS,
    Advice,
)

_MAX_CLUSTER_COUNT = 2  # Allows isolated peaks, such as the ends of follow-up of two sites.


@dataclass(frozen=True)
class _LogHazard:
    """The posterior of the event's coefficients, excluding those fixed at 0."""

    columns: Ints
    mean: Floats
    covariance: Floats

    @classmethod
    def from_posterior(cls, both_hazards: MultivariateNormal) -> _LogHazard:
        variances = both_hazards.covariance.diagonal()
        nonzero = np.flatnonzero(variances[: len(variances) // 2])
        return cls(
            nonzero, both_hazards.mean[nonzero], both_hazards.covariance[np.ix_(nonzero, nonzero)]
        )

    def evaluate_bins(self, intercept: float, design: Floats) -> MultivariateNormal:
        design = design[:, self.columns]
        return MultivariateNormal(
            intercept + design @ self.mean, design @ self.covariance @ design.T
        )


@dataclass(frozen=True)
class AdaptiveModel:
    basis: HazardBasis
    intercept: float
    average: _LogHazard
    undersmoothed: _LogHazard

    def estimate(self, point: Sequence[float], time: Floats) -> CurveEstimate:
        """Return the curve at `point`, one value per covariate, on the ascending `time` axis."""
        design = self.basis.build_design(np.array([point], dtype=float)).to_dense()
        path, center = (
            AdaptiveCurve(
                self.basis.timeline, log_hazard.evaluate_bins(self.intercept, design), time
            )
            for log_hazard in (self.average, self.undersmoothed)
        )
        return CurveEstimate(path, center)


def fit(cells: OutcomeCells, cell: Ints, x: Sequence[Floats]) -> AdaptiveModel:
    """Fit the model to records with cell indices `cell` and numeric covariate columns `x`."""
    if not len(cell):
        raise EstimationError("No patients match.", advice=[LOOSEN_FILTERS, WAIT_FOR_PATIENTS])
    table = tabulate(cells, cell, x)
    if table.timeline.cluster_count > _MAX_CLUSTER_COUNT:
        raise EstimationError(
            "The exit times cluster, as at scheduled visits, and the adaptive method's intervals"
            " are then too narrow.",
            "method",
            advice=[
                Advice(code="set", parameter="method", value="kernel", text="Use `method: kernel`.")
            ],
        )
    basis = HazardBasis(table.timeline, table.covariates)
    regression = HazardRegression(table, basis.build_design(table.points), basis.build_prior())
    average = regression.average()
    center = regression.fit_undersmoothed(average)
    return AdaptiveModel(
        basis,
        table.intercept,
        _LogHazard.from_posterior(average.posterior),
        _LogHazard.from_posterior(center),
    )
