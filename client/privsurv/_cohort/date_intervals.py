"""The time from each patient's start date to another date column.

The study and the options select the resolution: calendar days, or elapsed time in a study in hours.
No cell does, since one patient's time of day would then change every other patient's time.
"""

import time
from dataclasses import dataclass
from datetime import date

import numpy as np

from privsurv._cohort.context import ReadContext
from privsurv._cohort.dates import SECONDS_PER_DAY, DateParser, count_epoch_seconds
from privsurv._cohort.numbers import read_numbers
from privsurv._options import format_option
from privsurv._sources import SourceColumn
from privsurv._sources.cells import is_date_like, is_missing
from privsurv._sources.suggestions import OptionError
from privsurv_shared import Bools, Floats
from privsurv_shared.wording import format_count

_SECONDS_PER_HOUR = 3600
_SENTINEL_DATE_HORIZON = 20 * 365 * SECONDS_PER_DAY
_MIN_SERIAL_DATE = 10_000
_MIN_PACKED_DATE = 19_000_000  # As in 20210314.


@dataclass(frozen=True, repr=False)
class DateIntervals:
    days: Floats
    fingerprint_days: Floats  # Independent of the study's unit. Never released.
    unparsed: Bools  # The rows in which the column has no date.


class DateIntervalReader:
    """Measures from each patient's start date, which may be in any of that patient's rows."""

    def __init__(
        self, context: ReadContext, start: SourceColumn, date_columns: list[SourceColumn]
    ) -> None:
        self._context, self._start_name = context, start.name
        options, invalid = context.options, context.invalid
        self._uses_elapsed_time = context.study.time_unit == "hours" and options.time_unit != "days"
        self._parser = DateParser(
            [start, *date_columns],
            options.date_format,
            context.table,
            has_cutoff=bool(options.cutoff),
        )
        seconds, offsets = self._parser.read(start)
        source_rows = context.patients.find_source_rows(~np.isnan(seconds))
        self._start, self._start_offsets = seconds[source_rows], offsets[source_rows]
        unparsed = start.find_rows_among(np.isnan(seconds), lambda cell: not is_missing(cell))
        invalid.add_unparsed(start, unparsed | np.isnan(self._start), describe_invalid_date())
        invalid.add_conflict(start, context.patients.find_conflicts(seconds))

    def compute_days_until(self, last_day: date) -> Floats:
        """Return each row's time from its start to `last_day`, inclusive."""
        midnight = count_epoch_seconds(last_day)
        if self._uses_elapsed_time:
            return (midnight + SECONDS_PER_DAY - 1 - self._start) / SECONDS_PER_DAY
        return midnight / SECONDS_PER_DAY - np.floor(self._start / SECONDS_PER_DAY)

    def read_intervals(self, column: SourceColumn, source_masks: dict[str, Bools]) -> DateIntervals:
        """`source_masks` maps each input column that `column` combines to the rows it supplies."""
        notes, now = self._context.table.notes, time.time()
        end, end_offsets = self._parser.read(column)
        if not self._context.options.event:  # 2099-12-31 means no event, unless dates are shifted.
            end[(self._start < now) & (end > now + _SENTINEL_DATE_HORIZON)] = np.nan
        if future_count := int((end > now + SECONDS_PER_DAY).sum()):
            notes.append(
                f"{column.name!r} is in the future in {format_count(future_count, 'row')}."
            )
        elapsed = (
            end - self._start - np.nan_to_num(end_offsets - self._start_offsets)
        ) / SECONDS_PER_DAY
        calendar = np.floor(end / SECONDS_PER_DAY) - np.floor(self._start / SECONDS_PER_DAY)
        start_clock, end_clock = self._start % SECONDS_PER_DAY, end % SECONDS_PER_DAY
        has_clock = [(start_clock > 0).any(), (end_clock > 0).any()]
        # Ledgers store a hash of these values, so their definition cannot change.
        fingerprint_days = elapsed if all(has_clock) else calendar
        if self._uses_elapsed_time:
            clocks = {name: end_clock[mask] for name, mask in source_masks.items()}
            _require_uniform_precision({self._start_name: start_clock} | clocks)
            return DateIntervals(elapsed, fingerprint_days, np.isnan(end))
        if any(has_clock):
            notes.append("Times of day are ignored: times are differences of calendar dates.")
        # Local midnight in a zone at UTC+0/+1, stored as UTC, is 23:00 of the day before in summer.
        is_utc = (self._start_offsets == 0) & (end_offsets == 0)
        spans_clock_change = is_utc & (
            np.abs(end_clock - start_clock) == SECONDS_PER_DAY - _SECONDS_PER_HOUR
        )
        spans_clock_change &= np.minimum(start_clock, end_clock) == 0
        days = np.where(spans_clock_change, np.round(elapsed), calendar)
        return DateIntervals(days, fingerprint_days, np.isnan(end))


def describe_invalid_date() -> str:
    return f"is not a real date in a known form (see {format_option('date_format')})"


def find_date_numbers(context: ReadContext, start: SourceColumn, numbers: Floats) -> Bools:
    """Mask the `numbers` that are dates: packed, or day numbers like the patient's own start."""
    start_numbers = read_numbers(start, context.table)
    start_numbers[start.find_rows(is_date_like)] = np.nan
    threshold = np.minimum(context.patients.compute_min(start_numbers), _MIN_SERIAL_DATE)
    return (numbers > _MIN_PACKED_DATE) | (numbers >= threshold)


def _require_uniform_precision(seconds_of_day: dict[str, Floats]) -> None:
    """Reject date-only columns beside timestamps: a time's precision could reveal the status."""
    timestamp_columns = [name for name, clock in seconds_of_day.items() if (clock > 0).any()]
    for name, clock in seconds_of_day.items():
        if timestamp_columns and (clock == 0).sum() > (clock > 0).sum():
            raise OptionError(
                f"The study counts hours. {timestamp_columns[0]!r} has times of day, but most "
                f"dates in {name!r} have none. Export a time of day with every date, or count "
                f"calendar days with {format_option('time_unit', 'days')}.",
                {"time_unit": "days"},
            )
