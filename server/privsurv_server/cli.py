"""The `privsurv-server` command."""

import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click

from privsurv_shared.command import PortableGroup

if TYPE_CHECKING:
    from privsurv_server.settings import Settings


@click.group(cls=PortableGroup)
@click.version_option(package_name="privsurv")
def main() -> None:
    """The privsurv service. PRIVSURV_DATABASE_URL and PRIVSURV_ADMIN_TOKEN configure it."""
    if not all(map(find_spec, ("fastapi", "sqlalchemy", "scipy"))):
        raise click.ClickException(
            'The server is not installed. In the project\'s directory, run: pip install ".[server]"'
        )


@main.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", default=8000, type=click.IntRange(0, 65535), show_default=True)
@click.option("--workers", default=1, type=click.IntRange(1), show_default=True)
def serve(host: str, port: int, workers: int) -> None:
    """Migrate the database, then serve the API and the web page."""
    from privsurv_server import running

    with _load_settings() as settings:
        if token := running.prepare_database(settings):
            click.echo(f"Admin token, shown only this once: {token}", err=True)
    running.run_server(host, port, workers)


@main.command("demo")
@click.option(
    "--plot",
    "plot_file",
    default="privsurv-demo.png",
    type=click.Path(dir_okay=False, path_type=Path),
    show_default=True,
    help="Where to save the figure.",
)
@click.option(
    "--serve", "keep_serving", is_flag=True, help="Keep serving, to explore the study in a browser."
)
@click.option("--port", default=0, type=click.IntRange(0, 65535), help="Default: any free port.")
def run_demo(plot_file: Path, keep_serving: bool, port: int) -> None:
    """Simulate twenty hospitals, two trustees and an analyst on a temporary server."""
    from privsurv_server import demo

    try:
        with _unwind_on_sigterm():
            demo.run_demo(plot_file, keep_serving, port)
    except OSError as error:
        raise click.ClickException(f"{error}. Choose another --plot or --port.") from None


@main.command("backup")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
def create_backup(file: Path) -> None:
    """Check the database and copy it, while it is in use, to a new SQLite FILE (- for stdout)."""
    from privsurv_server.storage.backup import create_backup

    if file.exists():
        raise click.ClickException(f"{file} exists. Choose a new name.")
    is_piped = file == Path("-")
    with _unwind_on_sigterm(), _load_settings() as settings, TemporaryDirectory() as directory:
        output_file = Path(directory, "backup.db") if is_piped else file
        counts = create_backup(settings.database, output_file)
        if is_piped:
            with output_file.open("rb") as content:
                shutil.copyfileobj(content, sys.stdout.buffer)
            sys.stdout.flush()
    click.echo(f"Saved {'the backup' if is_piped else file} ({counts}).", err=True)


@main.command("restore")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def restore_backup(file: Path) -> None:
    """Check a backup FILE and copy it into a database with no studies, SQLite or PostgreSQL."""
    from privsurv_server.storage import backup

    with _load_settings() as settings:
        counts = backup.restore_backup(file, settings.database)
    click.echo(
        f"Restored {file} ({counts}).\n"
        "Every study is paused: the backup lacks later revocations, withdrawals and closures."
        " As the admin, repeat those for each study, then run `privsurv study resume`. Then ask"
        " each trustee of a round in progress to rerun `privsurv trustee aggregate` if it had"
        " answered, and each site to rerun its last `privsurv submit`.",
        err=True,
    )


@contextmanager
def _unwind_on_sigterm() -> Iterator[None]:
    """Raise SystemExit on SIGTERM, whose default action would leave temporary directories."""
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


@contextmanager
def _load_settings() -> Iterator[Settings]:
    """Yield the settings, and convert configuration and database errors to messages."""
    from pydantic import ValidationError
    from sqlalchemy.exc import ArgumentError, DBAPIError

    from privsurv_server.settings import Settings
    from privsurv_server.storage.errors import (
        ConflictError,
        DatabaseWriteError,
        UnusableDatabaseError,
    )
    from privsurv_shared.validation_errors import describe_validation_errors

    os.umask(0o077)  # A SQLite file holds patients' times and covariates.
    try:
        yield Settings()
    except ValidationError as error:
        message = f"A PRIVSURV_ setting is not valid. {describe_validation_errors(error.errors())}"
    except ArgumentError, ImportError, ValueError:
        message = "Set PRIVSURV_DATABASE_URL to sqlite:///FILE or postgresql://USER@HOST/NAME."
    except DBAPIError as error:
        cause = str(error.orig).splitlines()[0]
        message = f"Cannot use the database ({cause}). Check PRIVSURV_DATABASE_URL."
    except DatabaseWriteError:
        message = "The disk is full or read-only, so nothing was written. Free some space."
    except OSError as error:
        message = f"Cannot use {error.filename or 'the file'}: {error.strerror}. Check the path."
    except (ConflictError, UnusableDatabaseError) as error:
        message = str(error)
    else:
        return
    raise click.ClickException(message)
