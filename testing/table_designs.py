"""A grid of table designs with known truths, and the coverage of each design's intervals."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product

import numpy as np
from scipy.integrate import quad
from scipy.optimize import brentq
from scipy.stats import qmc

from privsurv_engine import Aggregate, create_snapshot
from privsurv_shared.analyses.cox import CoxQuery
from privsurv_shared.analyses.curves import CurveQuery
from privsurv_shared.analyses.logrank import LogrankQuery
from privsurv_shared.analyses.summary import SummaryQuery
from privsurv_shared.life_table import TableLayout
from testing.snapshots import define_table_study, try_query

HAZARD_RATIO = 2.0  # Of arm 1. No other covariate affects survival.
_GRID = {
    "level_counts": [(), (2, 2), (2, 3, 3), (2, 3, 4, 9), (2, 5, 10, 10)],
    "site_count": [1, 3, 20, 100],
    "patient_count": [100, 1000, 10_000, 100_000],
    "interval_count": [3, 8, 20],
    "alpha": [0.5, 1, 3],
    "event_fraction": [0.03, 0.6],
    "shape": [0.5, 1, 2],
    "is_bunched": [False, True],
}
_NAMES = ["arm", "cohort", "stage", "region"]


@dataclass(frozen=True)
class GridDesign:
    """Weibull survival over one unit of time, in equal intervals. Level sizes fall geometrically.

    Spread censoring is uniform on [0, 2]. Bunched censoring ends the follow-up of `cohort` 0 near
    0.55, or of half the patients in a table of one cell.
    """

    level_counts: tuple[int, ...]
    site_count: int
    patient_count: int
    interval_count: int
    alpha: float
    event_fraction: float  # In arm 0, by time 1.
    shape: float
    is_bunched: bool

    def __str__(self):
        return (
            f"{self.study.cell_count}, {self.site_count}, {self.patient_count:,},"
            f" {self.interval_count}, {self.alpha:g}, {self.event_fraction:.0%}, {self.shape:g},"
            f" {'bunched' if self.is_bunched else 'spread'}"
        )

    @cached_property
    def study(self):
        intervals = np.arange(1, self.interval_count + 1) / self.interval_count
        return define_table_study(
            dict(zip(_NAMES, self.level_counts, strict=False)), intervals, self.alpha
        )

    @cached_property
    def shares(self):
        weights = [0.7 ** np.arange(count) for count in self.level_counts]
        return [w / w.sum() for w in weights]

    def compute_survival(self, time, arm=None):
        if arm is None:
            arms = enumerate(self.shares[0] if self.shares else [1])
            return sum(share * self.compute_survival(time, arm) for arm, share in arms)
        return (1 - self.event_fraction) ** (HAZARD_RATIO**arm * np.asarray(time) ** self.shape)

    @cached_property
    def probabilities(self):
        """Each count's probability, from the real encoding of quasi-random patients."""
        event, censoring, uniforms, half = qmc.Sobol(4, rng=0).random(2**17).T
        layout = TableLayout(define_table_study({}, self.study.intervals))

        def encode(arm, is_cut):
            hazard = -np.log1p(-self.event_fraction) * HAZARD_RATIO**arm
            time = (-np.log1p(-event) / hazard) ** (1 / self.shape)
            end = np.where(is_cut, 0.52 + 0.06 * censoring, 2) if self.is_bunched else 2 * censoring
            counts = layout.count_patients(np.minimum(time, end), time <= end, [], uniforms)
            return counts / len(time)

        if not self.level_counts:
            return encode(0, half < 0.5)
        by_cohort = np.minimum(np.arange(self.level_counts[1]), 1)
        runs = np.array([[encode(arm, True), encode(arm, False)] for arm in (0, 1)])[:, by_cohort]
        cells = reduce(np.multiply.outer, self.shares).reshape(*self.level_counts[:2], -1, 1)
        return (cells * runs[:, :, None]).ravel()


def list_designs(count, is_held_out):
    """Return `count` designs from one half of the shuffled grid."""
    grid = list(product(*_GRID.values()))
    half = np.random.default_rng(0).permutation(len(grid))[int(is_held_out) :: 2]
    return [GridDesign(*grid[index]) for index in half[:count]]


