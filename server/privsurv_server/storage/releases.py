"""Releases. Each is one row, stored atomically."""

from collections.abc import Generator
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

import sqlalchemy as sa

from privsurv_server.storage import audit, tombstones
from privsurv_server.storage.audit import Actor
from privsurv_server.storage.database import Database
from privsurv_server.storage.errors import (
    ConflictError,
    NotFoundError,
    PreconditionFailedError,
    WithdrawnError,
)
from privsurv_server.storage.round_sums import load_round_sums
from privsurv_server.storage.studies import (
    StoredStudy,
    lock_study,
    match_visible_releases,
    renew_study_version,
)
from privsurv_server.storage.tables import get_utc_now, releases
from privsurv_shared.packed_release import PackedRelease
from privsurv_shared.release import ReleaseInfo, Releases, compute_releases_digest

_INFO_COLUMNS = releases.c["id", "site", "alpha", "records", "created_at", "withdrawn_at"]
_CONTENT_COLUMNS = releases.c["site", "alpha", "records", "data", "created_at"]
_IS_ACTIVE = releases.c.withdrawn_at.is_(None)
_REPLACE_ACTION = "replace release"
_WITHDRAWN_MESSAGE = "This release was withdrawn, and cannot be sent again."


@dataclass(frozen=True)
class Upload:
    release_id: UUID
    release: PackedRelease
    description: str  # For the audit log, such as "200 records".
    replaced_ids: frozenset[UUID]
    expected_releases: str | None  # The digest of the site's release ids, as the client saw them.


def store_release(
    database: Database, study: StoredStudy, upload: Upload, actor: Actor
) -> tuple[ReleaseInfo, bool]:
    """Store `upload` and withdraw the releases it replaces. The flag is false for a replay."""
    release, digest = upload.release, upload.release.compute_digest()
    with database.begin_write() as connection:
        is_closed = lock_study(connection, study.id).closed
        if replayed := _find_replayed_release(connection, study.id, upload, digest):
            return replayed, False
        if is_closed:
            raise ConflictError("The study is closed to new releases. Ask its admin to reopen it.")
        _check_expected_releases(connection, study.id, upload.expected_releases, actor)
        info = ReleaseInfo(
            id=upload.release_id,
            site=release.site,
            alpha=release.alpha,
            records=release.count,
            created_at=get_utc_now(),
            withdrawn_at=None,
        )
        content = {"study_id": study.id, "digest": digest, "data": release.data}
        connection.execute(releases.insert(), info.model_dump(exclude={"replaced"}) | content)
        renew_study_version(connection, study.id)
        subject = f"{info.id} ({upload.description} at α = {release.alpha:g})"
        audit.record_action(connection, study.id, actor, "submit release", subject)
        for old_id in sorted(upload.replaced_ids):
            condition = _match_release(study.id, old_id) & match_visible_releases(actor)
            # Two updates of the same table would otherwise count its patients twice.
            if old_id == info.id or not _delete_content(connection, condition, info.created_at):
                raise ConflictError(
                    "`replaces` names a release that is not this site's, or is no longer in use."
                    " Nothing was stored. List the releases, and replace those in use."
                )
            subject = f"{old_id} (site {release.site})"
            audit.record_action(connection, study.id, actor, _REPLACE_ACTION, subject)
    return info, True


def list_releases(database: Database, study_id: UUID, actor: Actor) -> Releases:
    statement = (
        sa.select(*_INFO_COLUMNS)
        .where(releases.c.study_id == study_id, match_visible_releases(actor))
        .order_by(releases.c.site, releases.c.created_at)
    )
    rows = database.fetch_rows(statement)
    replaced_ids = audit.find_subject_ids(database, study_id, _REPLACE_ACTION)
    return Releases(
        releases=[ReleaseInfo(**row._mapping, replaced=row.id in replaced_ids) for row in rows],
        tombstones=tombstones.list_tombstones(database, study_id),
    )


def withdraw_release(database: Database, study_id: UUID, release_id: UUID, actor: Actor) -> None:
    """Delete the release's content and keep its id, so that it can never be stored again."""
    condition = _match_release(study_id, release_id) & match_visible_releases(actor)
    with database.begin_write() as connection:
        lock_study(connection, study_id)
        site = connection.scalar(sa.select(releases.c.site).where(condition))
        if _delete_content(connection, condition, get_utc_now()):
            renew_study_version(connection, study_id)
            subject = f"{release_id} (site {site})"
            audit.record_action(connection, study_id, actor, "withdraw release", subject)
            return
        if not site and not tombstones.withdraw_unknown_id(connection, study_id, release_id, actor):
            raise NotFoundError("You have no such release in this study. List them to find the id.")


def iter_active_releases(
    database: Database, study: StoredStudy
) -> Generator[tuple[UUID, PackedRelease]]:
    """Stream the releases, or the rounds' sums, ordered by id so that all replicas agree."""
    if study.definition.get_capabilities().rounds:
        yield from load_round_sums(database, study.id).items()
        return
    statement = (
        sa.select(releases.c.id, *_CONTENT_COLUMNS)
        .where(releases.c.study_id == study.id, _IS_ACTIVE)
        .order_by(releases.c.id)
    )
    for row in database.stream_rows(statement):
        yield row[0], PackedRelease(*row[1:])


def _find_replayed_release(
    connection: sa.Connection, study_id: UUID, upload: Upload, digest: str
) -> ReleaseInfo | None:
    """Return the stored release that equals `upload`. Raise if its id cannot be used."""
    if tombstones.has_tombstone(connection, study_id, upload.release_id):
        raise WithdrawnError(_WITHDRAWN_MESSAGE)
    statement = sa.select(*_INFO_COLUMNS, releases.c.digest)
    stored = connection.execute(
        statement.where(_match_release(study_id, upload.release_id))
    ).one_or_none()
    if stored is None:
        return None
    release = upload.release
    if stored.site == release.site and stored.withdrawn_at:
        raise WithdrawnError(_WITHDRAWN_MESSAGE)
    if (stored.site, stored.alpha, stored.digest) != (release.site, release.alpha, digest):
        raise ConflictError(
            "Another release has this id, and a release never changes."
            " Send the original body, or give new patients a new id."
        )
    return ReleaseInfo(**stored._mapping)


def _check_expected_releases(
    connection: sa.Connection, study_id: UUID, expected_digest: str | None, actor: Actor
) -> None:
    if expected_digest is None:
        return
    statement = sa.select(releases.c.id).where(
        releases.c.study_id == study_id, match_visible_releases(actor)
    )
    if compute_releases_digest(connection.scalars(statement)) != expected_digest:
        raise PreconditionFailedError(
            "This site's releases no longer match `expected_releases`: another upload arrived"
            " after they were listed, and may hold the same patients. Nothing was stored."
            " List the releases again."
        )


def _delete_content(
    connection: sa.Connection, condition: sa.ColumnElement[bool], withdrawn_at: datetime
) -> bool:
    """Return whether an active release matched `condition`."""
    statement = releases.update().where(condition, _IS_ACTIVE)
    emptied = statement.values(withdrawn_at=withdrawn_at, data=None, digest=None)
    return bool(connection.execute(emptied).rowcount)


def _match_release(study_id: UUID, release_id: UUID) -> sa.ColumnElement[bool]:
    return (releases.c.study_id == study_id) & (releases.c.id == release_id)
