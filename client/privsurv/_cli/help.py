"""Help for long commands: an example first, and then the options grouped by task."""

from collections.abc import Mapping
from typing import Any, override

import click


class GroupedCommand(click.Command):
    """`option_groups` maps each heading to its space-separated flags. The rest are listed last."""

    def __init__(
        self, *arguments: Any, example: str, option_groups: Mapping[str, str], **settings: Any
    ) -> None:
        super().__init__(*arguments, **settings)
        self.example, self.option_groups = example, option_groups

    @override
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Example"):
            for line in self.example.splitlines():
                formatter.write(f"{' ' * formatter.current_indent}{line}\n")
        records = {
            parameter.opts[0]: record
            for parameter in self.get_params(ctx)
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx))
        }
        groups = {
            heading: [records.pop(flag) for flag in flags.split() if flag in records]
            for heading, flags in self.option_groups.items()
        }
        for heading, group in (groups | {"Other options": list(records.values())}).items():
            if group:
                with formatter.section(heading):
                    formatter.write_dl(group)


READ_OPTION_GROUPS = {
    "Statuses": "--event-value --censored-value --blank-is-censored --cause --event-time",
    "Dates and times": "--start --end --entry --cutoff --date-format --time-unit --file-time-unit",
    "Rows and covariates": "--where --repeats --column --recode --missing-value --skip-invalid",
    "File format": "--sheet --hidden-rows --encoding",
}
SUBMIT_HELP: dict[str, Any] = {
    "cls": GroupedCommand,
    "example": "privsurv submit export.csv --study trial --id mrn --time days --event died"
    " --dry-run",
    "option_groups": {
        "Common options": "--study --id --time --event --dry-run --yes",
        "Pooled studies": "--round --trustee",
        **READ_OPTION_GROUPS,
        "Privacy and later submissions": "--alpha --max-alpha --update --spend-again --id-space"
        " --accept-exposure",
    },
}
CREATE_STUDY_HELP: dict[str, Any] = {
    "cls": GroupedCommand,
    "example": "privsurv study create trial --alpha 1 --time-unit days --covariate sex=F,M"
    " --dry-run",
    "option_groups": {
        "Common options": "--alpha --time-unit --covariate --mechanism --dry-run",
        "Table and pooled studies": "--intervals --edges --allow-missing --trustee --sites"
        " --censoring-rule"
        " --updates",
        "Outcome": "--cause --late-entry --time-step",
        "Limits": "--min-alpha --min-at-risk --min-release",
    },
}
