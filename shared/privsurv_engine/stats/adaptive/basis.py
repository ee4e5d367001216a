"""The basis functions of a log hazard, and the prior of each term."""

from dataclasses import dataclass
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from privsurv_engine.stats.adaptive.design import TensorDesign
from privsurv_engine.stats.adaptive.families import BasisFamily, BinnedVariable
from privsurv_engine.stats.adaptive.prior import MixturePrior, MixtureTerm
from privsurv_engine.stats.adaptive.time_bins import TimeBins
from privsurv_shared import Floats, Ints


class _TermPrior(NamedTuple):
    event_probability: float  # Prior inclusion probability in the event's log hazard.
    # The same for censoring, which is often independent of the covariates.
    censoring_probability: float
    scale: float  # The median standard deviation of an included term.
    copies: int = 1


# A term is a function of the covariates times a function of time. The keys are their kinds.
_TERM_PRIORS = {
    ("intercept", "trend"): _TermPrior(0.6, 0.6, 0.4),
    ("intercept", "curvature"): _TermPrior(0.3, 0.3, 0.3),
    ("intercept", "smooth"): _TermPrior(0.4, 0.6, 0.4),
    ("intercept", "step"): _TermPrior(0.08, 0.3, 0.7, copies=2),
    ("intercept", "noise"): _TermPrior(0.01, 0.02, 1.0),
    ("trend", "intercept"): _TermPrior(0.7, 0.4, 0.4),
    ("smooth", "intercept"): _TermPrior(0.35, 0.15, 0.35),
    ("step", "intercept"): _TermPrior(0.06, 0.03, 0.7, copies=3),
    ("joint trend", "intercept"): _TermPrior(0.3, 0.1, 0.2),
    ("joint smooth", "intercept"): _TermPrior(0.2, 0.05, 0.25),
    ("trend", "trend"): _TermPrior(0.25, 0.1, 0.2),
    ("trend", "smooth"): _TermPrior(0.15, 0.05, 0.25),
    ("any trend", "step"): _TermPrior(0.1, 0.03, 0.4),
    ("any trend", "peak"): _TermPrior(0.5, 0.1, 0.4),
    ("smooth", "smooth"): _TermPrior(0.2, 0.05, 0.25),
}
_LEVEL_SD = 2.5
_PEAK_SD = 8.0
# By covariate count: cosines per covariate in a main effect and in an interaction.
_COSINE_COUNTS = {1: (24, 9), 2: (14, 6), 3: (9, 4)}

_NamedFamilies = list[tuple[str, BasisFamily]]


