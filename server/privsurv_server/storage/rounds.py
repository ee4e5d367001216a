"""A pooled study's rounds: creating, describing, closing and withdrawing them.

Every change to a round, its uploads or its shares is one transaction under the study's row lock.
"""

from collections.abc import Sequence
from uuid import UUID, uuid4

import sqlalchemy as sa

from privsurv_server.storage import audit
from privsurv_server.storage.audit import Actor
from privsurv_server.storage.database import Database, Row
from privsurv_server.storage.errors import ConflictError, NotFoundError, WithdrawnError
from privsurv_server.storage.studies import StoredStudy, lock_study, renew_study_version
from privsurv_server.storage.tables import get_utc_now, rounds, shares, tokens, uploads
from privsurv_server.storage.tokens import match_unexpired_tokens
from privsurv_shared import limits
from privsurv_shared.rounds import RoundInfo, RoundRequest, UploadReference
from privsurv_shared.wording import format_count, format_names

IN_PROGRESS_STATES = ("open", "closed")
_METADATA_COLUMNS = [column for column in rounds.columns if column is not rounds.c.data]


def create_round(
    database: Database, study: StoredStudy, request: RoundRequest, actor: Actor
) -> None:
    round_id, alpha = request.id or uuid4(), request.alpha or study.definition.alpha
    with database.begin_write() as connection:
        if lock_study(connection, study.id).closed:
            raise ConflictError("The study is closed. Reopen it before creating a round.")
        existing = _fetch_rounds(connection, study.id)
        if any(row.id == round_id or row.name.lower() == request.name.lower() for row in existing):
            raise ConflictError(
                "The study has had a round with that name or id, and a round never changes."
                " Choose another name."
            )
        if len(existing) >= limits.ROUNDS_PER_STUDY:
            raise ConflictError(
                f"A study can have {limits.ROUNDS_PER_STUDY:,} rounds. Create a new study."
            )
        replaces = _resolve_replaced_rounds(existing, request.replaces)
        row = {"study_id": study.id, "id": round_id, "name": request.name, "state": "open"}
        connection.execute(
            rounds.insert(), row | {"alpha": alpha, "cutoff": request.cutoff, "replaces": replaces}
        )
        details = [
            f"round {request.name} at α = {alpha:g}",
            *([f"cutoff {request.cutoff}"] if request.cutoff else []),
            *(f"replaces {name}" for name in replaces),
        ]
        subject = f"{round_id} ({', '.join(details)})"
        audit.record_action(connection, study.id, actor, "create round", subject)


def close_round(
    database: Database, study_id: UUID, name: str, allow_absent: bool, actor: Actor
) -> None:
    with database.begin_write() as connection:
        lock_study(connection, study_id)
        round_row = get_round(connection, study_id, name)
        require_not_withdrawn(round_row)
        if round_row.state != "open":
            return
        sites = list_stored_uploads(connection, round_row).keys()
        earlier = _fetch_rounds(connection, study_id, _match_replaced_rounds(round_row))
        absent_sites = sorted({site for row in earlier for site in row.manifest} - sites)
        if not allow_absent:
            _require_all_sites(len(sites), absent_sites)
        update_round(connection, round_row, state="closed", closed_at=get_utc_now())
        details = [format_count(len(sites), "site")]
        if absent_sites:
            details.append(f"without {format_names(absent_sites)}")
        record_round_action(connection, round_row, actor, "close round", *details)


def withdraw_round(database: Database, study_id: UUID, name: str, actor: Actor) -> None:
    """Erase the round's sum, uploads and shares, in any state. Its name and id stay reserved."""
    with database.begin_write() as connection:
        lock_study(connection, study_id)
        round_row = get_round(connection, study_id, name)
        if round_row.state == "withdrawn":
            return
        erase_round_inputs(connection, round_row)
        active_uploads = uploads.update().where(match_round(uploads, round_row))
        connection.execute(active_uploads.filter_by(state="active").values(state="withdrawn"))
        update_round(connection, round_row, state="withdrawn", data=None, digest=None, records=None)
        renew_study_version(connection, study_id)
        record_round_action(connection, round_row, actor, "withdraw round")


def replace_earlier_rounds(connection: sa.Connection, round_row: Row, actor: Actor) -> None:
    for row in _fetch_rounds(connection, round_row.study_id, _match_replaced_rounds(round_row)):
        update_round(connection, row, state="replaced", data=None, digest=None, records=None)
        record_round_action(connection, row, actor, "replace round", f"by {round_row.name}")


def list_rounds(database: Database, study: StoredStudy, actor: Actor) -> list[RoundInfo]:
    with database.begin_consistent_read() as connection:
        rows = _fetch_rounds(connection, study.id)
        return [describe_round(connection, study, row, actor) for row in rows]


def get_round_info(database: Database, study: StoredStudy, name: str, actor: Actor) -> RoundInfo:
    with database.begin_consistent_read() as connection:
        return describe_round(connection, study, get_round(connection, study.id, name), actor)


