"""A fitted design, and its hazard ratios."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.special import ndtr

from privsurv_engine.analysis.answer_warnings import Json
from privsurv_engine.analysis.estimators import get_estimators
from privsurv_engine.analysis.formula.design import Design, DesignColumn
from privsurv_engine.analysis.formula.frame import ModelFrame
from privsurv_engine.analysis.selection import is_small_cell
from privsurv_engine.stats.intervals import compute_normal_quantile
from privsurv_engine.stats.regression import WEAK_SE, ChiSquare, RegressionFit
from privsurv_shared import Floats
from privsurv_shared.analyses.cox import CoxQuery
from privsurv_shared.cancellation import check_cancellation

_SAMPLE_SIZE = 2_000  # Enough rows to choose a power of ten.


@dataclass(frozen=True)
class CoxModel:
    """The coefficients are those of all the columns in the first period, then in the next."""

    design: Design
    fit: RegressionFit
    query: CoxQuery

    @cached_property
    def z(self) -> float:
        return compute_normal_quantile(self.query.confidence)

    @cached_property
    def periods(self) -> list[Json | None]:
        if not self.query.split_at:
            return [None]
        return [{"start": a, "end": b} for a, b in pairwise([0.0, *self.query.split_at, None])]

    def get_period_indices(self, period: int) -> range:
        size = len(self.design.columns)
        return range(period * size, (period + 1) * size)

    def iter_coefficients(self) -> Iterator[tuple[int, DesignColumn]]:
        return enumerate(self.design.columns * len(self.periods))

    def group_indices_by_term(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for index, column in self.iter_coefficients():
            indices.setdefault(column.term, []).append(index)
        return indices

    def get_column(self, index: int) -> DesignColumn:
        return self.design.columns[index % len(self.design.columns)]

    def is_small_group(self, index: int) -> bool:
        """The sandwich error is too small for very few records. A table's error includes noise."""
        selection, fewest = self.design.selection, self.get_column(index).fewest
        if fewest is None or not selection.snapshot.facts.capabilities.patient_records:
            return False
        return bool(is_small_cell(selection.snapshot, fewest))

    @cached_property
    def interval_covariance(self) -> Floats:
        """The covariance for intervals. A small group's standard error is at least `WEAK_SE`."""
        covariance = self.fit.compute_interval_covariance(self.query.confidence)
        is_small = np.array([*map(self.is_small_group, range(len(covariance)))])
        return covariance + np.diag(is_small * (WEAK_SE**2 - np.diag(covariance)).clip(0))

    def is_weak(self, index: int) -> bool:
        return bool(self.fit.weak[index]) or self.is_small_group(index)

    def format_ratio(self, index: int) -> Json:
        column, coefficient = self.get_column(index), self.fit.coefficients[index]
        se = np.sqrt(self.fit.covariance[index, index])
        is_small_group = self.is_small_group(index)
        interval_se = np.sqrt(self.interval_covariance[index, index])
        per = _choose_unit_step(column, self.design.frame)
        ratio, lower, upper = self.compute_hazard_ratios(coefficient, interval_se)
        scaled = self.compute_hazard_ratios(per * coefficient, per * interval_se)
        with np.errstate(all="ignore"):
            p_value = None if is_small_group else 2 * ndtr(-abs(coefficient / se))
        return {
            "coefficient": coefficient,
            "se": se,
            "p_value": p_value,
            "hazard_ratio": ratio,
            "hazard_ratio_lower": lower,
            "hazard_ratio_upper": upper,
            "per": per,
            "scaled": dict(zip(("estimate", "lower", "upper"), scaled, strict=True)),
            "patients": self.format_patient_count(column.patients),
            "period": self.periods[index // len(self.design.columns)],
        }

    def compute_hazard_ratios(self, log_ratio: Floats | float, se: Floats | float) -> Floats:
        """Return the hazard ratio and its bounds. An overflow is reported as null."""
        with np.errstate(all="ignore"):
            ratios: Floats = np.exp(log_ratio + np.multiply.outer([0, -self.z, self.z], se))
        return ratios

    def format_patient_count(self, patients: float | None) -> int | None:
        is_masked = patients is None or is_small_cell(self.design.selection.snapshot, patients)
        return None if is_masked else round(patients or 0)


def fit_model(design: Design, query: CoxQuery) -> CoxModel:
    check_cancellation()
    fit = get_estimators(design.selection.snapshot.study).fit_regression(
        design.selection,
        design.build_predictors(design.frame),
        cause=query.cause,
        hazard=query.hazard,
        split_at=query.split_at,
        efficient=query.weighting == "efficient",
    )
    return CoxModel(design, fit, query)


def format_test(term: str, test: ChiSquare) -> Json:
    statistic = test.statistic if test.df else None
    return {"term": term, "statistic": statistic, "df": test.df, "p_value": test.p_value}


def _choose_unit_step(column: DesignColumn, frame: ModelFrame) -> float:
    """Return a power of ten that is a typical difference between patients, such as 10 years."""
    numbers = [part.variable for part in column.parts if not part.variable.levels]
    if len(numbers) != 1 or numbers[0].spline:
        return 1.0
    low, high = np.quantile(numbers[0].values(frame.sample(_SAMPLE_SIZE)), [0.05, 0.95])
    half_range = (high - low) / 2
    return (
        1.0
        if half_range == 0 or 0.25 <= half_range < 10
        else 10.0 ** math.floor(math.log10(half_range))
    )
