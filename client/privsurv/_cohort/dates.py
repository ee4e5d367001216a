"""Parsing of ISO, dotted, slashed, SAS and Excel dates. An ambiguous format is an error."""

import re
from collections import defaultdict
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import cache
from itertools import chain
from math import nan

import numpy as np
from dateutil import parser

from privsurv._errors import InputError
from privsurv._options import format_option
from privsurv._sources import SourceColumn, SourceTable
from privsurv._sources.cells import (
    NUMERIC_DATE,
    Cell,
    format_cell,
    is_date_like,
    match_date,
    normalize_cell,
)
from privsurv._sources.message_formatting import format_row_numbers
from privsurv._sources.suggestions import OptionError
from privsurv_shared import Floats

SECONDS_PER_DAY = 86_400
_EPOCH = datetime(1970, 1, 1)
_ORIGINS = {"excel": datetime(1899, 12, 30), "sas": datetime(1960, 1, 1)}
_VALID_DATE_RANGE = datetime(1900, 1, 2), datetime(2250, 1, 1)  # Any other is a sentinel.
_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_ISO = re.compile(r"\d{4}-\d\d-\d\d|(19|20)\d{6}$")
_SERIAL = re.compile(r"-?\d{1,5}([.,]\d+)?")
_MONTHS = [names[-1].lower() for names in parser.parserinfo.MONTHS]


