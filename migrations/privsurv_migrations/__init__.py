"""Alembic revisions for the privsurv server."""
