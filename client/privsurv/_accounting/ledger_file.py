"""The ledger's location, and the locks, checksums and atomic creation of the client's databases."""

import hashlib
import os
import sqlite3
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import platformdirs
from filelock import FileLock, Timeout

from privsurv._errors import LedgerError

_FILE_NAME = "ledger.sqlite"
_POINTER_NAME = "ledger.location"


def resolve_ledger_path(home: str | os.PathLike[str] | None, *, create: bool) -> Path:
    """Return the ledger in `home` or PRIVSURV_HOME, or else the account's only default ledger.

    The user data directory depends on XDG_DATA_HOME, which can differ between a shell and a
    scheduled job. With `create`, a pointer file in a fixed directory records a ledger that is
    elsewhere, so that every environment finds it.
    """
    if directory := home or os.environ.get("PRIVSURV_HOME"):
        return Path(directory).expanduser() / _FILE_NAME
    fixed_path = get_fixed_directory() / _FILE_NAME
    user_data_path = platformdirs.user_data_path("privsurv") / _FILE_NAME
    pointer = fixed_path.with_name(_POINTER_NAME)
    existing = {path.resolve() for path in (fixed_path, user_data_path) if path.exists()}
    if pointer.exists():
        recorded = Path(pointer.read_text("utf-8"))
        if not recorded.is_file():
            raise LedgerError(
                f"This account's ledger was at {recorded}, and is missing. Restore it there, or set"
                f" PRIVSURV_HOME to its directory. If it is permanently lost, delete {pointer}."
            )
        existing.add(recorded.resolve())
    if len(existing) > 1:
        raise LedgerError(
            f"This account has several ledgers ({', '.join(sorted(map(str, existing)))}), and none"
            " counts the α spent in another. Set PRIVSURV_HOME to the directory of the one to use."
            " Check the others with `privsurv ledger`, and lower the cap by what they have spent."
        )
    # On Windows that is AppData\Local, which virtual desktops and the Store's Python can discard.
    default_path = fixed_path if sys.platform == "win32" else user_data_path
    path = existing.pop() if existing else default_path.resolve()
    if create and path != fixed_path.resolve() and not pointer.exists():
        pointer.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        pointer.write_text(str(path), "utf-8")
    return path


def get_fixed_directory() -> Path:
    """Return the platform's default directory, which no XDG variable affects."""
    directories = {"win32": ".privsurv", "darwin": "Library/Application Support/privsurv"}
    return Path.home() / directories.get(sys.platform, ".local/share/privsurv")


def connect_database(path: Path | str) -> sqlite3.Connection:
    """Return a connection whose commits survive a power failure."""
    connection = sqlite3.connect(path)
    try:
        connection.execute("PRAGMA synchronous = EXTRA")
        connection.execute("PRAGMA fullfsync = ON")  # On macOS, fsync stops at the drive's cache.
    except sqlite3.Error:
        connection.close()
        raise
    return connection


@contextmanager
def create_database_atomically(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a database with mode 0600, which is renamed to `path` if the block succeeds."""
    with TemporaryDirectory(dir=path.parent, prefix=".privsurv-") as directory:
        temporary_path = Path(directory) / _FILE_NAME
        temporary_path.touch(mode=0o600)
        with closing(connect_database(temporary_path)) as connection:
            yield connection
        temporary_path.replace(path)


@contextmanager
def lock_database(path: Path, noun: str, on_wait: Callable[[str], None]) -> Iterator[None]:
    """Hold the operating system's lock, which is released even if the process is killed.

    A soft lock does not exclude a process that holds the native one, so there is no fallback.
    """
    lock = FileLock(path.with_suffix(".lock"), mode=0o600, fallback_to_soft=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        on_wait(f"Waiting for another privsurv process to release the {noun}")
        lock.acquire()
    except (OSError, NotImplementedError) as error:
        raise LedgerError(
            f"Cannot lock the {noun} {path} ({error}), so two processes could draw the same"
            " patients. Move its directory to a local disk that you can write to and that supports"
            " file locks, and set PRIVSURV_HOME to it."
        ) from None
    try:
        yield
    finally:
        lock.release()


def compute_checksum(parts: Iterable[bytes | memoryview]) -> bytes:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).digest()


def describe_error(error: OSError | sqlite3.Error) -> str:
    return getattr(error, "strerror", None) or str(error)
