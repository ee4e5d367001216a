"""The error, or with `skip_invalid` the notes, for an input's invalid rows."""

from privsurv._cohort.context import ReadContext
from privsurv._cohort.statuses import RowStatuses
from privsurv._errors import InputError
from privsurv._options import format_option
from privsurv._sources.suggestions import OptionError
from privsurv_shared import Bools
from privsurv_shared.wording import format_count


def report_invalid_rows(context: ReadContext, statuses: RowStatuses, is_kept: Bools) -> None:
    invalid, notes = context.invalid, context.table.notes
    if not invalid.count:
        raise InputError("No patient has any follow-up. Check the columns that the options name.")
    if not (context.options.skip_invalid and invalid.is_skippable and is_kept.any()):
        # To lose most patients of one status, as a wrong column does, is no remedy.
        count = context.patients.count
        is_lost = invalid.rows & ~context.patients.has_any(is_kept)
        can_skip = all(
            count(rows & is_lost) <= max(1, count(rows) / 2)
            for rows in (statuses.event, ~statuses.event)
        )
        raise create_invalid_rows_error(context, can_skip=can_skip, is_usable=bool(is_kept.any()))
    notes += [f"Skipped where {line}." for line in invalid.describe(context.redactor)]
    notes.append("Skipping more of one status than of another biases the curve.")
    notes += map(str.strip, invalid.advice)


def create_invalid_rows_error(
    context: ReadContext, *, can_skip: bool, is_usable: bool = True
) -> InputError:
    invalid, table = context.invalid, context.table
    row_count = format_count(len(table.row_numbers) + len(table.malformed_rows), "row")
    skip_option, suggested = format_option("skip_invalid", True), invalid.suggested
    invalid.keep_faults_with_suggestions()
    if not is_usable:
        cause = "No row is usable"
        remedy = invalid.advice or ["Check the options and the columns that they name."]
    elif not invalid.is_skippable:
        cause, remedy = (
            f"The input is ambiguous, which {skip_option} cannot resolve",
            invalid.advice,
        )
    else:
        cause = f"Invalid data in {invalid.count:,} of {row_count}"
        remedy = [
            *invalid.advice,
            f"{'Or correct' if invalid.advice else 'Correct'} them, or leave them out with "
            f"{skip_option}, which can bias the curve.",
        ]
        suggested = suggested or ({"skip_invalid": True} if can_skip else {})
    fault_lines = (f"  {line}" for line in invalid.describe(context.redactor))
    message = "\n".join([f"{cause}:", *fault_lines, *remedy])
    return (
        OptionError(message, suggested, invalid.trial or None) if suggested else InputError(message)
    )
