"""The options that describe the input, validated before it is opened."""

import io
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from itertools import chain
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError

from privsurv._cohort.id_detection import is_candidate_id_column
from privsurv._cohort.selection import is_candidate_endpoint_column
from privsurv._cohort.units import is_unit_column
from privsurv._errors import InputError
from privsurv._options import format_option
from privsurv._sources import ReadRequest
from privsurv._sources.cells import Cell, as_cell, normalize_cell, to_comparison_key
from privsurv._sources.header import normalize_column_name
from privsurv_shared.study import StudyDefinition, TimeUnit, normalize_name

ReadOptions = Mapping[str, object]  # The keywords of `Study.submit` that describe the input.


def _to_cell_list(raw: Any) -> list[Cell]:
    is_collection = isinstance(raw, Iterable) and not isinstance(raw, str | bytes)
    return [as_cell(value) for value in (raw if is_collection else [raw])]


def _validate_encoding(name: str) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(), name).encoding
    except LookupError:
        raise ValueError("try cp1252 or utf-16") from None


def _parse_cutoff(value: object) -> date:
    if isinstance(value, date):
        return value.date() if isinstance(value, datetime) else value
    try:
        return date.fromisoformat(str(value).strip())
    except ValueError:
        raise ValueError("expected a date as YYYY-MM-DD") from None


NonBlankText = Annotated[str, Field(pattern=r"\S")]
Flag = Literal[True, False]
AnyCell = Annotated[Any, BeforeValidator(as_cell)]
CellList = Annotated[list[Any], BeforeValidator(_to_cell_list)]
TimeUnitOption = Annotated[
    TimeUnit, BeforeValidator(lambda name: normalize_cell(name).removesuffix("s") + "s")
]


class ParsedOptions(BaseModel, extra="forbid", coerce_numbers_to_str=True):
    """Column names have the user's spelling, which may differ from the header's."""

    id: NonBlankText | None = None
    event: NonBlankText | None = None
    event_value: CellList = []
    censored_value: CellList = []
    blank_is_censored: Flag = False
    cause: dict[str, CellList] = {}
    time: NonBlankText | None = None
    start: NonBlankText | None = None
    end: NonBlankText | None = None
    cutoff: Annotated[date, BeforeValidator(_parse_cutoff)] | None = None
    event_time: NonBlankText | None = None
    entry: NonBlankText | None = None
    time_unit: TimeUnitOption | None = None
    date_format: NonBlankText | None = None
    columns: dict[str, NonBlankText | None] = {}
    recode: dict[str, dict[AnyCell, AnyCell]] = {}
    missing_value: dict[str, CellList] = {}
    where: dict[NonBlankText, Annotated[CellList, Field(min_length=1)]] = {}
    repeats: Annotated[Literal["longest", "baseline"], BeforeValidator(normalize_cell)] | None = (
        None
    )
    skip_invalid: Flag = False
    encoding: Annotated[NonBlankText, AfterValidator(_validate_encoding)] | None = None
    sheet: NonBlankText | None = None
    hidden_rows: Literal["include", "exclude"] | None = None

    @property
    def status(self) -> str:
        """The name of the column that determines the status."""
        return self.event or self.event_time or ""

    @property
    def statuses(self) -> set[str]:
        """The normalized status values that the options declare."""
        return set(
            map(
                to_comparison_key,
                chain(self.event_value, self.censored_value, *self.cause.values()),
            )
        )

    @property
    def follow_up_column(self) -> str:
        """The column of the duration, or of the last date if there is a start."""
        return self.time or self.end or self.event_time or ""

    @property
    def time_columns(self) -> list[str]:
        return [name for name in (self.start, self.time, self.end, self.event_time) if name]

    @property
    def roles(self) -> dict[str, str]:
        """The column that each option names."""
        keywords = ("id", "event", "start", "end", "time", "event_time", "entry")
        return {key: name for key in keywords if (name := getattr(self, key))}

    def get_covariate_column(self, covariate: str) -> str:
        return self.columns.get(covariate) or covariate

    def build_request(self, study: StudyDefinition) -> ReadRequest:
        columns = dict.fromkeys(self.where, format_option("where"))
        columns |= {name: format_option(key) for key, name in self.roles.items()}
        as_text = {*self.where, *(name for key, name in self.roles.items() if key != "time")}
        for covariate in study.covariates:
            column = self.get_covariate_column(covariate.name)
            columns[column] = format_option("columns", {covariate.name: "COLUMN"})
            if covariate.levels or covariate.name in self.recode:
                as_text.add(column)
        durations = [name for name in (self.time, self.event_time, self.entry) if name]
        return ReadRequest(
            columns=columns,
            is_extra_column=lambda name, cells: (
                is_unit_column(name, durations)
                or is_candidate_id_column(name, self.id)
                or is_candidate_endpoint_column(name, cells, bool(self.repeats))
            ),
            id=self.id,
            status=self.status,
            times=self.time_columns,
            statuses=self.statuses,
            numeric_columns=set(columns) - as_text,
            encoding=self.encoding,
            sheet=self.sheet,
            hidden_rows=self.hidden_rows,
        )


