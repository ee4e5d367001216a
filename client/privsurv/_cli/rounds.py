"""The commands for a pooled study's rounds."""

from typing import Any

import click

from privsurv._cli.common import json_option, open_study, print_listing, print_message, study_option
from privsurv._cli.consent import confirm_on_terminal

_round_argument = click.argument("round_name", metavar="ROUND")


@click.group("round")
def manage_rounds() -> None:
    """Create, close, list and withdraw a pooled study's rounds."""


@manage_rounds.command("create")
@_round_argument
@study_option
@click.option("--alpha", type=float, help="Default: the study's.")
@click.option("--cutoff", metavar="YYYY-MM-DD", help="The date on which follow-up ends.")
@click.option("--replaces", multiple=True, metavar="ROUND", help="A complete round to replace.")
@click.option("--id", metavar="UUID", help="To recreate a round that a restore lost: its id.")
@json_option
def create_round(round_name: str, study_name: str, as_json: bool, **options: Any) -> None:
    """Open a round to uploads. Its definition is immutable."""
    round_ = open_study(study_name).create_round(round_name, **options)
    print_message(f"Opened the round {round_.name}, at α = {round_.alpha:g}.")
    if as_json:
        click.echo(round_.model_dump_json())


@manage_rounds.command("close")
@_round_argument
@study_option
@click.option(
    "--allow-absent",
    "--yes",
    is_flag=True,
    help="Close a replacement without some of the earlier sites, whose patients then leave.",
)
@json_option
def close_round(round_name: str, study_name: str, allow_absent: bool, as_json: bool) -> None:
    """End the uploads. Sites that have not submitted are absent from the round."""
    from privsurv_shared.wording import format_count

    round_ = open_study(study_name).close_round(round_name, allow_absent=allow_absent)
    arguments = f"--study {study_name} --round {round_.name}"
    print_message(
        f"Closed the round {round_.name}, with {format_count(len(round_.sites), 'site')}. First"
        f" every trustee runs `privsurv trustee check {arguments}`, and then `privsurv trustee"
        f" aggregate {arguments}`."
        if round_.state == "closed"
        else f"The round {round_.name} was closed earlier, and its state is {round_.state}."
    )
    if as_json:
        click.echo(round_.model_dump_json())


@manage_rounds.command("list")
@study_option
@json_option
def list_rounds(study_name: str, as_json: bool) -> None:
    """Show each round's state, and the trustees whose share it needs."""
    from privsurv_shared.wording import format_names

    rounds, notes = open_study(study_name).rounds(), []
    if not as_json:
        for round_ in rounds:
            if round_.failure:
                notes.append(f"The round {round_.name} failed. {round_.failure}")
            if sites := [upload.site for upload in round_.missing_uploads]:
                notes.append(
                    f"The round {round_.name} lacks the uploads of {format_names(sites)}, who must"
                    " rerun `privsurv submit`."
                )
        rounds = [
            round_.model_copy(
                update={
                    "sites": len(round_.sites),
                    "replaces": ", ".join(round_.replaces) or None,
                    "pending_trustees": ", ".join(round_.pending_trustees) or None,
                }
            )
            for round_ in rounds
        ]
    fields = ["name", "state", "alpha", "cutoff", "replaces", "sites", "pending_trustees"]
    print_listing("rounds", rounds, fields, as_json)
    for note in notes:
        print_message(note)


@manage_rounds.command("withdraw")
@_round_argument
@study_option
@click.option("--yes", is_flag=True, help="Do not ask on a terminal.")
def withdraw_round(round_name: str, study_name: str, yes: bool) -> None:
    """Have the server erase a whole round. The α spent on it stays spent."""
    confirm_on_terminal("A withdrawal cannot be undone. Continue?", yes=yes)
    open_study(study_name).withdraw_round(round_name)
    print_message(f"Withdrew the round {round_name}.")