@dataclass(frozen=True)
class HazardBasis:
    timeline: TimeBins
    covariates: list[BinnedVariable]

    def build_design(self, points: Floats) -> TensorDesign:
        """Return the design at `points`, which has shape (rows, covariates)."""
        return TensorDesign(
            [(_stack_values(x), _stack_values(time)) for x, time in self._build_blocks(points)]
        )

    def build_prior(self) -> MixturePrior:
        """Return the prior of the event coefficients, then the censoring ones, in design order."""
        parts, column_count = [], 0
        for x, time in self._build_blocks(np.zeros((1, len(self.covariates)))):
            stride = _stack_values(time).shape[1]
            for (x_kind, a, i), (time_kind, b, j) in product(
                _index_families(x), _index_families(time)
            ):
                if term_prior := _TERM_PRIORS.get((x_kind, time_kind)):
                    columns = column_count + np.add.outer(i * stride, j).ravel()
                    parts += [(columns, np.kron(a.forms, b.forms), term_prior)] * term_prior.copies
            column_count += _stack_values(x).shape[1] * stride
        terms = [
            MixtureTerm.from_forms(columns + offset, forms, probability, term_prior.scale)
            for columns, forms, term_prior in parts
            for offset, probability in (
                (0, term_prior.event_probability),
                (column_count, term_prior.censoring_probability),
            )
        ]

        # The first columns are the intercept and the peaks, which are always included.
        fixed, initial = np.zeros((2, 2, column_count))
        causes, peaks = self.timeline.peak_causes, slice(1, 1 + len(self.timeline.peaks))
        fixed[:, 0] = _LEVEL_SD**2
        fixed[:, peaks] = causes * _PEAK_SD**2
        initial[:, peaks] = causes * self.timeline.peak_height
        return MixturePrior(fixed.ravel(), terms, initial.ravel())

    def _build_blocks(self, points: Floats) -> list[tuple[_NamedFamilies, _NamedFamilies]]:
        """Return tensor product blocks, each as its covariate families and its time families."""
        time = self.timeline.variable
        t = time.centers
        peaks = np.eye(len(t))[:, self.timeline.peaks]
        intercept, step = _make_intercept(len(t)), ("step", time.build_steps(t))
        weibull = time.build_trends(t, np.log)
        curvature = time.build_trends(
            t, time.axis.to_linear, lambda t: (np.log(t) - time.fractions @ np.log(t)) ** 2
        )
        baseline = [
            intercept,
            ("peaks", BasisFamily.from_alternatives(peaks)),
            ("trend", weibull),
            ("curvature", curvature),
        ]
        baseline += [("smooth", time.build_cosines(t, 24, [0.8, 0.3, 0.1])), step]
        baseline += [("noise", BasisFamily(np.eye(len(t)), np.ones((1, len(t)))))]
        blocks = [([_make_intercept(len(points))], baseline)]

        if xs := list(zip(self.covariates, points.T, strict=True)):
            main_cosine_count, product_cosine_count = _COSINE_COUNTS[len(xs)]
            trends = [
                ("trend", v.build_trends(x, v.axis.to_linear, v.axis.to_normal_score))
                for v, x in xs
            ]
            lines = [v.build_trends(x, v.axis.to_linear) for v, x in xs]
            smooth_families = [v.build_cosines(x, product_cosine_count, [0.5]) for v, x in xs]
            proportional = [
                *trends,
                *(
                    ("smooth", v.build_cosines(x, main_cosine_count, [0.8, 0.35, 0.15, 0.06]))
                    for v, x in xs
                ),
                ("step", BasisFamily.from_union([v.build_steps(x) for v, x in xs])),
                *(("joint trend", a * b) for a, b in combinations(lines, 2)),
                *(("joint smooth", a * b) for a, b in combinations(smooth_families, 2)),
            ]
            event_peak = (
                "peak",
                BasisFamily.from_alternatives(peaks[:, self.timeline.peak_causes[0]]),
            )
            blocks += [
                (proportional, [intercept]),
                (trends, [("trend", weibull), ("smooth", time.build_cosines(t, 8, [0.8, 0.3]))]),
                ([("any trend", BasisFamily.from_union(lines))], [step, event_peak]),
                (
                    [("smooth", a) for a in smooth_families],
                    [("smooth", weibull + time.build_cosines(t, 5, [0.5]))],
                ),
            ]
        blocks = [(_drop_empty_families(x), _drop_empty_families(time)) for x, time in blocks]
        return [(x, time) for x, time in blocks if x and time]


def _make_intercept(points: int) -> tuple[str, BasisFamily]:
    return "intercept", BasisFamily.from_alternatives(np.ones((points, 1)))


def _drop_empty_families(families: _NamedFamilies) -> _NamedFamilies:
    """Drop empty families: a single bin has no step, and many studies have no peak."""
    return [(kind, family) for kind, family in families if family.forms.size]


def _stack_values(families: _NamedFamilies) -> Floats:
    return np.hstack([family.values for _, family in families])


def _index_families(families: _NamedFamilies) -> list[tuple[str, BasisFamily, Ints]]:
    """Pair each family with its column indices in the stacked values."""
    ends = np.cumsum([family.values.shape[1] for _, family in families])
    spans = np.split(np.arange(ends[-1]), ends[:-1])
    return [(kind, family, span) for (kind, family), span in zip(families, spans, strict=True)]
