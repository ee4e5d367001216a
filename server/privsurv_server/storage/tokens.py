"""Bearer tokens. They are 256 random bits, so an unsalted hash suffices for storage."""

import hashlib
import re
import secrets
from datetime import datetime, timedelta
from uuid import UUID, uuid4

import sqlalchemy as sa

from privsurv_server.storage import audit, studies
from privsurv_server.storage.audit import Actor
from privsurv_server.storage.database import Database
from privsurv_server.storage.errors import ConflictError, NotFoundError
from privsurv_server.storage.studies import StoredStudy
from privsurv_server.storage.tables import get_utc_now, tokens
from privsurv_server.storage.tables import studies as study_table
from privsurv_shared.access import IssuedToken, TokenInfo, TokenRequest
from privsurv_shared.study import normalize_name

ADMIN = Actor("admin", "admin")


def match_unexpired_tokens(now: datetime | sa.BindParameter[datetime]) -> sa.ColumnElement[bool]:
    """Match the tokens that are neither revoked nor expired at `now`."""
    is_unexpired = tokens.c.expires_at.is_(None) | (tokens.c.expires_at > now)
    return tokens.c.revoked_at.is_(None) & is_unexpired


_SELECT_VALID_TOKEN = (
    sa.select(tokens.c.role, tokens.c.name, *studies.STUDY_COLUMNS)
    .select_from(tokens.outerjoin(study_table))
    .where(
        tokens.c.digest == sa.bindparam("digest"),
        match_unexpired_tokens(sa.bindparam("now")),
    )
)


def hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def find_token_holder(database: Database, token: str) -> tuple[Actor, StoredStudy | None] | None:
    """Return the actor and study of `token`, or None if it is unknown, expired or revoked."""
    for row in database.fetch_rows(
        _SELECT_VALID_TOKEN, digest=hash_token(token), now=get_utc_now()
    ):
        return Actor(row.role, row.name), StoredStudy.from_row(row) if row.id else None
    return None


def create_first_admin_token(database: Database) -> str | None:
    """Create and return an admin token, unless the database already has one."""
    with database.begin_setup() as connection:
        if connection.scalar(sa.select(tokens.c.id).where(tokens.c.role == "admin")):
            return None
        return _insert_token(connection, ADMIN, None, None).token


def issue_token(
    database: Database, study_id: UUID, request: TokenRequest, actor: Actor
) -> IssuedToken:
    with database.begin_write() as connection:
        if request.role == "site":
            _reject_similar_site_name(connection, study_id, request.name)
        owner = Actor(request.role, request.name)
        issued = _insert_token(connection, owner, study_id, request.expires_in_days)
        subject = f"{issued.id} ({owner.role} {owner.name})"
        audit.record_action(connection, study_id, actor, "issue token", subject)
    return issued


def list_tokens(database: Database, study_id: UUID) -> list[TokenInfo]:
    statement = tokens.select().where(tokens.c.study_id == study_id).order_by(tokens.c.created_at)
    return [TokenInfo(**row._mapping) for row in database.fetch_rows(statement)]


def revoke_token(database: Database, study_id: UUID, token_id: UUID, actor: Actor) -> None:
    condition = (tokens.c.study_id == study_id) & (tokens.c.id == token_id)
    with database.begin_write() as connection:
        token = connection.execute(tokens.select().where(condition)).one_or_none()
        if token is None:
            raise NotFoundError("The study has no such token. List its tokens to find the id.")
        statement = tokens.update().where(condition, tokens.c.revoked_at.is_(None))
        if connection.execute(statement.values(revoked_at=get_utc_now())).rowcount:
            subject = f"{token_id} ({token.role} {token.name})"
            audit.record_action(connection, study_id, actor, "revoke token", subject)


def _reject_similar_site_name(connection: sa.Connection, study_id: UUID, name: str) -> None:
    """A site is identified by name, so a second spelling could count its patients twice."""

    def strip_separators(text: str) -> str:
        return re.sub(r"[ _.'’-]", "", normalize_name(text))

    studies.lock_study(connection, study_id)
    is_site_token = (tokens.c.study_id == study_id) & (tokens.c.role == "site")
    sites = set(connection.scalars(sa.select(tokens.c.name).where(is_site_token)))
    if name not in sites and (
        similar := [site for site in sites if strip_separators(site) == strip_separators(name)]
    ):
        raise ConflictError(
            f"The study already has a site named {similar[0]}. For the same hospital, use exactly"
            " that name. For another, choose one that differs in more than case and spacing."
        )


def _insert_token(
    connection: sa.Connection, owner: Actor, study_id: UUID | None, expires_in_days: float | None
) -> IssuedToken:
    issued = IssuedToken(
        id=uuid4(),
        role=owner.role,
        name=owner.name,
        created_at=get_utc_now(),
        expires_at=None
        if expires_in_days is None
        else get_utc_now() + timedelta(days=expires_in_days),
        revoked_at=None,
        token=f"psv_{secrets.token_urlsafe(32)}",
    )
    row = issued.model_dump(exclude={"token"})
    connection.execute(
        tokens.insert(), row | {"study_id": study_id, "digest": hash_token(issued.token)}
    )
    return issued
