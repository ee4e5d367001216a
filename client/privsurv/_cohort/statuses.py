"""Parsing of each row's status. An ambiguous coding is an error."""

import re
from dataclasses import dataclass

import numpy as np

from privsurv._cohort.context import ReadContext
from privsurv._cohort.options import ParsedOptions
from privsurv._cohort.status_suggestions import guess_event_keys
from privsurv._errors import InputError
from privsurv._options import format_option
from privsurv._sources import SourceColumn
from privsurv._sources.cells import (
    Cell,
    format_cell,
    is_blank,
    is_missing,
    list_aliases,
    to_comparison_key,
)
from privsurv._sources.message_formatting import MAX_LISTED_ITEMS, is_safe_to_suggest, quote_text
from privsurv._sources.suggestions import OptionError, Options
from privsurv_shared import Bools, Ints
from privsurv_shared.wording import format_count

_MAX_DISTINCT_VALUES = 1000
_REDACTED = "a value that may be an id"
_EVENT_WORDS = {"died", "death", "dead", "deceased", "event", "failure", "failed"}
# An allowlist for the words of a column name, since a denylist of negations would be incomplete.
_ALLOWED_NAME_WORDS = _EVENT_WORDS | {
    *("is", "has", "had", "was", "did", "the", "patient", "pt", "any", "all", "cause", "overall"),
    *("flag", "fl", "ind", "indicator", "status", "yn", "occurred", "observed", "outcome"),
    *("primary", "os", "pfs", "dfs", "dss", "efs", "rfs", "relapse", "progression", "recurrence"),
    *("cancer", "graft", "treatment"),
}
_SYNONYMS = [{"1", "yes", "y"}, {"0", "no", "n"}, {"dead", "died", "deceased", "death"}]


@dataclass(frozen=True, repr=False)
class RowStatuses:
    codes: Ints  # 1 for the event, or 1, 2, … for the study's causes. Otherwise 0.
    censored: Bools  # A row that is neither censored nor an event is invalid.
    coding: str

    @property
    def event(self) -> Bools:
        return self.codes > 0


def read_statuses(context: ReadContext) -> RowStatuses:
    options, invalid = context.options, context.invalid
    column = context.table.columns[options.status]
    if not options.event:
        return _read_statuses_from_event_time(context, column)
    values = _StatusValues(column, context)
    if causes := context.study.causes:
        events, censored = _map_cause_values(values, options, causes)
    else:
        declared = options.event_value
        event, censored = (
            _map_declared_values(values, context) if declared else _infer_coding(values, options)
        )
        events = {"an event": event}
    codes = np.zeros(len(column.codes), np.int64)
    for code, keys in enumerate(events.values(), 1):
        codes[values.find_rows(keys)] = code
    is_censored = values.find_rows(censored)
    unknown = (codes == 0) & ~is_censored
    if codes.any() and not censored and not options.censored_value and unknown.sum() > 1:
        raise values.create_error(
            "No row is censored. If the rows with an empty cell are, give "
            f"{format_option('blank_is_censored', True)}. If not, name the value that is or would "
            f"be, as in {format_option('censored_value', 0)}.",
            {"blank_is_censored": True},
        )
    invalid.add_unparsed(
        column,
        unknown,
        f"is neither an {format_option('event_value')} nor a {format_option('censored_value')}",
    )
    # Follow-up ends at the first of two causes, so the longest row would be wrong.
    invalid.add_conflict(column, context.patients.find_conflicts(np.where(codes, codes, np.nan)))
    valid = [values.cells[key] for key in censored.union(*events.values())]
    context.redactor.statuses = {
        to_comparison_key(name) for cell in valid for name in list_aliases(cell)
    }
    meanings = [
        f"{' or '.join(values.format_value(key) for key in sorted(keys))} is {meaning}"
        for meaning, keys in [*events.items(), ("censored", censored)]
        if keys
    ]
    return RowStatuses(codes, is_censored, f"{column.name}: {', '.join(meanings)}")


