"""The database tables at the latest revision."""

from datetime import UTC, datetime
from typing import override

import sqlalchemy as sa


class UtcDateTime(sa.TypeDecorator[datetime]):
    """A UTC timestamp. SQLite drops the time zone, and PostgreSQL returns the session's."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    @override
    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


def get_utc_now() -> datetime:
    return datetime.now(UTC)


metadata = sa.MetaData()

studies = sa.Table(
    "studies",
    metadata,
    sa.Column("id", sa.Uuid, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("definition", sa.Text, nullable=False),
    # Replaced whenever the records change. A counter could repeat a value after a restore.
    sa.Column("version", sa.Uuid, nullable=False),
    sa.Column("closed", sa.Boolean, nullable=False),
    sa.Column("created_at", UtcDateTime, nullable=False, default=get_utc_now),
    sa.Column("paused", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.UniqueConstraint("name", name="one_study_per_name"),
)

tokens = sa.Table(
    "tokens",
    metadata,
    sa.Column("id", sa.Uuid, primary_key=True),
    sa.Column("study_id", sa.Uuid, sa.ForeignKey("studies.id")),  # Null for the admin.
    sa.Column("role", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("digest", sa.Text, nullable=False),
    sa.Column("created_at", UtcDateTime, nullable=False, default=get_utc_now),
    sa.Column("expires_at", UtcDateTime),
    sa.Column("revoked_at", UtcDateTime),
    sa.UniqueConstraint("digest", name="one_token_per_digest"),
)

releases = sa.Table(
    "releases",
    metadata,
    sa.Column("study_id", sa.Uuid, sa.ForeignKey("studies.id"), nullable=False),
    sa.Column("id", sa.Uuid, nullable=False),
    sa.Column("site", sa.Text, nullable=False),
    sa.Column("alpha", sa.Double, nullable=False),
    sa.Column("records", sa.Integer, nullable=False),
    sa.Column("created_at", UtcDateTime, nullable=False, default=get_utc_now),
    sa.Column("withdrawn_at", UtcDateTime),
    sa.Column("digest", sa.Text),  # Withdrawal sets this and `data` to NULL.
    sa.Column("data", sa.LargeBinary),
    sa.PrimaryKeyConstraint("study_id", "id", name="each_release_once"),
)

rounds = sa.Table(
    "rounds",
    metadata,
    sa.Column("study_id", sa.Uuid, sa.ForeignKey("studies.id"), nullable=False),
    sa.Column("id", sa.Uuid, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("alpha", sa.Double, nullable=False),
    sa.Column("cutoff", sa.Date),
    sa.Column("replaces", sa.JSON, nullable=False),  # Ids by name.
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("failure", sa.Text),
    sa.Column("created_at", UtcDateTime, nullable=False, default=get_utc_now),
    sa.Column("closed_at", UtcDateTime),
    sa.Column("completed_at", UtcDateTime),
    sa.Column("manifest", sa.JSON(none_as_null=True)),  # Uploads' digests by site.
    sa.Column("records", sa.Integer),  # This, `digest` and `data` are set only while complete.
    sa.Column("digest", sa.Text),
    sa.Column("data", sa.LargeBinary),
    sa.PrimaryKeyConstraint("study_id", "id", name="each_round_once"),
    sa.UniqueConstraint("study_id", "name", name="one_round_per_name"),
)

uploads = sa.Table(
    "uploads",
    metadata,
    sa.Column("study_id", sa.Uuid, nullable=False),
    sa.Column("id", sa.Uuid, nullable=False),
    sa.Column("round_id", sa.Uuid, nullable=False),
    sa.Column("site", sa.Text, nullable=False),
    sa.Column("digest", sa.Text, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("created_at", UtcDateTime, nullable=False, default=get_utc_now),
    sa.Column("sealed_seeds", sa.LargeBinary),  # Erasure sets this and `masked_counts` to NULL.
    sa.Column("masked_counts", sa.LargeBinary),
    sa.PrimaryKeyConstraint("study_id", "id", name="each_upload_once"),
    sa.UniqueConstraint("study_id", "digest", name="one_upload_per_digest"),
    sa.ForeignKeyConstraint(["study_id", "round_id"], ["rounds.study_id", "rounds.id"]),
    sa.Index("uploads_by_round", "study_id", "round_id", "state"),
    sa.Index("uploads_by_site", "study_id", "site"),
)

shares = sa.Table(
    "shares",
    metadata,
    sa.Column("study_id", sa.Uuid, nullable=False),
    sa.Column("round_id", sa.Uuid, nullable=False),
    sa.Column("trustee", sa.Text, nullable=False),
    sa.Column("digest", sa.Text, nullable=False),
    sa.Column("data", sa.LargeBinary),  # NULL once erased.
    sa.PrimaryKeyConstraint("study_id", "round_id", "trustee", name="one_share_per_trustee"),
    sa.ForeignKeyConstraint(["study_id", "round_id"], ["rounds.study_id", "rounds.id"]),
)

# Ids that the admin withdrew although `releases` or `uploads` has no such row.
tombstones = sa.Table(
    "tombstones",
    metadata,
    sa.Column("study_id", sa.Uuid, sa.ForeignKey("studies.id"), nullable=False),
    sa.Column("id", sa.Uuid, nullable=False),
    sa.PrimaryKeyConstraint("study_id", "id", name="each_tombstone_once"),
)

audit = sa.Table(
    "audit",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("study_id", sa.Uuid, sa.ForeignKey("studies.id"), nullable=False),
    sa.Column("at", UtcDateTime, nullable=False, default=get_utc_now),
    sa.Column("role", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("subject", sa.Text, nullable=False),
)

# The health check inserts and deletes a row in one transaction, so this is always empty.
health_probe = sa.Table("health_probe", metadata, sa.Column("data", sa.LargeBinary, nullable=False))
