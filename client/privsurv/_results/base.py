"""Base classes that render a result as text, HTML, a data frame or CSV."""

# String annotations let `inspect.signature` work without the lazily imported types.
from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from privsurv_reports.document import Block, render_html, render_text
from privsurv_reports.tidy import build_columns_from_rows, format_csv

if TYPE_CHECKING:
    import pandas as pd

ResultRow = dict[str, Any]


class PrintableResult(BaseModel):
    @abstractmethod
    def _build_blocks(self) -> list[Block]:
        """Return the paragraphs and tables of the human-readable report."""

    def __str__(self) -> str:
        return render_text(self._build_blocks())

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return render_html(self._build_blocks())


class TabularResult(PrintableResult):
    """A result with one tidy table."""

    @abstractmethod
    def _build_rows(self) -> list[ResultRow]:
        """Return the rows of the tidy table, at full precision."""

    def to_pandas(self) -> pd.DataFrame:
        """Return the results as a tidy table, at full precision."""
        import pandas as pd

        return pd.DataFrame(self._build_rows())

    def to_csv(self) -> str:
        """Return the same table as CSV, with spreadsheet formulas escaped."""
        return format_csv(build_columns_from_rows(self._build_rows()))
