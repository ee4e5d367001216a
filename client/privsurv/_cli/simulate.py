"""The command that simulates a study on a file of true data."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import privsurv
from privsurv._cli import admin, analyst, submit
from privsurv._cli.common import (
    csv_option,
    json_option,
    parse_cause_codes,
    print_message,
    print_result,
    require_one_format,
)
from privsurv._cli.help import READ_OPTION_GROUPS, GroupedCommand
from privsurv._cli.output import FIGURE_PATH, save_figure, write_image
from privsurv._cli.suggested_command import SuggestingCommand
from privsurv._options import use_command_option_names

# The parameters that this command shares with others, by name.
_READ_NAMES = [
    "file",
    "id",
    "time",
    "event",
    "event_value",
    "censored_value",
    "blank_is_censored",
    "cause",
    "start",
    "end",
    "cutoff",
    "event_time",
    "entry",
    "repeats",
    "where",
    "columns",
    "recode",
    "missing_value",
    "skip_invalid",
    "encoding",
    "sheet",
    "hidden_rows",
    "date_format",
]
_STUDY_NAMES = [
    "alpha",
    "covariates",
    "mechanism",
    "intervals",
    "edges",
    "allow_missing",
    "time_step",
]
_CURVE_NAMES = ["at", "by", "bandwidth", "restricted_mean_to", "differences"]
_MODEL_NAMES = ["formula", "hazard"]
_TIME_UNITS = click.Choice(["hours", "days", "weeks", "months", "years"])


class _SimulateCommand(GroupedCommand, SuggestingCommand):
    def invoke(self, ctx: click.Context) -> Any:
        with use_command_option_names({"time_unit": "--file-time-unit"}):
            return super().invoke(ctx)


def _select_parameters(command: click.Command, names: list[str]) -> list[click.Parameter]:
    return [parameter for parameter in command.params if parameter.name in names]


def _parse_sites(_: object, __: object, text: str) -> int | str:
    return int(text) if text.removeprefix("-").isdecimal() else text


@click.command(
    "simulate",
    cls=_SimulateCommand,
    params=[
        *_select_parameters(submit.submit, _READ_NAMES),
        *_select_parameters(admin.create_study, _STUDY_NAMES),
        *_select_parameters(analyst.run_curves, _CURVE_NAMES),
        *_select_parameters(analyst.run_cox, _MODEL_NAMES),
    ],
    example="privsurv simulate cohort.csv --time days --event died --alpha 1 --time-unit days \\\n"
    "    --covariate sex=F,M --sites 20 --intervals 365,730,1095 --by sex",
    option_groups={
        "Common options": "--time --event --alpha --time-unit --covariate --sites --intervals --by"
        " --formula",
        "Design": "--mechanism --trustees --edges --allow-missing --time-step",
        "Query": "--at --times --bandwidth --restricted-mean-to --differences --of-cause --hazard",
        "Draws and output": "--draws --seed --plot --plot-draw --json --csv",
        **READ_OPTION_GROUPS,
    },
)
@click.option(
    "--time-unit",
    "study_time_unit",
    type=_TIME_UNITS,
    metavar="U",
    required=True,
    help="hours, days, weeks, months or years.",
)
@click.option("--file-time-unit", "time_unit", metavar="U", help="If it is not the study's.")
@click.option(
    "--sites",
    default="3",
    metavar="N|COL",
    callback=_parse_sites,
    help="A number of equal sites, or their column. Default: 3.",
)
@click.option("--trustees", type=int, metavar="N", help="Of the pooled study. Default: 2.")
@analyst.make_numbers_option("--times", "T,T…", "Default: interval ends, or follow-up quartiles.")
@click.option("--of-cause", metavar="NAME", help="The cause of interest. Default: any.")
@click.option("--draws", default=200, metavar="N", help="Bootstrap samples. Default: 200.")
@click.option("--seed", type=int, metavar="N", help="Makes the results reproducible.")
@click.option("--plot", type=FIGURE_PATH, help="Save a figure of the evaluation.")
@click.option("--plot-draw", type=FIGURE_PATH, help="Save one draw's figure, with the reference.")
@json_option
@csv_option
def run_simulation(
    file: Path,
    draws: int,
    plot: Path | None,
    plot_draw: Path | None,
    as_json: bool,
    as_csv: bool,
    **options: Any,
) -> None:
    """Show what privacy would cost on FILE's true data. It needs no server, and is not private.

    It evaluates curves, a log-rank test for --by, and a Cox model for --formula. With --intervals,
    it compares record, table and pooled studies.
    """
    require_one_format(as_json, as_csv)
    options["cause"] = parse_cause_codes(options["cause"], lambda: None)
    queries, study = _pop_queries(options), _pop_study(options)
    simulation = privsurv.simulate(file, study=study, **options)
    with use_command_option_names({"cause": "--of-cause"}):
        evaluation, *others = (
            simulation.evaluate(analysis, draws=draws, compare=bool(study["intervals"]), **query)
            for analysis, query in queries.items()
        )
    for other in others:
        evaluation.rows += other.rows
        evaluation.notes = list(dict.fromkeys(evaluation.notes + other.notes))
    print_result(evaluation, as_json, as_csv)
    if as_csv:
        print_message("\n".join([*evaluation.notes, evaluation.notice]))
    if plot:
        write_image(plot, evaluation._render_image)
    if plot_draw:
        analysis, query = next(iter(queries.items()))
        run_query: Callable[..., privsurv.Curves | privsurv.Cox] = getattr(simulation, analysis)
        save_figure(run_query(**query | {"times": None}), {}, plot_draw)


def _pop_study(options: dict[str, Any]) -> dict[str, Any]:
    study = {name: options.pop(name) for name in [*_STUDY_NAMES, "trustees"]}
    study["covariates"] = admin.apply_table_options(
        study["covariates"] or [], study.pop("edges") or [], study.pop("allow_missing")
    )
    if study["trustees"] is not None:
        study["mechanism"] = "pooled"
    elif study["intervals"]:
        study["mechanism"] = study["mechanism"] or "table"
    return study | {
        "time_unit": options.pop("study_time_unit"),
        "causes": list(options["cause"]) or None,
        "late_entry": bool(options["entry"]),
    }


def _pop_queries(options: dict[str, Any]) -> dict[Any, dict[str, Any]]:
    """Return the keywords of each analysis that the options ask for."""
    curves = {name: options.pop(name) for name in [*_CURVE_NAMES, "times"]}
    formula, cause = options.pop("formula"), options.pop("of_cause")
    comparison = {"cause": cause, "hazard": options.pop("hazard")}
    queries = {}
    if any(curves.values()) or not formula:
        queries["curves"] = curves | {"cause": cause}
    if curves["by"]:
        queries["logrank"] = comparison | {"by": curves["by"]}
    if formula:
        queries["cox"] = comparison | {"formula": formula}
    return queries
