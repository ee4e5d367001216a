"""Natural cubic splines, in the basis of R's `ns`, so that their coefficients equal R's."""

import numpy as np
from scipy.interpolate import BSpline, PPoly

from privsurv_shared import Floats


class NaturalSpline:
    """Cubic between the knots, and linear beyond the boundary knots."""

    def __init__(self, knots: Floats, low: float, high: float) -> None:
        self.low, self.high, self.width = low, high, len(knots) + 1
        knot_vector = np.r_[[low] * 4, np.sort(knots), [high] * 4]
        # Drop the first B-spline, because the baseline hazard absorbs the intercept.
        b_splines = np.eye(len(knots) + 4)[:, 1:]
        curvature = BSpline(knot_vector, b_splines, 3)([low, high], nu=2)
        null_space = np.linalg.qr(curvature.T, mode="complete").Q[:, 2:]
        basis = BSpline(knot_vector, b_splines @ null_space, 3)

        # Piecewise polynomials evaluate faster, and each linear tail is one more piece.
        edges = np.unique(knot_vector)
        taylor = np.array([basis(edges, nu=3 - k) / f for k, f in enumerate([6, 2, 1, 1])])
        taylor[:2, -1] = 0
        span = high - low
        left_extension = taylor[:, :1] * np.array([0, 0, 1, 1])[:, None, None]
        left_extension[3] -= span * left_extension[2]
        self._pieces = PPoly(
            np.hstack([left_extension, taylor]), np.r_[low - span, edges, high + span]
        )

    def __call__(self, values: Floats) -> Floats:
        """Return the basis at `values`, with shape (columns, values)."""
        basis: Floats = self._pieces(values).T
        return basis


def compute_quantile_knots(values: Floats, df: int, low: float, high: float) -> Floats:
    """Return interior knots at equally spaced quantiles of `values`.

    A knot that ties with a boundary moves one eighth of the way to the nearest interior knot.
    """
    inside = values[(values >= low) & (values <= high)]
    if not len(inside):
        return np.full(df - 1, low)
    knots: Floats = np.quantile(inside, np.arange(1, df) / df)
    if len(inner := knots[(knots > low) & (knots < high)]):
        knots[knots == low] += (inner[0] - low) / 8
        knots[knots == high] -= (high - inner[-1]) / 8
    return knots