class DateParser:
    """Parses one input's dates, in `date_format` or the format inferred from its date columns."""

    def __init__(
        self,
        columns: list[SourceColumn],
        date_format: str | None,
        table: SourceTable,
        *,
        has_cutoff: bool,
    ) -> None:
        self._notes = table.notes
        self._origins = _ORIGINS | ({"excel": table.epoch} if table.epoch else {})
        self._names = " and ".join(repr(column.name) for column in columns)
        # strptime accepts unpadded numbers, but not the %-d flag that writes them.
        date_format = date_format and date_format.replace("%-", "%")
        self._pattern = date_format if date_format and "%" in date_format else ""
        self._is_packed = bool(re.fullmatch("(%[dmyY]){3}", self._pattern))
        self._origin = self._origins.get(normalize_cell(date_format or ""))
        self._accepts_any_serial = self._origin is not None
        self._order = _parse_date_order(date_format) if date_format and not self._origin else None
        # A pattern, unlike a bare order, rules out day numbers and may rule out two-digit years.
        is_pattern = bool(self._order) and normalize_cell(date_format or "") not in _ORDERS
        self._needs_century = is_pattern and bool(re.search("%Y|(?i:yyyy)", date_format or ""))
        self._orders: dict[str, str] = {}  # By separator: dots and slashes may differ.
        self._parse_time_of_day = cache(_parse_time_of_day)
        _reject_partial_conversion(columns, table)
        cells = [cell for column in columns for cell in column.values]
        texts = [normalize_cell(c) for c in cells if not isinstance(c, datetime) and not _is_iso(c)]
        self._infer_orders(texts)
        if not self._origin and not is_pattern:
            self._infer_origin(texts, has_iso_dates=has_cutoff or len(texts) < len(cells))

    def read(self, column: SourceColumn) -> tuple[Floats, Floats]:
        """Return each row's local time and UTC offset in seconds, with NaN if absent."""
        pairs = np.array([self._to_seconds(cell) for cell in column.values]).reshape(-1, 2)
        return pairs[column.codes, 0], pairs[column.codes, 1]

    def _infer_orders(self, texts: list[str]) -> None:
        pairs, has_short_years = defaultdict(set), False
        for match in filter(None, map(NUMERIC_DATE.fullmatch, texts)):
            if len(match[1]) < 4 and (len(match[4]) == 4 or not self._needs_century):
                has_short_years |= len(match[4]) < 4
                pairs[match["mark"]].add((int(match[1]), int(match[3])))
        for mark, field_pairs in pairs.items():
            orders = {"dmy" for a, b in field_pairs if b <= 12 < a <= 31}
            orders |= {"mdy" for a, b in field_pairs if a <= 12 < b <= 31}
            if self._order:
                if orders and self._order not in {*orders, "ymd"}:
                    raise self._create_format_error(
                        f"are {_ORDERS[orders.pop()]}, unlike the format given"
                    )
            elif len(orders) > 1:
                raise self._create_format_error(
                    "have the day first in some rows and the month in others"
                )
            elif orders:
                self._orders[mark] = order = orders.pop()
                self._notes.append(
                    f"Dates with {mark!r} are read {_ORDERS[order]}: some days are above 12."
                )
            elif any(a != b and max(a, b) <= 12 for a, b in field_pairs):
                raise self._create_format_error("could have the day or the month first")
        if has_short_years and not self._order:
            raise self._create_format_error("have two-digit years")

    def _infer_origin(self, texts: list[str], has_iso_dates: bool) -> None:
        serials = [days for text in texts if (days := self._parse_serial(text)) is not None]
        if not serials:
            return
        if any(re.fullmatch(r"[0-3]\d[0-3]\d{3}", text) for text in texts):
            raise self._create_format_error("may be written without separators", "%d%m%y", "%m%d%y")
        # Between two day numbers the origin cancels. Beside a calendar date it matters, and
        # only from 30,000 (1982 in Excel, 2042 in SAS) is it unambiguous.
        if min(serials) < 30_000 and (has_iso_dates or any(map(is_date_like, texts))):
            cause = "include day numbers, which Excel counts from 1900 and SAS from 1960"
            raise self._create_format_error(cause, "excel", "sas")
        self._origin = self._origins["excel"]
        self._notes.append("Five-digit dates are read as numbers of days, as Excel stores them.")

    def _create_format_error(
        self, cause: str, first_format: str = "dmy", second_format: str = "mdy"
    ) -> InputError:
        trial_format = next(iter(self._orders.values()), first_format)
        return OptionError(
            f"The dates in {self._names} {cause}. Say how they are written, as in "
            f"{format_option('date_format', first_format)} or "
            f"{format_option('date_format', second_format)}.",
            {"date_format": "FORMAT"},
            {} if self._order else {"date_format": trial_format},
        )

    def _parse_year(self, digits: str) -> int:
        """Expand a two-digit year to the latest match that is not in the future."""
        if len(digits) == 4:
            return int(digits)
        if self._needs_century:
            raise ValueError
        if not self._order:
            raise self._create_format_error("have two-digit years")
        this_year = datetime.now().year
        return this_year - (this_year - int(digits)) % 100

    def _parse_serial(self, text: str) -> float | None:
        days = float(text.replace(",", ".")) if _SERIAL.fullmatch(text) else None
        return days if days is None or self._accepts_any_serial or 10_000 <= days < 80_000 else None

    def _to_seconds(self, cell: Cell) -> tuple[float, float]:
        try:
            timestamp = cell if isinstance(cell, datetime) else self._parse(cell)
        except InputError:
            raise
        except ValueError, OverflowError:
            return nan, nan
        local, offset = timestamp.replace(tzinfo=None), timestamp.utcoffset()
        if not _VALID_DATE_RANGE[0] <= local < _VALID_DATE_RANGE[1]:
            return nan, nan
        return (local - _EPOCH).total_seconds(), nan if offset is None else offset.total_seconds()

    def _parse(self, cell: Cell) -> datetime:
        if self._pattern:
            with suppress(ValueError):
                return self._parse_with_pattern(normalize_cell(cell))
        if _is_iso(cell):
            with suppress(ValueError):
                return datetime.fromisoformat(str(cell))
        text = normalize_cell(cell)
        if parts := match_date(text):
            clock = self._parse_time_of_day(parts["clock"] or "", parts["zone"] or "")
            return datetime.combine(self._parse_day(parts), clock)
        if self._origin and (days := self._parse_serial(text)) is not None:
            return self._origin + timedelta(seconds=round(days * SECONDS_PER_DAY))
        return datetime.fromisoformat(text if _is_iso(text) else "")

    def _parse_with_pattern(self, text: str) -> datetime:
        if self._is_packed:  # As a number, it has lost any leading zero.
            text = text.zfill(len(_EPOCH.strftime(self._pattern)))
        timestamp = datetime.strptime(text.upper(), self._pattern)
        return (
            timestamp.replace(year=self._parse_year(f"{timestamp:%y}"))
            if "%y" in self._pattern
            else timestamp
        )

    def _parse_day(self, parts: re.Match[str]) -> datetime:
        if parts.re is NUMERIC_DATE:
            order = self._order or self._orders.get(parts["mark"], "dmy")
            order = "ymd" if len(parts[1]) == 4 else order
            year, month, day = (parts.group(1, 3, 4)[order.index(field)] for field in "ymd")
        else:
            month = [name.startswith(parts["month"]) for name in _MONTHS].index(True) + 1
            year, day = parts["year"], parts["day"]
            if self._order == "ymd" and len(year) == 2:
                day, year = year, day
        return datetime(self._parse_year(year), int(month), int(day))


