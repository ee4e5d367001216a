"""Suggested `recode` and `missing_value` options for a covariate's invalid values."""

import re

from privsurv._cohort.context import ReadContext
from privsurv._options import format_option
from privsurv._sources import SourceColumn
from privsurv._sources.cells import (
    Cell,
    LabelledCode,
    format_cell,
    list_aliases,
    normalize_cell,
    to_comparison_key,
)
from privsurv._sources.message_formatting import MAX_LISTED_ITEMS, is_safe_to_suggest
from privsurv_shared import Bools
from privsurv_shared.study import Covariate

_MISSING_CODE = re.compile(r"-?([789])\1+[78]?(\.9+)?|-[19]|#.*[!?]")  # As 999, −9 or #REF!
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


def suggest_recoding(
    context: ReadContext, covariate: Covariate, column: SourceColumn, rows: Bools
) -> None:
    """Record the options that would make `rows` valid."""
    cells = context.redactor.list_distinct_values(column, rows)
    # Of a labelled cell, the label is easier to check than the code.
    invalid_cells = {format_cell(list_aliases(cell)[-1]): cell for cell in cells}
    invalid_cells = {text: cell for text, cell in invalid_cells.items() if is_safe_to_suggest(text)}
    codes = [text for text, cell in invalid_cells.items() if _is_missing_code(cell, covariate)]
    texts = [text for text in invalid_cells if text not in codes]
    if covariate.levels:
        recode = _suggest_levels(texts, covariate.levels, column)
    else:
        recode = _suggest_numbers(
            [text for text in texts if not _NUMBER.fullmatch(text)], covariate
        )
    values_by_option = {"recode": recode, "missing_value": codes}
    suggested = {key: {covariate.name: value} for key, value in values_by_option.items() if value}
    advice = context.invalid.advice
    prompt = f"To keep the rows, say what the values of {column.name!r} mean"
    if not suggested:
        advice.append(
            f"{prompt}, with {format_option('recode')} or {format_option('missing_value')}."
        )
        return
    placeholder = "LEVEL" if covariate.levels else "NUMBER"
    instruction = (
        f"Fill in each {placeholder}, or use {format_option('missing_value')}"
        if placeholder in recode.values()
        else "Check each"
    )
    advice.append(f"{prompt}. {instruction}:")
    advice += [f"  {format_option(key, value)}" for key, value in suggested.items()]
    if len(recode) > MAX_LISTED_ITEMS:  # The column is probably the wrong one.
        return
    any_value = covariate.levels[0] if covariate.levels else covariate.lower_bound
    trial = {old: any_value if new == placeholder else new for old, new in recode.items()}
    trial_options = {**suggested, "recode": {covariate.name: trial}} if recode else suggested
    context.invalid.suggest(column, suggested, trial_options)


def _is_missing_code(cell: Cell, covariate: Covariate) -> bool:
    is_labelled_number = isinstance(cell, LabelledCode) and not covariate.levels
    return is_labelled_number or bool(_MISSING_CODE.fullmatch(to_comparison_key(cell)))


def _suggest_levels(texts: list[str], levels: list[str], column: SourceColumn) -> dict[str, str]:
    def guess_level(text: str) -> str:
        words = re.findall(r"\w+", text)
        named = [level for level in levels if normalize_cell(level) in words]  # As in Stage II.
        abbreviated = [
            level
            for level in levels
            for short, long in [sorted([normalize_cell(level), text], key=len)]
            if short and long.startswith(short) and long.isalpha() and len(long) > len(short) + 1
        ]
        matches = named or abbreviated
        is_negated = {"no", "non", "not", "never", "ex", "former"}.intersection(words[:-1])
        return matches[0] if len(matches) == 1 and not is_negated else "LEVEL"

    # One match can be a coincidence, as with M for Mujer, so at least two are required.
    guessed_levels = {
        guess_level(normalize_cell(list_aliases(cell)[-1])) for cell in column.values[:1000]
    } - {"LEVEL"}
    is_reliable = len(guessed_levels) > 1 or set(map(normalize_cell, texts)) <= {"female", "male"}
    return {text: guess_level(normalize_cell(text)) if is_reliable else "LEVEL" for text in texts}


def _suggest_numbers(texts: list[str], covariate: Covariate) -> dict[str, str]:
    """Extract the number in each text, unless their units differ, as in 8 months and 9 years."""
    units = set(re.findall(r"[\d+] ?([a-z]+?)s?\b", normalize_cell("; ".join(texts))))
    numbers = {text: _NUMBER.findall(text) for text in texts}
    return {
        text: matches[0]
        if len(matches) == 1
        and len(units) < 2
        and covariate.lower_bound <= float(matches[0]) <= covariate.upper_bound
        else "NUMBER"
        for text, matches in numbers.items()
    }
