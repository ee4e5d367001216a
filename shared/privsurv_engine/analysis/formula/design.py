"""The design matrix, with terms encoded as in R's `model.matrix`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod

import numpy as np

from privsurv_engine.analysis.estimators import create_statistics
from privsurv_engine.analysis.formula.frame import ModelFrame
from privsurv_engine.analysis.formula.variables import Variable, VariableCompiler
from privsurv_engine.analysis.selection import Selection, require_reportable
from privsurv_engine.analysis.snapshot import Column
from privsurv_engine.stats.estimate import EstimationError
from privsurv_engine.stats.regression import Predictors
from privsurv_shared import Floats, Ints
from privsurv_shared.analyses.cox import MAX_COEFFICIENTS

VariableTerm = tuple[Variable, ...]

_MAX_MAGNITUDE = 1e100  # Keeps sums of squares finite.
_RANK_SAMPLE_SIZE = 2_000  # Rows. Full rank on a sample implies full rank on all rows.
# On the fraction of a column's variance that earlier columns do not explain.
_COLLINEARITY_TOLERANCE = 1e-10


@dataclass(frozen=True)
class ColumnFactor:
    """One factor of a column's product: a numeric variable, a spline basis function or a level."""

    variable: Variable
    index: int = 0
    reference: int | None = None  # The level that has no column, if there is one.

    def __str__(self) -> str:
        variable = self.variable
        if variable.levels:
            return f"{variable.label}={variable.levels[self.index]}"
        return f"{format_variable(variable)}{self.index + 1}" if variable.spline else variable.label


@dataclass(frozen=True)
class DesignColumn:
    """The product of `parts`. The counts are None if no part is categorical."""

    parts: tuple[ColumnFactor, ...]
    patients: float | None  # The patient count with this column's levels.
    # The smallest patient count among the groups that its coefficient compares.
    fewest: float | None

    @property
    def name(self) -> str:
        return ":".join(map(str, self.parts))

    @property
    def variables(self) -> VariableTerm:
        return tuple(part.variable for part in self.parts)

    @property
    def term(self) -> str:
        return ":".join(map(format_variable, self.variables))


@dataclass(frozen=True)
class Design:
    selection: Selection
    terms: list[VariableTerm]
    columns: list[DesignColumn]
    strata: Variable | None
    level_sizes: dict[Variable, Ints]  # Rows in each level of each category, and in each stratum.

    @cached_property
    def frame(self) -> ModelFrame:
        return ModelFrame.from_selection(self.selection)

    @cached_property
    def variables(self) -> list[Variable]:
        return list_variables(self.terms)

    @cached_property
    def covariates(self) -> list[str]:
        return list(dict.fromkeys(name for v in self.variables for name in v.covariates))

    def build_predictors(self, frame: ModelFrame) -> Predictors:
        x = np.empty((len(self.columns), len(frame)))
        for rows, chunk in frame.iter_chunks():
            self._fill(x[:, rows], chunk)
        return Predictors(x, self.strata.values(frame) if self.strata else None)

    def count_patients_by_level(self, variable: Variable) -> Floats:
        patients = np.bincount(
            variable.values(self.frame), create_statistics(self.selection).patients
        )
        return patients.astype(float)

    def with_columns(self, columns: list[DesignColumn]) -> Design:
        return replace(self, columns=columns)

    def find_aliased_columns(self) -> dict[DesignColumn, bool]:
        """Map each aliased column to whether it is constant, given strata and earlier columns."""
        sample = self.frame.sample(_RANK_SAMPLE_SIZE)
        return self._find_aliased_in(sample) and self._find_aliased_in(self.frame)

    def _fill(self, x: Floats, frame: ModelFrame) -> None:
        values: dict[Variable, Column] = {}
        with np.errstate(all="ignore"):
            for row, column in zip(x, self.columns, strict=True):
                for position, part in enumerate(column.parts):
                    if (variable := part.variable) not in values:
                        values[variable] = _evaluate_variable(variable, frame)
                    value = values[variable]
                    if variable.levels or variable.spline:
                        value = value[part.index] if variable.spline else value == part.index
                    row[:] = row * value if position else value
                if not all(variable.levels for variable in column.variables):
                    _require_finite(column, row)

    def _find_aliased_in(self, frame: ModelFrame) -> dict[DesignColumn, bool]:
        size, strata = len(self.columns), len(self.strata.levels) if self.strata else 1
        center = np.median(self.build_predictors(frame.sample(100)).x, axis=1, keepdims=True)
        products, sums, rows = np.zeros((size, size)), np.zeros((size, strata)), np.zeros(strata)
        for _, chunk in frame.iter_chunks():
            predictors = self.build_predictors(chunk)
            x, stratum = np.subtract(predictors.x, center, out=predictors.x), predictors.stratum
            products += x @ x.T
            if stratum is None:
                sums[:, 0] += x.sum(axis=1)
                rows += len(chunk)
            else:
                sums += [np.bincount(stratum, row, strata) for row in x]
                rows += np.bincount(stratum, minlength=strata)
        variance = np.diag(products) - sums.sum(axis=1) ** 2 / rows.sum()
        residual_products = products - (sums / np.maximum(rows, 1)) @ sums.T
        aliased = {}
        for index, column in enumerate(self.columns):
            pivot = residual_products[index]
            if pivot[index] <= _COLLINEARITY_TOLERANCE * variance[index]:
                aliased[column] = bool(variance[index] <= 0)
            else:
                residual_products = residual_products - np.outer(pivot, pivot / pivot[index])
        return aliased


