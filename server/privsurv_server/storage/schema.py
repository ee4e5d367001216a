"""Reading and upgrading a database's schema revision."""

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from privsurv_server.storage.database import Database
from privsurv_server.storage.errors import UnusableDatabaseError


def get_revision(database: Database) -> str | None:
    """Return None for an uninitialized database, and raise for a newer revision."""
    with database.begin_consistent_read() as connection:
        revision = MigrationContext.configure(connection).get_current_revision()
    known_revisions = [
        step.revision for step in ScriptDirectory.from_config(_create_config()).walk_revisions()
    ]
    if revision and revision not in known_revisions:
        raise UnusableDatabaseError(
            f"{database} was made by a newer privsurv. Upgrade this server."
        )
    return revision


def migrate_database(database: Database, target_revision: str = "head") -> None:
    database.check_encoding()
    get_revision(database)  # Raises for a newer revision.
    config = _create_config()
    with database.begin_setup() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, target_revision)


def _create_config() -> Config:
    config = Config()
    config.set_main_option("script_location", "privsurv_migrations:")
    return config
