"""Quadrature blocks, which replace records in large studies, do not change the kernel sums."""

import numpy as np
import pytest
from pytest import approx

from privsurv_engine.stats import kernel
from privsurv_engine.stats.cells import OutcomeCells, find_range_slice
from privsurv_engine.stats.quadrature import SortedRecords

KERNEL_EXPONENTS = {"epanechnikov": 1, "uniform": 0}  # Powers of 1 − u².


@pytest.mark.parametrize("name", KERNEL_EXPONENTS)
@pytest.mark.parametrize("is_integer", [False, True])
def test_quadrature_sums_equal_record_sums(name, is_integer):
    rng = np.random.default_rng(0)
    x = np.sort(2000 + rng.lognormal(1, 1, 20_000))
    x = x.round() if is_integer else x
    cell = rng.geometric(0.1, len(x)).clip(max=100) - 1  # Late cells are often empty.
    records = SortedRecords(OutcomeCells(np.arange(100.0), np.zeros(100, int), []), x, cell)
    neighborhood = records.select_neighborhood(find_range_slice(x, 2001.8, 2010.8), quadratic=True)
    window = kernel.build_weighted_window(neighborhood, [2006.3], [4.5], name)

    in_window = np.abs(x - 2006.3) < 4.5
    u = (x[in_window] - 2006.3) / 4.5
    w, used = (1 - u**2) ** KERNEL_EXPONENTS[name], np.unique(cell[in_window])
    design = np.vander(u, 3, increasing=True)
    signed = w * w.sum() * (design @ np.linalg.inv(design.T * w @ design)[0])
    assert len(neighborhood.cell) < in_window.sum() / 5
    assert window.patients.total.tolist() == np.bincount(cell[in_window])[used].tolist()
    for actual, weights in [
        (window.weighted.total, w),
        (window.weighted.squared_weight, w**2),
        (window.corrected.total, signed),
        (window.corrected.squared_weight, signed**2),
    ]:
        assert actual == approx(np.bincount(cell[in_window], weights)[used], rel=1e-10, abs=1e-11)
