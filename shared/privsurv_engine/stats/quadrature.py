"""Exact kernel sums over many records, by Chebyshev quadrature.

On its support, the Epanechnikov kernel is quadratic in the covariate, so every sum in an estimate
or its variance is of a polynomial of degree at most eight. A block of adjacent records can
therefore be replaced by nine nodes with a mass per cell. Blocks merge in pairs, so a window
consists of a few blocks and the records at its two boundaries.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from privsurv_engine.stats.cells import OutcomeCells
from privsurv_shared import Floats, Ints
from privsurv_shared.cancellation import check_cancellation

# Chebyshev nodes on [−1, 1] keep the masses well conditioned.
_NODES = np.cos(np.pi * np.arange(9) / 8)
_MASS_FROM_POWERS = np.linalg.inv(np.vander(_NODES, increasing=True).T)
_MAX_BLOCK_COUNT = 64


@dataclass(frozen=True)
class QuadratureBlock:
    nodes: Floats
    cell_masses: Floats  # (node, cell)
    total_masses: Floats  # Summed over the cells.


@dataclass(frozen=True)
class Neighborhood:
    """The contents of a kernel window: the nodes of `blocks`, then individual records."""

    cells: OutcomeCells
    x: Sequence[Floats]
    cell: Ints  # The cell index of each individual record.
    blocks: Sequence[QuadratureBlock] = ()

    def multiply_by_mass(self, values: Floats) -> Floats:
        """Multiply node `values` by their masses, so that their sum is the sum over all records."""
        weighted = values.copy()
        if self.blocks:
            mass = np.concatenate([block.total_masses for block in self.blocks])
            weighted[: len(mass)] *= mass
        return weighted

    def sum_by_cell(self, values: Sequence[Floats]) -> list[Floats]:
        """Return each cell's record count, followed by its sum of each array in `values`."""
        node_count = len(_NODES) * len(self.blocks)
        sums = [
            self.cells.sum_by_cell(self.cell, v) for v in (None, *(v[node_count:] for v in values))
        ]
        if not self.blocks:
            return sums
        at_nodes = np.stack([np.ones(node_count), *(v[:node_count] for v in values)])
        total = np.stack(sums)
        for part, block in zip(np.hsplit(at_nodes, len(self.blocks)), self.blocks, strict=True):
            total += part @ block.cell_masses
        return [np.rint(total[0]), *total[1:]]


class SortedRecords:
    """Records sorted by one covariate, with lazily computed quadrature blocks."""

    def __init__(self, cells: OutcomeCells, x: Floats, cell: Ints) -> None:
        self.cells, self.x, self.cell = cells, x, cell
        # Smaller blocks would save no time.
        count = min(_MAX_BLOCK_COUNT, len(x) // (2 * len(cells)))
        self._edges = np.linspace(0, len(x), count + 1).astype(int)
        self._blocks: dict[tuple[int, int], QuadratureBlock] = {}

    @property
    def nbytes(self) -> int:
        tables = 2 * (len(self._edges) - 1) * _NODES.nbytes * len(self.cells)
        return self.x.nbytes + self.cell.nbytes + tables

    def select_neighborhood(self, rows: slice, quadratic: bool) -> Neighborhood:
        first = int(self._edges.searchsorted(rows.start))
        last = int(self._edges.searchsorted(rows.stop, side="right")) - 1
        if last <= first or not quadratic:
            return Neighborhood(self.cells, [self.x[rows]], self.cell[rows])
        blocks = list(self._iter_covering_blocks(first, last))
        boundary_rows = slice(rows.start, self._edges[first]), slice(self._edges[last], rows.stop)
        x = np.concatenate(
            [*(block.nodes for block in blocks), *(self.x[end] for end in boundary_rows)]
        )
        return Neighborhood(
            self.cells, [x], np.concatenate([self.cell[end] for end in boundary_rows]), blocks
        )

    def _iter_covering_blocks(self, first: int, last: int) -> Iterator[QuadratureBlock]:
        while first < last:
            size = 1
            while first % (2 * size) == 0 and first + 2 * size <= last:
                size *= 2
            yield self._get_block(first, size)
            first += size

    def _get_block(self, first: int, size: int) -> QuadratureBlock:
        if (first, size) in self._blocks:
            return self._blocks[first, size]
        check_cancellation()
        rows = slice(self._edges[first], self._edges[first + size])
        x, cell = self.x[rows], self.cell[rows]
        half_width = (x[-1] - x[0]) / 2

        def rescale(values: Floats) -> Floats:
            return np.asarray((values - x[0] - half_width) / (half_width or 1))

        if size == 1:
            v, power, sums = rescale(x), np.ones(len(x)), []
            for _ in _NODES:
                sums.append(self.cells.sum_by_cell(cell, power))
                power *= v
            cell_masses = _MASS_FROM_POWERS @ sums
        else:
            left, right = (
                _MASS_FROM_POWERS
                @ np.vander(rescale(part.nodes), increasing=True).T
                @ part.cell_masses
                for part in (
                    self._get_block(first + offset, size // 2) for offset in (0, size // 2)
                )
            )
            cell_masses = left + right
        block = self._blocks[first, size] = QuadratureBlock(
            x[0] + half_width * (1 + _NODES), cell_masses, cell_masses.sum(1)
        )
        return block
