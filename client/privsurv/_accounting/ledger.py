"""The hospital's record of every release: one SQLite file that checks its own integrity.

It holds keyed hashes of ids, times, covariates, what was drawn, and one keyed digest of each
table's cohort. It never holds an id, a true status, a table's true counts or a mask's seed.
"""

import hashlib
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from uuid import UUID

import numpy as np

from privsurv._accounting import ledger_version_1
from privsurv._accounting.decision import relink_release
from privsurv._accounting.id_hashing import start_hashing_ids
from privsurv._accounting.ledger_file import (
    compute_checksum,
    connect_database,
    create_database_atomically,
    describe_error,
    lock_database,
    resolve_ledger_path,
)
from privsurv._accounting.patients import Patients
from privsurv._accounting.release import Release, ReleaseMetadata, ReleaseState
from privsurv._errors import LedgerError
from privsurv_shared import Floats, Ints
from privsurv_shared.records import make_record_dtype

_VERSION = 3
_RELEASES_PER_PROGRESS_MESSAGE = 25
_APPLICATION_ID = 0x50535256
_TABLES = "contents", "releases", "ledger"
# Each release's checksum covers its contents. The ledger's covers the secret and all of `releases`.
_SCHEMA = (
    "CREATE TABLE ledger (secret BLOB NOT NULL, checksum BLOB NOT NULL)",
    "CREATE TABLE releases (number INTEGER PRIMARY KEY, entry TEXT NOT NULL,"
    " checksum BLOB NOT NULL)",
    "CREATE TABLE contents (number INTEGER PRIMARY KEY REFERENCES releases,"
    " keys BLOB NOT NULL, records BLOB NOT NULL, counts BLOB NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {_VERSION}",
)


class Ledger:
    """Read and verified whole when it is opened. `releases` is in the order of the draws.

    An older format is migrated in memory, and on disk only by the first write.
    """

    def __init__(
        self, database: sqlite3.Connection, path: Path, on_wait: Callable[[str], None]
    ) -> None:
        self.path, self._database = path, database
        self._secret, self.releases = _load_ledger(database, path, on_wait)

    def hash_ids(self, ids: Iterable[str]) -> Ints:
        return self.start_hashing_ids(list(ids))()

    def start_hashing_ids(self, ids: list[str]) -> Callable[[], Ints]:
        """Return a function that waits for the keys."""
        collect_digests = start_hashing_ids(self._secret, ids)
        return cache(lambda: np.frombuffer(collect_digests(), dtype="<u8"))

    def compute_fingerprint(self, times: Floats) -> str:
        # Single precision is coarse enough to be stable when a file is saved again.
        return self.compute_keyed_digest(np.sort((times + 0.0).astype("<f4")).tobytes())

    def compute_keyed_digest(self, data: bytes) -> str:
        return hashlib.blake2b(data, key=self._secret, digest_size=16).hexdigest()

    def add_release(self, release: Release) -> None:
        """When this returns, the release is on disk and may be sent."""
        release = _share_identical_patients(self.releases, release)
        with self._begin_write():
            _insert_release(self._database, len(self.releases), release)
        self.releases.append(release)

    def mark_withdrawn(self, release_id: UUID) -> None:
        if any(r.entry.id == release_id and r.entry.is_live for r in self.releases):
            self._set_field("state", {release_id: "withdrawn"})

    def mark_sent(self, entry: ReleaseMetadata) -> None:
        """The server has the release, and so no longer has those that it replaces."""
        self._set_field("state", {entry.id: "sent", **dict.fromkeys(entry.replaces, "replaced")})

    def set_states(self, states: Mapping[UUID, ReleaseState]) -> None:
        self._set_field("state", states)

    def charge_lost_alpha(self, entry: ReleaseMetadata, alpha: float) -> None:
        """Presume that the release's patients spent `alpha` in its study through another ledger."""
        if alpha > entry.presumed.get(entry.study_id, 0):
            self._set_field("presumed", {entry.id: entry.presumed | {entry.study_id: alpha}})

    def write_backup(self, target: Path) -> None:
        """Write a verified copy in the ledger's stored format, or no file at all."""
        if target.exists():
            raise LedgerError(f"{target} already exists. Choose a new name.")
        try:
            with create_database_atomically(target) as copy:
                self._database.backup(copy)
                _load_ledger(copy, target)
        except (OSError, sqlite3.Error) as error:
            raise LedgerError(
                f"Cannot write {target} ({describe_error(error)}), so there is no backup. Choose a"
                " writable directory on a disk with free space."
            ) from None

    def _set_field(self, name: str, values: Mapping[UUID, object]) -> None:
        changed = {
            number: release.replace_entry(**{name: value})
            for number, release in enumerate(self.releases)
            if (value := values.get(release.entry.id)) not in (None, getattr(release.entry, name))
        }
        if changed:
            with self._begin_write():
                rows = [(r.entry.model_dump_json(), number) for number, r in changed.items()]
                self._database.executemany("UPDATE releases SET entry = ? WHERE number = ?", rows)
            self.releases = [changed.get(n, release) for n, release in enumerate(self.releases)]

    @contextmanager
    def _begin_write(self) -> Iterator[None]:
        """Begin a transaction that first rewrites an older format as the current one."""
        database = self._database
        with _begin_transaction(database):
            if (version := _read_version(database)) < _VERSION:
                for table in ledger_version_1.TABLES if version == 1 else _TABLES:
                    database.execute(f"DROP TABLE {table}")
                _create_tables(database, self._secret)
                for number, release in enumerate(self.releases):
                    _insert_release(database, number, release)
            yield


