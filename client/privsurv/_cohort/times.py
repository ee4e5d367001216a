"""Each row's time and entry time, from durations or from dates."""

import re
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np

from privsurv._cohort.context import ReadContext
from privsurv._cohort.date_intervals import (
    DateIntervalReader,
    describe_invalid_date,
    find_date_numbers,
)
from privsurv._cohort.numbers import read_numbers
from privsurv._cohort.single_precision import restore_single_precision
from privsurv._cohort.split_times import suggest_event_time
from privsurv._cohort.statuses import RowStatuses
from privsurv._cohort.units import create_unit_error, require_unit
from privsurv._errors import InputError
from privsurv._options import format_option
from privsurv._sources import SourceColumn
from privsurv._sources.cells import (
    Cell,
    LabelledCode,
    format_cell,
    is_blank,
    is_date_like,
    is_missing,
    list_aliases,
)
from privsurv._sources.message_formatting import MAX_LISTED_ITEMS, is_safe_to_suggest
from privsurv_shared import Bools, Floats
from privsurv_shared.rounding import round_down, round_up
from privsurv_shared.study import DAYS_PER_UNIT
from privsurv_shared.wording import format_count

_MAX_ROUNDING_SHIFT = 0.05 + 1e-9
_MAX_FIRST_INTERVAL_SHARE = 0.9
_MIN_UNIT_CHECK_PATIENTS = 10
_SENTINEL_EVENT_TIMES = [9_999, 99_999, 999_999]
_NO_EVENT_SENTINEL = re.compile(
    r"(?=.*\d[./-]\d+[./-]\d).*\b(000\d|1[78]\d\d|\d\d00|\d\d99)\b.*|0+|9+|(?i:alive|living|no)"
)


@dataclass(frozen=True, repr=False)
class RowTimes:
    source: Floats  # In the input's unit, for the file's fingerprint only.
    exact: Floats  # In the study's unit, before rounding.
    unit_is_known: bool  # From `time_unit`, dates or elapsed-time cells.
    unit_is_assumed: bool = False  # Not even the input's text states it.
    exact_entry: Floats | None = None  # In the study's unit, before rounding.
    cutoff: Floats | None = None  # The time from the start to the cutoff, in the study's unit.


def read_times(context: ReadContext, statuses: RowStatuses) -> RowTimes:
    table, options = context.table, context.options
    column = table.columns[options.follow_up_column]
    has_status = np.ones(len(table.row_numbers), bool)
    source_masks = {column.name: has_status}
    ends_at_cutoff = ~has_status
    if not (options.time or options.end):
        has_status = statuses.event | statuses.censored
        column = _fill_event_column(context, column)
        ends_at_cutoff = column.find_rows_among(statuses.censored, is_blank)
    elif options.event_time:
        event_column = table.columns[options.event_time]
        has_status = statuses.event | statuses.censored
        source_masks = {column.name: statuses.censored, event_column.name: statuses.event}
        column = _merge_time_columns(context, column, event_column, statuses)
    entry_durations, entry_dates = _split_entry_column(context)
    dates = None
    if options.start:
        if options.time_unit not in (None, "days") and not entry_durations:
            raise InputError(
                f"{format_option('time_unit')} is for durations. Dates do not need it."
            )
        date_columns = [column, entry_dates] if entry_dates else [column]
        dates = DateIntervalReader(context, table.columns[options.start], date_columns)
        intervals = dates.read_intervals(column, source_masks)
        _report_conversion(context, "days")
        exact = _convert_to_study_unit(context, intervals.days, "days")
        times = RowTimes(intervals.fingerprint_days, exact, unit_is_known=True)
        unparsed = intervals.unparsed & ~ends_at_cutoff
        if options.cutoff:
            cutoff_days = dates.compute_days_until(options.cutoff)
            cutoff = _convert_to_study_unit(context, cutoff_days, "days")
            times = replace(
                times,
                source=np.where(ends_at_cutoff, cutoff_days, times.source),
                exact=np.where(ends_at_cutoff, cutoff, exact),
                cutoff=cutoff,
            )
    else:
        source_columns = [table.columns[name] for name in options.time_columns]
        times = _read_durations(context, column, source_columns)
        _check_sentinel_times(context, column, statuses, times)
        unparsed = np.isnan(times.exact)
    checked_times = np.where(has_status, times.exact, 0)
    _check_range(context, column, checked_times, has_status & unparsed, is_date=bool(dates))
    suggest_event_time(context, column, statuses)
    _check_event_rows(context, column, statuses, times.exact)
    if not options.event:
        _suggest_missing_values(context, column.take_rows(statuses.event & unparsed))
    entry = None
    if options.entry:
        entry = _read_entries(context, entry_durations, entry_dates, dates, times.exact)
    return replace(times, source=times.source + 0.0, exact_entry=entry)


