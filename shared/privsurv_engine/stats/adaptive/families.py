"""Families of basis functions for a log hazard: linear trends, cosines and steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from privsurv_engine.stats.adaptive.robust_scale import RobustScale
from privsurv_shared import Floats

# Cosines have zero slope at the boundary, so the domain extends this far beyond the data.
_DOMAIN_MARGIN = 0.25


@dataclass(frozen=True)
class BasisFamily:
    """Basis functions, with the alternative prior variances (forms) of their coefficients."""

    values: Floats  # (points, functions)
    forms: Floats  # (forms, functions): prior variances, for a sum whose variance is about 1.

    @classmethod
    def from_alternatives(cls, values: Floats) -> BasisFamily:
        """Return a family in which each form selects a single function."""
        return cls(values, np.eye(values.shape[1]))

    @classmethod
    def from_union(cls, families: Sequence[BasisFamily]) -> BasisFamily:
        values = np.hstack([family.values for family in families])
        return cls(values, block_diag(*(family.forms for family in families)))

    def __add__(self, other: BasisFamily) -> BasisFamily:
        """Mix two single-form families, with half of the variance each."""
        values = np.hstack([self.values, other.values])
        return BasisFamily(values, np.hstack([self.forms, other.forms]) / 2)

    def __mul__(self, other: BasisFamily) -> BasisFamily:
        products = self.values[:, :, None] * other.values[:, None]
        return BasisFamily(products.reshape(len(products), -1), np.kron(self.forms, other.forms))


@dataclass(frozen=True)
class BinnedVariable:
    """A binned variable. Its basis functions have mean 0 over the records."""

    axis: RobustScale
    centers: Floats  # Per bin.
    fractions: Floats  # The fraction of the records in each bin.

    def build_trends(self, points: Floats, *scales: Callable[[Floats], Floats]) -> BasisFamily:
        """Return a linear trend on each of `scales`, as alternative forms."""
        values, bin_values = self._evaluate_centered(
            points, lambda x: np.column_stack([f(x) for f in scales])
        )
        scale = np.sqrt(self.fractions @ bin_values**2)
        return BasisFamily.from_alternatives(values / np.maximum(scale, 1e-6))

    def build_cosines(
        self, points: Floats, count: int, length_scales: Sequence[float]
    ) -> BasisFamily:
        """Approximate a Matérn 5/2 Gaussian process by `count` cosines, for each length scale."""
        frequency = np.pi * np.arange(1, count + 1) / (1 + 2 * _DOMAIN_MARGIN)
        values, _ = self._evaluate_centered(
            points, lambda x: np.cos(np.outer(self.axis.to_position(x) + _DOMAIN_MARGIN, frequency))
        )
        spectral_density = (1 + np.outer(length_scales, frequency) ** 2 / 5) ** -3
        return BasisFamily(
            values, 2 * spectral_density / spectral_density.sum(axis=1, keepdims=True)
        )

    def build_steps(self, points: Floats) -> BasisFamily:
        """Return a unit step between each pair of adjacent bins."""
        starts, spacings = self.centers[:-1], np.diff(self.centers)
        values, _ = self._evaluate_centered(
            points, lambda x: ((x[:, None] - starts) / spacings).clip(0, 1)
        )
        return BasisFamily.from_alternatives(values)

    def _evaluate_centered(
        self, points: Floats, functions: Callable[[Floats], Floats]
    ) -> tuple[Floats, Floats]:
        """Return the centered `functions` at `points` and at the bin centers."""
        bin_values = functions(self.centers)
        mean = self.fractions @ bin_values
        return functions(points) - mean, bin_values - mean
