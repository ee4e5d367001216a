"""The analyst's query commands."""

from collections.abc import Callable, Iterable
from typing import Any

import click

import privsurv
from privsurv._cli.common import (
    make_callback,
    open_study,
    parse_list,
    parse_numbers,
    parse_pairs,
    parse_range,
    parse_sequence,
    study_argument,
)
from privsurv._cli.help import GroupedCommand
from privsurv._cli.output import add_format_options, add_plot_options


def _parse_evaluation_points(items: Iterable[str]) -> dict[str, list[Any]]:
    at: dict[str, list[Any]] = {}
    for name, text in parse_pairs(items):
        at.setdefault(name, []).extend(parse_sequence(text) or parse_list(text))
    return at


def _parse_unique_pairs(items: Iterable[str], example: str) -> dict[str, str]:
    entries = parse_pairs(items)
    if len(dict(entries)) < len(entries):
        raise click.BadParameter(f"name each covariate once, as in {example}.")
    return dict(entries)


def _parse_filters(items: Iterable[str]) -> dict[str, Any]:
    entries = _parse_unique_pairs(items, "stage=I,II or age=50..70").items()
    return {
        name: parse_list(text) if parse_range(text) is None else parse_range(text)
        for name, text in entries
    }


def _parse_profiles(items: Iterable[str]) -> list[dict[str, str]]:
    return [_parse_unique_pairs(parse_list(item), "age=60,sex=F") for item in items]


def make_numbers_option[Command: Callable[..., Any]](
    name: str, metavar: str, help: str
) -> Callable[[Command], Command]:
    """Create a repeatable option whose comma-separated numbers are concatenated."""
    callback = make_callback(
        lambda items: [number for item in items for number in parse_numbers(item)]
    )
    return click.option(name, multiple=True, metavar=metavar, callback=callback, help=help)


_where_option = click.option(
    "--where",
    multiple=True,
    metavar="NAME=…",
    callback=make_callback(_parse_filters),
    help="Keep some levels (stage=I,II) or a range (age=50..70).",
)
_confidence_option = click.option(
    "--confidence", type=float, help="Confidence level. Default: 0.95."
)
_cause_option = click.option("--cause", metavar="NAME", help="The cause of interest. Default: any.")
_hazard_option = click.option(
    "--hazard",
    type=click.Choice(["cause-specific", "subdistribution"]),
    help="The second is Fine and Gray's. Default: cause-specific.",
)
_from_time_option = click.option(
    "--from-time", type=float, metavar="T", help="Condition on survival to this time."
)
_GROUPING_HELP = 'A category, _site, _round or a term such as "I(age >= 65)"'
_OUTPUT_OPTION_GROUPS = {
    "Tables": "--csv --table --json",
    "Figure": "--plot-kind --plot-term --plot-time-unit --plot-until --plot-p-value --plot-title"
    " --plot-caption --plot-warnings",
}


@click.command(
    "curve",
    cls=GroupedCommand,
    example="privsurv curve trial --by sex --times 365,730\n"
    "privsurv curve trial --at age=60 --plot survival.png",
    option_groups={
        "Common options": "--by --at --where --times --plot",
        "Summaries and intervals": "--quantiles --restricted-mean-to --differences --confidence"
        " --bands",
        "Causes, landmarks and censoring": "--cause --from-time --dependence",
        "Estimator": "--bandwidth --method --kernel --monotone --survival-form --max-times",
        **_OUTPUT_OPTION_GROUPS,
    },
)
@study_argument
@click.option(
    "--at",
    multiple=True,
    metavar="NAME=…",
    callback=make_callback(_parse_evaluation_points),
    help="A value (age=60), several (age=50,60) or a sequence (age=50:80:5).",
)
@click.option("--by", metavar="NAME", help=f"{_GROUPING_HELP}.")
@_where_option
@make_numbers_option("--times", "T,T…", "Default: all observed.")
@click.option("--cause", multiple=True, metavar="NAME", help="A cause to estimate. Repeatable.")
@_from_time_option
@make_numbers_option("--dependence", "TAU,…", "Kendall's τ of event and censoring, -0.5 to 0.8.")
@_confidence_option
@click.option("--bands", is_flag=True, help="Simultaneous confidence bands.")
@make_numbers_option("--quantiles", "P,P…", "Such as 0.25,0.75.")
@click.option("--restricted-mean-to", type=float, metavar="T", help="The mean's horizon.")
@click.option("--differences", is_flag=True, help="Each level of --by minus the first.")
@click.option("--method", type=click.Choice(["kernel", "adaptive"]), help="Default: kernel.")
@click.option(
    "--bandwidth",
    multiple=True,
    metavar="NAME=H",
    callback=make_callback(lambda items: {name: click.FLOAT(h) for name, h in parse_pairs(items)}),
    help="A half-width. In a record study the default is cross-validated.",
)
@click.option("--kernel", type=click.Choice(["epanechnikov", "biweight", "triangular", "uniform"]))
@click.option("--monotone/--raw", default=True, help="The raw curve is unbiased, but can increase.")
@click.option("--survival-form", type=click.Choice(["product", "exponential"]))
@click.option("--max-times", type=int, metavar="N", help="Above N times, use a regular grid.")
@click.option("--plot-p-value", is_flag=True, default=None, help="Show the log-rank test on it.")
@add_format_options
@add_plot_options(
    "survival", "rising", "hazard", "incidence", "stacked", "differences", "surface", "bandwidth"
)
def run_curves(study_name: str, **query: Any) -> privsurv.Curves:
    """Estimate survival, cumulative hazard and incidence."""
    return open_study(study_name).curves(**query)