def parse_options(
    raw: ReadOptions, study: StudyDefinition, default_cutoff: date | None = None
) -> ParsedOptions:
    non_empty = {k: v for k, v in raw.items() if not isinstance(v, list | tuple | None) or v}
    faults = []
    try:
        options = ParsedOptions.model_validate(non_empty)
    except ValidationError as error:
        faults = [
            f"{format_option(str(e['loc'][0]))} is not valid: {e['msg']}." for e in error.errors()
        ]
    if faults:  # Outside the handler, so that `__context__` does not keep the values.
        raise InputError(" ".join(faults))
    if options.blank_is_censored:
        options.censored_value.append("")
    if options.start:
        options.cutoff = options.cutoff or default_cutoff
    for check in _check_times, _check_statuses:
        try:
            check(options, study)
        except InputError as error:
            faults.append(str(error))
    if options.repeats and not options.id:
        faults.append(
            f"{format_option('repeats')} needs {format_option('id')}, to group the rows by patient."
        )
    if faults:
        raise InputError("\n".join(faults))

    covariates = {covariate.name: covariate.name for covariate in study.covariates}
    causes = {cause: cause for cause in study.causes or ()}
    options.cause = _resolve_option_keys(options, "cause", causes, "the study's causes")
    options.columns = _resolve_option_keys(options, "columns", covariates, "the study's covariates")
    columns = {name: options.get_covariate_column(name) for name in covariates}
    by_column = {column: name for name, column in columns.items()}
    options.recode = _resolve_option_keys(
        options, "recode", by_column | covariates, "the study's covariates"
    )
    named = {name: name for name in [*options.roles.values(), *by_column]} | columns
    options.missing_value = _resolve_option_keys(
        options, "missing_value", named, "the columns in use"
    )
    return options


def _check_times(options: ParsedOptions, study: StudyDefinition) -> None:
    time_roles = options.roles.keys() & {"time", "start", "end"}
    if time_roles == {"start"} and options.event_time and options.cutoff:
        if options.cutoff > date.today():
            raise InputError(
                f"The cutoff, {options.cutoff}, is in the future, so it cannot replace "
                f"{format_option('end')}. Give {format_option('cutoff')} the last date up to "
                "which the export has every event."
            )
    elif time_roles not in ({"time"}, {"start", "end"}):
        raise InputError(
            f"Give either {format_option('time')}, for a duration, or both "
            f"{format_option('start')} and {format_option('end')} dates. With "
            f"{format_option('event_time')}, {format_option('cutoff')} can replace "
            f"{format_option('end')}."
        )
    if options.cutoff and options.time:
        raise InputError(
            f"{format_option('cutoff')} needs dates. Give {format_option('start')} and "
            f"{format_option('end')} instead of {format_option('time')}."
        )
    if options.date_format and options.time:
        raise InputError(
            f"{format_option('date_format')} is for dates. With {format_option('time')}, leave it "
            "out."
        )
    if study.late_entry and not options.entry:
        raise InputError(
            "The study has late entry. Name the column of entry times or dates with "
            f"{format_option('entry')}. It holds 0 for a patient who was at risk from the start."
        )
    if options.entry and not study.late_entry:
        raise InputError(
            f"The study has no late entry, so it cannot use {format_option('entry')}. If patients "
            "did enter late, ask its admin for a study that has."
        )


def _check_statuses(options: ParsedOptions, study: StudyDefinition) -> None:
    if not options.status:
        raise InputError(
            f"Name the column that holds the status with {format_option('event')}, or one that is "
            "filled in only for events, such as a date of death, with "
            f"{format_option('event_time')}."
        )
    if study.causes and (options.event_value or not options.event):
        raise InputError(
            f"The study has causes. Name their column with {format_option('event')}, and in place "
            f"of {format_option('event_value')} give each one's codes, as in "
            f"{format_option('cause', dict.fromkeys(study.causes, 'CODE'))}"
        )
    if options.cause and not study.causes:
        raise InputError(
            f"The study has no causes. Use {format_option('event_value')}, not "
            f"{format_option('cause')}."
        )
    if not options.event and options.statuses - {""}:
        raise InputError(
            f"Values of the status need their column: name it with {format_option('event')}."
        )
    if set(map(to_comparison_key, options.event_value)) & set(
        map(to_comparison_key, options.censored_value)
    ):
        raise InputError(
            f"A value cannot be both an {format_option('event_value')} and a "
            f"{format_option('censored_value')}."
        )


def _resolve_option_keys(
    options: ParsedOptions, key: str, names: dict[str, str], description: str
) -> dict[str, Any]:
    """Return the mapping option `key`, with each user-written key resolved through `names`."""
    resolved: dict[str, Any] = {}
    for user_key, value in getattr(options, key).items():
        matches = [
            name
            for form in (normalize_name, normalize_column_name)
            for name in names
            if form(name) == form(user_key)
        ]
        if not matches:
            raise InputError(
                f"{format_option(key)} names {user_key!r}, but {description} are: "
                f"{', '.join(dict.fromkeys(names.values())) or 'none'}. Write one of those first."
            )
        if key == "missing_value":  # A covariate and its column may both have values.
            value = [*resolved.get(names[matches[0]], ()), *value]
        elif names[matches[0]] in resolved:
            raise InputError(
                f"{format_option(key)} names {user_key!r} in two ways. Spell it in one."
            )
        resolved[names[matches[0]]] = value
    return resolved