def count_epoch_seconds(day: date) -> float:
    return float((day - _EPOCH.date()).days * SECONDS_PER_DAY)


def _is_iso(cell: Cell) -> bool:
    return isinstance(cell, str) and bool(_ISO.match(cell))


def _parse_time_of_day(clock: str, zone: str) -> time:
    clock = re.sub(r"^((1[3-9]|2\d):.*)pm", r"\1", clock)  # Some programs write 13:05 PM.
    return parser.parse(f"{clock} {zone}".upper()).timetz() if clock else time()


def _parse_date_order(date_format: str) -> str:
    if "%" in date_format:
        fields = "".join(re.findall(r"%([dmbByY])", date_format)).lower().replace("b", "m")
        try:
            if fields in _ORDERS:
                datetime.strptime(datetime.now().astimezone().strftime(date_format), date_format)
        except ValueError, re.error:
            fields = ""
    else:
        fields = "".join(dict.fromkeys(re.findall("[dmy]", date_format.lower())))
    if fields not in _ORDERS:
        raise InputError(
            f"{format_option('date_format', date_format)} is not understood. Give a pattern with "
            "day, month and year, such as %d/%m/%Y, or one of dmy, mdy, ymd, excel and sas."
        )
    return fields


def _reject_partial_conversion(columns: list[SourceColumn], table: SourceTable) -> None:
    """Detect a spreadsheet's locale error: it swaps day and month if valid, and else keeps text."""

    def get_larger_field(cell: Cell) -> int:
        match = NUMERIC_DATE.fullmatch(normalize_cell(cell)) if isinstance(cell, str) else None
        return max(int(match[1]), int(match[3])) if match and len(match[1]) < 4 else 0

    parsed_dates = [
        [cell for cell in column.values if isinstance(cell, datetime)] for column in columns
    ]
    if not any(parsed_dates):
        parsed_dates = [
            _find_converted_text_dates(columns, table.epoch or _ORIGINS["excel"])
        ] * len(columns)
    all_dates = list(chain(*parsed_dates))
    for column, column_dates in zip(columns, parsed_dates, strict=True):
        candidates = all_dates if all(cell.day <= 12 for cell in all_dates) else column_dates
        may_be_swapped = any(cell.month != cell.day <= 12 for cell in candidates)
        if (
            may_be_swapped
            and min(filter(None, map(get_larger_field, column.values)), default=0) > 12
        ):
            raise InputError(
                f"{column.name!r} has text where the day is above 12, in "
                f"{format_row_numbers(table.row_numbers[column.find_rows(get_larger_field)])}. "
                "A spreadsheet has probably swapped days and months in the other dates. Submit the "
                "original export, or check every date and give them all one form."
            )


def _find_converted_text_dates(columns: list[SourceColumn], epoch: datetime) -> list[datetime]:
    """Return the ISO and serial dates, if there are at least 3 and none has a day above 12."""
    dates = set()
    for cell in chain.from_iterable(column.values for column in columns):
        with suppress(ValueError):
            if _is_iso(cell):
                day = datetime.fromisoformat(str(cell)[:10])
            elif _SERIAL.fullmatch(text := format_cell(cell)):
                day = epoch + timedelta(int(re.split("[.,]", text)[0]))
            else:
                continue
            if day.day > 12:
                return []
            dates.add(day)
    return list(dates) if len(dates) > 2 else []