def round_times(context: ReadContext, times: RowTimes, rows: Bools) -> Floats:
    """Round up to the study's step. Raise if the step or the intervals suggest a wrong unit."""
    study, exact = context.study, times.exact[rows]
    rounded = round_up(exact, study.time_step)
    positive = rounded > 0
    if times.unit_is_assumed:
        _check_assumed_unit(context, rounded)
    if times.unit_is_known or not positive.any() or np.array_equal(rounded, exact):
        return rounded
    if (shift := np.median(rounded[positive] / exact[positive] - 1)) > _MAX_ROUNDING_SHIFT:
        raise create_unit_error(
            f"Rounding up to the study's step of {study.time_step:g} {study.time_unit} would move "
            f"the typical time by {shift:.0%}, so the times may be in another unit.",
            study.time_unit,
        )
    return rounded


def _check_assumed_unit(context: ReadContext, times: Floats) -> None:
    study = context.study
    first_end, *later_ends = study.intervals or [0]
    is_checkable = later_ends and len(times) >= _MIN_UNIT_CHECK_PATIENTS
    if is_checkable and (share := np.mean(times <= first_end)) >= _MAX_FIRST_INTERVAL_SHARE:
        raise create_unit_error(
            f"{share:.0%} of the times are in the study's first interval, up to {first_end:g} "
            f"{study.time_unit}, so they may be in another unit.",
            study.time_unit,
        )
    context.table.notes.append(
        f"The input states no unit, so times are assumed to be in {study.time_unit}. If they are "
        f"not, give {format_option('time_unit')}."
    )


def _merge_time_columns(
    context: ReadContext,
    censoring_column: SourceColumn,
    event_column: SourceColumn,
    statuses: RowStatuses,
) -> SourceColumn:
    """Combine both under one name: a message that named a row's column would reveal its status."""
    if unused_count := int(
        (statuses.censored & ~event_column.find_rows_among(statuses.censored)).sum()
    ):
        context.table.notes.append(
            f"{event_column.name!r} is filled in but not used in "
            f"{format_count(unused_count, 'censored row')}."
        )
    event_column = _fill_event_column(context, event_column)
    offset = len(censoring_column.values)
    codes = np.where(statuses.event, event_column.codes + offset, censoring_column.codes)
    merged = SourceColumn(f"{censoring_column.name} or {event_column.name}", [], codes)
    return merged.with_cells([*censoring_column.values, *event_column.values], codes)


def _fill_event_column(context: ReadContext, column: SourceColumn) -> SourceColumn:
    """Copy each patient's event time to those of their rows that lack it."""
    if not context.patients.has_repeats:
        return column
    source_rows = context.patients.find_source_rows(~column.find_rows(is_blank))
    return column.with_cells(column.values, column.codes[source_rows])


