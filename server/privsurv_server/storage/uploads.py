"""Sites' masked uploads to rounds. Each version is one row, which outlives its content."""

from uuid import UUID

import sqlalchemy as sa

from privsurv_server.storage import rounds, tables, tombstones
from privsurv_server.storage.audit import Actor
from privsurv_server.storage.database import Database, Row
from privsurv_server.storage.errors import (
    ConflictError,
    NotFoundError,
    PreconditionFailedError,
    WithdrawnError,
)
from privsurv_server.storage.round_sums import complete_round_if_ready
from privsurv_server.storage.studies import StoredStudy, lock_study
from privsurv_server.storage.tables import uploads
from privsurv_shared import limits
from privsurv_shared.release import compute_releases_digest
from privsurv_shared.rounds import MaskedUpload, UploadInfo, Uploads

_SELECT_INFO = sa.select(
    *uploads.c["id", "round_id", "site", "digest", "state", "created_at"],
    tables.rounds.c.name.label("round"),
).join_from(uploads, tables.rounds)


def store_upload(
    database: Database,
    study: StoredStudy,
    round_name: str,
    upload_id: UUID,
    upload: MaskedUpload,
    expected_uploads: str | None,
    actor: Actor,
) -> tuple[UploadInfo, bool]:
    """Store `upload` as the site's only active one in the round. The flag is false for a replay."""
    content = {"sealed_seeds": b"".join(upload.sealed_seeds), "masked_counts": upload.masked_counts}
    with database.begin_write() as connection:
        is_study_closed = lock_study(connection, study.id).closed
        round_row = rounds.get_round(connection, study.id, round_name)
        rounds.require_not_withdrawn(round_row)
        replayed = _find_replayed_upload(connection, round_row, upload_id, upload.digest, actor)
        is_in_manifest = (round_row.manifest or {}).get(actor.name) == upload.digest
        if replayed is None:
            if not is_in_manifest:
                _require_open_round(round_row, is_study_closed)
                _check_expected_uploads(connection, study.id, expected_uploads, actor)
            action = (
                "resend upload"
                if is_in_manifest
                else _replace_active_upload(connection, round_row, actor)
            )
            row = {"study_id": study.id, "id": upload_id, "round_id": round_row.id}
            row |= {"site": actor.name, "digest": upload.digest, "state": "active"}
            connection.execute(uploads.insert(), row | content)
            rounds.record_round_action(connection, round_row, actor, action, subject_id=upload_id)
        elif replayed.state == "active" and round_row.state in rounds.IN_PROGRESS_STATES:
            # The stored content may have been damaged, or erased by a correction before a restore.
            connection.execute(uploads.update().where(_match_id(study.id, upload_id)), content)
        if is_in_manifest:
            complete_round_if_ready(connection, study, round_name, actor)
        stored = connection.execute(_SELECT_INFO.where(_match_id(study.id, upload_id))).one()
    return UploadInfo(**stored._mapping), replayed is None


def list_uploads(database: Database, study_id: UUID, actor: Actor) -> Uploads:
    statement = _SELECT_INFO.where(_match_visible(study_id, actor))
    rows = database.fetch_rows(statement.order_by(uploads.c.site, uploads.c.created_at))
    return Uploads(
        uploads=[UploadInfo(**row._mapping) for row in rows],
        tombstones=tombstones.list_tombstones(database, study_id),
    )


