"""Completing a round: verifying its uploads and shares, and keeping only their noisy sum."""

import hashlib
from uuid import UUID

import numpy as np
import sqlalchemy as sa

from privsurv_server.storage import rounds, tables
from privsurv_server.storage.audit import Actor
from privsurv_server.storage.database import Database, Row
from privsurv_server.storage.errors import DamagedDataError
from privsurv_server.storage.studies import StoredStudy, renew_study_version
from privsurv_server.storage.tables import get_utc_now, shares, uploads
from privsurv_shared import Ints
from privsurv_shared.mechanisms import GeometricNoise
from privsurv_shared.packed_release import PackedRelease, pack_blocks
from privsurv_shared.rounds import MASKED_DTYPE, compute_share_digest, compute_upload_digest

_FAILURE_MESSAGE = (
    "No table plus noise gives this round's sum, so a site's upload or a trustee's share was"
    " wrong. The sum was discarded. Create a new round."
)


def complete_round_if_ready(
    connection: sa.Connection, study: StoredStudy, round_name: str, actor: Actor
) -> None:
    """Complete or fail a closed round once it holds every upload and share of its manifest."""
    round_row = rounds.get_round(connection, study.id, round_name)
    if (
        round_row.state != "closed"
        or rounds.list_pending_trustees(connection, study, round_row)
        or rounds.list_stored_uploads(connection, round_row) != round_row.manifest
        or (counts := _sum_verified_inputs(connection, study, round_row, actor)) is None
    ):
        return
    rounds.erase_round_inputs(connection, round_row)
    trustee_count = len(study.definition.trustee_names)
    if not GeometricNoise(round_row.alpha).is_plausible(counts, trustee_count):
        rounds.update_round(connection, round_row, state="failed", failure=_FAILURE_MESSAGE)
        rounds.record_round_action(connection, round_row, actor, "fail round")
        return
    data = pack_blocks(counts.dtype, len(counts), [counts])
    rounds.update_round(
        connection,
        round_row,
        state="complete",
        completed_at=get_utc_now(),
        records=max(int(counts.sum()), 0),
        digest=hashlib.sha256(data).hexdigest(),
        data=data,
    )
    rounds.record_round_action(connection, round_row, actor, "complete round")
    rounds.replace_earlier_rounds(connection, round_row, actor)
    renew_study_version(connection, study.id)


def load_round_sums(database: Database, study_id: UUID) -> dict[UUID, PackedRelease]:
    """Read the complete rounds' sums in one statement. Each is named by its round."""
    statement = tables.rounds.select().filter_by(study_id=study_id, state="complete")
    rows = database.fetch_rows(statement.order_by(tables.rounds.c.id))
    for row in rows:
        if not is_sum_intact(row):
            raise DamagedDataError(
                f"The stored sum of round {row.name} fails its checksum, so the study cannot be"
                " analysed. Restore the server from a backup, or withdraw that round."
            )
    return {
        row.id: PackedRelease(
            row.name, row.alpha, row.records, row.data, row.completed_at, row.cutoff
        )
        for row in rows
    }


def is_sum_intact(round_row: Row) -> bool:
    digest = hashlib.sha256(round_row.data or b"").hexdigest()
    return bool(round_row.state != "complete" or digest == round_row.digest)


def is_upload_intact(upload: Row) -> bool:
    """An upload whose content was erased counts as intact."""
    if upload.sealed_seeds is None:
        return True
    digest = compute_upload_digest(upload.masked_counts or b"", [upload.sealed_seeds])
    return bool(digest == upload.digest)


def is_share_intact(share: Row, manifest: dict[str, str]) -> bool:
    """A share whose values were erased counts as intact."""
    if share.data is None:
        return True
    return bool(compute_share_digest(share.round_id, manifest.values(), share.data) == share.digest)


def _sum_verified_inputs(
    connection: sa.Connection, study: StoredStudy, round_row: Row, actor: Actor
) -> Ints | None:
    """Return the sum modulo 2⁶⁴, as signed integers, reading a few rows at a time.

    If a row fails its checksum, erase its content so that its sender resends it, and return None.
    """
    total = np.zeros(study.definition.table_length, MASKED_DTYPE)
    damaged_sites, damaged_trustees = [], []
    is_stored, in_round = (
        rounds.match_stored_uploads(round_row),
        rounds.match_round(shares, round_row),
    )
    for upload in connection.execute(
        uploads.select().where(is_stored).execution_options(yield_per=16)
    ):
        if is_upload_intact(upload):
            total += np.frombuffer(upload.masked_counts, MASKED_DTYPE)
        else:
            damaged_sites.append(upload.site)
    for share in connection.execute(shares.select().where(in_round)):
        if is_share_intact(share, round_row.manifest):
            total += np.frombuffer(share.data, MASKED_DTYPE)
        else:
            damaged_trustees.append(share.trustee)
    if not damaged_sites and not damaged_trustees:
        return total.view("<i8")
    rounds.erase_uploads(connection, is_stored & uploads.c.site.in_(damaged_sites))
    damaged_shares = shares.update().where(in_round, shares.c.trustee.in_(damaged_trustees))
    connection.execute(damaged_shares.values(data=None))
    senders = [f"site {s}" for s in damaged_sites] + [f"trustee {t}" for t in damaged_trustees]
    rounds.record_round_action(connection, round_row, actor, "discard damaged data", *senders)
    return None
