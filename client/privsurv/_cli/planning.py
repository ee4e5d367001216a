"""The command that plans a study."""

from typing import Any

import click

import privsurv
from privsurv._cli.common import csv_option, json_option, print_result
from privsurv._cli.help import GroupedCommand


@click.command(
    cls=GroupedCommand,
    example="privsurv plan --alpha 1 --event-fraction 0.4 --hazard-ratio 1.5 --sites 20",
    option_groups={
        "Common options": "--alpha --event-fraction --hazard-ratio --patients --sites",
        "Design": "--cells --intervals --causes --trustees --updates --max-alpha",
        "Test": "--power --significance --group-share",
    },
)
@click.option("--alpha", type=float, required=True, help="The privacy parameter α.")
@click.option("--event-fraction", type=float, required=True, help="The fraction with the event.")
@click.option("--hazard-ratio", type=float, help="The effect to detect.")
@click.option("--patients", type=int, help="The total patient count over all sites.")
@click.option("--power", default=0.8, show_default=True)
@click.option("--significance", default=0.05, show_default=True, help="Two-sided.")
@click.option("--group-share", default=0.5, show_default=True, help="The fraction in one group.")
@click.option("--sites", default=3, show_default=True, help="The number of sites.")
@click.option("--cells", default=4, show_default=True, help="A table's combinations of levels.")
@click.option("--intervals", default=8, show_default=True, help="A table's time intervals.")
@click.option("--causes", default=1, show_default=True, help="Competing causes of the event.")
@click.option("--trustees", default=2, show_default=True, help="A pooled study's trustees.")
@click.option("--updates", default=0, show_default=True, help="Later data cuts. Each spends α.")
@click.option("--max-alpha", default=3.0, show_default=True, help="The cap on all cuts together.")
@json_option
@csv_option
def plan(as_json: bool, as_csv: bool, **design: Any) -> None:
    """Compare record, table and pooled studies, and recommend one. It needs no server.

    Give --hazard-ratio for the required sample size, --patients for the detectable effect, or both.
    """
    print_result(privsurv.plan(**design), as_json, as_csv)
