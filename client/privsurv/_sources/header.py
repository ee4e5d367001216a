"""Finds the header row, and the requested columns in it, by name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from privsurv._errors import InputError
from privsurv._options import format_option
from privsurv._sources import limits
from privsurv._sources.cells import (
    Cell,
    Row,
    format_cell,
    has_number_or_date,
    list_nonempty_cells,
    normalize_cell,
)
from privsurv._sources.message_formatting import format_list, is_safe_to_suggest, quote_text
from privsurv._sources.suggestions import MissingColumnsError
from privsurv._sources.table import ReadRequest

_MAX_LISTED_NAMES = 40
_SYNONYMS = {"sex": "gender", "gender": "sex"}
_MIN_SIMILARITY = 0.8


@dataclass(frozen=True, repr=False)
class Header:
    """The best candidate for the header row. It may lack some or all of the requested names."""

    index: int
    cells: Row
    match_count: int
    is_complete: bool
    preceding_rows: Sequence[Row] = ()

    @property
    def is_certain(self) -> bool:
        """A comment line can also list the columns, so it does not end the search."""
        return self.is_complete and not format_cell(self.cells[0]).startswith("#")

    @property
    def rank(self) -> tuple[int, bool, int]:
        return (
            self.match_count,
            self.is_certain,
            0 if self.is_complete else len(list_nonempty_cells(self.cells)),
        )

    def require_complete(self, request: ReadRequest) -> None:
        """Raise InputError naming the missing columns, without printing any patient's row."""
        if self.match_count or len(list_nonempty_cells(self.cells)) > 1:
            locate_columns(self.cells, request)
        if not self.is_complete:
            raise InputError(
                f"None of the first {limits.MAX_ROWS_ABOVE_HEADER} rows is a header with the "
                f"columns {', '.join(map(repr, request.columns))}. Check the names given to "
                f"{format_option('event')} and the other options, and that the input has a header."
            )


def normalize_column_name(name: Cell) -> str:
    """Normalize a column name, so that `Follow-up days` equals `follow_up_days`."""
    return re.sub(r'[ _."-]', "", normalize_cell(name)).lstrip("#") or normalize_cell(name)


def find_best_header(rows: Sequence[Row], request: ReadRequest) -> Header:
    expected = set(map(normalize_column_name, request.columns))
    best = Header(0, [], 0, False)
    is_below_data = False
    for index, row in enumerate(rows):
        match_count = len(expected.intersection(map(normalize_column_name, set(row))))
        header = Header(index, row, match_count, match_count == len(expected), rows[:index])
        if header.is_certain:
            return header
        if header.rank > best.rank:
            if match_count > 1 or not (
                has_number_or_date(row) or (is_below_data and not match_count)
            ):
                best = header
            else:
                is_below_data |= len(row) > 2
    return best


def locate_columns(
    header: Row, request: ReadRequest, first_rows: Sequence[Sequence[object]] = ()
) -> dict[str, int]:
    """Return the index of each requested column. The most exact match takes precedence."""
    normalized_headers = [
        (normalize, list(map(normalize, header)))
        for normalize in (format_cell, normalize_cell, normalize_column_name)
    ]
    column_indices = {}
    for name in request.columns:
        matches = (
            [i for i, n in enumerate(names) if n == normalize(name)]
            for normalize, names in normalized_headers
        )
        indices = next(filter(None, matches), [])
        if len(indices) > 1:
            raise InputError(
                f"The name {name!r} occurs more than once, in columns "
                f"{' and '.join(str(i + 1) for i in indices)}. Rename all but the one you mean."
            )
        if indices:
            column_indices[name] = indices[0]
    if len(column_indices) < len(request.columns):
        raise _create_missing_columns_error(header, request, column_indices)
    for i, name in enumerate(map(format_cell, header)):
        cells = (row[i] for row in first_rows if i < len(row))
        if (
            normalize_cell(name)
            and i not in column_indices.values()
            and request.is_extra_column(name, cells)
        ):
            column_indices.setdefault(name, i)
    return column_indices


def _create_missing_columns_error(
    header: Row, request: ReadRequest, column_indices: dict[str, int]
) -> MissingColumnsError:
    unused = [format_cell(c) for i, c in enumerate(header) if i not in column_indices.values()]
    unused = [name for name in unused if name and is_safe_to_suggest(name)]
    lines, guesses = [], {}
    for name, option in request.columns.items():
        if name not in column_indices:
            similar = _find_similar_names(name, unused)
            guesses[name] = similar[0] if len(similar) == 1 else None
            listing = format_list(map(quote_text, similar), len(similar), 3)
            question = f" Did you mean {listing}?" if similar else ""
            lines.append(f"There is no column {name!r}.{question} Name it with {option}.")
    return MissingColumnsError("\n".join([*lines, _format_column_names(header)]), guesses)


def _find_similar_names(name: str, candidates: list[str]) -> list[str]:
    """Return the best of these: a synonym, a misspelling, or names that have `name` as a word."""
    key = normalize_column_name(name)
    by_key = {normalize_column_name(candidate): candidate for candidate in candidates}
    if (synonym := _SYNONYMS.get(key, "")) in by_key:
        return [by_key[synonym]]
    transposed = [other for other in by_key if sorted(other) == sorted(key)]
    if close_keys := get_close_matches(key, by_key, n=1, cutoff=_MIN_SIMILARITY) or transposed:
        return [by_key[close_keys[0]]]
    return [
        candidate
        for candidate_key, candidate in by_key.items()
        if candidate_key.startswith(key) or {key, synonym} & set(_split_words(candidate))
    ]


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _format_column_names(header: Row) -> str:
    # Names with digits are omitted: in a transposed table they would be patients' ids.
    names = list(map(format_cell, list_nonempty_cells(header)))
    shown = [quote_text(name) for name in names if not re.search(r"\d", name)][:_MAX_LISTED_NAMES]
    others = [f"{len(names) - len(shown)} others"] if len(shown) < len(names) else []
    return f"The columns are: {', '.join(shown + others) or 'none'}."
