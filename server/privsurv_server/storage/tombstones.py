"""Ids of releases and uploads that the admin withdrew although the server did not hold them."""

from uuid import UUID

import sqlalchemy as sa

from privsurv_server.storage import audit
from privsurv_server.storage.audit import Actor
from privsurv_server.storage.database import Database
from privsurv_server.storage.tables import tombstones


def list_tombstones(database: Database, study_id: UUID) -> list[UUID]:
    statement = sa.select(tombstones.c.id).filter_by(study_id=study_id)
    return sorted(row.id for row in database.fetch_rows(statement))


def has_tombstone(connection: sa.Connection, study_id: UUID, release_id: UUID) -> bool:
    statement = sa.select(tombstones.c.id).filter_by(study_id=study_id, id=release_id)
    return connection.scalar(statement) is not None


def withdraw_unknown_id(
    connection: sa.Connection, study_id: UUID, release_id: UUID, actor: Actor
) -> bool:
    """Return whether `release_id` now has a tombstone. Only the admin can create one."""
    if has_tombstone(connection, study_id, release_id):
        return True
    if actor.role != "admin":
        return False
    connection.execute(tombstones.insert(), {"study_id": study_id, "id": release_id})
    audit.record_action(connection, study_id, actor, "withdraw unknown release", str(release_id))
    return True