def _read_durations(
    context: ReadContext, column: SourceColumn, source_columns: list[SourceColumn]
) -> RowTimes:
    """An elapsed-time cell has its own unit. Any other is in `time_unit`, or else the study's."""
    table, stated_unit = context.table, context.options.time_unit
    number_unit, timedelta_unit = stated_unit or context.study.time_unit, stated_unit or "days"
    is_timedelta = np.zeros(len(column.codes), bool)
    has_only_timedeltas = False
    if any(issubclass(cell_type, timedelta) for cell_type in column.types):
        is_timedelta = column.find_rows(lambda cell: isinstance(cell, timedelta))
        has_only_timedeltas = bool((is_timedelta | column.find_rows(is_missing)).all())
        divisor = timedelta(days=DAYS_PER_UNIT[timedelta_unit])
        cells: list[Cell] = [v / divisor if isinstance(v, timedelta) else v for v in column.values]
        column = replace(column, values=cells)
    unit_is_known = has_only_timedeltas or stated_unit is not None
    states_unit = [
        has_only_timedeltas or require_unit(source, table, stated_unit, context.study.time_unit)
        for source in source_columns
    ]
    unit_is_assumed = not unit_is_known and not any(states_unit)
    if unit_is_assumed and is_timedelta.any():
        raise create_unit_error(
            f"{column.name!r} mixes elapsed-time cells with plain numbers, which have no unit.",
            number_unit,
        )
    numbers = read_numbers(column, table, number_unit)
    if column.types & {LabelledCode, bool}:
        numbers[column.find_rows(lambda cell: isinstance(cell, LabelledCode | bool))] = np.nan
    if np.isnan(numbers).all() and any(map(is_date_like, column.values[:100])):
        raise InputError(
            f"{column.name!r} holds dates. Use {format_option('start')} and {format_option('end')} "
            f"in place of {format_option('time')}."
        )
    # A clipped value is still above `max_time`, but cannot overflow in the unit conversion.
    source = np.where(np.isfinite(numbers), numbers.clip(-1e100, 1e100), np.nan)
    exact = _convert_to_study_unit(context, restore_single_precision(source), number_unit)
    exact[is_timedelta] = _convert_to_study_unit(context, source[is_timedelta], timedelta_unit)
    _report_conversion(context, timedelta_unit if has_only_timedeltas else number_unit)
    return RowTimes(source, exact, unit_is_known, unit_is_assumed)


def _convert_to_study_unit(context: ReadContext, durations: Floats, unit: str) -> Floats:
    if unit == context.study.time_unit:
        return durations.copy()
    return durations * DAYS_PER_UNIT[unit] / DAYS_PER_UNIT[context.study.time_unit]


def _report_conversion(context: ReadContext, unit: str) -> None:
    if unit != (study_unit := context.study.time_unit):
        context.table.notes.append(f"Times were converted from {unit} to the study's {study_unit}.")


def _check_sentinel_times(
    context: ReadContext, column: SourceColumn, statuses: RowStatuses, times: RowTimes
) -> None:
    """Handle 9999 and 0, which may be codes. Invalid times are set to NaN in place."""
    options, patients = context.options, context.patients
    if not options.event:  # The time is the status, so a code for "no event" would become an event.
        is_sentinel = statuses.event & np.isin(times.source, _SENTINEL_EVENT_TIMES)
        times.source[is_sentinel] = times.exact[is_sentinel] = np.nan
        is_zero = statuses.event & (times.source == 0)
        if is_zero.any():
            is_zero &= (
                read_numbers(context.table.columns[options.follow_up_column], context.table) > 0
            )
        if patients.count(is_zero) > max(1, patients.count(statuses.event) / 4):
            fault = "is 0 for many patients with later follow-up, and may be a code"
            context.invalid.add(column, is_zero, fault, show=False, skippable=False)
            _suggest_missing_values(context, column.take_rows(is_zero))
    longest = float(np.nanmax(times.source, initial=0))
    if re.fullmatch("9{3,}", f"{longest:g}"):
        shorter = times.source[times.source < longest]
        if len(shorter) and longest > 2 * shorter.max():
            advice = format_option("missing_value", {options.follow_up_column: int(longest)})
            context.table.notes.append(
                f"A time of {longest:g} is read as real. If it means unknown, give {advice}"
            )


def _suggest_missing_values(context: ReadContext, column: SourceColumn) -> None:
    """Suggest `missing_value` for words and impossible dates that some systems use for no event."""
    cells = {format_cell(list_aliases(cell)[0]): cell for cell in column.values}
    if sentinels := [
        text
        for text, cell in sorted(cells.items())
        if is_safe_to_suggest(text) and (is_missing(cell) or _NO_EVENT_SENTINEL.fullmatch(text))
    ][:MAX_LISTED_ITEMS]:
        advice = format_option("missing_value", {context.options.status: sentinels})
        # "unknown" more often stands for an event without a date.
        if codes := [text for text in sentinels if not is_missing(cells[text])]:
            context.invalid.suggest(column, {"missing_value": {context.options.status: codes}})
        context.invalid.advice += ["If these mean that there was no event, give:", f"  {advice}"]


