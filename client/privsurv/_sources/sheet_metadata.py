"""What a sheet says about its cells that calamine does not return."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from privsurv._errors import InputError
from privsurv._sources import limits

# A quoted literal, an escaped character, a bracketed modifier, or a padding character.
_FORMAT_LITERAL = re.compile(r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|\[(?![hms]+\])[^\]]*\]|[_*].')


@dataclass(repr=False)
class SheetMetadata:
    """Row numbers are 1-based, and column indices are 0-based."""

    hidden_rows: set[int] = field(default_factory=set)
    has_unreadable_filter: bool = False  # It may hide rows, but the format does not say which.
    # Column index → the rows of formulas with no cached result.
    uncalculated_rows: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    # (Column index, a number format's literal text) → the last row that has it.
    format_texts: dict[tuple[int, str], int] = field(default_factory=dict)
    # The column index, first row and last row of each vertical merge.
    merged_ranges: list[tuple[int, int, int]] = field(default_factory=list)


def extract_format_text(format_code: str) -> str:
    """Return the literal text of an Excel number format, or nothing for a date or time format."""
    if re.search("[dmyhs]", _FORMAT_LITERAL.sub("", format_code), re.IGNORECASE):
        return ""
    return "".join(map("".join, _FORMAT_LITERAL.findall(format_code))).strip()


def require_dense_sheet(name: str, height: int, width: int, xml_size: int) -> None:
    """Reject a sparse sheet with an outlying cell: calamine allocates the whole bounding range."""
    if width * height > max(limits.MAX_SPARSE_CELLS, xml_size):
        raise InputError(
            f"The sheet {name!r} reaches row {height:,} and column {width:,}, but is nearly empty. "
            "Delete stray cells far from the table, or copy the table to a new workbook."
        )