def _read_statuses_from_event_time(context: ReadContext, column: SourceColumn) -> RowStatuses:
    """Any non-blank cell is an event. "unknown" is thus an event with a missing time."""
    event = context.patients.has_any(~column.find_rows(is_blank))
    if event.all() and context.patients.count(event) > 1 and not context.options.censored_value:
        raise InputError(
            f"{column.name!r} is filled in for every patient, so none would be censored. Name the "
            f"status with {format_option('event')}, or the value that means no event with "
            f"{format_option('missing_value')}. If all did have the event, give "
            f"{format_option('blank_is_censored', True)} to confirm it."
        )
    coding = f"{column.name}: filled in is an event, empty is censored"
    return RowStatuses(event.astype(np.int64), ~event, coding)


class _StatusValues:
    """The distinct normalized values of the status column."""

    def __init__(self, column: SourceColumn, context: ReadContext) -> None:
        self.column, self._redactor = column, context.redactor
        if len(set(column.values)) > _MAX_DISTINCT_VALUES:
            raise self._create_cardinality_error()
        self._keys = [to_comparison_key(cell) for cell in column.values]
        self.cells = dict(zip(self._keys[::-1], column.values[::-1], strict=True))
        self._declared = context.options.statuses
        self.present = {
            key for key, cell in self.cells.items() if not (is_missing(cell) or is_missing(key))
        }

    def find_rows(self, keys: set[str]) -> Bools:
        is_match = np.array([key in keys for key in self._keys], bool)
        return np.asarray(is_match[self.column.codes])

    def count(self, key: str) -> int:
        return int(self.find_rows({key}).sum())

    def find_keys(self, given: list[Cell]) -> set[str]:
        codes = self.column.codes[self.column.find_rows_with_values(given)]
        return {self._keys[code] for code in np.flatnonzero(np.bincount(codes))}

    def format_value(self, key: str) -> str:
        cell = self.cells[key]
        if key not in self._declared and self._redactor.is_possible_id(
            cell, self.column, self.count(key)
        ):
            return _REDACTED
        return quote_text(format_cell(cell))[1:-1] or "an empty cell"

    def get_labels(self) -> dict[str, str]:
        return {key: to_comparison_key(list_aliases(self.cells[key])[-1]) for key in self.present}

    def list_option_values(self, keys: set[str], *, redact: bool = True) -> list[str]:
        """Spell `keys` as an option takes them. With `redact`, any unsafe text is a placeholder."""
        texts = {key: format_cell(self.cells[key]) for key in sorted(keys)}
        return [
            "VALUE"
            if redact and not (is_safe_to_suggest(text) and self.format_value(key) != _REDACTED)
            else text
            for key, text in texts.items()
        ]

    def create_coding_error(self, remedy: str, options: ParsedOptions) -> InputError:
        """Suggest the options for the values that have no meaning yet."""
        declared_events = self.find_keys(options.event_value)
        unmapped = self.present - declared_events - self.find_keys(options.censored_value)
        guessed_events = guess_event_keys(self.column.name, self.get_labels())
        is_guessed = bool(guessed_events) and declared_events <= guessed_events
        events = unmapped & guessed_events if is_guessed else set(sorted(unmapped)[:1])
        keys_by_option = {"event_value": events}
        if len(unmapped - events) > 1 or declared_events or options.censored_value:
            keys_by_option["censored_value"] = unmapped - events
        suggested, trial = (
            {
                option: self.list_option_values(keys, redact=redact)
                for option, keys in keys_by_option.items()
                if keys
            }
            for redact in (True, False)
        )
        if is_guessed:
            listing = " or ".join(map(self.format_value, sorted(guessed_events)))
            remedy += f" By convention the event is {listing}: confirm that in your codebook."
        else:
            suggested = {option: ["VALUE"] for option in trial}
        return self.create_error(remedy, suggested, trial)

    def create_error(
        self, remedy: str, suggested: Options | None = None, trial: Options | None = None
    ) -> InputError:
        all_differ = len(self.present) == len(self.column.codes) > max(4, len(self._declared) + 1)
        if all_differ or len(self.present) > MAX_LISTED_ITEMS:
            return self._create_cardinality_error()
        found = ", ".join(
            f"{self.format_value(k)} ({format_count(self.count(k), 'row')})"
            for k in sorted(self.cells)
        )
        message = f"The values of {self.column.name!r} are: {found}. {remedy}"
        return OptionError(message, suggested, trial) if suggested else InputError(message)

    def _create_cardinality_error(self) -> InputError:
        return InputError(
            f"{self.column.name!r} has too many different values to be a status. Check "
            f"{format_option('event')}, and list the values that count with "
            f"{format_option('event_value')} and {format_option('censored_value')}."
        )


