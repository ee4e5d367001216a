"""Cooperative cancellation of a long computation: on request, or at a processor-time deadline."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

_checks: ContextVar[tuple[Callable[[], None], ...]] = ContextVar("checks", default=())


class QueryCancelledError(Exception):
    """The caller no longer needs the result, as when an HTTP client has disconnected."""


class QueryTimeoutError(Exception):
    """The query exceeded its processor-time limit. The message gives the limit and the remedy."""


def cancel_when(is_cancelled: Callable[[], bool]) -> AbstractContextManager[None]:
    """Make `check_cancellation` raise QueryCancelledError once `is_cancelled()` is true."""

    def check_request() -> None:
        if is_cancelled():
            raise QueryCancelledError

    return _register_check(check_request)


def limit_cpu_time(seconds: float) -> AbstractContextManager[None]:
    """Make `check_cancellation` raise QueryTimeoutError after `seconds` of this thread's CPU time.

    Time spent waiting does not count, so the limit does not depend on the machine's load.
    """
    deadline = time.thread_time() + seconds

    def check_deadline() -> None:
        if time.thread_time() >= deadline:
            raise QueryTimeoutError(
                f"The query exceeded its limit of {seconds:.4g} s of processor time. Split it into"
                " smaller queries, with fewer curves, `times`, terms or subgroups in each, or"
                " select fewer patients with `where`."
            )

    return _register_check(check_deadline)


def check_cancellation() -> None:
    """Run the checks of all enclosing contexts. Long loops call this several times a second."""
    for check in _checks.get():
        check()


@contextmanager
def _register_check(check: Callable[[], None]) -> Iterator[None]:
    with _checks.set((*_checks.get(), check)):
        yield
