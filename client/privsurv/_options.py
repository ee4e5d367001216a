"""Formats an option for a message: as a keyword in the SDK, and as a flag in the command."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

_IRREGULAR_FLAGS = {"columns": "--column"} | {
    name: f"--plot-{name.replace('_', '-')}" for name in ("kind", "until", "p_value", "term")
}
# The running command's irregular flags by keyword, or None in the SDK.
_command_flags: ContextVar[Mapping[str, str] | None] = ContextVar("command_flags", default=None)
# These take NAME VALUE instead of NAME=VALUE.
_MULTI_ARGUMENT_OPTIONS = {"recode", "missing_value"}


@contextmanager
def use_command_option_names(renamed_flags: Mapping[str, str] | None = None) -> Iterator[None]:
    token = _command_flags.set({**_IRREGULAR_FLAGS, **(renamed_flags or {})})
    try:
        yield
    finally:
        _command_flags.reset(token)


def format_option(keyword: str, value: object = None) -> str:
    """Format `("repeats", "longest")` as `--repeats longest` or as `repeats='longest'`.

    With a `value`, the result can be pasted. A list or a mapping repeats the command's flag.
    """
    if (flags := _command_flags.get()) is None:
        return f"`{keyword}`" if value is None else f"{keyword}={value!r}"
    if keyword == "monotone" and value is False:
        return "--raw"
    flag = flags.get(keyword, "--" + keyword.replace("_", "-"))
    if value is None or value is True:
        return flag
    occurrences = (
        _expand_occurrences(value)
        if keyword in _MULTI_ARGUMENT_OPTIONS
        else [["=".join(arguments)] for arguments in _expand_occurrences(value)]
    )
    return " ".join(
        word for arguments in occurrences for word in (flag, *map(quote_shell_argument, arguments))
    )


def _expand_occurrences(value: object) -> list[list[str]]:
    """Return the arguments of each occurrence of an option whose value is `value`."""
    if isinstance(value, Mapping):
        return [
            [str(name), *arguments]
            for name, item in value.items()
            for arguments in _expand_occurrences(item)
        ]
    return [[str(item)] for item in (value if isinstance(value, list) else [value])]


def quote_shell_argument(text: str) -> str:
    """Quote `text` so that POSIX shells, PowerShell and cmd parse it identically, if possible."""
    if re.fullmatch(r"\w[\w./:=+-]*|-\d+", text):
        return text
    if not re.search(r"""["“”„$`\\!]""", text):
        return f'"{text}"'
    if os.name == "nt":  # PowerShell doubles a quote, straight or curly.
        return "'" + re.sub("(['\u2018-\u201b])", r"\1\1", text) + "'"
    return shlex.quote(text)
