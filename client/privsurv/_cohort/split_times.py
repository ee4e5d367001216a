"""Detection of an export that has events' times in one column and censoring times in another."""

import re

import numpy as np

from privsurv._cohort.context import ReadContext
from privsurv._cohort.statuses import RowStatuses
from privsurv._options import format_option
from privsurv._sources import SourceColumn
from privsurv._sources.header import normalize_column_name
from privsurv._sources.message_formatting import is_safe_to_suggest

_DEATH_NAME = re.compile(r"death|died|dth|^dod$")
_LAST_CONTACT_NAME = re.compile(r"last(contact|follow|fu|seen|visit|known|alive)")
_DATE_NAME = re.compile(r"date|dt$|^dod$")
_DURATION_NAME = re.compile(r"hours|days|weeks|months|years|time")
_MIN_MISSING_SHARE_GAP = 0.1


def suggest_event_time(context: ReadContext, column: SourceColumn, statuses: RowStatuses) -> None:
    """Suggest the second column if `column` is missing much more often for one status."""
    options = context.options
    if options.event_time or not (statuses.event.any() and statuses.censored.any()):
        return
    is_missing = column.find_rows_among(context.invalid.rows)
    gap = np.mean(is_missing[statuses.event]) - np.mean(is_missing[statuses.censored])
    if abs(gap) < _MIN_MISSING_SHARE_GAP:
        return
    patterns = (
        _DEATH_NAME if gap > 0 else _LAST_CONTACT_NAME,
        _DATE_NAME if options.start else _DURATION_NAME,
    )
    candidates = [
        name
        for name in context.table.column_names
        if name != column.name
        and is_safe_to_suggest(name)
        and all(pattern.search(normalize_column_name(name)) for pattern in patterns)
    ]
    if len(candidates) != 1:
        return
    suggested = {"event_time": candidates[0]}
    if gap < 0:
        suggested = {"end" if options.start else "time": candidates[0], "event_time": column.name}
    context.invalid.advice += [
        "If events and censored patients have their times in separate columns, give:",
        f"  {' '.join(format_option(key, name) for key, name in suggested.items())}",
    ]
    context.invalid.suggest(column, suggested)
    context.invalid.redact_rows(column)
