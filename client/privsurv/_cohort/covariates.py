"""A covariate's values: a number in the study's range, or the index of a declared level."""

from math import nan

import numpy as np

from privsurv._cohort.context import ReadContext
from privsurv._cohort.numbers import read_numbers
from privsurv._cohort.recoding import suggest_recoding
from privsurv._cohort.single_precision import restore_single_precision
from privsurv._errors import InputError
from privsurv._options import format_option
from privsurv._sources import SourceColumn
from privsurv._sources.cells import (
    Cell,
    LabelledCode,
    format_cell,
    is_missing,
    list_aliases,
    to_comparison_key,
)
from privsurv._sources.message_formatting import format_list, format_row_numbers, is_safe_to_suggest
from privsurv._sources.suggestions import OptionError
from privsurv_shared import Bools, Floats
from privsurv_shared.study import Covariate, normalize_name
from privsurv_shared.wording import format_count


def read_covariate(context: ReadContext, covariate: Covariate, time: Floats) -> Floats:
    """Return each row's value, filled from the patient's other rows. NaN means missing."""
    column = context.table.columns[context.options.get_covariate_column(covariate.name)]
    recode = context.options.recode.get(covariate.name, {})
    recoded = np.full(len(column.codes), nan)
    for old, new in recode.items():
        recoded[column.find_rows_with_values([old])] = _parse_recode_target(
            context, covariate, old, new
        )
    if recode:
        column = column.clear_rows(~np.isnan(recoded))
    values = _parse_values(context, covariate, column)
    if covariate.levels:
        is_invalid = column.find_rows_among(np.isnan(values), lambda cell: not is_missing(cell))
        context.invalid.add(column, is_invalid, f"is not {_describe_allowed_values(covariate)}")
    else:
        is_invalid = _check_numbers(context, covariate, column, values)
    if is_invalid.any():
        suggest_recoding(context, covariate, column, is_invalid)
    values[is_invalid] = nan
    if recode:
        values = np.where(np.isnan(recoded), values, recoded)
    values = _merge_patient_rows(context, covariate, column, covariate.round_values(values), time)
    if not (context.study.get_capabilities().missing_covariates or covariate.missing):
        fault = "is missing, and the study's table has no level for missing values"
        context.invalid.add(column, np.isnan(values) & ~is_invalid, fault, exemptible=True)
    return values


def summarize_covariate(covariate: Covariate, values: Floats) -> str:
    """Format the range or the level counts, so that a user can detect a wrong column or unit."""
    is_known = values[~np.isnan(values)]
    parts = []
    if covariate.levels:
        counts = np.bincount(is_known.astype(int), minlength=len(covariate.levels))
        parts.append(
            ", ".join(f"{level} {n:,}" for level, n in zip(covariate.levels, counts, strict=True))
        )
    elif len(is_known):
        parts.append(
            f"{is_known.min():.10g} to {is_known.max():.10g}, median {np.median(is_known):.10g}"
        )
    missing = len(values) - len(is_known)
    return "; ".join([*parts, f"{missing:,} missing" if missing else "none missing"])


def _describe_allowed_values(covariate: Covariate) -> str:
    if covariate.levels:
        return f"one of the levels {format_list(covariate.levels, len(covariate.levels))}"
    return f"a number from {covariate.lower_bound:g} to {covariate.upper_bound:g}"


def _parse_recode_target(context: ReadContext, covariate: Covariate, old: Cell, new: Cell) -> float:
    """Parse and validate `new`, the target of a `recode` entry."""
    value = _parse_values(
        context, covariate, SourceColumn(covariate.name, [new], np.zeros(1, int))
    )[0]
    if not covariate.lower_bound <= value <= covariate.upper_bound:
        raise InputError(
            f"{format_option('recode', {covariate.name: {old: new}})} must end with "
            f"{_describe_allowed_values(covariate)}. For a value that is missing, use "
            f"{format_option('missing_value')}."
        )
    return float(value)


