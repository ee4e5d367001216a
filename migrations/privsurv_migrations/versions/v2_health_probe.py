"""A table for the health check to write to.

This revision also stops a 0.1 server from opening a database with tables, causes, late entry or
compressed releases, which it would misread.
"""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.create_table("health_probe", sa.Column("data", sa.LargeBinary, nullable=False))
