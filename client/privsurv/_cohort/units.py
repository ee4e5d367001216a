"""Checks of the time unit that a file states: in a column name, caption or unit column."""

import re

from privsurv._errors import InputError
from privsurv._options import format_option
from privsurv._sources import SourceColumn, SourceTable
from privsurv._sources.cells import Cell, format_cell, is_missing, list_aliases, normalize_cell
from privsurv._sources.header import normalize_column_name
from privsurv._sources.suggestions import OptionError
from privsurv_shared.study import DAYS_PER_UNIT

# A plural counts even at the end of another word, as in survmonths.
_UNIT_PATTERNS = {
    "seconds": r"seconds|secs|sekunden",
    "minutes": r"minutes|mins|minuten|minutos",
    "hours": r"\w*hours|hour|hrs|stunden|heures|horas",
    "days": r"\w*days|day|tagen?|jours|d[ií]as|giorni|dag(en?|ar|er)",
    "weeks": r"\w*(weeks|wks|wochen)|week|wk|semaines|semanas|settimane|weken|veckor",
    "months": r"\w*(months|mn?ths|monaten?)|month|mos?|mons?|mn?th|mm|mois|meses|mesi|maanden"
    r"|m[åa]n[ae]der",
    "years": r"\w*(years|yrs|jahren?)|year|yr|yy|ann[ée]es|ans|a[ñn]os|anni|jaren|år",
}
_PREFIX, _SUFFIX = r"(os|[pdre]fs|fu|surv|time|per)?", r"(fu|surv)?"  # As in OSMO and yrsfu.
_LETTERS = {"h": "hours", "d": "days", "w": "weeks", "m": "months", "y": "years", "a": "years"}
# These name a point in follow-up, not its unit: "time_5_years", "os5yr", "since day of surgery",
# "Week 24". But "pfs2_months" has a unit.
_TIME_POINT = re.compile(
    r"(?<![a-z\d])(\d+[ _-]?|(one|two|three|five|ten|first|per)[ _-])[a-z]+|\d[a-z]++(?<!s)"
    r"|(from|since|after|until|to)[ _-](the )?(day|week|month|year)(?![a-z])"
    r"|(day|week|month) \d+|year[ _-]?\d{4}"
)
_LAST_LETTER = re.compile(r"(?:.*[\W_])?([hdwmy])")
_UNIT = r"(?:units?|uom|einheit|unit[ée]|unidad)"
_UNIT_COLUMN = re.compile(rf"(.*?)\(?(?:{_UNIT}|scale|u)\)?|{_UNIT}(?:of|de)?(.*)")
_ANY_TIME = re.compile(r"(follow(up)?|fu|surv(ival)?|os)?(time|duration|zeit|temps|tiempo)?")


def is_unit_column(name: str, time_columns: list[str]) -> bool:
    """Match AVALU for AVAL, and time_unit for any time column, but not age_unit."""
    form = _UNIT_COLUMN.fullmatch(normalize_column_name(name))
    stem = (form[1] or form[2] or "") if form else None
    return stem is not None and bool(
        _ANY_TIME.fullmatch(stem)
        or any(normalize_column_name(time).startswith(stem) for time in time_columns)
    )


def require_unit(
    column: SourceColumn, table: SourceTable, stated_unit: str | None, study_unit: str
) -> bool:
    """Return whether the file states a unit. It must be `stated_unit`, or else `study_unit`."""
    units_by_source = _find_caption_units(column, table)
    if stated_unit and any(stated_unit in units for units in units_by_source.values()):
        units_by_source = {}  # If header and label disagree, `time_unit` decides.
    format_units = set(filter(None, map(_find_format_unit, column.format_texts)))
    if len(format_units) > 1:
        raise InputError(
            f"The number formats of {column.name!r} show {' and '.join(sorted(format_units))}. "
            "Convert the times to one unit."
        )
    units_by_source["The number format"] = list(format_units)
    for other in table.columns.values():
        if other is not column and is_unit_column(other.name, [column.name]):
            units = _read_single_unit(other)
            if not re.fullmatch(_UNIT, normalize_column_name(other.name)):
                units_by_source[f"The unit column {other.name!r}"] = units
            elif units and units != [stated_unit or study_unit]:
                # A bare name does not say which column it describes, so `time_unit` decides.
                conflict = f"The column {other.name!r} says {units[0]}"
                if not stated_unit:
                    raise create_unit_error(f"{conflict}, and may describe the times.", study_unit)
                table.notes.append(f"{conflict}, but the times are read as {stated_unit}.")
    for source, file_units in units_by_source.items():
        if file_units and (stated_unit or study_unit) not in file_units:
            raise _create_conflict_error(
                f"{source} of {column.name!r}", file_units[0], stated_unit, study_unit
            )
    states_unit = any(units_by_source.values())
    if not stated_unit and not states_unit:
        _check_unit_suffix(column, study_unit)
    return states_unit