def describe_round(
    connection: sa.Connection, study: StoredStudy, round_row: Row, actor: Actor
) -> RoundInfo:
    """Sites and trustees do not see `records`: it is a result, as a query's answer is."""
    manifest = round_row.manifest or {}
    info = RoundInfo(
        id=round_row.id,
        name=round_row.name,
        alpha=round_row.alpha,
        cutoff=round_row.cutoff,
        replaces=list(round_row.replaces),
        replaced_ids=list(round_row.replaces.values()),
        state=round_row.state,
        sites=sorted(manifest),
        pending_trustees=[],
        has_manifest=bool(manifest),
        records=round_row.records if actor.role in ("admin", "analyst") else None,
        failure=round_row.failure,
        created_at=round_row.created_at,
        closed_at=round_row.closed_at,
        completed_at=round_row.completed_at,
    )
    if round_row.state in IN_PROGRESS_STATES:
        stored = list_stored_uploads(connection, round_row)
        info.sites = sorted(manifest or stored)
        info.pending_trustees = list_pending_trustees(connection, study, round_row)
        info.missing_uploads = [
            UploadReference(site=site, digest=digest)
            for site, digest in manifest.items()
            if site not in stored
        ]
    if round_row.state == "open" and actor.role == "admin":
        site_names = sa.select(tokens.c.name).filter_by(study_id=study.id, role="site")
        invited = connection.scalars(site_names.where(match_unexpired_tokens(get_utc_now())))
        info.pending_sites = sorted(set(invited) - set(info.sites))
    return info


def get_round(connection: sa.Connection, study_id: UUID, name: str) -> Row:
    for row in _fetch_rounds(connection, study_id, rounds.c.name == name):
        return row
    raise NotFoundError("The study has no round of that name. List its rounds.")


def require_not_withdrawn(round_row: Row) -> None:
    if round_row.state == "withdrawn":
        raise WithdrawnError(f"Round {round_row.name} was withdrawn. Use another round.")


def list_stored_uploads(connection: sa.Connection, round_row: Row) -> dict[str, str]:
    """Return the digest, by site, of each active upload whose content the server holds."""
    statement = sa.select(uploads.c.site, uploads.c.digest).where(match_stored_uploads(round_row))
    return dict(connection.execute(statement).all())


def list_pending_trustees(
    connection: sa.Connection, study: StoredStudy, round_row: Row
) -> list[str]:
    statement = sa.select(shares.c.trustee).where(
        match_round(shares, round_row), shares.c.data.is_not(None)
    )
    answered = set(connection.scalars(statement))
    return [name for name in study.definition.trustee_names if name not in answered]


def match_round(table: sa.Table, round_row: Row) -> sa.ColumnElement[bool]:
    """Match the rows of `uploads` or `shares` that belong to the round."""
    return sa.and_(table.c.study_id == round_row.study_id, table.c.round_id == round_row.id)


def match_stored_uploads(round_row: Row) -> sa.ColumnElement[bool]:
    is_stored = (uploads.c.state == "active") & uploads.c.sealed_seeds.is_not(None)
    return match_round(uploads, round_row) & is_stored


def update_round(connection: sa.Connection, round_row: Row, **values: object) -> None:
    statement = rounds.update().filter_by(study_id=round_row.study_id, id=round_row.id)
    connection.execute(statement.values(**values))


def erase_uploads(
    connection: sa.Connection, condition: sa.ColumnElement[bool], **values: object
) -> None:
    """Erase the content of the matching uploads, and set the columns in `values`."""
    statement = uploads.update().where(condition)
    connection.execute(statement.values(sealed_seeds=None, masked_counts=None, **values))


def erase_round_inputs(connection: sa.Connection, round_row: Row) -> None:
    """Erase the round's masked counts, sealed seeds and shares. Their digests remain."""
    erase_uploads(connection, match_round(uploads, round_row) & uploads.c.sealed_seeds.is_not(None))
    connection.execute(shares.update().where(match_round(shares, round_row)).values(data=None))


def record_round_action(
    connection: sa.Connection,
    round_row: Row,
    actor: Actor,
    action: str,
    *details: str,
    subject_id: UUID | None = None,
) -> None:
    description = ", ".join([f"round {round_row.name}", *details])
    subject = f"{subject_id or round_row.id} ({description})"
    audit.record_action(connection, round_row.study_id, actor, action, subject)


def _fetch_rounds(
    connection: sa.Connection, study_id: UUID, *conditions: sa.ColumnElement[bool]
) -> Sequence[Row]:
    statement = sa.select(*_METADATA_COLUMNS).where(rounds.c.study_id == study_id, *conditions)
    return connection.execute(statement.order_by(rounds.c.created_at, rounds.c.name)).all()


def _match_replaced_rounds(round_row: Row) -> sa.ColumnElement[bool]:
    return rounds.c.name.in_(list(round_row.replaces)) & (rounds.c.state == "complete")


def _resolve_replaced_rounds(existing: Sequence[Row], names: list[str]) -> dict[str, str]:
    """Return the id of each round in `names`, sorted by name, or raise if one is not eligible."""
    rounds_by_name = {row.name: row for row in existing}
    replacements = {
        name: row.name
        for row in existing
        if row.state in IN_PROGRESS_STATES
        for name in row.replaces
    }
    for name in names:
        if name not in rounds_by_name:
            raise ConflictError("`replaces` names a round that does not exist. List the rounds.")
        if (state := rounds_by_name[name].state) != "complete":
            raise ConflictError(
                f"Only a complete round can be replaced, and the state of {name} is {state}."
                " Remove it from `replaces`."
            )
        if name in replacements:
            raise ConflictError(
                f"Round {replacements[name]} already replaces {name}, and two replacements would"
                f" count its patients twice. Complete or withdraw {replacements[name]} first."
            )
    return {name: str(rounds_by_name[name].id) for name in sorted(names)}


def _require_all_sites(site_count: int, absent_sites: list[str]) -> None:
    if not site_count:
        raise ConflictError(
            "No site has uploaded to this round, so it could not complete. Wait, or withdraw it."
            " To repeat a closure after a restore, confirm with `allow_absent`."
        )
    if absent_sites:
        raise ConflictError(
            "This round replaces earlier ones, and has no upload from"
            f" {format_names(absent_sites)}. Their patients would leave the study when it"
            " completes. Wait for them, or confirm with `allow_absent`."
        )
