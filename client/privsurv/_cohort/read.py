"""The pipeline from the input to a validated cohort."""

from collections.abc import Callable
from dataclasses import replace
from datetime import date
from functools import partial
from itertools import combinations, compress

import numpy as np

from privsurv._cohort.cohort import Cohort, ReadReport
from privsurv._cohort.context import ReadContext
from privsurv._cohort.covariates import read_covariate, summarize_covariate
from privsurv._cohort.cutoff import find_entries_after_cutoff, truncate_at_cutoff
from privsurv._cohort.diagnosis import diagnose_input
from privsurv._cohort.id_detection import require_no_repeated_ids
from privsurv._cohort.ids import read_ids
from privsurv._cohort.invalid import InvalidRows
from privsurv._cohort.invalid_report import create_invalid_rows_error, report_invalid_rows
from privsurv._cohort.options import ParsedOptions, ReadOptions, parse_options
from privsurv._cohort.patients import PatientIndex
from privsurv._cohort.redaction import Redactor
from privsurv._cohort.row_layouts import resolve_irregular_rows
from privsurv._cohort.selection import require_one_endpoint, select_rows
from privsurv._cohort.statuses import RowStatuses, read_statuses
from privsurv._cohort.times import read_times, round_times
from privsurv._errors import InputError
from privsurv._options import format_option
from privsurv._sources import SourceTable, read_table
from privsurv._sources.cells import is_blank
from privsurv._sources.message_formatting import escape_control_characters
from privsurv._sources.suggestions import OptionError
from privsurv._status import TrueStatus
from privsurv_shared import Bools, Floats
from privsurv_shared.rounding import round_down
from privsurv_shared.study import StudyDefinition
from privsurv_shared.wording import format_count

_SOURCE_OPTIONS = {"encoding", "sheet", "hidden_rows", "repeats"}


def read_cohort(
    data: object,
    study: StudyDefinition,
    raw_options: ReadOptions,
    progress: Callable[[str], None] = lambda stage: None,
    *,
    default_cutoff: date | None = None,
) -> Cohort:
    """Read a path, a frame or a dict of columns. Any fault in it is an `InputError`.

    `default_cutoff` applies if the options name a `start` column and give no `cutoff`.
    """
    parse = partial(parse_options, default_cutoff=default_cutoff)
    tables: dict[str, SourceTable] = {}  # The last one read, by the options that selected it.

    def read(options: ParsedOptions, definition: StudyDefinition) -> Cohort:
        request = options.build_request(definition)
        key = repr([request.columns, options.model_dump(include=_SOURCE_OPTIONS)])
        if key not in tables:
            tables.clear()
            progress("Reading the data")
            tables[key] = read_table(data, request)
        table = tables[key].copy()
        if default_cutoff and options.cutoff != default_cutoff:
            reason = f"the cutoff is {options.cutoff}" if options.cutoff else "times are durations"
            table.notes.append(f"The round's cutoff, {default_cutoff}, is not applied: {reason}.")
        progress(f"Checking {format_count(len(table.row_numbers), 'row')}")
        return _read_fields(*_find_patients(table, options, definition))

    options = parse(raw_options, study)
    try:
        return read(options, study)
    except InputError as error:
        diagnosis = diagnose_input(error, raw_options, study, parse, read)
    # Raised outside the handler: `from None` would keep a `__context__` that may contain cells.
    raise diagnosis


def _find_patients(
    table: SourceTable, options: ParsedOptions, study: StudyDefinition
) -> tuple[ReadContext, list[str] | None]:
    """Filter the rows, and group them by patient."""
    _require_distinct_roles(table, options)
    resolve_irregular_rows(table, options.id)
    if not len(table.row_numbers) + len(table.malformed_rows):
        raise InputError("The input has a header but no patients. Export it again.")
    id_name = table.columns[options.id].name if options.id else None
    if options.where and len(table.row_numbers):
        select_rows(table, options.where, Redactor(None, id_name))
    for name, values in options.missing_value.items():
        # An empty status can mean censored, which a missing one never does.
        column, empty = table.columns[name], "missing" if name == options.event else ""
        table.columns[name] = column.clear_rows(column.find_rows_with_values(values), empty)

    invalid = InvalidRows(table)
    ids = read_ids(table.columns[options.id]) if options.id else None
    patients = PatientIndex(ids, len(table.row_numbers))
    if ids and options.id and not all(ids):
        column, has_no_id = table.columns[options.id], np.array([not id_ for id_ in ids])
        corruption_fault = (
            "was turned into a rounded number, a date or an error (export ids as text)"
        )
        invalid.add(column, column.find_rows_among(has_no_id), "is missing", show=False)
        invalid.add(
            column, has_no_id & ~column.find_rows_among(has_no_id), corruption_fault, show=False
        )
    redactor = Redactor(ids, id_name, patients.has_repeats)
    named_columns = options.build_request(study).columns
    extra_columns = [column for name, column in table.columns.items() if name not in named_columns]
    require_one_endpoint(
        extra_columns, table.columns[options.status], patients if ids else None, redactor
    )
    require_no_repeated_ids(extra_columns, options.id)
    if patients.has_repeats and not options.repeats:
        patients.reject_repeats(table.row_numbers)
    return ReadContext(table, options, study, patients, redactor, invalid), ids