@click.command("logrank")
@study_argument
@click.option("--by", required=True, metavar="NAME", help=f"{_GROUPING_HELP}.")
@click.option("--strata", multiple=True, metavar="NAME", help="Stratify by this covariate.")
@_where_option
@_cause_option
@_hazard_option
@add_format_options
def run_logrank(study_name: str, **query: Any) -> privsurv.Logrank:
    """Test whether survival differs between groups."""
    return open_study(study_name).logrank(**query)


@click.command(
    "cox",
    cls=GroupedCommand,
    example='privsurv cox trial --formula "rx + sex + age" --plot forest.png',
    option_groups={
        "Common options": "--formula --covariate --where --plot",
        "Model": "--cause --hazard --from-time --split-at --weighting --confidence",
        "Subgroups and predictions": "--subgroups --by --predict --standardize --times"
        " --concordance",
        **_OUTPUT_OPTION_GROUPS,
    },
)
@study_argument
@click.option("--formula", metavar="TEXT", help='In R\'s notation: "rx * sex + ns(age, df = 3)".')
@click.option(
    "--covariate",
    "--covariates",
    "covariates",
    multiple=True,
    metavar="NAME",
    help="An additive term, instead of --formula. Repeatable.",
)
@_where_option
@_cause_option
@_hazard_option
@_from_time_option
@make_numbers_option("--split-at", "T,T…", "Fit hazard ratios for each period.")
@click.option("--subgroups", metavar="NAME", help="Its effect within each level of --by.")
@click.option("--by", multiple=True, metavar="NAME", help="For --subgroups. Repeatable.")
@click.option("--concordance", is_flag=True, help="Harrell's C.")
@click.option(
    "--predict",
    multiple=True,
    metavar="NAME=V,…",
    callback=make_callback(_parse_profiles),
    help="A patient's curve: age=60,sex=F. Repeatable.",
)
@click.option("--standardize", metavar="NAME", help="A covariate-adjusted curve for each level.")
@make_numbers_option("--times", "T,T…", "Times of predicted curves. Default: a regular grid.")
@click.option("--weighting", type=click.Choice(["none", "efficient"]), help="Default: none.")
@_confidence_option
@click.option("--plot-term", metavar="NAME", help="The covariate whose spline is shown.")
@add_format_options
@add_plot_options("forest", "spline", "subgroups", "survival", "rising", "incidence")
def run_cox(
    study_name: str, subgroups: str | None, by: tuple[str, ...], **query: Any
) -> privsurv.Cox:
    """Fit a Cox model, with diagnostics and predictions."""
    if bool(subgroups) != bool(by):
        raise click.UsageError("Give --subgroups with --by, as in --subgroups rx --by sex.")
    subgroup_query = {"effect": subgroups, "by": by} if subgroups else None
    return open_study(study_name).cox(subgroups=subgroup_query, **query)


@click.command("summary")
@study_argument
@click.option("--by", metavar="NAME", help=f"{_GROUPING_HELP}.")
@_where_option
@add_format_options
def run_summary(study_name: str, **query: Any) -> privsurv.Summary:
    """Summarize the cohort and the precision lost to noise."""
    return open_study(study_name).summary(**query)


COMMANDS = run_curves, run_logrank, run_cox, run_summary
