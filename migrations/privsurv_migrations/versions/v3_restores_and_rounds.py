"""A paused flag and tombstones for restored studies, and the tables of pooled studies."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column(
        "studies", sa.Column("paused", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.create_table(
        "tombstones",
        sa.Column("study_id", sa.Uuid, sa.ForeignKey("studies.id"), nullable=False),
        sa.Column("id", sa.Uuid, nullable=False),
        sa.PrimaryKeyConstraint("study_id", "id", name="each_tombstone_once"),
    )
    op.create_table(
        "rounds",
        sa.Column("study_id", sa.Uuid, sa.ForeignKey("studies.id"), nullable=False),
        sa.Column("id", sa.Uuid, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("alpha", sa.Double, nullable=False),
        sa.Column("cutoff", sa.Date),
        sa.Column("replaces", sa.JSON, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("failure", sa.Text),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("closed_at", sa.DateTime(timezone=True)),
        sa.Column("completed_at", sa.DateTime(timezone=True)),
        sa.Column("manifest", sa.JSON(none_as_null=True)),
        sa.Column("records", sa.Integer),
        sa.Column("digest", sa.Text),
        sa.Column("data", sa.LargeBinary),
        sa.PrimaryKeyConstraint("study_id", "id", name="each_round_once"),
        sa.UniqueConstraint("study_id", "name", name="one_round_per_name"),
    )
    op.create_table(
        "uploads",
        sa.Column("study_id", sa.Uuid, nullable=False),
        sa.Column("id", sa.Uuid, nullable=False),
        sa.Column("round_id", sa.Uuid, nullable=False),
        sa.Column("site", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("sealed_seeds", sa.LargeBinary),
        sa.Column("masked_counts", sa.LargeBinary),
        sa.PrimaryKeyConstraint("study_id", "id", name="each_upload_once"),
        sa.UniqueConstraint("study_id", "digest", name="one_upload_per_digest"),
        sa.ForeignKeyConstraint(["study_id", "round_id"], ["rounds.study_id", "rounds.id"]),
        sa.Index("uploads_by_round", "study_id", "round_id", "state"),
        sa.Index("uploads_by_site", "study_id", "site"),
    )
    op.create_table(
        "shares",
        sa.Column("study_id", sa.Uuid, nullable=False),
        sa.Column("round_id", sa.Uuid, nullable=False),
        sa.Column("trustee", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("data", sa.LargeBinary),
        sa.PrimaryKeyConstraint("study_id", "round_id", "trustee", name="one_share_per_trustee"),
        sa.ForeignKeyConstraint(["study_id", "round_id"], ["rounds.study_id", "rounds.id"]),
    )
