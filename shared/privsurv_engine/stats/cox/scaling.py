"""Robust centering and scaling of design columns, which makes the solver's tolerances unit-free."""

from dataclasses import dataclass

import numpy as np

from privsurv_shared import Floats

_SAMPLE_SIZE = 2000  # Records sampled to estimate each column's center and scale.


def sample_records(x: Floats) -> Floats:
    return x[:, :: x.shape[1] // _SAMPLE_SIZE + 1]


@dataclass(frozen=True)
class ColumnScaling:
    center: Floats
    unit: Floats  # 1 for an indicator. Otherwise quantile-based, to resist outliers.

    @classmethod
    def from_design(cls, x: Floats) -> ColumnScaling:
        sampled = sample_records(x)
        p05, p25, center, p75, p95 = np.quantile(
            sampled, [0.05, 0.25, 0.5, 0.75, 0.95], axis=1, method="nearest"
        )
        unit = np.maximum(p75 - p25, (p95 - p05) / 2)
        for column, row in enumerate(sampled):
            if not unit[column] or np.isin(row, [p05[column], p95[column]]).all():
                unit[column] = np.ptp(x[column]) or 1
        return cls(center, unit)

    def apply(self, x: Floats) -> Floats:
        """Center and scale `x` in place."""
        x -= self.center[:, None]
        x *= 1 / self.unit[:, None]
        return x
