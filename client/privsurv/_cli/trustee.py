"""A trustee's commands for its key and its shares."""

import json
from dataclasses import asdict
from pathlib import Path

import click

import privsurv
from privsurv._cli.common import json_option, open_study, print_message, study_option
from privsurv._cli.consent import ask_for_consent

_file_argument = click.argument("file", type=click.Path(dir_okay=False, path_type=Path))


@click.group("trustee")
def manage_trustee() -> None:
    """Hold a key for pooled studies, and add their noise."""


@manage_trustee.command("init")
@click.option("--name", required=True, help="The trustee's name in its studies.")
@json_option
def init_trustee(name: str, as_json: bool) -> None:
    """Create a key pair in PRIVSURV_HOME, or show the existing one."""
    identity = privsurv.init_trustee(name)
    print_message(
        "Give the output of --json to the study's admin, and the fingerprint directly to each"
        " hospital. A lost key cannot be replaced: run `privsurv trustee backup FILE`."
    )
    summary = f"Trustee {name}, fingerprint {identity['fingerprint']}"
    click.echo(json.dumps(identity) if as_json else summary)


@manage_trustee.command("check")
@study_option
@click.option("--round", "round_name", metavar="NAME", help="Default: the closed or open round.")
@json_option
def check_round(study_name: str, round_name: str | None, as_json: bool) -> None:
    """Test that every upload's seed decrypts, without giving a share."""
    check = open_study(study_name).check_round(round_name)
    if as_json:
        click.echo(json.dumps(asdict(check)))
    if check.invalid_sites:
        raise click.ClickException(str(check))
    print_message(str(check))


@manage_trustee.command("aggregate")
@study_option
@click.option("--round", "round_name", metavar="NAME", help="Default: the only closed round.")
@click.option(
    "--never-answered",
    is_flag=True,
    help="After a restore of the key, confirm that no copy of it gave a share for this round.",
)
@click.option("--yes", is_flag=True, help="Agree without being asked. Safety stops still apply.")
@json_option
def aggregate_round(
    study_name: str, round_name: str | None, never_answered: bool, yes: bool, as_json: bool
) -> None:
    """Give this trustee's one share for a closed round. Running it again resends that share."""

    def confirm(receipt: privsurv.ShareReceipt) -> bool:
        return ask_for_consent(receipt.report(), "Give the share?", yes=yes)

    receipt = open_study(study_name).aggregate_round(
        round_name, never_answered=never_answered, confirm=confirm
    )
    if as_json:
        click.echo(json.dumps(asdict(receipt)))
    if receipt.state == "failed":
        raise click.ClickException(f"{receipt} `privsurv round list` gives the reason.")
    print_message(str(receipt))


@manage_trustee.command("backup")
@_file_argument
def back_up_trustee(file: Path) -> None:
    """Copy the key and the record of shares to a new FILE."""
    privsurv.back_up_trustee(file)
    print_message(f"Saved {file}. It holds the private key, so protect it.")


@manage_trustee.command("restore")
@_file_argument
def restore_trustee(file: Path) -> None:
    """Restore the backup FILE into PRIVSURV_HOME."""
    identity = privsurv.restore_trustee(file)
    print_message(
        f"Restored the trustee {identity['name']}, fingerprint {identity['fingerprint']}. Each"
        " round that the backup does not record now needs --never-answered."
    )
