"""The command line of each statistical benchmark, and its table in docs/validation.md."""

import inspect
import time
from pathlib import Path

import click
from tabulate import tabulate
from threadpoolctl import threadpool_limits

VALIDATION_PAGE = Path(__file__).parent.parent / "docs" / "validation.md"


def create_command(measure, default_draws):
    """Return a command for `measure`, which maps a range of seeds to a table's rows.

    A row is a dictionary from column headers to formatted cells.
    """
    module = inspect.getmodule(measure)
    name = Path(module.__file__).stem

    @click.command(help=module.__doc__)
    @click.option("--draws", type=click.IntRange(1), default=default_draws, show_default=True)
    @click.option("--first-seed", type=click.IntRange(0), default=0, help="For independent runs.")
    @click.option("--write", is_flag=True, help="Replace the table in docs/validation.md.")
    def run_benchmark(draws, first_seed, write):
        start_time = time.process_time()
        with threadpool_limits(1):
            rows = list(measure(range(first_seed, first_seed + draws)))
        command = f"python -m benchmarks.{name} --draws {draws}"
        command += f" --first-seed {first_seed}" if first_seed else ""
        section = f"{format_table(rows)}\n\n{draws:,} draws: `{command}`"
        click.echo(section)
        click.echo(f"CPU time: {time.process_time() - start_time:.0f} s", err=True)
        if write:
            page = replace_section(VALIDATION_PAGE.read_text("utf-8"), name, section)
            VALIDATION_PAGE.write_text(page, "utf-8")

    return run_benchmark


def format_table(rows):
    return tabulate(rows, "keys", "github", disable_numparse=True)


def replace_section(page, name, section):
    """Return `page` with `section` between the markers of the benchmark `name`."""
    begin, end = f"<!-- begin {name} -->\n", f"<!-- end {name} -->"
    before, _, remainder = page.partition(begin)
    _, found_end, after = remainder.partition(end)
    if not found_end:
        raise click.ClickException(f"The page needs the lines {begin.strip()} and {end}.")
    return f"{before}{begin}\n{section}\n\n{end}{after}"
