"""Stored studies: their definitions, states and counts."""

from dataclasses import dataclass
from functools import lru_cache
from uuid import UUID, uuid4

import sqlalchemy as sa
from pydantic import TypeAdapter
from sqlalchemy.exc import IntegrityError

from privsurv_server.storage import audit, tables
from privsurv_server.storage.audit import Actor
from privsurv_server.storage.database import Database, Row
from privsurv_server.storage.errors import ConflictError, NotFoundError
from privsurv_server.storage.tables import releases, rounds, studies
from privsurv_shared.study import StoredDefinition, StudyDefinition, StudyInfo

NAME_TAKEN_MESSAGE = (
    "A study of that name exists, and a definition never changes. Choose another name."
)

_parse_definition = lru_cache(256)(TypeAdapter(StoredDefinition).validate_json)
STUDY_COLUMNS = studies.c.id, studies.c.version, studies.c.definition, studies.c.paused
_SELECT_BY_NAME = sa.select(*STUDY_COLUMNS).where(studies.c.name == sa.bindparam("name"))


@dataclass(frozen=True)
class StoredStudy:
    id: UUID
    version: UUID
    definition: StudyDefinition
    paused: bool

    @classmethod
    def from_row(cls, row: Row) -> StoredStudy:
        return cls(row.id, row.version, _parse_definition(row.definition), row.paused)


def create_study(database: Database, definition: StudyDefinition, actor: Actor) -> UUID:
    study_id = uuid4()
    row = {"id": study_id, "name": definition.name, "version": uuid4(), "closed": False}
    try:
        with database.begin_write() as connection:
            connection.execute(studies.insert(), row | {"definition": definition.model_dump_json()})
            audit.record_action(connection, study_id, actor, "create study")
    except IntegrityError:
        raise ConflictError(NAME_TAKEN_MESSAGE) from None
    return study_id


def delete_study(database: Database, study_id: UUID) -> None:
    """Remove a study that never had a release or an upload, with its tokens, rounds and log."""
    with database.begin_write() as connection:
        lock_study(connection, study_id)
        for table, noun in (releases, "a release"), (tables.uploads, "an upload"):
            if connection.scalar(sa.select(table.c.id).filter_by(study_id=study_id).limit(1)):
                raise ConflictError(
                    f"The study has had {noun}, so it cannot be deleted. Close it instead."
                )
        for table in tables.shares, rounds, tables.tokens, tables.tombstones, tables.audit:
            connection.execute(table.delete().where(table.c.study_id == study_id))
        connection.execute(studies.delete().where(studies.c.id == study_id))


def lock_study(connection: sa.Connection, study_id: UUID) -> Row:
    """Lock the study's row until the transaction ends, and return its `closed` column."""
    statement = sa.select(studies.c.closed).where(studies.c.id == study_id).with_for_update()
    if (row := connection.execute(statement).one_or_none()) is None:
        raise NotFoundError("The study has just been deleted. Ask its admin.")
    return row


def renew_study_version(connection: sa.Connection, study_id: UUID) -> None:
    connection.execute(studies.update().where(studies.c.id == study_id).values(version=uuid4()))


def find_study(database: Database, name: str) -> StoredStudy | None:
    return next(map(StoredStudy.from_row, database.fetch_rows(_SELECT_BY_NAME, name=name)), None)


def match_visible_releases(actor: Actor) -> sa.ColumnElement[bool]:
    """A site may see, count and withdraw only its own releases."""
    return releases.c.site == actor.name if actor.role == "site" else sa.true()


def describe_studies(
    database: Database, actor: Actor, study_id: UUID | None = None
) -> list[StudyInfo]:
    """Describe the study `study_id`, or every study, with the counts that `actor` may see."""
    is_active = (releases.c.study_id == studies.c.id) & releases.c.withdrawn_at.is_(None)
    complete_rounds = sa.select().where(
        rounds.c.study_id == studies.c.id, rounds.c.state == "complete"
    )
    round_count = complete_rounds.add_columns(sa.func.count(rounds.c.id)).scalar_subquery()
    record_count: sa.ColumnElement[int] = sa.func.coalesce(sa.func.sum(releases.c.records), 0)
    if actor.role in ("admin", "analyst"):  # A round's size is a result, not one site's count.
        round_records = complete_rounds.add_columns(sa.func.sum(rounds.c.records))
        record_count += sa.func.coalesce(round_records.scalar_subquery(), 0)
    release_count = sa.func.count(releases.c.id) + round_count
    statement = (
        sa.select(studies, record_count.label("records"), release_count.label("releases"))
        .outerjoin(releases, is_active & match_visible_releases(actor))
        .group_by(studies.c.id)
        .order_by(studies.c.name)
    )
    rows = database.fetch_rows(statement.where(studies.c.id == study_id) if study_id else statement)
    return [
        StudyInfo(
            **_parse_definition(row.definition).model_dump(),
            id=row.id,
            records=row.records,
            releases=row.releases,
            revision=row.version,
            closed=row.closed,
            paused=row.paused,
            capabilities=_parse_definition(row.definition).get_capabilities(),
            created_at=row.created_at,
        )
        for row in rows
    ]


def set_closed(database: Database, study_id: UUID, closed: bool, actor: Actor) -> None:
    with database.begin_write() as connection:
        statement = studies.update().where(studies.c.id == study_id, studies.c.closed != closed)
        if connection.execute(statement.values(closed=closed)).rowcount:
            audit.record_action(
                connection, study_id, actor, "close study" if closed else "reopen study"
            )


def resume_study(database: Database, study_id: UUID, actor: Actor) -> None:
    with database.begin_write() as connection:
        statement = studies.update().where(studies.c.id == study_id, studies.c.paused)
        if connection.execute(statement.values(paused=False)).rowcount:
            audit.record_action(connection, study_id, actor, "resume study")