def create_summed_snapshot(study, counts, noise_vector_count, rng):
    """Add the sum of several noise vectors, which is a difference of negative binomials."""
    runs = rng.negative_binomial(noise_vector_count, -np.expm1(-study.alpha / 2), (2, len(counts)))
    noisy = Aggregate("sum", counts + runs[0] - runs[1], study.alpha, noise_vector_count)
    return create_snapshot(study, [noisy])


def check_bounds(lower, upper, truth):
    """Return 1 where the bounds hold, 0 where not, and NaN where no lower bound is given."""
    lower, upper = np.array(lower, float), np.array(upper, float)
    return np.where(np.isnan(lower), np.nan, (lower <= truth) & ~(upper < truth))


def measure_design(design, seeds):
    """Return each quantity's outcomes as (draws, values): coverage, or the test's acceptance."""
    outcomes, rng = defaultdict(list), np.random.default_rng(seeds)
    for _ in seeds:
        counts = rng.multinomial(design.patient_count, design.probabilities)
        snapshot = create_summed_snapshot(design.study, counts, design.site_count, rng)
        for check in (_check_curves, _check_model, _check_counts):
            for quantity, outcome in check(design, snapshot, counts):
                outcomes[quantity].append(np.ravel(outcome))
    return {quantity: np.array(values, float) for quantity, values in outcomes.items()}


def _check_curves(design, snapshot, _counts):
    """Check arm 1's curve, or the only one."""
    times = np.arange(1, 2 * design.interval_count + 1) / (2 * design.interval_count)
    arm, groups = (1, {"by": "arm", "differences": True}) if design.level_counts else (0, {})
    query = CurveQuery(times=times.tolist(), restricted_mean_to=1, **groups)
    if not (answer := try_query(snapshot, query)):
        return
    curve, truth = answer["curves"][arm], design.compute_survival(times, arm)
    covered = check_bounds(curve["survival_lower"], curve["survival_upper"], truth)
    yield "survival at edges", covered[1::2]
    yield "survival between edges", covered[::2]
    hazard_bounds = curve["cumulative_hazard_lower"], curve["cumulative_hazard_upper"]
    yield "cumulative hazard", check_bounds(*hazard_bounds, -np.log(truth))
    median = brentq(lambda time: design.compute_survival(time, arm) - 0.5, 0, 1e4)
    yield "median", _check_interval(curve["median"], median)
    areas = [quad(design.compute_survival, 0, 1, (each,))[0] for each in (0, arm)]
    yield "restricted mean", _check_interval(curve["restricted_mean"], areas[1])
    for difference in answer["differences"]:
        bounds = difference["survival_lower"], difference["survival_upper"]
        covered = check_bounds(*bounds, truth - design.compute_survival(times, 0))
        mean_covered = _check_interval(difference["restricted_mean"], areas[1] - areas[0])
        yield "difference", np.append(covered, mean_covered)


def _check_model(design, snapshot, _counts):
    if not design.level_counts:
        return
    if fit := try_query(snapshot, CoxQuery(covariates=_NAMES[: min(len(design.level_counts), 3)])):
        lower, upper = (
            [t[f"hazard_ratio_{end}"] for t in fit["terms"]] for end in ("lower", "upper")
        )
        yield "hazard ratio", check_bounds(lower, upper, [HAZARD_RATIO] + [1] * (len(lower) - 1))
    if test := try_query(snapshot, LogrankQuery(by="cohort")):
        yield "null log-rank test", test["p_value"] >= 0.05


def _check_counts(design, snapshot, counts):
    if not (summary := try_query(snapshot, SummaryQuery())):
        return
    runs = counts.reshape(design.study.cell_count, -1)
    covered = [
        _check_interval(summary["patients_interval"], design.patient_count),
        _check_interval(summary["events"], runs[:, : design.interval_count].sum()),
    ]
    for arm in summary["covariates"][:1]:
        size = runs[len(runs) // 2 :].sum()
        covered.append(_check_interval(arm["level_intervals"]["1"], size))
        covered.append(_check_interval(arm["share_intervals"]["1"], size / design.patient_count))
    yield "counts and shares", covered


def _check_interval(interval, truth):
    return check_bounds(interval["lower"], interval["upper"], truth)