def create_unit_error(cause: str, study_unit: str) -> OptionError:
    return OptionError(
        f"{cause} State the times' unit with {format_option('time_unit')}, even if it is "
        f"{study_unit}.",
        {"time_unit": "UNIT"},
        {"time_unit": study_unit},
    )


def _create_conflict_error(
    source: str, file_unit: str, stated_unit: str | None, study_unit: str
) -> InputError:
    conflict = (
        f"the option is {format_option('time_unit', stated_unit)}"
        if stated_unit
        else f"the study counts {study_unit}"
    )
    is_supported = file_unit in DAYS_PER_UNIT
    remedy = (
        f"Give {format_option('time_unit', file_unit)} if all the times are in {file_unit}"
        if is_supported
        else f"Convert the times to {study_unit}"
    )
    message = (
        f"{source} says {file_unit}, but {conflict}. {remedy}, or correct the file if it is wrong."
    )
    if is_supported and not stated_unit:
        return OptionError(message, {"time_unit": file_unit})
    return InputError(message)


def _find_caption_units(column: SourceColumn, table: SourceTable) -> dict[str, list[str]]:
    units_by_source = {
        "The header": _find_units(column.name),
        "The label": [unit for caption in column.captions for unit in _find_units(caption)],
    }
    for other in table.columns.values():
        names = normalize_column_name(column.name), normalize_column_name(other.name)
        if names == ("aval", "param"):  # As CDISC has them.
            units_by_source["The parameter"] = [
                unit for cell in other.values for unit in _find_units(format_cell(cell))
            ]
    return units_by_source


def _find_format_unit(text: str) -> str:
    word = normalize_cell(text).strip(" .()")
    return _LETTERS.get(word) or next(iter(_find_units(text)), "")


def _read_single_unit(column: SourceColumn) -> list[str]:
    units = sorted(_read_unit_column(column))
    if len(units) > 1:
        raise InputError(
            f"{column.name!r} gives the times in {' and '.join(units)}. Convert them to one unit, "
            f"or submit each unit's rows in turn with {format_option('where')}. If it describes "
            "another column, rename it after that column, as in age_unit."
        )
    return units


def _check_unit_suffix(column: SourceColumn, study_unit: str) -> None:
    """Require `time_unit` for a suffix: os_m suggests months, but time_m may mean metastasis."""
    for caption in column.name, *column.captions:
        letter = _LAST_LETTER.fullmatch(_strip_time_points(caption).strip())
        if letter and (unit := _LETTERS[letter[1]]) != study_unit:
            raise OptionError(
                f"The {letter[1]!r} of {column.name!r} may stand for {unit}, but the study counts "
                f"{study_unit}. Say which the times are in, with "
                f"{format_option('time_unit', unit)} or {format_option('time_unit', study_unit)}.",
                {"time_unit": unit},
            )


def _read_unit_column(column: SourceColumn) -> set[str]:
    """Return the column's time units. If it has other values, most rows must be time units."""

    def normalize_unit_cell(cell: Cell) -> str:
        return normalize_cell(list_aliases(cell)[-1]).removesuffix("(s)").rstrip(".")

    words = {normalize_unit_cell(cell) for cell in column.values if not is_missing(cell)}
    units = {_parse_unit(_LETTERS.get(text, text)) for text in words}
    if (
        "" in units
        and column.find_rows(lambda cell: _parse_unit(normalize_unit_cell(cell))).mean() <= 0.5
    ):
        return set()
    return units - {""}


def _parse_unit(normalize_unit_cell: str) -> str:
    forms = ((unit, f"{_PREFIX}({form}){_SUFFIX}") for unit, form in _UNIT_PATTERNS.items())
    return next((unit for unit, form in forms if re.fullmatch(form, normalize_unit_cell)), "")


def _find_units(caption: str) -> list[str]:
    return list(
        filter(None, map(_parse_unit, re.findall(r"[^\W\d_]+", _strip_time_points(caption))))
    )


def _strip_time_points(caption: str) -> str:
    text = normalize_cell(re.sub("(?<=[a-z])(?=[A-Z])", " ", caption))
    text = re.sub(r"[(\[](\w)[)\]]", lambda short: f" {_LETTERS.get(short[1], '')} ", text)
    return _TIME_POINT.sub(" ", text)
