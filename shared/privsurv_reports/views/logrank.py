"""The report and table of a log-rank test."""

from collections.abc import Callable

from privsurv_reports.charts import FigureKind
from privsurv_reports.document import Block, TextTable
from privsurv_reports.formatting import format_estimated, format_number, format_p_statement
from privsurv_reports.tidy import Columns, build_columns_from_rows, flatten_intervals
from privsurv_reports.views.base import View, get_test_name
from privsurv_shared.analyses.common import format_variable_name
from privsurv_shared.analyses.logrank import LogrankAnswer


class LogrankView(View[LogrankAnswer]):
    route = "logrank"

    def format_title(self) -> str:
        return f"{get_test_name(self.answer)} by {format_variable_name(self.answer.by)}"

    def describe_patients(self) -> str:
        return self.format_patient_count(sum(group.patients for group in self.answer.groups))

    def describe_method(self, kind: FigureKind | None) -> list[str]:
        answer, lines = self.answer, []
        if answer.cause:
            lines.append(f"It compares the {answer.hazard} hazard of {answer.cause}.")
        elif answer.study.causes:
            lines.append("The event is any cause.")
        if answer.strata:
            lines.append(f"Stratified by {', '.join(map(format_variable_name, answer.strata))}.")
        return lines

    def build_blocks(self) -> list[Block]:
        answer = self.answer
        rows = [
            [
                g.level,
                format_estimated(g.patients, g.patients_interval),
                format_estimated(g.observed, g.observed_interval, ",.1f"),
                format_number(g.expected, ",.1f"),
            ]
            for g in answer.groups
        ]
        p_statement = format_p_statement(answer.p_value)
        return [
            f"Chi-square {answer.statistic:.2f} on {answer.df} df, {p_statement}.",
            TextTable(
                [format_variable_name(answer.by), "patients", "estimated events", "expected"], rows
            ),
        ]

    def get_table_builders(self) -> dict[str, Callable[[], Columns]]:
        test = self.answer.model_dump(include={"statistic", "df", "p_value"})
        return {
            "groups": lambda: build_columns_from_rows(
                [flatten_intervals(g.model_dump()) | test for g in self.answer.groups]
            )
        }