def _check_event_rows(
    context: ReadContext, column: SourceColumn, statuses: RowStatuses, exact: Floats
) -> None:
    """Check that the rows of each patient agree on the time of the event."""
    options, patients = context.options, context.patients
    event_times = np.where(statuses.event, exact, np.nan)
    if not options.event:
        context.invalid.add_conflict(column, patients.find_conflicts(event_times))
    elif context.study.causes:  # Follow-up ends at the first cause, not at the longest row.
        has_later_row = patients.has_any(exact > patients.compute_min(event_times))
        context.invalid.add_conflict(context.table.columns[options.status], has_later_row)
    elif patient_count := patients.count(patients.find_conflicts(event_times)):
        context.table.notes.append(
            f"For {format_count(patient_count, 'patient')} the event is in rows with different "
            "times, and the longest is used. If it is carried forward, export only the first of "
            "them."
        )


def _check_range(
    context: ReadContext, column: SourceColumn, exact: Floats, unparsed: Bools, *, is_date: bool
) -> None:
    invalid, study = context.invalid, context.study
    not_a_number = "is not a finite number" + (
        "" if context.options.event else ", or may be a code"
    )
    invalid.add_unparsed(column, unparsed, describe_invalid_date() if is_date else not_a_number)
    invalid.add(column, exact < 0, "is before the start" if is_date else "is negative")
    invalid.add(column, exact > study.max_time, f"is over {study.max_time:g} {study.time_unit}")


def _split_entry_column(context: ReadContext) -> tuple[SourceColumn | None, SourceColumn | None]:
    """Classify each entry cell on its own. Return (durations, dates), with None if absent."""
    table, options = context.table, context.options
    column = table.columns[options.entry] if options.entry else None
    if not (column and options.start):
        return column, None
    numbers = read_numbers(column, table, options.time_unit or context.study.time_unit)
    is_duration = ~np.isnan(numbers) | column.find_rows(lambda cell: isinstance(cell, timedelta))
    is_duration &= ~find_date_numbers(context, table.columns[options.start], numbers)
    durations = column.clear_rows(~is_duration) if is_duration.any() else None
    return durations, column.clear_rows(is_duration)


def _read_entries(
    context: ReadContext,
    duration_column: SourceColumn | None,
    date_column: SourceColumn | None,
    dates: DateIntervalReader | None,
    exit_times: Floats,
) -> Floats:
    column = context.table.columns[context.options.entry or ""]
    row_entries = np.full(len(exit_times), np.nan)
    unparsed = np.ones(len(exit_times), bool)
    if duration_column:
        row_entries = _read_durations(context, duration_column, [column]).exact
        unparsed = np.isnan(row_entries)
    if dates and date_column:
        intervals = dates.read_intervals(date_column, {column.name: unparsed})
        has_date = ~intervals.unparsed
        if has_date.any() and (row_entries > 0).any():
            raise InputError(
                f"{column.name!r} has both dates and durations. Export {format_option('entry')} in "
                "one form."
            )
        row_entries[has_date] = _convert_to_study_unit(context, intervals.days[has_date], "days")
        unparsed = unparsed & ~has_date
    entry: Floats = row_entries[context.patients.find_source_rows(~unparsed)]
    is_in_other_row = column.find_rows_among(unparsed & ~np.isnan(entry))
    is_date = not duration_column
    _check_range(context, column, row_entries, unparsed & ~is_in_other_row, is_date=is_date)
    context.invalid.add_conflict(column, context.patients.find_conflicts(row_entries))
    step = context.study.time_step
    rounded = round_down(entry, step)
    # The second comparison covers an entry and exit that differ only by floating-point error.
    is_after_exit = (entry >= exit_times) | (rounded >= round_up(exit_times, step))
    is_too_late = (entry > 0) & (exit_times >= 0) & is_after_exit
    context.invalid.add(column, is_too_late, "is at or after the exit", show=False, exemptible=True)
    return entry
