"""PostgreSQL connections that fail when the server is unresponsive, and wait when it is only slow.

A suspended server's kernel still acknowledges packets, so no TCP timeout expires, and the server
cannot enforce `statement_timeout`.
"""

import time
from collections.abc import Callable
from typing import Any, override

import psycopg
import sqlalchemy as sa
from psycopg.abc import PQGen
from psycopg.errors import ConnectionTimeout

_IDLE_TIMEOUT_SECONDS = 5.0
_POLL_SECONDS = 0.1
_RECONNECT_DELAY_SECONDS = 1.0
_CONNECTION_PARAMETERS = {
    "connect_timeout": 5,
    "client_encoding": "utf8",
    # These detect a connection that a failover has dropped in the middle of a statement.
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
}


def create_postgresql_engine(url: sa.URL, is_read_only: bool, **options: Any) -> sa.Engine:
    engine = sa.create_engine(
        url,
        pool_pre_ping=True,
        connect_args=_CONNECTION_PARAMETERS,
        execution_options={"postgresql_readonly": True} if is_read_only else {},
        **options,
    )
    sa.event.listen(engine, "do_connect", _Connector().open_connection)
    sa.event.listen(engine, "checkout", _mark_checked_out)
    sa.event.listen(engine, "checkin", _mark_checked_in)
    sa.event.listen(engine, "before_cursor_execute", _use_binary_results)
    return engine


class _MonitoredConnection(psycopg.Connection[Any]):
    """Closes itself and raises OperationalError when its server stops responding.

    The pool's ping fails after `_IDLE_TIMEOUT_SECONDS` without traffic. A statement, which may be
    waiting for a lock or a disk, fails only if the server then ignores a new connection too.
    """

    is_checked_out = False
    probe_server: Callable[[], bool]

    @override
    def wait[T](self, gen: PQGen[T], interval: float = _POLL_SECONDS, *args: Any, **kw: Any) -> T:
        return super().wait(self._monitor_idle_time(gen, interval), interval, *args, **kw)

    def _monitor_idle_time[T](self, operation: PQGen[T], interval: float) -> PQGen[T]:
        idle_seconds = 0.0  # Summed from polls, so a stall of this process does not count.
        try:
            awaited_events = next(operation)
            while True:
                ready_events = yield awaited_events
                idle_seconds = 0 if ready_events else idle_seconds + interval
                if idle_seconds >= _IDLE_TIMEOUT_SECONDS:
                    self._require_responsive_server()
                    idle_seconds = 0
                awaited_events = operation.send(ready_events)
        except StopIteration as stop:
            result: T = stop.value
            return result

    def _require_responsive_server(self) -> None:
        if not (self.is_checked_out and self.probe_server()):
            self.pgconn.finish()
            raise psycopg.OperationalError("the database server is not responding")


class _Connector:
    """A circuit breaker: after a connection timeout, queued requests fail without one each."""

    def __init__(self) -> None:
        self._retry_time = 0.0

    def open_connection(
        self, _: object, __: object, arguments: list[Any], parameters: dict[str, Any]
    ) -> _MonitoredConnection:
        def connect() -> _MonitoredConnection:
            if time.monotonic() < self._retry_time:
                raise ConnectionTimeout("connection timeout expired")
            try:
                return _MonitoredConnection.connect(*arguments, **parameters)
            except ConnectionTimeout:
                self._retry_time = time.monotonic() + _RECONNECT_DELAY_SECONDS
                raise

        def probe_server() -> bool:
            try:
                connect().close()
            except psycopg.OperationalError as error:  # "Too many connections" is a response.
                return not isinstance(error, ConnectionTimeout)
            return True

        connection = connect()
        connection.probe_server = probe_server
        return connection


def _mark_checked_out(connection: _MonitoredConnection, *_: object) -> None:
    connection.is_checked_out = True


def _mark_checked_in(connection: _MonitoredConnection | None, _: object) -> None:
    if connection is not None:  # It is None once invalidated.
        connection.is_checked_out = False


def _use_binary_results(_: object, cursor: Any, statement: str, *args: object) -> None:
    if "releases.data" in statement or "uploads.masked_counts" in statement:
        cursor.format = 1  # As text, it would be sent in hexadecimal, at twice the size.
