"""Prints the current stage to standard error once an operation has run for a second."""

import sys
import threading
from typing import Self

_DISPLAY_DELAY_SECONDS = 1.0


class Progress:
    def __init__(self) -> None:
        self._stage = ""
        self._timer = threading.Timer(_DISPLAY_DELAY_SECONDS, self._print_stage)

    def __enter__(self) -> Self:
        self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()

    def __call__(self, stage: str) -> None:
        self._stage = stage
        if self._timer.finished.is_set():
            self._print_stage()

    def _print_stage(self) -> None:
        if self._stage:
            print(f"{self._stage}…", file=sys.stderr, flush=True)