def build_design(
    variables: VariableCompiler, terms: list[VariableTerm], selection: Selection
) -> Design:
    """Build the design on the rows with no missing level. Unused levels get no column."""
    used_variables = list_variables(terms)
    stratifying = [variable for variable in used_variables if variable.kind == "strata"]
    strata = variables.combine_strata(stratifying) if stratifying else None
    frame = ModelFrame.from_selection(selection)
    codes = {
        v: _compute_level_codes(v, frame)
        for v in [*used_variables, *filter(None, [strata])]
        if v.levels
    }
    if outside := [code < 0 for code in codes.values() if code.min() < 0]:
        inside = ~np.any(outside, axis=0)
        selection = require_reportable(selection.filter_by_mask(inside))
        codes = {variable: code[inside] for variable, code in codes.items()}
    sizes: dict[Variable, Ints]
    sizes = {v: np.bincount(code, minlength=len(v.levels)) for v, code in codes.items()}

    columns: list[DesignColumn] = []
    for position, term in enumerate(terms):
        if all(variable.kind == "strata" for variable in term):
            continue
        parts = [_list_column_factors(variable, term, terms[:position], sizes) for variable in term]
        if len(columns) + prod(map(len, parts)) > MAX_COEFFICIENTS:
            raise make_coefficient_limit_error()
        columns += _build_columns(parts, codes, sizes, create_statistics(selection).patients)
    if not columns:
        raise EstimationError(
            "The formula has nothing to estimate. Add a covariate outside strata()."
        )
    return Design(selection, terms, columns, strata, sizes)


def list_variables(terms: Iterable[VariableTerm]) -> list[Variable]:
    return list(dict.fromkeys(variable for term in terms for variable in term))


def format_variable(variable: Variable) -> str:
    """Format `variable` as in the formula, but without backticks around a bare name."""
    return variable.label if variable.is_covariate else str(variable.node)


def make_coefficient_limit_error() -> EstimationError:
    return EstimationError(
        f"The model is too large: the limit is {MAX_COEFFICIENTS} coefficients, over all its "
        "periods. Use fewer terms or levels, or put a category with many levels in strata()."
    )


def _list_column_factors(
    variable: Variable, term: VariableTerm, earlier: list[VariableTerm], sizes: dict[Variable, Ints]
) -> list[ColumnFactor]:
    if not variable.levels:
        return [
            ColumnFactor(variable, i)
            for i in range(variable.spline.width if variable.spline else 1)
        ]
    reference, *others = levels = np.flatnonzero(sizes[variable]).tolist()
    if not others:
        raise EstimationError(
            f"{ColumnFactor(variable, reference)} is constant among these patients, so its"
            " effect cannot be estimated. Leave it out."
        )
    # As in R, drop the reference level only if the term's margin is already in the model.
    margin = set(term) - {variable}
    if not margin or any(margin <= set(other) for other in earlier):
        return [ColumnFactor(variable, level, reference) for level in others]
    return [ColumnFactor(variable, level) for level in levels]


def _build_columns(
    parts: list[list[ColumnFactor]],
    codes: dict[Variable, Ints],
    sizes: dict[Variable, Ints],
    patients: Floats | None,
) -> list[DesignColumn]:
    """Return a column for each combination of `parts`. The first variable varies fastest."""
    combinations = [combination[::-1] for combination in product(*parts[::-1])]
    factors = [choices[0].variable for choices in parts if choices[0].variable.levels]
    if not factors:
        return [DesignColumn(combination, None, None) for combination in combinations]
    # Renumbered over the used levels.
    dense_codes = {factor: np.cumsum(sizes[factor] > 0) - 1 for factor in factors}
    shape = [dense_codes[factor][-1] + 1 for factor in factors]
    if len(factors) == 1 and patients is None:
        counts: Column = sizes[factors[0]][sizes[factors[0]] > 0]
    else:
        cell = np.ravel_multi_index(
            [dense_codes[factor][codes[factor]] for factor in factors], shape
        )
        counts = np.bincount(cell, patients, prod(shape)).reshape(shape)

    def build_column(combination: Sequence[ColumnFactor]) -> DesignColumn:
        compared = [
            dense_codes[part.variable][[i for i in (part.index, part.reference) if i is not None]]
            for part in combination
            if part.variable.levels
        ]
        group_counts = counts[np.ix_(*compared)]
        return DesignColumn(
            tuple(combination), float(group_counts.flat[0]), float(group_counts.min())
        )

    return [build_column(combination) for combination in combinations]


def _compute_level_codes(variable: Variable, frame: ModelFrame) -> Ints:
    codes = np.empty(len(frame), np.min_scalar_type(-len(variable.levels)))
    for rows, chunk in frame.iter_chunks():
        codes[rows] = variable.values(chunk)
    return codes


def _evaluate_variable(variable: Variable, frame: ModelFrame) -> Column:
    values = variable.values(frame)
    return variable.spline(values) if variable.spline else values


def _require_finite(column: DesignColumn, values: Floats) -> None:
    if not -_MAX_MAGNITUDE < values.min() <= values.max() < _MAX_MAGNITUDE:
        raise EstimationError(
            f"{column.term} is infinite or undefined for some patients, as the logarithm of 0 is."
            " Use another form, such as log1p(), or leave them out with `where`.",
            "formula",
        )