def withdraw_upload(database: Database, study_id: UUID, upload_id: UUID, actor: Actor) -> None:
    """Erase the upload's content and keep its id, so that it can never be stored again."""
    condition = _match_visible(study_id, actor) & (uploads.c.id == upload_id)
    with database.begin_write() as connection:
        lock_study(connection, study_id)
        stored = connection.execute(_SELECT_INFO.where(condition)).one_or_none()
        if stored is None:
            if not tombstones.withdraw_unknown_id(connection, study_id, upload_id, actor):
                raise NotFoundError(
                    "You have no such upload in this study. List them to find the id."
                )
            return
        if stored.state == "withdrawn":
            return
        round_row = rounds.get_round(connection, study_id, stored.round)
        if stored.state == "active" and round_row.manifest:
            raise ConflictError(
                f"A trustee has answered round {stored.round}, so one upload can no longer be"
                " removed from its sum. The admin can withdraw the whole round."
            )
        in_round = sa.select(uploads.c.id).where(rounds.match_round(uploads, round_row))
        active_id = connection.scalar(in_round.filter_by(site=stored.site, state="active"))
        if active_id not in (None, upload_id):
            raise ConflictError(
                "A later upload replaced this one, and is still in the round. Nothing was"
                " withdrawn. List the uploads, and withdraw the active one."
            )
        rounds.erase_uploads(connection, condition, state="withdrawn")
        detail = f"site {stored.site}"
        rounds.record_round_action(
            connection, round_row, actor, "withdraw upload", detail, subject_id=upload_id
        )


def _find_replayed_upload(
    connection: sa.Connection, round_row: Row, upload_id: UUID, digest: str, actor: Actor
) -> Row | None:
    """Return the stored row of this same upload. Raise if its id or content cannot be used."""
    is_related = (uploads.c.id == upload_id) | (uploads.c.digest == digest)
    statement = _SELECT_INFO.where(uploads.c.study_id == round_row.study_id, is_related)
    stored = connection.execute(statement).first()
    identity = upload_id, round_row.id, actor.name, digest
    if stored and (stored.id, stored.round_id, stored.site, stored.digest) != identity:
        raise ConflictError(
            "Another upload has this id or this content. Resend an upload unchanged, with its"
            " original id, round and site, or make a new one with fresh masks and a new id."
        )
    is_withdrawn = stored and stored.state == "withdrawn"
    if is_withdrawn or tombstones.has_tombstone(connection, round_row.study_id, upload_id):
        raise WithdrawnError("This upload was withdrawn, and cannot be sent again.")
    return stored


def _require_open_round(round_row: Row, is_study_closed: bool) -> None:
    if is_study_closed:
        raise ConflictError("The study is closed to new uploads. Ask its admin to reopen it.")
    if round_row.state != "open":
        raise ConflictError(
            f"Round {round_row.name} has closed, so nothing was stored. Submit to a later round."
        )


def _check_expected_uploads(
    connection: sa.Connection, study_id: UUID, expected_digest: str | None, actor: Actor
) -> None:
    if expected_digest is None:
        return
    upload_ids = connection.scalars(sa.select(uploads.c.id).where(_match_visible(study_id, actor)))
    if compute_releases_digest(upload_ids) != expected_digest:
        raise PreconditionFailedError(
            "This site's uploads no longer match `expected_uploads`: another arrived after they"
            " were listed. Nothing was stored. List the uploads again."
        )


def _replace_active_upload(connection: sa.Connection, round_row: Row, actor: Actor) -> str:
    """Erase the site's active upload, if it has one, and return the action for the audit log."""
    is_stored = rounds.match_stored_uploads(round_row)
    is_own = is_stored & (uploads.c.site == actor.name)
    if connection.scalar(sa.select(uploads.c.id).where(is_own)):
        rounds.erase_uploads(connection, is_own, state="replaced")
        return "replace upload"
    site_count = connection.execute(sa.select(sa.func.count()).where(is_stored)).scalar_one()
    if site_count >= limits.SITES_PER_ROUND:
        raise ConflictError(
            f"A round can have {limits.SITES_PER_ROUND:,} sites. Ask the admin for another round."
        )
    return "submit upload"


def _match_id(study_id: UUID, upload_id: UUID) -> sa.ColumnElement[bool]:
    return (uploads.c.study_id == study_id) & (uploads.c.id == upload_id)


def _match_visible(study_id: UUID, actor: Actor) -> sa.ColumnElement[bool]:
    is_own = uploads.c.site == actor.name if actor.role == "site" else sa.true()
    return (uploads.c.study_id == study_id) & is_own
