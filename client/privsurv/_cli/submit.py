"""The command that submits a hospital's export."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from privsurv._cli.common import (
    json_option,
    open_study,
    parse_cause_codes,
    parse_pairs,
    print_message,
    study_option,
)
from privsurv._cli.consent import ask_for_consent
from privsurv._cli.help import SUBMIT_HELP, GroupedCommand
from privsurv._cli.suggested_command import SuggestingCommand

if TYPE_CHECKING:
    from privsurv._results.receipt import Receipt


class _SubmitCommand(SuggestingCommand, GroupedCommand):
    """Groups its options in the help, and ends an input error with the corrected command."""


def _group_by_name(items: Iterable[tuple[str, Any]]) -> dict[str, list[Any]]:
    """Group a repeated option's values by name."""
    groups: dict[str, list[Any]] = {}
    for name, value in items:
        groups.setdefault(name, []).append(value)
    return groups


def _parse_recodings(items: Iterable[tuple[str, str, str]]) -> dict[str, dict[str, str]]:
    groups = _group_by_name((name, (old, new)) for name, old, new in items)
    return {name: dict(values) for name, values in groups.items()}


def _make_repeatable_option(
    *names: str, parse: Callable[[Any], object], **settings: Any
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(*names, multiple=True, callback=lambda _, __, v: parse(v), **settings)


@click.command(**SUBMIT_HELP | {"cls": _SubmitCommand})
@click.argument("file", type=click.Path(path_type=Path))
@study_option
@click.option("--id", metavar="COL", help="The patient's id. It never leaves this machine.")
@click.option("--time", metavar="COL", help="The time to the event or to censoring.")
@click.option("--event", metavar="COL", help="The status.")
@click.option("--event-value", multiple=True, metavar="V", help="A status that means the event.")
@click.option("--censored-value", multiple=True, metavar="V", help="A status that means censored.")
@click.option("--blank-is-censored", is_flag=True, help="An empty status means censored.")
@click.option(
    "--cause",
    multiple=True,
    metavar="NAME=CODE",
    help="A status that means this one of the study's causes.",
)
@click.option("--start", metavar="COL", help="The first date, with --end in place of --time.")
@click.option("--end", metavar="COL", help="The last date.")
@click.option(
    "--event-time",
    metavar="COL",
    help="Where events keep their time or end date apart. With no --event, a patient"
    " had the event if it is filled in.",
)
@click.option(
    "--cutoff",
    metavar="DATE",
    help="Follow-up ends on this YYYY-MM-DD for everyone. Default: the round's.",
)
@click.option("--entry", metavar="COL", help="When risk began, as a duration or a date.")
@click.option(
    "--repeats",
    type=click.Choice(["longest", "baseline"]),
    help="Join a patient's rows, with the longest follow-up. With baseline, a covariate that"
    " changes takes its earliest value.",
)
@_make_repeatable_option(
    "--where",
    parse=lambda items: _group_by_name(parse_pairs(items)),
    metavar="COL=V",
    help="Keep only those rows, as in PARAMCD=OS.",
)
@_make_repeatable_option(
    "--column",
    "columns",
    parse=lambda items: dict(parse_pairs(items)),
    metavar="NAME=COL",
    help="Where a covariate has another name in the file.",
)
@_make_repeatable_option(
    "--recode",
    parse=_parse_recodings,
    nargs=3,
    metavar="NAME V NEW",
    help="Read that value of a covariate as this level or number.",
)
@_make_repeatable_option(
    "--missing-value",
    parse=_group_by_name,
    nargs=2,
    metavar="NAME V",
    help="Read that value of a covariate or a column as missing.",
)
@click.option("--skip-invalid", is_flag=True, help="Leave out invalid rows, and report them.")
@click.option("--encoding", metavar="E", help="Of a text file. Default: UTF-8.")
@click.option("--sheet", metavar="S", help="Of a workbook.")
@click.option(
    "--hidden-rows",
    type=click.Choice(["include", "exclude"]),
    help="Whether to read the rows that a workbook hides.",
)
@click.option("--date-format", metavar="F", help="Such as dmy, mdy or %d/%m/%Y.")
@click.option("--time-unit", metavar="U", help="The file's: hours, days, weeks, months or years.")
@click.option("--id-space", metavar="NAME", help="Separates an independent set of patient ids.")
@click.option("--round", metavar="NAME", help="Default: the only open round.")
@click.option(
    "--trustee",
    multiple=True,
    metavar="FINGERPRINT",
    help="A trustee whom you trust, by the fingerprint that it gave you. The ledger keeps it.",
)
@click.option("--alpha", type=float, help="A smaller α than the study's, for more privacy.")
@click.option("--max-alpha", default=3.0, show_default=True, help="The most a patient may spend.")
@click.option("--spend-again", is_flag=True, help="Draw patients who were released before.")
@click.option(
    "--update",
    is_flag=True,
    help="Replace this id space's tables, or an earlier round, with a later data cut, and spend α"
    " again. Also drops patients from an upload to an open round.",
)
@click.option("--accept-exposure", is_flag=True, help="Continue if clear fields reveal the status.")
@click.option("--dry-run", is_flag=True, help="Check and report. Draw and send nothing.")
@click.option("--yes", is_flag=True, help="Agree without being asked. Safety stops still apply.")
@json_option
def submit(file: Path, study_name: str, yes: bool, as_json: bool, **options: Any) -> None:
    """Release FILE's new patients, with noise or masks added on this machine.

    Running the same command again resumes an interrupted submission, and draws nobody twice. An
    --update spends α again only if the cohort has changed.
    """

    def confirm(receipt: Receipt) -> bool:
        from privsurv_reports.document import wrap_text
        from privsurv_shared.wording import format_count

        question = f"Release {format_count(receipt.new, 'patient')}?"
        report = f"{receipt.report()}\n\n{wrap_text(receipt.finality())}"
        return ask_for_consent(report, question, yes=yes)

    study = open_study(study_name)
    options["cause"] = parse_cause_codes(options["cause"], lambda: study.info().causes)
    receipt = study.submit(file, confirm=confirm, **options)
    print_message(receipt.outcome() if receipt.release else str(receipt))
    if as_json:
        import orjson

        click.echo(orjson.dumps(receipt))
