"""The audit log. An entry is written in the transaction of the change that it records."""

from dataclasses import dataclass
from uuid import UUID

import sqlalchemy as sa

from privsurv_server.storage.database import Database
from privsurv_server.storage.tables import audit
from privsurv_shared.access import AuditEntry, Role


@dataclass(frozen=True)
class Actor:
    role: Role
    name: str


def record_action(
    connection: sa.Connection, study_id: UUID, actor: Actor, action: str, subject: str = ""
) -> None:
    entry = {"role": actor.role, "name": actor.name, "action": action, "subject": subject}
    connection.execute(audit.insert(), {"study_id": study_id, **entry})


def list_entries(database: Database, study_id: UUID) -> list[AuditEntry]:
    rows = database.fetch_rows(
        audit.select().where(audit.c.study_id == study_id).order_by(audit.c.id)
    )
    return [AuditEntry(**row._mapping) for row in rows]


def find_subject_ids(database: Database, study_id: UUID, action: str) -> set[UUID]:
    """Return the id at the start of the subject of each entry for `action`."""
    statement = sa.select(audit.c.subject).filter_by(study_id=study_id, action=action)
    return {UUID(row.subject.split()[0]) for row in database.fetch_rows(statement)}