@contextmanager
def open_ledger(
    home: str | os.PathLike[str] | None,
    *,
    create: bool,
    on_wait: Callable[[str], None] = lambda _: None,
) -> Iterator[Ledger]:
    """Yield the ledger, locked against every other process until the block ends.

    Without `create`, a ledger that does not exist reads as empty and leaves nothing on disk.
    """
    with ExitStack() as stack:
        try:
            path = resolve_ledger_path(home, create=create)
            is_stored = create or path.exists()
            if is_stored:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                stack.enter_context(lock_database(path, "ledger", on_wait))
                if not path.exists():
                    # Atomic creation means that an empty file is never a new ledger.
                    with create_database_atomically(path) as database:
                        _initialize_ledger(database)
                path.chmod(0o600)  # A restored copy may have lost its mode.
        except (OSError, sqlite3.Error) as error:
            location = getattr(error, "filename", None) or "its directory"
            raise LedgerError(
                f"Cannot open the ledger at {location}: {describe_error(error)}."
                " Set PRIVSURV_HOME to a directory that you own."
            ) from None
        try:
            with closing(connect_database(path if is_stored else ":memory:")) as database:
                if not is_stored:
                    _initialize_ledger(database)
                yield Ledger(database, path, on_wait)
        except sqlite3.Error as error:
            raise LedgerError(
                f"Cannot use the ledger {path}: {error}. Free some space if the disk is full,"
                " or restore the ledger from its latest backup. Do not delete it."
            ) from None


def _initialize_ledger(database: sqlite3.Connection) -> None:
    with _begin_transaction(database):
        _create_tables(database, os.urandom(32))


def _read_version(database: sqlite3.Connection) -> int:
    [[version]] = database.execute("PRAGMA user_version")
    return int(version)


