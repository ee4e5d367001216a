"""The result of a simulation's `evaluate`: what privacy costs for each estimate."""

# String annotations let `inspect.signature` work without the lazily imported types.
from __future__ import annotations

import io
from typing import TYPE_CHECKING

from pydantic import BaseModel, Field

from privsurv._results.base import ResultRow, TabularResult
from privsurv_reports import TextTable
from privsurv_reports.formatting import (
    MISSING_VALUE_TEXT,
    format_exact,
    format_number,
    format_p_value,
)
from privsurv_shared.mechanisms import MECHANISMS, MechanismName

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PRIVACY_NOTICE = (
    "This simulation is computed from true data, and is not private. Do not tune a real study's"
    " intervals, edges or levels on the patients that it will release: its definition is public,"
    " and would reveal something about them. Use another cohort."
)
_ERROR_COLUMNS = {
    "bias": ("bias", "+.4f"),
    "inflation": ("inflation", ",.2f"),
    "width": ("interval_width", "#.3g"),
    "ref. width": ("reference_interval_width", "#.3g"),
    "coverage": ("coverage", ".0%"),
    "power": ("power", ".0%"),
    "ref. power": ("reference_power", ".0%"),
}


class EvaluationRow(BaseModel):
    """One estimate under one mechanism. Shares are from 0 to 1."""

    mechanism: MechanismName
    quantity: str = Field(description="Such as `survival` or `log hazard ratio`.")
    label: str = Field(description="The group or the term.")
    time: float | None
    reference: float = Field(description="The ordinary estimate on the exact data.")
    reference_lower: float | None
    reference_upper: float | None
    estimate: float | None = Field(description="One draw of the noise, on the same patients.")
    estimate_lower: float | None
    estimate_upper: float | None
    bias: float | None = Field(description="The mean difference from the ordinary estimate.")
    inflation: float | None = Field(description="Mean squared error over the ordinary estimate's.")
    interval_width: float | None
    reference_interval_width: float | None
    coverage: float | None = Field(description="Of `reference`, among the draws with an interval.")
    power: float | None = Field(description="A draw without an answer does not reject.")
    reference_power: float | None
    answered: float = Field(description="The share of draws that gave this estimate.")

    def _format_label(self) -> str:
        return self.label if self.time is None else f"{self.label}, at {format_exact(self.time)}"


class Evaluation(TabularResult):
    """The result of `Simulation.evaluate`. It is computed from true data, and is not private."""

    design: str
    draws: int
    rows: list[EvaluationRow]
    notes: list[str]
    notice: str = PRIVACY_NOTICE

    def plot(self) -> Figure:
        """Draw each estimate's inflation, bias, coverage and power, with a caption."""
        from matplotlib import pyplot  # So that a notebook and `pyplot.show()` find the figure.

        from privsurv._results.evaluation_figure import draw_evaluation

        return draw_evaluation(self.rows, self._build_caption(), pyplot.figure(dpi=150))

    def _render_image(self, image_format: str) -> bytes:
        from matplotlib.figure import Figure

        from privsurv._results.evaluation_figure import draw_evaluation

        buffer, figure = io.BytesIO(), draw_evaluation(self.rows, self._build_caption(), Figure())
        figure.savefig(buffer, format=image_format, dpi=300)
        return buffer.getvalue()

    def _build_rows(self) -> list[ResultRow]:
        return [row.model_dump() for row in self.rows]

    def _build_caption(self) -> list[str]:
        return [
            f"{self.design} Each of {self.draws:,} draws resamples patients and noise.",
            self.notice,
        ]

    def _build_blocks(self) -> list[TextTable | str]:
        blocks: list[TextTable | str] = [self._build_caption()[0]]
        for quantity in dict.fromkeys(row.quantity for row in self.rows):
            rows = [row for row in self.rows if row.quantity == quantity]
            blocks += [_build_draw_table(rows), self._build_error_table(rows)]
        legend = (
            "The reference is the ordinary estimate on the exact data. Inflation is the factor by"
            " which privacy raises the mean squared error, and so the patients needed."
        )
        return [*blocks, legend, *self.notes, self.notice]

    def _build_error_table(self, rows: list[EvaluationRow]) -> TextTable:
        columns = {
            heading: column
            for heading, column in _ERROR_COLUMNS.items()
            if any(getattr(row, column[0]) is not None for row in rows)
        }
        if any(row.answered < 1 for row in rows):
            columns["answered"] = ("answered", ".0%")
        cells = [
            [
                row._format_label() if row.mechanism == rows[0].mechanism else "",
                MECHANISMS[row.mechanism].noun,
                *(
                    format_number(getattr(row, name), spec).removesuffix(".")
                    for name, spec in columns.values()
                ),
            ]
            for row in rows
        ]
        title = f"{rows[0].quantity.capitalize()}, over {self.draws:,} draws"
        return TextTable(["", "study", *columns], cells, 2, title)


def _build_draw_table(rows: list[EvaluationRow]) -> TextTable:
    cells: dict[str, list[str]] = {}
    for row in rows:
        reference = _format_estimate(row.reference, row.reference_lower, row.reference_upper, row)
        cells.setdefault(row._format_label(), [reference]).append(
            _format_estimate(row.estimate, row.estimate_lower, row.estimate_upper, row)
        )
    nouns = dict.fromkeys(f"{MECHANISMS[row.mechanism].noun} study" for row in rows)
    return TextTable(
        ["", "reference", *nouns],
        [[label, *estimates] for label, estimates in cells.items()],
        title=f"{rows[0].quantity.capitalize()}, in one draw",
    )


def _format_estimate(
    value: float | None, lower: float | None, upper: float | None, row: EvaluationRow
) -> str:
    if row.quantity.endswith("p-value"):
        return format_p_value(value)
    if value is None:
        return MISSING_VALUE_TEXT
    scale = max(abs(row.reference), row.reference_interval_width or 0)
    spec = ",.0f" if scale >= 100 else ".2f" if scale >= 0.2 else "#.2g"
    return f"{value:{spec}} ({format_number(lower, spec)}, {format_number(upper, spec)})"
