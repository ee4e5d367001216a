"""A hospital's commands for its ledger and releases."""

from pathlib import Path

import click

from privsurv._cli.common import json_option, open_study, print_listing, print_message, study_option
from privsurv._cli.consent import confirm_on_terminal


@click.command("ledger")
@click.option(
    "--backup",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Copy the ledger to a new FILE.",
)
@json_option
def show_ledger(backup: Path | None, as_json: bool) -> None:
    """Show the releases and the α spent."""
    from privsurv._accounting.ledger import open_ledger
    from privsurv._results.spending import LedgerSummary

    with open_ledger(None, create=False, on_wait=print_message) as ledger:
        summary = LedgerSummary.from_ledger(ledger)
        if backup and not summary.releases:
            raise click.ClickException(f"{summary} Check PRIVSURV_HOME.")
        if backup:
            ledger.write_backup(backup)
            print_message(f"Saved {backup}. To restore it, copy it to {ledger.path}.")
    click.echo(summary.model_dump_json() if as_json else summary)


@click.group("release")
def manage_releases() -> None:
    """List or withdraw releases."""


@manage_releases.command("list")
@study_option
@json_option
def list_releases(study_name: str, as_json: bool) -> None:
    """A site's own releases or uploads to rounds, or all of them for the admin."""
    study = open_study(study_name)
    if study.info().capabilities.rounds:
        fields = ["site", "id", "round", "state", "created_at"]
        print_listing("releases", study.uploads(), fields, as_json)
        return
    fields = ["site", "id", "records", "alpha", "created_at", "withdrawn_at"]
    print_listing("releases", study.releases(), fields, as_json)


@manage_releases.command()
@click.argument("release_ids", metavar="RELEASE...", nargs=-1, required=True)
@study_option
@click.option("--yes", is_flag=True, help="Do not ask on a terminal.")
def withdraw(release_ids: tuple[str, ...], study_name: str, yes: bool) -> None:
    """Have the server delete a release. The α spent on them stays spent."""
    study = open_study(study_name)
    confirm_on_terminal("A withdrawal cannot be undone. Continue?", yes=yes)
    for release_id in release_ids:
        if study.withdraw(release_id):
            print_message(f"Withdrew {release_id}.")
        else:
            print_message(
                f"The server holds no release {release_id}, and it will not be uploaded again."
                " Check the id for a typing error."
            )


COMMANDS = show_ledger, manage_releases
