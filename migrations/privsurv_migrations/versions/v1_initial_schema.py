"""Studies, tokens, releases and the audit log."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    timestamp = sa.DateTime(timezone=True)
    op.create_table(
        "studies",
        sa.Column("id", sa.Uuid, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("definition", sa.Text, nullable=False),
        sa.Column("version", sa.Uuid, nullable=False),
        sa.Column("closed", sa.Boolean, nullable=False),
        sa.Column("created_at", timestamp, nullable=False),
        sa.UniqueConstraint("name", name="one_study_per_name"),
    )
    op.create_table(
        "tokens",
        sa.Column("id", sa.Uuid, primary_key=True),
        sa.Column("study_id", sa.Uuid, sa.ForeignKey("studies.id")),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("created_at", timestamp, nullable=False),
        sa.Column("expires_at", timestamp),
        sa.Column("revoked_at", timestamp),
        sa.UniqueConstraint("digest", name="one_token_per_digest"),
    )
    op.create_table(
        "releases",
        sa.Column("study_id", sa.Uuid, sa.ForeignKey("studies.id"), nullable=False),
        sa.Column("id", sa.Uuid, nullable=False),
        sa.Column("site", sa.Text, nullable=False),
        sa.Column("alpha", sa.Double, nullable=False),
        sa.Column("records", sa.Integer, nullable=False),
        sa.Column("created_at", timestamp, nullable=False),
        sa.Column("withdrawn_at", timestamp),
        sa.Column("digest", sa.Text),
        sa.Column("data", sa.LargeBinary),
        sa.PrimaryKeyConstraint("study_id", "id", name="each_release_once"),
    )
    op.create_table(
        "audit",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("study_id", sa.Uuid, sa.ForeignKey("studies.id"), nullable=False),
        sa.Column("at", timestamp, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":
        # Compressing a large release takes several times as long as storing it.
        op.execute("ALTER TABLE releases ALTER COLUMN data SET STORAGE EXTERNAL")
