"""Reads SAS, Stata and SPSS files, with their value labels, missing codes and date formats."""

import codecs
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from itertools import accumulate
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

import numpy as np
import pyreadstat
from dateutil.relativedelta import relativedelta

from privsurv._errors import InputError
from privsurv._options import format_option
from privsurv._sources import limits
from privsurv._sources.cells import Cell, LabelledCode, as_cell
from privsurv._sources.frames import build_table, locate_frame_columns
from privsurv._sources.header_footer_rows import SAMPLE_ROW_COUNT
from privsurv._sources.table import ReadRequest, SourceColumn, SourceTable

_MEMBER_HEADER, _OBSERVATION_HEADER = b"HEADER RECORD*******MEMB", b"HEADER RECORD*******OBS"
_RECORD_BYTES = 80
_TRUNCATION_MESSAGE = "The transport file is damaged or truncated. Copy or export it again."
_SAS_EPOCH, _SPSS_EPOCH = datetime(1960, 1, 1), datetime(1582, 10, 14)
# Display formats that mark a number as a timestamp or a duration, each with its converter.
# pyreadstat's own list is shorter, and interprets DTDATE's seconds as days.
_SAS_FORMATS = {
    r"DATE|WEEKDAT[EX]|WORDDAT[EX]|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM)[BCDNPS]?|MONYY|YYMON|JULIAN"
    r"|(IS|E|B)8601DA|NLDATE\D*|\w{3}DF(DD|DE|MY|WDX|WKX)": lambda n: (
        _SAS_EPOCH + timedelta(n // 1)
    ),
    r"DATETIME|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|(DATE|MDY)AMPM|(IS|E|B)8601(D[NTXZ]|LX)|NLDATM\D*"
    r"|\w{3}DFDT": lambda n: _SAS_EPOCH + timedelta(seconds=n),
    r"TIME|HHMM|HOUR|MMSS": lambda n: timedelta(seconds=n),
}
_TIME_CONVERTERS: dict[str, dict[str, Any]] = {
    "xport": _SAS_FORMATS,
    "sas7bdat": _SAS_FORMATS,
    "dta": {
        r"%-?t?d.*": lambda n: _SAS_EPOCH + timedelta(n // 1),
        r"%-?tc.*": lambda n: _SAS_EPOCH + timedelta(milliseconds=n),
        r"%-?tC.*": lambda n: (
            _SAS_EPOCH + timedelta(minutes=n // 60_000)
        ),  # Drops the leap seconds.
        r"%-?tw.*": lambda n: _SAS_EPOCH + relativedelta(years=int(n // 52), weeks=int(n % 52)),
        r"%-?tm.*": lambda n: _SAS_EPOCH + relativedelta(months=int(n // 1)),
    },
    "sav": {
        r"[AEJS]?DATE|MOYR|QYR|WKYR": lambda n: _SPSS_EPOCH + timedelta(n // 86_400),
        r"DATETIME|YMDHMS": lambda n: _SPSS_EPOCH + timedelta(seconds=n),
        r"[DM]?TIME": lambda n: timedelta(seconds=n),
    },
}


def read_statistical(path: Path, request: ReadRequest, file_format: str) -> SourceTable:
    read = partial(
        getattr(pyreadstat, f"read_{file_format}"),
        path,
        # The canonical name, which iconv accepts.
        encoding=request.encoding and codecs.lookup(request.encoding).name,
        output_format="dict",
        disable_datetime_conversion=True,
    )
    if file_format == "xport":
        _validate_transport_file(path)
    else:
        read = partial(read, user_missing=True)
    try:
        _, metadata = read(metadataonly=True)
        limits.require_within(metadata.number_rows or 0, limits.MAX_ROWS, "rows")
        first_rows, _ = read(row_limit=SAMPLE_ROW_COUNT)
        labels = metadata.variable_value_labels
        column_heads = {
            n: [labels.get(n, {}).get(v, v) for v in cells] for n, cells in first_rows.items()
        }
        names, widths = list(column_heads), metadata.variable_storage_width
        required_names = {
            names[i] for i in locate_frame_columns(names, column_heads.values(), request).values()
        }
        data, metadata = read(usecols=list(required_names), row_limit=limits.MAX_ROWS + 1)
    except UnicodeError, pyreadstat.ReadstatError:
        raise InputError(
            f"The file is damaged, or its text needs an {format_option('encoding')} such as "
            "cp1252. Give that, or export the file again."
        ) from None
    if file_format == "xport":
        _require_whole_last_row(path, sum(widths.values()))
        metadata.missing_user_values = _restore_special_missing(path, widths, data)
    table = build_table(names, column_heads.values(), lambda i: data[names[i]], request)
    table.columns = {
        name: _apply_metadata(c, metadata, file_format) for name, c in table.columns.items()
    }
    return table


def _apply_metadata(column: SourceColumn, metadata: Any, file_format: str) -> SourceColumn:
    """Apply the file's value labels, missing codes and display format to `column`."""
    name = column.name
    labels = metadata.variable_value_labels.get(name, {})
    missing_codes, ranges = (
        metadata.missing_user_values.get(name, ()),
        metadata.missing_ranges.get(name, ()),
    )
    is_float32 = metadata.readstat_variable_types[name] == "float"
    display_format = metadata.original_variable_types[name] or ""
    display_format = (
        display_format if file_format == "dta" else display_format.upper().rstrip("0123456789.")
    )
    convert = next(
        (
            f
            for pattern, f in _TIME_CONVERTERS[file_format].items()
            if re.fullmatch(pattern, display_format)
        ),
        None,
    )

    def convert_cell(value: Any) -> Cell:
        if value in missing_codes:
            return LabelledCode(f".{value}", labels.get(value, "missing"), declared_missing=True)
        if value != "" and any(span["lo"] <= value <= span["hi"] for span in ranges):
            return LabelledCode(value, labels.get(value, "missing"), declared_missing=True)
        if value in labels:
            return LabelledCode(value, labels[value])
        if convert and not isinstance(value, str):
            with suppress(OverflowError, ValueError):
                return as_cell(convert(value))
        return as_cell(np.float32(value) if is_float32 and value != "" else value)

    return replace(
        column,
        values=list(map(convert_cell, column.values)),
        captions=(metadata.column_names_to_labels.get(name) or "",),
        exact_integer_limit=2**24 if is_float32 else column.exact_integer_limit,
    )


def _validate_transport_file(path: Path) -> None:
    """XPORT has no row count, so pyreadstat silently misreads a truncated or multi-member file."""
    with path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as content:
        if len(content) % _RECORD_BYTES:
            raise InputError(_TRUNCATION_MESSAGE)
        if content.find(_MEMBER_HEADER) != content.rfind(_MEMBER_HEADER):
            raise InputError("The transport file has several data sets. Export only one.")


def _require_whole_last_row(path: Path, row_width: int) -> None:
    """Only blanks, up to the end of a record, can follow the last row."""
    with path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as content:
        padding_length = (len(content) - _find_first_row(content)) % row_width
        padding = content[len(content) - padding_length :]
    if padding_length >= _RECORD_BYTES or padding.strip(b" "):
        raise InputError(_TRUNCATION_MESSAGE)


def _find_first_row(content: mmap) -> int:
    return content.find(_OBSERVATION_HEADER) + _RECORD_BYTES


def _restore_special_missing(
    path: Path, widths: dict[str, int], data: dict[str, list[Any]]
) -> dict[str, set[str]]:
    """Recover XPORT's .A to .Z and ._ from each value's first byte. pyreadstat returns None."""
    missing_codes, width = defaultdict(set), sum(widths.values())
    with path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as content:
        starts = accumulate(widths.values(), initial=_find_first_row(content))
        for name, start in zip(widths, starts, strict=False):
            for row, cell in enumerate(data.get(name, ())):
                if cell is None and (letter := chr(content[start + row * width])) != ".":
                    data[name][row] = letter
                    missing_codes[name].add(letter)
    return missing_codes
