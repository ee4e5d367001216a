"""A tensor product design matrix: each column is a covariate function times a time function.

It is never materialized: with three covariates it would have tens of millions of elements.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations_with_replacement, pairwise

import numpy as np

from privsurv_shared import Bools, Floats

# (rows, i) and (time bins, j), for the i × j products of columns.
TensorBlock = tuple[Floats, Floats]


@dataclass(frozen=True)
class TensorDesign:
    blocks: list[TensorBlock]

    def multiply(self, coefficients: Floats) -> Floats:
        """Return X·β for each row β of `coefficients`, with shape (rows, time bins)."""
        left = [
            a @ coefficients[:, span].reshape(-1, a.shape[1], b.shape[1])
            for (a, b), span in zip(self.blocks, self._spans, strict=True)
        ]
        linear_predictor: Floats = (
            np.concatenate(left, axis=-1) @ np.hstack([b for _, b in self.blocks]).T
        )
        return linear_predictor

    def project(self, values: Floats) -> Floats:
        """Return Xᵀ·v, for `values` v of shape (rows, time bins)."""
        return np.concatenate([(a.T @ (values @ b)).ravel() for a, b in self.blocks])

    def compute_gram(self, weights: Floats, out: Floats | None = None) -> Floats:
        """Return Xᵀ·diag(w)·X, for `weights` w of shape (rows, time bins)."""
        gram = np.empty((self._spans[-1].stop, self._spans[-1].stop)) if out is None else out
        parts = zip(self.blocks, self._spans, strict=True)
        for (left, rows), (right, columns) in combinations_with_replacement(parts, 2):
            gram[rows, columns] = cross = _compute_cross_product(left, right, weights)
            gram[columns, rows] = cross.T
        return gram

    def select_columns(self, required: Bools) -> tuple[TensorDesign, Bools]:
        """Return the smallest design that contains the `required` columns, and its column mask."""
        blocks, column_masks = [], []
        for (a, b), span in zip(self.blocks, self._spans, strict=True):
            block_required = required[span].reshape(a.shape[1], b.shape[1])
            i, j = block_required.any(axis=1), block_required.any(axis=0)
            blocks += [(a[:, i], b[:, j])] if i.any() else []
            column_masks.append(np.outer(i, j).ravel())
        return TensorDesign(blocks), np.concatenate(column_masks)

    def to_dense(self) -> Floats:
        """Materialize X, for a design with one row."""
        return np.hstack([np.kron(a, b) for a, b in self.blocks])

    @cached_property
    def _spans(self) -> list[slice]:
        """The columns of each block."""
        ends = accumulate((a.shape[1] * b.shape[1] for a, b in self.blocks), initial=0)
        return [slice(*bounds) for bounds in pairwise(ends)]


def _compute_cross_product(left: TensorBlock, right: TensorBlock, weights: Floats) -> Floats:
    """Contract first over the factor with fewer column pairs, which minimizes the cost."""
    (a, b), (c, d) = left, right
    if a.shape[1] * c.shape[1] < b.shape[1] * d.shape[1]:
        sums = _sum_column_pairs(a, c, weights, b, d).transpose(0, 2, 1, 3)
    else:
        sums = _sum_column_pairs(b, d, weights.T, a, c).transpose(2, 0, 3, 1)
    return sums.reshape(a.shape[1] * b.shape[1], c.shape[1] * d.shape[1])


def _sum_column_pairs(a: Floats, c: Floats, weights: Floats, b: Floats, d: Floats) -> Floats:
    """Return Σ a[m, i]·c[m, k]·weights[m, n]·b[n, j]·d[n, l], indexed by i, k, j, l."""
    if b.shape[1] > d.shape[1]:
        return _sum_column_pairs(a, c, weights, d, b).swapaxes(2, 3)
    inner = _multiply_column_pairs(a, c).T @ weights
    sums: Floats = _multiply_column_pairs(inner.T, b).T @ d
    return sums.reshape(a.shape[1], c.shape[1], b.shape[1], d.shape[1])


def _multiply_column_pairs(a: Floats, b: Floats) -> Floats:
    """Return the row-wise Kronecker product of `a` and `b`, in column-major order."""
    return (np.ascontiguousarray(a.T)[:, None] * np.ascontiguousarray(b.T)).reshape(-1, len(a)).T
