"""Breslow's partial likelihood and its derivatives, with Z as the event indicator."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from privsurv_engine.stats.strata import StratifiedRiskSet
from privsurv_shared import Floats
from privsurv_shared.cancellation import check_cancellation

_CHUNK_SIZE = 65_536  # Values per chunk, so that temporaries fit in the CPU cache.
_BLOCK_DIVISOR = 20  # A block's per-slot sums have at most max(x.size / this, one chunk) values.
_MAX_LINEAR_PREDICTOR = 300  # Beyond this, one record already dominates its risk set.


def iter_slices(length: int, width: int, size: int | None = None) -> Iterator[slice]:
    """Split `length` items of `width` values each into slices of about `size` values."""
    step = max((size or _CHUNK_SIZE) // width, 1)
    for first in range(0, length, step):
        check_cancellation()
        yield slice(first, min(first + step, length))


def iter_column_chunks(values: Floats) -> Iterator[slice]:
    """Slice the last axis of `values` into chunks wide enough for efficient matrix products."""
    return iter_slices(values.shape[-1], min(values.shape[-2], 32))


def compute_relative_risk(linear_predictor: Floats) -> Floats:
    return np.exp(_clip_linear_predictor(linear_predictor))


def _clip_linear_predictor(linear_predictor: Floats) -> Floats:
    return linear_predictor.clip(
        -_MAX_LINEAR_PREDICTOR, _MAX_LINEAR_PREDICTOR, out=linear_predictor
    )


@dataclass(frozen=True)
class FineGrayWeights:
    """Fine-Gray weights: an exited record has `weight` × the slot's `censoring_survival`."""

    weight: Floats
    censoring_survival: Floats