def _parse_values(context: ReadContext, covariate: Covariate, column: SourceColumn) -> Floats:
    """Return each row's number or level index, or NaN if the cell is neither."""
    if not (levels := covariate.levels):
        return restore_single_precision(read_numbers(column, context.table))
    index_by_name = {normalize_name(level): index for index, level in enumerate(levels)}
    keywords = [to_comparison_key(level) for level in levels]
    index_by_keyword = {
        word: index for index, word in enumerate(keywords) if keywords.count(word) == 1
    }

    def find_level_index(cell: Cell) -> float:
        if isinstance(cell, LabelledCode) and cell.declared_missing:
            return nan
        matches = {
            index_by_name.get(
                normalize_name(format_cell(s)), index_by_keyword.get(to_comparison_key(s))
            )
            for s in list_aliases(cell)
        }
        indices = [index for index in matches if index is not None]
        if len(indices) > 1:
            text = format_cell(cell) if is_safe_to_suggest(format_cell(cell)) else "VALUE"
            raise InputError(
                f"In {column.name!r} a code is one of the study's levels and its value label is "
                "another. Say which each value is, as in "
                + format_option("recode", {covariate.name: {text: levels[indices[0]]}})
            )
        return indices[0] if indices else nan

    return np.fromiter(map(find_level_index, column.values), float).take(column.codes)


def _check_numbers(
    context: ReadContext, covariate: Covariate, column: SourceColumn, values: Floats
) -> Bools:
    """Record the rows whose value is not a number in range, and return their mask."""
    invalid, lower, upper = context.invalid, covariate.lower_bound, covariate.upper_bound
    is_finite = np.isfinite(values)
    is_in_range = is_finite & (values >= lower) & (values <= upper)
    is_labelled = np.zeros(len(values), bool)
    if LabelledCode in column.types:
        is_labelled = is_finite & column.find_rows(lambda cell: isinstance(cell, LabelledCode))
    # Among unlabelled numbers, a labelled one may be a code such as 99 = Refused.
    if is_labelled.any() and not is_finite[~is_labelled].any():
        context.table.notes.append(
            f"{column.name!r} has value labels, and its codes are used as numbers."
        )
        is_labelled[:] = False
    is_labelled &= is_in_range  # Any other is invalid whatever the rest of the column holds.
    fault = "has a value label, unlike the rest (is it missing?)"
    invalid.add(column, is_labelled, fault, skippable=False)
    is_out_of_range, is_unparsed = (
        is_finite & ~is_in_range,
        ~is_finite & ~column.find_rows_among(~is_finite),
    )
    invalid.add(column, is_out_of_range, f"is outside {lower:g} to {upper:g}")
    invalid.add(column, is_unparsed, "is not a finite number")
    return is_labelled | is_out_of_range | is_unparsed


def _merge_patient_rows(
    context: ReadContext, covariate: Covariate, column: SourceColumn, values: Floats, time: Floats
) -> Floats:
    """Fill missing values with the patient's earliest. With `baseline`, replace every value."""
    patients = context.patients
    if not patients.has_repeats:
        return values
    is_known = ~np.isnan(values)
    visit_time = np.where(
        is_known, np.nan_to_num(time, nan=-np.inf), nan
    )  # A row with no time sorts first.
    earliest = values[patients.find_first_row(visit_time == patients.compute_min(visit_time))]
    is_baseline = context.options.repeats == "baseline"
    if (conflict := patients.find_conflicts(values) & is_known).any():
        message = (
            f"{column.name!r} is in conflict between the rows of "
            f"{format_count(patients.count(conflict), 'patient')}: "
            f"{format_row_numbers(context.table.row_numbers[conflict])}."
        )
        remedy = f"take each patient's earliest value with {format_option('repeats', 'baseline')}"
        if covariate.levels and not is_baseline:
            raise OptionError(f"{message} Correct the rows, or {remedy}", {"repeats": "baseline"})
        resolution = (
            "The earliest is used." if is_baseline else f"The longest row's is used; or {remedy}"
        )
        context.table.notes.append(f"{message} {resolution}")
    return earliest if is_baseline else np.where(is_known, values, earliest)
