"""Administrative censoring at `cutoff`, the date on which follow-up ends for every patient."""

from dataclasses import replace

import numpy as np

from privsurv._cohort.context import ReadContext
from privsurv._cohort.times import RowTimes
from privsurv._errors import InputError
from privsurv._options import format_option
from privsurv_shared import Bools
from privsurv_shared.rounding import round_down, round_up
from privsurv_shared.wording import format_count


def find_entries_after_cutoff(context: ReadContext, times: RowTimes) -> Bools:
    """Mask the patients who were never at risk before the cutoff, whatever their status."""
    if times.cutoff is None:
        return np.zeros(len(times.exact), bool)
    limit, step = context.patients.compute_max(times.cutoff), context.study.time_step
    is_excluded = limit < 0
    if times.exact_entry is not None:
        entry = context.patients.compute_min(times.exact_entry)
        is_late = (entry >= limit) | (round_down(entry, step) >= round_up(limit, step))
        is_excluded |= (entry > 0) & is_late
    if len(is_excluded) and is_excluded.all():
        raise InputError(
            f"Every patient entered after the cutoff, {context.options.cutoff}. Check "
            f"{format_option('cutoff')} and {format_option('start')}."
        )
    if excluded_count := context.patients.count(is_excluded):
        context.table.notes.append(
            f"Left out {format_count(excluded_count, 'patient')} who entered after the cutoff. "
            "They spend no α, and can be submitted with a later cutoff."
        )
    return is_excluded


def truncate_at_cutoff(
    context: ReadContext, times: RowTimes, is_event: Bools
) -> tuple[RowTimes, Bools]:
    """Return the truncated times, and the mask of rows that are censored at the cutoff."""
    if times.cutoff is None:
        return times, np.zeros(len(times.exact), bool)
    is_truncated = times.exact > times.cutoff
    event_count = context.patients.count(is_truncated & is_event)
    context.table.notes.append(
        f"Follow-up ends on {context.options.cutoff}, which censors "
        f"{format_count(event_count, 'later event')}."
        + ("" if context.options.end else " Patients with no date are censored on that day.")
    )
    return replace(times, exact=np.where(is_truncated, times.cutoff, times.exact)), is_truncated
