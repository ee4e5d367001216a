"""Input errors that a change of options would resolve."""

from collections.abc import Mapping
from typing import Any

from privsurv._errors import InputError

type Options = Mapping[str, Any]


class OptionError(InputError):
    """One problem, with the `suggested` options that resolve it.

    A suggestion has a placeholder, such as COLUMN, where only the user can choose. `trial` then
    has arbitrary valid values instead, which are used only to find the input's other problems.
    """

    def __init__(self, message: str, suggested: Options, trial: Options | None = None) -> None:
        super().__init__(message)
        self.suggested, self.trial = suggested, suggested if trial is None else trial


class DiagnosisError(InputError):
    """All of an input's problems. The message ends with `keyword_line`, the corrected options."""

    changed_options: Options
    keyword_line: str


class MissingColumnsError(InputError):
    """`guesses` maps each requested name that the header lacks to its likely column, if any."""

    def __init__(self, message: str, guesses: Mapping[str, str | None]) -> None:
        super().__init__(message)
        self.guesses = guesses


def merge_options(options: Options, changes: Options) -> dict[str, Any]:
    """Merge mappings recursively, extend lists, and replace any other value."""
    merged = dict(options)
    for key, value in changes.items():
        if isinstance(value, Mapping):
            value = merge_options(merged.get(key) or {}, value)
        elif isinstance(value, list):
            value = list(dict.fromkeys([*merged.get(key, ()), *value]))
        merged[key] = value
    return merged
