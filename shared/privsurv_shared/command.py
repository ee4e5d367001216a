"""The base of both commands, so that they behave on Windows as they do elsewhere."""

import io
import sys
from typing import Any

import click


class PortableGroup(click.Group):
    def main(self, *arguments: Any, **settings: Any) -> Any:
        # Windows would encode redirected output in a code page that has no α.
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        # It would also expand the * of a formula as a pattern of file names.
        return super().main(*arguments, windows_expand_args=False, **settings)
