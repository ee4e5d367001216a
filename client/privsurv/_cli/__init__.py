"""The `privsurv` command. Results go to standard output, and all else to standard error."""

import atexit
import gc
import re
import sys
import traceback
from types import TracebackType
from typing import Any

import click

from privsurv._cli import admin, analyst, hospital, planning, simulate, submit
from privsurv._errors import PrivsurvError
from privsurv._options import use_command_option_names
from privsurv_shared.command import PortableGroup


class _RootGroup(PortableGroup):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _reject_options_as_values(self, args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with use_command_option_names():
                return super().invoke(ctx)
        except PrivsurvError as error:
            raise click.ClickException(str(error)) from None
        except OSError as error:
            if error.filename is None:
                raise
            raise click.ClickException(
                f"Cannot use {error.filename}: {error.strerror}. Check the path."
            ) from None


def _reject_options_as_values(command: click.Command, arguments: list[str]) -> None:
    """PowerShell drops an empty argument, and click would parse the next option as the value."""
    while arguments and isinstance(command, click.Group) and arguments[0] in command.commands:
        command, arguments = command.commands[arguments[0]], arguments[1:]
    options = (p for p in command.params if isinstance(p, click.Option) and not p.is_flag)
    value_counts = {name: option.nargs for option in options for name in option.opts}
    for index, argument in enumerate(arguments, 1):
        for value in arguments[index : index + value_counts.get(argument, 0)]:
            if re.match("--[a-z]", value):
                hint = " For an empty status, use --blank-is-censored."
                raise click.UsageError(
                    f"{argument} needs a value, and {value.partition('=')[0]} is an option."
                    " Some shells drop an empty argument."
                    + (hint if argument == "--censored-value" else "")
                )


def run() -> None:
    """Run the console script without garbage collection, which would take 10% of its run time."""
    gc.disable()
    atexit.register(gc.freeze)
    # Prevent httpx from importing its own CLI, which it does if rich is installed.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
    main()


def _report_unexpected_error(
    error_type: type[BaseException], _: BaseException, trace: TracebackType | None
) -> None:
    """Print only the error's type and location, as its message could contain patient data."""
    frame = traceback.extract_tb(trace)[-1]
    click.echo(
        f"Error: privsurv failed with {error_type.__name__} at {frame.filename}:{frame.lineno}."
        " Running the command again is safe. If it fails again, report this message.",
        err=True,
    )


@click.group(cls=_RootGroup, context_settings={"max_content_width": 100})
@click.version_option(package_name="privsurv")
def main() -> None:
    """Survival analysis across hospitals that may not share who died.

    PRIVSURV_URL is the server's URL, PRIVSURV_TOKEN holds your token, and PRIVSURV_HOME is the
    directory of the hospital's ledger.
    """
    sys.excepthook = _report_unexpected_error


for command in (
    submit.submit,
    *hospital.COMMANDS,
    *analyst.COMMANDS,
    planning.plan,
    simulate.run_simulation,
    *admin.COMMANDS,
):
    main.add_command(command)
