"""Selects a reader by the input's content, not its name. Each reader is imported lazily."""

import os
from pathlib import Path

from privsurv._errors import InputError
from privsurv._options import format_option
from privsurv._sources import limits
from privsurv._sources.delimited import read_delimited
from privsurv._sources.table import ReadRequest, SourceTable

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_STATISTICAL_SIGNATURES = {
    "xport": (b"HEADER RECORD*******LIB",),
    "sas7bdat": (bytes(12) + b"\xc2\xea\x81\x60",),
    "sav": (b"$FL2", b"$FL3"),
    "dta": (
        b"<stata_dta>",
        *(bytes([version, order, 1]) for version in range(104, 116) for order in (1, 2)),
    ),
}
_UNSUPPORTED_SIGNATURES = {
    "compressed: unpack it first": (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"7z\xbc\xaf", b"Rar!"),
    "a PDF: export the data as CSV": (b"%PDF",),
    "HTML or XML: save it as CSV or .xlsx": (b"<html", b"<!DOCTYPE", b"<?xml", b"<table"),
    "in SAS's CPORT format: export it with the XPORT engine": (b"**COMPRESSED**",),
}


def read_table(data: object, request: ReadRequest) -> SourceTable:
    try:
        return _dispatch_reader(data, request)
    except InputError, KeyboardInterrupt, SystemExit:
        raise
    except ImportError as error:
        raise InputError(
            f"This kind of file needs {error.name}. In your clone of privsurv, run: "
            'pip install ".[formats]". Or export the data as CSV.'
        ) from None
    except BaseException as error:  # A Rust reader's panic is not an Exception.
        # A library's message may contain a cell's value, so report only the exception type.
        raise InputError(
            f"The input cannot be read ({type(error).__name__}). It is damaged, or is not a table "
            "in a known format. Unpack it if it is an archive, or export it again as CSV."
        ) from None


def _dispatch_reader(data: object, request: ReadRequest) -> SourceTable:
    path = Path(data).expanduser() if isinstance(data, str | os.PathLike) else None
    signature = _read_signature(path) if path else b""
    if path and signature.startswith(_WORKBOOK_SIGNATURES):
        from privsurv._sources.workbook import read_workbook

        return read_workbook(path, request)
    if request.sheet:
        raise InputError(
            f"{format_option('sheet')} is for workbooks, and this is not one. Leave it out."
        )
    if not path or (signature.startswith(b"PAR1") and not signature[4:5].isalnum()):
        from privsurv._sources.frames import read_frame, read_parquet

        return read_parquet(path, request) if path else read_frame(data, request)
    for file_format, signatures in _STATISTICAL_SIGNATURES.items():
        if signature.startswith(signatures):
            from privsurv._sources.statistical import read_statistical

            return read_statistical(path, request, file_format)
    for file_format, signatures in _UNSUPPORTED_SIGNATURES.items():
        if signature.startswith(signatures):
            raise InputError(f"The file is {file_format}.")
    return read_delimited(path, request)


def _read_signature(path: Path) -> bytes:
    # A string with line terminators is file content, not a path, and must not be echoed.
    if not str(path).isprintable() and not os.path.exists(path):  # noqa: PTH110
        raise InputError("Pass the file's path, not its contents.")
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise InputError(f"{path} is a directory or a pipe. Give the path of a file.")
        limits.require_within(size, limits.MAX_FILE_BYTES, "bytes")
        with path.open("rb") as file:
            return file.read(32)
    except OSError as error:
        raise InputError(
            f"Cannot open {path}: {error.strerror}. Check the path and its permissions, and close "
            "the file in other programs."
        ) from None
