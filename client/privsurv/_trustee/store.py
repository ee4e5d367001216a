"""The trustee's one file: its private key, and every aggregate share that it has drawn."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Self
from uuid import UUID

from pydantic import BaseModel, ConfigDict

from privsurv._accounting.ledger_file import (
    compute_checksum,
    connect_database,
    create_database_atomically,
    describe_error,
    get_fixed_directory,
    lock_database,
)
from privsurv._errors import InputError, LedgerError
from privsurv._mechanisms.trustee_keys import PrivateKey, generate_secret

_VERSION = 1
_SCHEMA = (
    "CREATE TABLE trustee (contents TEXT NOT NULL, checksum BLOB NOT NULL)",
    f"PRAGMA user_version = {_VERSION}",
)


class StoredShare(BaseModel, frozen=True):
    study_id: UUID
    round_id: UUID
    context_digest: str
    sites: tuple[str, ...]
    body: str  # The request, which every retry repeats.


class _Contents(BaseModel):
    """One checksum covers the key and all shares, so no share can be lost unnoticed."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="hex", val_json_bytes="hex")

    name: str
    secret: bytes
    is_backup: bool = False  # Another copy may have given shares that this one lacks.
    shares: tuple[StoredShare, ...] = ()


class TrusteeStore:
    """Read and verified whole when it is opened."""

    def __init__(self, database: sqlite3.Connection, path: Path) -> None:
        self.path, self._database = path, database
        self._contents = _read_contents(database, path)
        self.name, self.is_backup = self._contents.name, self._contents.is_backup
        self.private_key = PrivateKey(self._contents.secret)

    @classmethod
    @contextmanager
    def open(cls, path: Path, on_wait: Callable[[str], None]) -> Iterator[Self]:
        """Yield the store, locked against every other process until the block ends."""
        if not path.exists():
            raise InputError(
                f"There is no trustee key at {path}. Set PRIVSURV_HOME to its directory, or run"
                " `privsurv trustee restore`. A new trustee runs `privsurv trustee init`."
            )
        with _lock_store(path, on_wait), closing(connect_database(path)) as database:
            path.chmod(0o600)  # A copy may have lost its mode.
            yield cls(database, path)

    def find_share(self, study_id: UUID, round_id: UUID) -> StoredShare | None:
        shares = self._contents.shares
        return next((s for s in shares if (s.study_id, s.round_id) == (study_id, round_id)), None)

    def add_share(self, share: StoredShare) -> None:
        """When this returns, the share is on disk and may be sent."""
        contents = self._contents.model_copy(update={"shares": (*self._contents.shares, share)})
        _write_contents(self._database, contents)
        self._contents = contents

    def write_backup(self, target: Path) -> None:
        if target.exists():
            raise LedgerError(f"{target} already exists. Choose a new name.")
        with _translate_errors(target):
            _create_file(target, self._contents.model_copy(update={"is_backup": True}))


def resolve_store_path(home: str | os.PathLike[str] | None) -> Path:
    directory = home or os.environ.get("PRIVSURV_HOME") or get_fixed_directory()
    return Path(directory).expanduser() / "trustee.sqlite"


def create_store(path: Path, name: str, on_wait: Callable[[str], None]) -> None:
    """Generate a key, unless `path` already has one."""
    with _lock_store(path, on_wait):
        if not path.exists():
            _create_file(path, _Contents(name=name, secret=generate_secret()))


def restore_store(source: Path, path: Path, on_wait: Callable[[str], None]) -> None:
    """Copy `source` to `path`. It is marked as a backup, even if it was copied by other means."""
    if not source.is_file():
        raise InputError(f"{source} is not a file. Give the path of a trustee's backup.")
    with _translate_errors(source), closing(connect_database(source)) as database:
        contents = _read_contents(database, source)
    with _lock_store(path, on_wait):
        if path.exists():
            raise LedgerError(
                f"{path} already exists, and may record shares that the backup lacks. Keep using"
                " it. If it is damaged, move it aside and restore again."
            )
        _create_file(path, contents.model_copy(update={"is_backup": True}))


@contextmanager
def _lock_store(path: Path, on_wait: Callable[[str], None]) -> Iterator[None]:
    with _translate_errors(path):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with lock_database(path.resolve(), "trustee file", on_wait):
            yield


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise LedgerError(
            f"Cannot use the trustee file {path}: {describe_error(error)}. Check the path, its"
            " permissions and the free disk space. If it is damaged, restore a backup."
        ) from None


def _create_file(path: Path, contents: _Contents) -> None:
    with create_database_atomically(path) as database:
        for statement in _SCHEMA:
            database.execute(statement)
        _write_contents(database, contents)


def _write_contents(database: sqlite3.Connection, contents: _Contents) -> None:
    text = contents.model_dump_json()
    with database:
        database.execute("DELETE FROM trustee")
        database.execute(
            "INSERT INTO trustee VALUES (?, ?)", [text, compute_checksum([text.encode()])]
        )


def _read_contents(database: sqlite3.Connection, path: Path) -> _Contents:
    try:
        [[version]] = database.execute("PRAGMA user_version")
        if version > _VERSION:
            raise LedgerError(f"A newer privsurv wrote {path}. Upgrade this one.")
        [[text, checksum]] = database.execute(
            "SELECT CAST(contents AS BLOB), checksum FROM trustee"
        )
        if checksum != compute_checksum([text]):
            raise ValueError("the checksum does not match")
        return _Contents.model_validate_json(text)
    except sqlite3.Error, ValueError, TypeError:
        raise LedgerError(
            f"{path} is damaged or is not a trustee file, so it cannot show which rounds were"
            " answered. Move it aside, and run `privsurv trustee restore` with a backup."
        ) from None
