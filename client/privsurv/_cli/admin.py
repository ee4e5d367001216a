"""The admin's commands for studies and tokens."""

import json
from pathlib import Path
from typing import Any

import click

import privsurv
from privsurv._cli.common import (
    json_option,
    make_callback,
    open_study,
    parse_list,
    parse_numbers,
    parse_pairs,
    parse_range,
    print_listing,
    print_message,
    print_output,
    study_argument,
    study_option,
)
from privsurv._cli.consent import confirm_on_terminal
from privsurv._cli.help import CREATE_STUDY_HELP
from privsurv._cli.rounds import manage_rounds
from privsurv._cli.trustee import manage_trustee


def _read_trustee_files(paths: tuple[Path, ...]) -> list[object]:
    try:
        # Given bytes, `json` detects the UTF-16 that Windows PowerShell's `>` writes.
        return [json.loads(path.read_bytes()) for path in paths]
    except ValueError:
        raise click.BadParameter("expected the output of `privsurv trustee init --json`.") from None


def _parse_covariate(text: str) -> dict[str, Any]:
    name, equals, specification = (part.strip() for part in text.partition("="))
    if not equals:
        return {"name": name}
    range_text, _, step = specification.partition("/")
    if (bounds := parse_range(range_text)) is None:
        return {"name": name, "levels": parse_list(specification)}
    return {"name": name, **bounds, "step": next(iter(parse_numbers(step)), None)}


def apply_table_options(
    covariates: list[dict[str, Any]], edges: list[tuple[str, str]], allow_missing: tuple[str, ...]
) -> list[dict[str, Any]]:
    """Apply `--edges` and `--allow-missing`.

    `--edges` bins a covariate that `--covariate` declared, keeping its index, or appends a new one.
    """
    for name, text in edges:
        binned = {"name": name, "edges": parse_numbers(text)}
        if {"name": name} in covariates:
            covariates[covariates.index({"name": name})] = binned
        else:
            covariates.append(binned)
    if unknown_names := set(allow_missing) - {covariate["name"] for covariate in covariates}:
        raise click.UsageError(
            f"--allow-missing names {min(unknown_names)}, which no --covariate or --edges defines."
        )
    return [c | {"missing": True} if c["name"] in allow_missing else c for c in covariates]


@click.group("study")
def manage_studies() -> None:
    """Create and manage studies."""


@manage_studies.command("create", **CREATE_STUDY_HELP)
@study_argument
@click.option(
    "--alpha", type=float, required=True, help="The privacy parameter α. Smaller is safer."
)
@click.option("--time-unit", required=True, help="hours, days, weeks, months or years.")
@click.option(
    "--covariate",
    "--covariates",
    "covariates",
    multiple=True,
    metavar="NAME[=…]",
    callback=make_callback(lambda items: [_parse_covariate(item) for item in items]),
    help="A number (age), one with limits and a step (age=18..110/1), or a category (sex=F,M).",
)
@click.option(
    "--mechanism",
    type=click.Choice(["records", "table", "pooled"]),
    help="A noisy status for each patient, a noisy life table for each site, or masked tables with"
    " noise on their sum. Default: records.",
)
@click.option(
    "--trustee",
    "--trustees",
    "trustees",
    multiple=True,
    metavar="FILE",
    type=click.Path(dir_okay=False, exists=True, path_type=Path),
    callback=make_callback(_read_trustee_files),
    help="Each trustee of a pooled study: the output of `privsurv trustee init --json`.",
)
@click.option(
    "--intervals",
    metavar="T,T…",
    callback=make_callback(parse_numbers),
    help="The ends of a table's time intervals, such as 0.5,1,2,5 or 1:10:1.",
)
@click.option(
    "--censoring-rule",
    type=click.Choice(["proportional", "nearest"]),
    help="How a table rounds a censoring to an interval's end. Default: proportional.",
)
@click.option(
    "--edges",
    multiple=True,
    metavar="NAME=E,E…",
    callback=make_callback(parse_pairs),
    help="The bin edges of a numeric covariate in a table: age=18,50,70,110.",
)
@click.option(
    "--allow-missing", multiple=True, metavar="NAME", help="Add a table level for missing values."
)
@click.option(
    "--cause", "--causes", "causes", multiple=True, metavar="NAME", help="Each competing cause."
)
@click.option("--late-entry", is_flag=True, default=None, help="Records have an entry time.")
@click.option("--time-step", type=float, help="Times are rounded up to a multiple of this.")
@click.option("--min-alpha", type=float, help="The smallest α a site may use. Default: half.")
@click.option("--min-at-risk", type=int, help="A curve's smallest risk set. Default: 10.")
@click.option("--min-release", type=int, help="A release's minimum patient count. Default: 10.")
@click.option(
    "--sites",
    type=click.IntRange(1),
    help="The expected sites, for the review. Default: 3.",
)
@click.option(
    "--updates",
    type=click.IntRange(0),
    default=0,
    help="The expected later data cuts, for the review.",
)
@click.option("--dry-run", is_flag=True, help="Show the definition and its cost. Create nothing.")
@json_option
def create_study(
    study_name: str, sites: int | None, updates: int, dry_run: bool, as_json: bool, **options: Any
) -> None:
    """Create a study. Its definition is immutable."""
    from privsurv._requests import validate_arguments
    from privsurv._results.definition import describe_study
    from privsurv_shared.mechanisms.table_design import DEFAULT_SITE_COUNT
    from privsurv_shared.study import StudyDefinition

    options["causes"] = options["causes"] or None
    options["covariates"] = apply_table_options(
        options["covariates"] or [], options.pop("edges") or [], options.pop("allow_missing")
    )
    if dry_run:
        definition = validate_arguments(StudyDefinition, {"name": study_name, **options})
    else:
        definition = privsurv.Client().create_study(study_name, **options).info()
    outcome = "Nothing was created." if dry_run else f"Created {study_name}."
    print_message(
        f"{describe_study(definition, sites or DEFAULT_SITE_COUNT, updates)}\n\n{outcome}"
    )
    if as_json:
        click.echo(definition.model_dump_json())


