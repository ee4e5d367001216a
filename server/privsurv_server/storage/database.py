"""Connections and transactions that behave identically on SQLite and PostgreSQL."""

import os
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from privsurv_server.storage.errors import DatabaseWriteError, UnusableDatabaseError
from privsurv_server.storage.postgresql import create_postgresql_engine
from privsurv_server.storage.tables import health_probe

Row = sa.Row[*tuple[Any, ...]]
AccessMode = Literal["serve", "read", "archive"]

_SETUP_LOCK_KEY = 0x70726976  # An arbitrary advisory lock key, shared by all replicas.
_LOCK_TIMEOUT_SECONDS = 60
_MAX_POOL_CONNECTIONS = 10
_STREAM_BATCH_ROWS = 8
_CHECKPOINT_TIMEOUT_SECONDS = 0.2  # A checkpoint blocks writers while it waits for readers.
_MIN_FREE_BYTES = 2**20  # With less free space, the database is reported as full.
# FULL and fullfsync: an acknowledged release must survive a power failure, on macOS too.
_DURABILITY_PRAGMAS = "synchronous=FULL", "fullfsync=ON", "foreign_keys=ON", "secure_delete=ON"
_PRAGMAS = {
    "serve": ("journal_mode=WAL", *_DURABILITY_PRAGMAS),
    "archive": _DURABILITY_PRAGMAS,
    "read": (),
}
_SQLITE_WRITE_ERRORS = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_READONLY}
_POSTGRESQL_WRITE_ERRORS = {"53100", "58030", "25006"}  # Disk full, I/O error, read-only.
_WRITE_ERROR_MESSAGE = (
    "The server's database cannot be written: its disk is full, or it is read-only."
    " Nothing was stored. Tell the server's operator."
)