@dataclass(frozen=True)
class CoxData:
    """The data of one period's fit. Records are in the order of `strata`."""

    strata: StratifiedRiskSet
    x: Floats  # (columns, records), scaled by `ColumnScaling`.
    weight: Floats  # Per-slot event weight. It is 0 outside the period.
    fine_gray: FineGrayWeights | None

    @cached_property
    def z(self) -> Floats:
        z = self.strata.broadcast_cells(self.strata.cells.z)
        return z if (self.weight == 1).all() else z * self.strata.broadcast_slots(self.weight)

    @cached_property
    def events(self) -> Floats:
        return self.weight * self.strata.sum_cell_values(self.strata.cells.z)

    def iter_covariate_blocks(self) -> Iterator[slice]:
        """Yield slices of the covariates."""
        return iter_slices(
            len(self.x), len(self.strata), max(self.x.size // _BLOCK_DIVISOR, _CHUNK_SIZE)
        )


class PartialLikelihood:
    """The partial likelihood evaluated at `beta`."""

    def __init__(self, data: CoxData, beta: Floats) -> None:
        self.data, self.strata, self.beta = data, data.strata, beta
        self.risk, linear = np.empty_like(data.z), 0.0
        for chunk in iter_column_chunks(data.x):
            linear_predictor = _clip_linear_predictor(beta @ data.x[:, chunk])
            linear += float(data.z[chunk] @ linear_predictor)
            np.exp(linear_predictor, out=self.risk[chunk])
        self.risk_sum = self.strata.accumulate_backward(self.strata.sum_net_exits(self.risk))
        self.fine_gray = data.fine_gray
        if self.fine_gray:
            # Noise can make the total retained weight negative. It is then treated as 0.
            retained = self._sum_earlier_slots(
                self.strata.sum_exits(self.risk * self.fine_gray.weight)
            )
            self.fine_gray = FineGrayWeights(
                self.fine_gray.weight, self.fine_gray.censoring_survival * (retained > 0)
            )
            self.risk_sum += retained * self.fine_gray.censoring_survival
        self.hazard = data.events / self.risk_sum
        self.value = float(linear - data.events @ np.log(self.risk_sum))

    @cached_property
    def score(self) -> Floats:
        score = np.zeros_like(self.beta)
        for chunk, expected in self._iter_expected_events():
            score += self.data.x[:, chunk] @ (self.data.z[chunk] - expected)
        return score

    def compute_information(self) -> Floats:
        x, events = self.data.x, self.data.events
        mean = np.empty((len(x), len(events)))
        for block in self.data.iter_covariate_blocks():
            mean[block] = self.compute_risk_set_mean(block)
        information = np.zeros((len(x), len(x)))
        for chunk in iter_column_chunks(mean):
            information -= (mean[:, chunk] * events[chunk]) @ mean[:, chunk].T
        for chunk, expected in self._iter_expected_events():
            information += (x[:, chunk] * expected) @ x[:, chunk].T
        return information

    def compute_risk_set_mean(self, columns: slice) -> Floats:
        """Return m(u), the risk-weighted mean of x over each slot's risk set."""
        return (
            self._cached_mean
            if columns == slice(0, len(self.beta))
            else self._compute_mean(columns)
        )

    @cached_property
    def _cached_mean(self) -> Floats:
        """m(u) for all covariates, used only if they fit in one block."""
        return self._compute_mean(slice(None))

    def _compute_mean(self, columns: slice) -> Floats:
        strata, x, weighted = self.strata, self.data.x[columns], np.empty_like(self.risk)
        sums = np.empty((len(x), len(strata)))
        retained = np.empty_like(sums)
        for row, column in enumerate(x):
            sums[row] = strata.sum_net_exits(np.multiply(column, self.risk, out=weighted))
            if self.fine_gray:
                retained[row] = strata.sum_exits(
                    np.multiply(weighted, self.fine_gray.weight, out=weighted)
                )
        strata.accumulate_backward(sums)
        if self.fine_gray:
            sums += self._sum_earlier_slots(retained) * self.fine_gray.censoring_survival
        sums /= self.risk_sum
        return sums

    def iter_residual_parts(
        self, time_transforms: Sequence[Floats | float] = ()
    ) -> Iterator[tuple[slice, Floats]]:
        """Yield the components of the score residuals, one chunk of records at a time.

        The first is x − m(Y). Then, for each g in `time_transforms`, risk·Σ g·(x − m(u))·dΛ(u) over
        the record's time at risk. The array has shape (1 + transforms, columns, records), and is
        reused.
        """
        x, exposures = (
            self.data.x,
            [self._make_risk_integral(self.hazard, transform) for transform in time_transforms],
        )

        def make_block_filler(block: slice) -> Callable[[slice, Floats], None]:
            mean = self.compute_risk_set_mean(block)
            mean_integrals = [
                self._make_risk_integral(mean, self.hazard * transform)
                for transform in time_transforms
            ]

            def fill(chunk: slice, out: Floats) -> None:
                np.subtract(x[block, chunk], mean.take(self.strata.slot[chunk], axis=1), out=out[0])
                for expected, exposure, mean_integral in zip(
                    out[1:], exposures, mean_integrals, strict=True
                ):
                    np.multiply(x[block, chunk], exposure(chunk), out=expected)
                    expected -= mean_integral(chunk)
                    expected *= self.risk[chunk]

            return fill

        blocks, shape = list(self.data.iter_covariate_blocks()), (1 + len(time_transforms), len(x))
        # Without ties, the per-slot sums are as large as x. To bound memory, each covariate block's
        # sums are then recomputed for each section of the records.
        fill_all = make_block_filler(blocks[0]) if len(blocks) == 1 else None
        size = next(iter_column_chunks(x)).stop if fill_all else x.shape[1] // shape[0] + 1
        buffer = np.empty((*shape, size))
        for section in iter_slices(x.shape[1], 1, size):
            out = buffer[..., : section.stop - section.start]
            for block in blocks:
                (fill_all or make_block_filler(block))(section, out[:, block])
            for chunk in iter_column_chunks(out):
                yield (
                    slice(section.start + chunk.start, section.start + chunk.stop),
                    out[..., chunk],
                )

    def _iter_expected_events(self) -> Iterator[tuple[slice, Floats]]:
        """Yield each record's cumulative hazard over its time at risk, one chunk at a time."""
        exposure = self._make_risk_integral(self.hazard)
        return (
            (chunk, exposure(chunk) * self.risk[chunk]) for chunk in iter_column_chunks(self.data.x)
        )

    def _sum_earlier_slots(self, exits: Floats) -> Floats:
        """Sum `exits` over strictly earlier slots. Subtracting sums would lose precision."""
        earlier = np.empty_like(exits)
        earlier[..., 1:] = exits[..., :-1]
        earlier[..., self.strata.first_slot] = 0
        return self.strata.accumulate_forward(earlier)

    def _make_risk_integral(
        self, values: Floats, factor: Floats | float = 1
    ) -> Callable[[slice], Floats]:
        """Return a function that sums `values` × `factor` over each record's slots at risk."""
        strata, fine_gray = self.strata, self.fine_gray
        # The last column is for records with no pre-entry slot.
        cumulative = np.zeros((*values.shape[:-1], len(strata) + 1))
        rates = np.multiply(values, factor, out=cumulative[..., :-1])
        if fine_gray:
            after_exit: Floats = rates * fine_gray.censoring_survival
            after_exit = strata.accumulate_backward(after_exit.copy()) - after_exit
        strata.accumulate_forward(rates)

        def integrate_records(chunk: slice) -> Floats:
            sums = cumulative.take(strata.slot[chunk], axis=-1)
            if strata.pre_entry_slot is not None:
                sums -= cumulative.take(strata.pre_entry_slot[chunk], axis=-1)
            if fine_gray:
                sums += after_exit.take(strata.slot[chunk], axis=-1) * fine_gray.weight[chunk]
            return sums

        return integrate_records
