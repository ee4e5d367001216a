"""The trustees' side of a round: their seeds, its manifest and their aggregate shares."""

import sqlalchemy as sa

from privsurv_server.storage import rounds
from privsurv_server.storage.audit import Actor
from privsurv_server.storage.database import Database, Row
from privsurv_server.storage.errors import ConflictError
from privsurv_server.storage.round_sums import complete_round_if_ready
from privsurv_server.storage.studies import StoredStudy, lock_study
from privsurv_server.storage.tables import shares, uploads
from privsurv_shared.rounds import SEALED_SEED_BYTES, AggregateShare, Manifest, SealedSeed, SeedList
from privsurv_shared.wording import format_count, format_names


def list_seeds(database: Database, study: StoredStudy, round_name: str, actor: Actor) -> SeedList:
    start = study.definition.trustee_names.index(actor.name) * SEALED_SEED_BYTES
    with database.begin_consistent_read() as connection:
        round_row = rounds.get_round(connection, study.id, round_name)
        statement = sa.select(*uploads.c["site", "digest", "sealed_seeds"])
        rows = connection.execute(statement.where(rounds.match_stored_uploads(round_row)))
        seeds = [
            SealedSeed(
                site=site, digest=digest, sealed_seed=data[start : start + SEALED_SEED_BYTES]
            )
            for site, digest, data in sorted(rows)
        ]
        return SeedList(
            round=rounds.describe_round(connection, study, round_row, actor), seeds=seeds
        )


def store_manifest(
    database: Database, study: StoredStudy, round_name: str, manifest: Manifest, actor: Actor
) -> None:
    """Fix the round's list of uploads, provided that `manifest` still equals it."""
    digests = _get_digests_by_site(manifest)
    with database.begin_write() as connection:
        round_row = _lock_closed_round(connection, study, round_name, manifest)
        if digests != (round_row.manifest or rounds.list_stored_uploads(connection, round_row)):
            raise ConflictError(
                "The round's uploads differ from this manifest, so nothing was stored."
                " Fetch the seeds again before drawing any noise."
            )
        if not round_row.manifest:
            _apply_manifest(connection, round_row, digests, actor)


def store_share(
    database: Database, study: StoredStudy, round_name: str, share: AggregateShare, actor: Actor
) -> None:
    """Store the trustee's only share, and complete the round in the same transaction if it can.

    The first share's manifest overrides the server's list of uploads, which a restore may have
    rolled back: a trustee never computes another share.
    """
    digests = _get_digests_by_site(share)
    with database.begin_write() as connection:
        round_row = _lock_closed_round(connection, study, round_name, share)
        in_round = rounds.match_round(shares, round_row)
        statement = sa.select(shares.c.trustee, shares.c.digest).where(in_round)
        share_digests = dict(connection.execute(statement).all())
        if share_digests.get(actor.name, share.digest) != share.digest:
            raise ConflictError(
                f"This trustee has already given another share for round {round_name}, and a share"
                " never changes. Resend the original."
            )
        if digests != round_row.manifest:
            if share_digests:
                raise ConflictError(
                    "This share covers other uploads than a share that the server already holds,"
                    f" so it cannot count. Ask the admin to withdraw round {round_name}."
                )
            _apply_manifest(connection, round_row, digests, actor)
        if round_row.state != "closed":
            return
        if actor.name in share_digests:  # The stored values may have been damaged.
            own_share = shares.update().where(in_round).filter_by(trustee=actor.name)
            connection.execute(own_share.values(data=share.values))
        else:
            row = {"study_id": study.id, "round_id": round_row.id, "trustee": actor.name}
            connection.execute(
                shares.insert(), row | {"digest": share.digest, "data": share.values}
            )
            rounds.record_round_action(connection, round_row, actor, "submit share")
        complete_round_if_ready(connection, study, round_name, actor)


def _lock_closed_round(
    connection: sa.Connection, study: StoredStudy, round_name: str, manifest: Manifest
) -> Row:
    lock_study(connection, study.id)
    round_row = rounds.get_round(connection, study.id, round_name)
    rounds.require_not_withdrawn(round_row)
    if round_row.id != manifest.round_id:
        raise ConflictError(f"`round_id` is not the id of round {round_name}. List the rounds.")
    if round_row.state == "open":
        raise ConflictError(
            f"Round {round_name} is open. Its admin must close it first, and again after a restore."
        )
    return round_row


def _apply_manifest(
    connection: sa.Connection, round_row: Row, digests: dict[str, str], actor: Actor
) -> None:
    """Make the uploads that `digests` names, and no others, the round's active ones."""
    statement = sa.select(*uploads.c["id", "site", "digest", "state"])
    changed_sites = set()
    for upload in connection.execute(statement.where(rounds.match_round(uploads, round_row))).all():
        state = "active" if digests.get(upload.site) == upload.digest else "replaced"
        if upload.state == "withdrawn" and state == "active":
            raise ConflictError(
                f"This share covers an upload of {upload.site} that was withdrawn, so it cannot"
                f" count. Ask the admin to withdraw round {round_row.name}."
            )
        if upload.state not in (state, "withdrawn"):
            change = uploads.update().filter_by(study_id=round_row.study_id, id=upload.id)
            connection.execute(change.values(state=state))
            changed_sites.add(upload.site)
    rounds.update_round(connection, round_row, manifest=digests)
    details = [format_count(len(digests), "site")]
    if excluded_sites := sorted(changed_sites - digests.keys()):
        details.append(f"without {format_names(excluded_sites)}")
    rounds.record_round_action(connection, round_row, actor, "fix manifest", *details)


def _get_digests_by_site(manifest: Manifest) -> dict[str, str]:
    return {upload.site: upload.digest for upload in manifest.uploads}
