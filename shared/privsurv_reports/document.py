"""Reports of paragraphs and formatted tables, rendered as plain text or HTML."""

import html
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

from privsurv_reports.charts import Chart, FigureChoice

_LINE_WIDTH = 100
_NO_BREAK_ALPHA = "α\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}"  # Keeps α on the line of its value.


class PresentationError(ValueError):
    """The requested table or figure is unavailable for this answer. The message gives a remedy."""


@dataclass(frozen=True)
class TextTable:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1  # The number of left-aligned columns. The rest align right.
    title: str = ""
    kind: Literal["table"] = "table"

    def render(self, style: str = "simple") -> str:
        from tabulate import tabulate

        alignments = ["left" if i < self.text_columns else "right" for i in range(len(self.header))]
        return tabulate(
            self.rows,
            self.header,
            style,
            disable_numparse=True,
            colalign=alignments if self.rows else None,
            preserve_whitespace=True,
        )


@dataclass(frozen=True)
class Paragraph:
    text: str
    kind: Literal["paragraph"] = "paragraph"


Block = TextTable | str


class Report(BaseModel):
    title: str
    caption: list[str] = Field(description="The study, its α, the patients and the method.")
    blocks: list[Paragraph | TextTable]
    warnings: list[str]
    tables: list[str] = Field(description="The names of the tidy tables. The first is the default.")
    figures: list[FigureChoice] = Field(description="The first is the default.")
    charts: list[Chart] = Field(description="The panels of the requested figure.")

    def to_blocks(self) -> list[Block]:
        """Return the heading, the body and the warnings, in print order."""
        return [
            "\n".join([self.title, *self.caption]),
            *(block.text if isinstance(block, Paragraph) else block for block in self.blocks),
            *(f"Warning: {warning}" for warning in self.warnings),
        ]


def wrap_text(text: str, indent: str = "") -> str:
    lines = (
        textwrap.fill(line, _LINE_WIDTH, subsequent_indent=indent, break_on_hyphens=False)
        for line in text.replace("α = ", _NO_BREAK_ALPHA).splitlines()
    )
    return "\n".join(lines).replace(_NO_BREAK_ALPHA, "α = ")


def render_text(blocks: Iterable[Block]) -> str:
    def render_block(block: Block) -> str:
        if isinstance(block, str):
            return wrap_text(block)
        return f"{wrap_text(block.title)}\n{block.render()}" if block.title else block.render()

    return "\n\n".join(map(render_block, blocks))


def render_html(blocks: Iterable[Block]) -> str:
    def render_block(block: Block) -> str:
        if isinstance(block, str):
            return "<p>" + html.escape(block).replace("\n", "<br>") + "</p>"
        heading = f"<p><strong>{html.escape(block.title)}</strong></p>" if block.title else ""
        return heading + block.render("html")

    # These classes stop a notebook's MathJax from parsing text between dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(render_block, blocks))}</div>'