@manage_studies.command("list")
@json_option
def list_studies(as_json: bool) -> None:
    """List the studies that your token can access."""
    fields = [
        "name",
        "alpha",
        "time_unit",
        "records",
        "closed",
        "created_at",
        "mechanism",
        "paused",
    ]
    print_listing("studies", privsurv.Client().studies(), fields, as_json)


@manage_studies.command("show")
@study_argument
def show_study(study_name: str) -> None:
    """Print a study's definition and state as JSON."""
    click.echo(open_study(study_name).info().model_dump_json(indent=2, exclude_none=True))


@manage_studies.command("close")
@study_argument
def close_study(study_name: str) -> None:
    """Reject new releases. Queries and withdrawals remain available."""
    open_study(study_name).close_to_releases()
    print_message(f"Closed {study_name}.")


@manage_studies.command("reopen")
@study_argument
def reopen_study(study_name: str) -> None:
    """Accept releases again."""
    open_study(study_name).reopen()
    print_message(f"Reopened {study_name}.")


@manage_studies.command("resume")
@study_argument
@click.option("--yes", is_flag=True, help="Do not ask on a terminal.")
def resume_study(study_name: str, yes: bool) -> None:
    """Resume a study that a restore paused.

    First repeat the revocations, withdrawals and closing that were made after the backup.
    """
    from privsurv._results.definition import describe_restored_state

    study = open_study(study_name)
    info = study.info()
    if not info.paused:
        print_message(f"{study_name} is not paused.")
        return
    rounds = study.rounds() if info.capabilities.rounds else []
    print_message(describe_restored_state(info, study.tokens(), study.releases(), rounds))
    confirm_on_terminal(f"Resume {study_name} in this state?", yes=yes)
    study.resume()
    print_message(f"Resumed {study_name}.")


@manage_studies.command("delete")
@study_argument
def delete_study(study_name: str) -> None:
    """Delete a study that never had a release."""
    open_study(study_name).delete()
    print_message(f"Deleted {study_name}.")


@manage_studies.command("audit")
@study_argument
@json_option
def list_audit_entries(study_name: str, as_json: bool) -> None:
    """List the study's audit entries."""
    fields = ["at", "role", "name", "action", "subject"]
    print_listing("entries", open_study(study_name).audit_log(), fields, as_json)


@manage_studies.command("export")
@study_argument
def export_study(study_name: str) -> None:
    """Print all patient data that the server stores, as CSV."""
    print_output(open_study(study_name).export())


@click.group("token")
def manage_tokens() -> None:
    """Issue, list and revoke tokens."""


@manage_tokens.command("create")
@study_option
@click.option("--role", type=click.Choice(["site", "analyst", "trustee"]), required=True)
@click.option("--name", required=True, help="A site keeps its name when its token is replaced.")
@click.option("--expires-in-days", type=float, metavar="DAYS", help="Default: never.")
def create_token(study_name: str, role: Any, name: str, expires_in_days: float | None) -> None:
    """Print a new token. It is shown only this once."""
    click.echo(open_study(study_name).create_token(role, name, expires_in_days=expires_in_days))


@manage_tokens.command("list")
@study_option
@json_option
def list_tokens(study_name: str, as_json: bool) -> None:
    """List a study's tokens, without their secrets."""
    fields = ["id", "role", "name", "created_at", "expires_at", "revoked_at"]
    print_listing("tokens", open_study(study_name).tokens(), fields, as_json)


@manage_tokens.command("revoke")
@click.argument("token_id", metavar="ID")
@study_option
def revoke_token(token_id: str, study_name: str) -> None:
    """Revoke a token, with immediate effect. `token list` shows its ID."""
    open_study(study_name).revoke_token(token_id)
    print_message("Revoked.")


COMMANDS = manage_studies, manage_tokens, manage_rounds, manage_trustee
