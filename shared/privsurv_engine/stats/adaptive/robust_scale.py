"""Transformations of a numeric variable that are robust to skewness, outliers and units."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from privsurv_shared import Floats, Ints

_KNOT_LEVELS = np.r_[0, ndtr(np.linspace(-3, 3, 13)), 1]
_FENCE_IQR_MULTIPLE = 4  # Beyond this distance from a quartile, only a value's rank is used.


@dataclass(frozen=True)
class RobustScale:
    knots: Floats
    ranks: Floats  # The mid-rank of each knot, as a fraction of the records.
    fences: tuple[float, float]

    @classmethod
    def from_values(cls, values: Floats, counts: Floats | Ints) -> RobustScale:
        """Build the scale of the ascending distinct `values`, with `counts` records each."""
        ranks = (np.cumsum(counts) - counts / 2) / counts.sum()
        knots = np.unique(np.searchsorted(ranks, _KNOT_LEVELS).clip(max=len(values) - 1))
        low, high = np.interp([0.25, 0.75], ranks, values)
        margin = _FENCE_IQR_MULTIPLE * (high - low)
        fences = max(values[0], low - margin), min(values[-1], high + margin)
        return cls(values[knots], ranks[knots], fences)

    def to_linear(self, values: Floats) -> Floats:
        """Map the range between the fences linearly to [0, 1], and clip beyond them."""
        return np.interp(values, self.fences, [0, 1])

    def to_normal_score(self, values: Floats) -> Floats:
        """Return normal scores, which approximate the logarithm for a right-skewed variable."""
        scores: Floats = ndtri(self.ranks)
        return np.interp(values, self.knots, scores)

    def to_position(self, values: Floats) -> Floats:
        """Average the linear and rank scales, which resolves both dense regions and tails."""
        position: Floats = (self.to_linear(values) + np.interp(values, self.knots, self.ranks)) / 2
        return position

    def assign_bins(self, values: Floats, bin_count: int) -> Floats:
        """Return a bin label for each ascending distinct value. Few values get one bin each."""
        if len(values) <= bin_count:
            return values
        return np.minimum(np.floor(self.to_position(values) * bin_count), bin_count - 1)