def _map_cause_values(
    values: _StatusValues, options: ParsedOptions, causes: list[str]
) -> tuple[dict[str, set[str]], set[str]]:
    """Require a mapping for every code: inferring or skipping one would bias the causes."""
    events = {cause: values.find_keys(options.cause.get(cause, [])) for cause in causes}
    censored = values.find_keys(options.censored_value)
    mapped = [key for keys in [*events.values(), censored] for key in keys]
    if len(mapped) > len(set(mapped)):
        raise values.create_error("One of them is given two meanings. Give each code once.")
    if unmapped := sorted(values.present.difference(mapped)):
        raise values.create_error(
            "No meaning is given for "
            f"{', '.join(map(values.format_value, unmapped[:MAX_LISTED_ITEMS]))}. Map each to one "
            "of the study's causes, as in "
            f"{format_option('cause', dict.fromkeys(causes, 'CODE'))}, or give it as a "
            f"{format_option('censored_value')}.",
            {"cause": {cause: ["CODE"] for cause in causes if not events[cause]}}
            | ({} if censored else {"censored_value": ["CODE"]}),
            {"censored_value": values.list_option_values(set(unmapped), redact=False)},
        )
    return events, censored


def _map_declared_values(values: _StatusValues, context: ReadContext) -> tuple[set[str], set[str]]:
    options, notes = context.options, context.table.notes
    events, censored = (
        values.find_keys(options.event_value),
        values.find_keys(options.censored_value),
    )
    if events & censored:
        raise values.create_error(
            f"{format_option('event_value')} and {format_option('censored_value')} name the same "
            "one."
        )
    others = values.present - events - censored
    if not options.censored_value:
        declared = set(map(to_comparison_key, options.event_value))
        has_synonyms = any(declared & group and others & group for group in _SYNONYMS)
        if has_synonyms or len(others) > 1 or (not events and others & _SYNONYMS[-1]):
            remedy = (
                f"Give each that means an event with {format_option('event_value')}, and each "
                f"that means censored with {format_option('censored_value')}. Rows with any other "
                "are then invalid."
            )
            if events:
                raise values.create_coding_error(remedy, options)
            raise values.create_error(
                f"None of them is the {format_option('event_value')}. {remedy}"
            )
        censored = others
    elif others and not (events and censored):
        # Otherwise a mistyped value and `skip_invalid` would drop every patient of one status.
        unmatched = format_option("censored_value" if events else "event_value")
        raise values.create_error(f"None of them is the {unmatched}. Check its spelling.")
    if not events:
        notes.append(
            f"No row of {values.column.name!r} has the {format_option('event_value')}: all are "
            "censored."
        )
    return events, censored


def _infer_coding(values: _StatusValues, options: ParsedOptions) -> tuple[set[str], set[str]]:
    meanings = {"dead": True, "alive": False}
    if _is_event_column_name(values.column.name):
        meanings |= {"1": True, "yes": True, "0": False, "no": False}
    # A label takes precedence over its code: 0 may be labelled Dead in a column named died.
    words = values.get_labels()
    renumbered = any(word.isdigit() and word != key for key, word in words.items())
    is_unambiguous = not renumbered and set(words.values()) <= set(meanings)
    events = {key for key, word in words.items() if meanings.get(word)}
    censored = values.find_keys(options.censored_value)
    if not is_unambiguous or events & censored:
        raise values.create_coding_error(
            f"Say which means that the event happened with {format_option('event_value')}. If more "
            "than one is left, give those that mean censored with "
            f"{format_option('censored_value')}.",
            options,
        )
    return events, (values.present - events) | censored


def _is_event_column_name(name: str) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    words = set(re.findall(r"[^\W_]+|[!~¬=]", re.sub(r"0/1|1/0|y/n|yes/no", " ", spaced)))
    return bool(words & _EVENT_WORDS) and words <= _ALLOWED_NAME_WORDS