def _load_ledger(
    database: sqlite3.Connection, path: Path, on_wait: Callable[[str], None] = lambda _: None
) -> tuple[bytes, list[Release]]:
    """Return the secret and the releases of any supported version, without writing."""
    version = _read_version(database)
    if version > _VERSION:
        raise LedgerError(f"A newer privsurv wrote {path}. Upgrade this one.")
    try:
        if version < 1 or database.execute("PRAGMA quick_check").fetchall() != [("ok",)]:
            raise ValueError("the database fails its integrity check")
        read = ledger_version_1.read_releases if version == 1 else _read_releases
        secret, releases = read(database)
        for index, release in enumerate(releases):
            # Version 1 had no rule 3. Version 2 stored presumed α without the links behind it.
            if version == 1 or (version == 2 and release.entry.presumed):
                if index and index % _RELEASES_PER_PROGRESS_MESSAGE == 0:
                    on_wait(f"Converting the ledger: release {index:,} of {len(releases):,}")
                releases[index] = relink_release(releases[:index], release)
    except ValueError, TypeError, LookupError:  # Corruption can give a value of any type or size.
        raise LedgerError(
            f"The ledger {path} is empty or damaged, so it cannot identify released patients."
            " Move the file aside, and restore the ledger from its latest backup."
        ) from None
    return secret, releases


def _read_releases(database: sqlite3.Connection) -> tuple[bytes, list[Release]]:
    [[secret, checksum]] = database.execute("SELECT secret, checksum FROM ledger")
    if checksum != _compute_ledger_checksum(database):
        raise ValueError("the list of releases has changed")
    releases: dict[UUID, Release] = {}
    for text, checksum, keys, records, counts in database.execute(
        "SELECT entry, checksum, keys, records, counts FROM releases"
        " LEFT JOIN contents USING (number) ORDER BY number"
    ):
        if checksum != compute_checksum([keys, records, counts]):
            raise ValueError("a release has changed")
        entry = ReleaseMetadata.model_validate_json(text)
        rows = np.frombuffer(records, make_record_dtype(entry.study))
        patients = Patients(entry.study, np.frombuffer(keys, "<u8"), rows)
        if entry.patients_source:
            patients = releases[entry.patients_source].patients
        releases[entry.id] = Release(
            entry, patients, np.frombuffer(counts, "<i8") if counts else None
        )
    return secret, list(releases.values())


def _share_identical_patients(earlier: list[Release], release: Release) -> Release:
    """Refer to an earlier copy, so that repeated uploads of one cohort add only their counts."""
    for source in reversed(earlier):
        if not source.entry.patients_source and source.patients.is_identical(release.patients):
            release = replace(release, patients=source.patients)
            return release.replace_entry(patients_source=source.entry.id)
    return release


def _create_tables(database: sqlite3.Connection, secret: bytes) -> None:
    for statement in _SCHEMA:
        database.execute(statement)
    database.execute("INSERT INTO ledger VALUES (?, '')", [secret])


def _insert_release(database: sqlite3.Connection, number: int, release: Release) -> None:
    counts = b"" if release.counts is None else release.counts.astype("<i8").tobytes()
    patients = release.patients
    if release.entry.patients_source:
        patients = patients[np.empty(0, int)]
    arrays = patients.keys, patients.records
    parts = [*(np.ascontiguousarray(array).data for array in arrays), memoryview(counts)]
    entry = release.entry.model_dump_json()
    database.execute(
        "INSERT INTO releases VALUES (?, ?, ?)", [number, entry, compute_checksum(parts)]
    )
    database.execute("INSERT INTO contents VALUES (?, ?, ?, ?)", [number, *parts])


@contextmanager
def _begin_transaction(database: sqlite3.Connection) -> Iterator[None]:
    """Begin a transaction that ends by updating the ledger's checksum."""
    with database:
        database.execute("BEGIN")
        yield
        database.execute("UPDATE ledger SET checksum = ?", [_compute_ledger_checksum(database)])


def _compute_ledger_checksum(database: sqlite3.Connection) -> bytes:
    [[secret]] = database.execute("SELECT secret FROM ledger")
    rows = database.execute("SELECT CAST(entry AS BLOB), checksum FROM releases ORDER BY number")
    return compute_checksum([secret, *(part for row in rows for part in row)])