class Database:
    """Mode `read` is read-only, and `archive` writes a single file with no write-ahead log."""

    def __init__(self, url: sa.URL | str, mode: AccessMode = "serve") -> None:
        url = sa.make_url(url)
        is_sqlite = url.get_backend_name() == "sqlite"
        self._file = Path(url.database or "").absolute() if is_sqlite else None
        self._name = str(self._file or f"The database {url.database}")
        # Separate pools, so that writers waiting for a lock leave connections for readers.
        self._read_engine = self._create_engine(url, mode, pool_size=5)
        self._write_engine = self._create_engine(url, mode, pool_size=2)
        self._last_write_failed = False

    def __str__(self) -> str:
        return self._name

    def fetch_rows(self, statement: sa.Executable, **parameters: object) -> Sequence[Row]:
        with self._read_engine.connect() as connection:
            return connection.execute(statement, parameters).all()

    def stream_rows(self, statement: sa.Executable) -> Iterator[Row]:
        """Yield the rows of one committed state, holding only a few in memory."""
        with (
            self._read_engine.connect() as connection,
            connection.execute(statement.execution_options(yield_per=_STREAM_BATCH_ROWS)) as rows,
        ):
            yield from rows

    def begin_write(self) -> AbstractContextManager[sa.Connection]:
        # Taking SQLite's write lock at the start makes a second writer wait instead of fail.
        return self._begin_transaction(self._write_engine, "BEGIN IMMEDIATE", None)

    def begin_setup(self) -> AbstractContextManager[sa.Connection]:
        """Begin a transaction that excludes the setup transactions of all other processes."""
        return self._begin_transaction(
            self._write_engine,
            "BEGIN IMMEDIATE",
            f"SELECT pg_advisory_xact_lock({_SETUP_LOCK_KEY})",
        )

    def begin_consistent_read(self) -> AbstractContextManager[sa.Connection]:
        """Begin a transaction whose reads all see the same committed state."""
        return self._begin_transaction(
            self._read_engine, "BEGIN", "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        )

    def truncate_wal(self) -> bool:
        """Checkpoint and empty SQLite's write-ahead log, so that no file holds deleted pages.

        Return false if a reader, a writer or an I/O error prevented it. PostgreSQL reclaims
        deleted rows by autovacuum.
        """
        if not self._file:
            return True
        try:
            with closing(_connect_sqlite(self._file, "serve", _CHECKPOINT_TIMEOUT_SECONDS)) as db:
                is_busy, _, _ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        except sqlite3.OperationalError:
            return False
        return not is_busy

    def check_writable(self) -> None:
        """Probe with a write. After a failure it is large, since a small one reuses free pages."""
        if self._file and shutil.disk_usage(self._file.parent).free < _MIN_FREE_BYTES:
            raise DatabaseWriteError(_WRITE_ERROR_MESSAGE)
        with self.begin_write() as connection:
            data = os.urandom(_MIN_FREE_BYTES if self._last_write_failed else 1)
            connection.execute(health_probe.insert(), {"data": data})
            connection.execute(health_probe.delete().where(health_probe.c.data == data))
        self._last_write_failed = False

    def check_encoding(self) -> None:
        if not self._file and (encoding := self._fetch_scalar("SHOW server_encoding")) != "UTF8":
            raise UnusableDatabaseError(
                f"{self} has the encoding {encoding}, and privsurv needs UTF8. Create one with:"
                " createdb --encoding UTF8 --template template0 NAME"
            )

    def check_integrity(self) -> None:
        if self._file and not self._file.is_file():
            raise UnusableDatabaseError(
                f"There is no database at {self}. Run this in the server's directory, or set"
                " PRIVSURV_DATABASE_URL."
            )
        try:
            is_intact = not self._file or self._fetch_scalar("PRAGMA integrity_check") == "ok"
        except DBAPIError as error:
            raise UnusableDatabaseError(
                f"Cannot read {self} ({error.orig}). Use another copy."
            ) from None
        if not is_intact:
            raise UnusableDatabaseError(f"{self} is damaged. Use an earlier backup.")

    def close(self) -> None:
        self._read_engine.dispose()
        self._write_engine.dispose()

    def _create_engine(self, url: sa.URL, mode: AccessMode, pool_size: int) -> sa.Engine:
        options: dict[str, Any] = {
            "hide_parameters": True,
            "pool_size": pool_size,
            "max_overflow": _MAX_POOL_CONNECTIONS - pool_size,
            "pool_timeout": _LOCK_TIMEOUT_SECONDS,
        }
        if not self._file:
            return create_postgresql_engine(url, mode == "read", **options)
        connect = partial(_connect_sqlite, self._file, mode, _LOCK_TIMEOUT_SECONDS)
        return sa.create_engine("sqlite://", creator=connect, poolclass=sa.QueuePool, **options)

    def _fetch_scalar(self, statement: str) -> object:
        return self.fetch_rows(sa.text(statement))[0][0]

    @contextmanager
    def _begin_transaction(
        self, engine: sa.Engine, sqlite_begin: str, postgresql_begin: str | None
    ) -> Iterator[sa.Connection]:
        try:
            with engine.begin() as connection:
                if statement := sqlite_begin if self._file else postgresql_begin:
                    connection.exec_driver_sql(statement)
                yield connection
        except DBAPIError as error:
            code, state = (getattr(error.orig, n, None) for n in ("sqlite_errorcode", "sqlstate"))
            if code not in _SQLITE_WRITE_ERRORS and state not in _POSTGRESQL_WRITE_ERRORS:
                raise
            self._last_write_failed = True
            raise DatabaseWriteError(_WRITE_ERROR_MESSAGE) from None


def _connect_sqlite(file: Path, mode: AccessMode, timeout_seconds: float) -> sqlite3.Connection:
    uri = file.as_uri()
    if mode == "read":
        # With no WAL file no process has it open, so a read-only directory can use `immutable`.
        is_immutable = not (os.access(file.parent, os.W_OK) or Path(f"{file}-wal").exists())
        uri += "?mode=ro&immutable=1" if is_immutable else "?mode=ro"
    # No isolation level, since the driver would send no BEGIN before reads or DDL.
    connection = sqlite3.connect(
        uri, timeout=timeout_seconds, isolation_level=None, check_same_thread=False, uri=True
    )
    for pragma in _PRAGMAS[mode]:
        connection.execute(f"PRAGMA {pragma}")
    return connection