def _read_fields(context: ReadContext, ids: list[str] | None) -> Cohort:
    table, options, study = context.table, context.options, context.study
    patients, invalid = context.patients, context.invalid
    statuses = read_statuses(context)
    try:
        times = read_times(context, statuses)
    except InputError as error:
        if not (isinstance(error, OptionError) and error.trial):
            _check_covariates(context)
        raise
    covariates = {c.name: read_covariate(context, c, times.exact) for c in study.covariates}
    is_excluded = find_entries_after_cutoff(context, times)
    invalid.exempt(is_excluded, all_faults=True)
    usable = ~invalid.rows & ~is_excluded
    if options.repeats:
        _exempt_rows_without_follow_up(context, statuses, times.exact, usable)
    is_kept, status = patients.select_longest_rows(times.exact, statuses.codes, usable)
    if invalid.count or not is_kept.any():
        report_invalid_rows(context, statuses, is_kept)
    is_event = statuses.event & ~is_excluded
    times, is_truncated = truncate_at_cutoff(context, times, is_event)
    time = round_times(context, times, is_kept)
    covariates = {name: values[is_kept] for name, values in covariates.items()}

    is_lost = ~patients.has_any(is_kept) & ~is_excluded
    event_is_lost = is_event & ~is_truncated & ~patients.has_any(is_kept & (status > 0))
    if options.repeats:
        _report_merged_rows(context, is_lost, event_is_lost & ~is_lost)
    names = {name: column.name for name, column in table.columns.items()}
    split_time_columns = (
        [options.follow_up_column, options.event_time] if options.event_time else []
    )
    row_count = int((~is_excluded).sum()) + len(table.malformed_rows)
    report = ReadReport(
        rows=row_count,
        skipped=invalid.count,
        skipped_events=int((statuses.event & invalid.rows).sum()),
        merged=row_count - invalid.count - len(time),
        # With `repeats`, a malformed row cannot be attributed to a patient.
        lost_patients=patients.count(is_lost)
        + (0 if options.repeats else len(table.malformed_rows)),
        lost_events=patients.count(event_is_lost),
        id_column=names.get(options.id or ""),
        event_column=names[options.status],
        entry_column=names.get(options.entry or ""),
        time_columns=tuple(names[name] for name in options.time_columns),
        status_columns=tuple(
            names[name] for name in dict.fromkeys([options.status, *split_time_columns])
        ),
        covariate_columns={name: names[options.get_covariate_column(name)] for name in covariates},
        covariate_values={
            c.name: summarize_covariate(c, covariates[c.name]) for c in study.covariates
        },
        coding=statuses.coding,
        notes=tuple(map(escape_control_characters, dict.fromkeys(table.notes))),
    )
    return Cohort(
        ids=list(compress(ids, is_kept.tolist())) if ids and not is_kept.all() else ids,
        time=time,
        source_time=times.source[is_kept],
        entry=None
        if times.exact_entry is None
        else round_down(times.exact_entry[is_kept], study.time_step),
        covariates=covariates,
        status=TrueStatus(np.where(is_truncated, 0, status)[is_kept].astype(np.uint8)),
        read_report=report,
    )


def _check_covariates(context: ReadContext) -> None:
    """Raise for the covariate faults that options resolve, when the times cannot be read."""
    context = replace(context, invalid=InvalidRows(context.table))
    for covariate in context.study.covariates:
        read_covariate(context, covariate, np.full(len(context.table.row_numbers), np.nan))
    if context.invalid.suggested and not context.options.skip_invalid:
        raise create_invalid_rows_error(context, can_skip=False)


def _require_distinct_roles(table: SourceTable, options: ParsedOptions) -> None:
    """Reject a column with two roles: an id or status used as the time would get no noise."""
    named_columns = [
        (format_option(key), table.columns[name].name) for key, name in options.roles.items()
    ]
    for (first_option, column), (second_option, other_column) in combinations(named_columns, 2):
        if column == other_column:
            raise InputError(
                f"{first_option} and {second_option} both name {column!r}. Give each its own "
                "column."
            )
    status_columns = [
        table.columns[name].name for name in (options.event, options.event_time) if name
    ]
    if any(table.columns[name].name in status_columns for name in options.where):
        raise InputError(
            f"{format_option('where')} cannot choose rows by their status: that would reveal the "
            "status."
        )


def _exempt_rows_without_follow_up(
    context: ReadContext, statuses: RowStatuses, time: Floats, usable: Bools
) -> None:
    """Allow missing values in rows that add no follow-up, such as baseline forms."""
    options, columns = context.options, context.table.columns
    no_status = columns[options.status].find_rows_among(
        ~statuses.event & ~statuses.censored, is_blank
    )
    if options.event_time:
        no_status = columns[options.event_time].find_rows_among(no_status, is_blank)
    no_time = columns[options.follow_up_column].find_rows_among(np.isnan(time), is_blank)
    longest = context.patients.compute_max(np.where(usable, time, np.nan))
    # A patient's only row, with a status but no time, is invalid unless it has a start date.
    is_baseline = no_time & (no_status | ~np.isnan(longest) | bool(options.start))
    adds_no_follow_up = (no_status | statuses.censored) & (
        is_baseline | (time <= np.nan_to_num(longest))
    )
    context.invalid.exempt(adds_no_follow_up)
    if (no_status & ~adds_no_follow_up).any():
        context.invalid.advice.append(
            f"If an empty {columns[options.status].name!r} at a visit means that there was no "
            f"event, give {format_option('blank_is_censored', True)}"
        )
        context.invalid.suggest(columns[options.status], {"blank_is_censored": True})


def _report_merged_rows(context: ReadContext, is_lost: Bools, censored_after_event: Bools) -> None:
    patients, notes = context.patients, context.table.notes
    if patients.has_repeats:
        notes.append("Kept each patient's longest follow-up.")
    if unfollowed_count := patients.count(is_lost & ~patients.has_any(context.invalid.rows)):
        notes.append(f"Left out {format_count(unfollowed_count, 'patient')} with no follow-up yet.")
    if overridden_count := patients.count(censored_after_event):
        notes.append(
            f"For {format_count(overridden_count, 'patient')} the row kept is censored, "
            "although another row, shorter or invalid, has an event."
        )
