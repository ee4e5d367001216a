"""Copying a database to or from a backup file. The source is opened read-only."""

from compression import zstd
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import sqlalchemy as sa

from privsurv_server.storage import round_sums, schema, tables
from privsurv_server.storage.database import Database, Row
from privsurv_server.storage.errors import ConflictError, UnusableDatabaseError
from privsurv_shared.packed_release import PackedRelease

# In the order of their foreign keys.
_COPIED_TABLES = [t for t in tables.metadata.sorted_tables if t is not tables.health_probe]


@dataclass(frozen=True)
class CopyCounts:
    studies: int
    releases: int
    records: int
    tokens: int
    rounds: int

    def __str__(self) -> str:
        counts = {name: n for name, n in vars(self).items() if n or name != "rounds"}
        return ", ".join(f"{name}: {count:,}" for name, count in counts.items())


def create_backup(url: sa.URL, file: Path) -> CopyCounts:
    """Write `file` atomically. It keeps the source's revision, to allow a rollback."""
    with TemporaryDirectory(dir=file.parent) as directory:
        temporary_file = Path(directory, "backup")
        with closing(Database(url, "read")) as source:
            revision = _validate_source(source)
            with closing(Database(_make_sqlite_url(temporary_file), "archive")) as target:
                counts = _copy_database(source, target, revision)
        temporary_file.replace(file)
    return counts


def restore_backup(file: Path, url: sa.URL) -> CopyCounts:
    with closing(Database(_make_sqlite_url(file), "read")) as source:
        _validate_source(source)
        with closing(Database(url)) as target:
            return _copy_database(source, target, "head")


def _make_sqlite_url(file: Path) -> sa.URL:
    return sa.URL.create("sqlite", database=str(file))  # A string URL would be percent-decoded.


def _validate_source(source: Database) -> str:
    """Return the revision of `source`. Raise unless it is an intact privsurv database."""
    source.check_integrity()
    if (revision := schema.get_revision(source)) is None:
        raise UnusableDatabaseError(
            f"{source} holds no privsurv data, so nothing was copied. Check the name."
        )
    return revision


def _copy_database(source: Database, target: Database, revision: str) -> CopyCounts:
    """Copy a consistent state of `source` atomically into `target`, which must hold no study."""
    schema.migrate_database(target, revision)
    releases, tokens = tables.releases, tables.tokens
    with source.begin_consistent_read() as reader, target.begin_setup() as writer:
        if writer.scalar(sa.select(tables.studies.c.id)):
            raise ConflictError("The target database already holds studies. Use an empty one.")
        if reader.scalar(sa.select(tokens.c.id).where(tokens.c.role == "admin")):
            writer.execute(tokens.delete())  # The backup's admin token replaces the target's.
        for table in _COPIED_TABLES:
            if not (columns := _list_existing_columns(reader, table)):
                continue
            rows = sa.select(*columns).order_by(*table.primary_key).execution_options(yield_per=8)
            for batch in reader.execute(rows).partitions():
                if not all(_is_row_intact(writer, table, row) for row in batch):
                    raise UnusableDatabaseError(
                        f"One of the {table.name} in {source} is damaged. Use an earlier backup."
                    )
                writer.execute(table.insert(), [row._asdict() for row in batch])
        # A copy lacks later revocations and withdrawals, so the backup file is paused too.
        if tables.studies.c.paused in set(_list_existing_columns(writer, tables.studies)):
            writer.execute(tables.studies.update().values(paused=True))

        def sum_rows(
            table: sa.Table, value: sa.ColumnElement[int], *where: sa.ColumnElement[bool]
        ) -> int:
            return (
                writer.scalar(sa.select(sa.func.sum(value)).select_from(table).where(*where)) or 0
            )

        one, is_active = sa.literal(1), releases.c.withdrawn_at.is_(None)
        return CopyCounts(
            sum_rows(tables.studies, one),
            sum_rows(releases, one, is_active),
            sum_rows(releases, releases.c.records, is_active),
            sum_rows(tokens, one),
            sum_rows(tables.rounds, one) if _list_existing_columns(writer, tables.rounds) else 0,
        )


def _list_existing_columns(connection: sa.Connection, table: sa.Table) -> list[sa.Column[Any]]:
    """List the columns of `table` that exist at this revision, except an autoincrement key.

    The target generates that key, so that its sequence stays consistent.
    """
    inspector = sa.inspect(connection)
    if not inspector.has_table(table.name):
        return []
    names = {column["name"] for column in inspector.get_columns(table.name)}
    return [c for c in table.columns if c.name in names and c is not table.autoincrement_column]


def _is_row_intact(target: sa.Connection, table: sa.Table, row: Row) -> bool:
    """Verify the checksum of a row that has one. `target` already holds the rounds."""
    match table:
        case tables.releases:
            return _is_release_intact(row)
        case tables.rounds:
            return round_sums.is_sum_intact(row)
        case tables.uploads:
            return round_sums.is_upload_intact(row)
        case tables.shares:
            manifest = sa.select(tables.rounds.c.manifest).filter_by(
                study_id=row.study_id, id=row.round_id
            )
            return round_sums.is_share_intact(row, target.scalar(manifest) or {})
    return True


def _is_release_intact(row: Row) -> bool:
    if row.withdrawn_at:
        return True
    release = PackedRelease(row.site, row.alpha, row.records, row.data or b"")
    try:
        return bool(release.compute_digest() == row.digest)
    except zstd.ZstdError, EOFError:
        return False
