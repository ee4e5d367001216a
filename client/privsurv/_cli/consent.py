"""The prompts before an action that cannot be undone."""

import sys

import click

from privsurv._cli.common import print_message
from privsurv._errors import PrivacyStop


def ask_for_consent(report: str, question: str, *, yes: bool) -> bool:
    """Print `report`. Without a terminal, only `yes` is consent."""
    print_message(report)
    if not yes and not _has_terminal():
        raise PrivacyStop(
            "There is no terminal on which to ask for consent, so nothing was drawn."
            " Read the report above, and add --yes to agree to it."
        )
    return yes or click.confirm(question, err=True)


def confirm_on_terminal(question: str, *, yes: bool) -> None:
    """Abort if the user declines. A script is not asked."""
    if not yes and _has_terminal():
        click.confirm(question, abort=True, err=True)


def _has_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())
