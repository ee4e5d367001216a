"""Query results, with their export and plotting methods."""

# String annotations let `inspect.signature` work without the lazily imported types.
from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self, cast

import privsurv_reports as reports
from privsurv._errors import InputError, PrivsurvError
from privsurv._options import format_option
from privsurv._requests import validate_arguments
from privsurv._results.base import PrintableResult
from privsurv_reports import AnyAnswer, FigureKind, FigureOptions, QueryRunner
from privsurv_shared.analyses.common import Answer
from privsurv_shared.analyses.cox import CoxAnswer
from privsurv_shared.analyses.curves import Curve, CurvesAnswer
from privsurv_shared.analyses.logrank import LogrankAnswer
from privsurv_shared.analyses.summary import SummaryAnswer
from privsurv_shared.study import TimeUnit

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@contextmanager
def translate_report_errors() -> Iterator[None]:
    try:
        yield
    except reports.PresentationError as error:
        raise InputError(str(error)) from None


class QueryResult(PrintableResult, Answer):
    def _build_blocks(self) -> list[reports.Block]:
        return self._build_report(None).to_blocks()

    def _build_report(self, run_query: QueryRunner | None) -> reports.Report:
        return reports.build_report(cast(AnyAnswer, self), None, run_query, format_option)

    def to_pandas(self, table: str | None = None) -> pd.DataFrame:
        """Return the results as a tidy table at full precision. The last column holds the query.

        Args:
            table: Another of the result's tables. Curves have `summaries`, `differences` and
                `bandwidth`. A regression has `terms`, `tests`, `proportional_hazards`, `splines`,
                `subgroups`, `curves`, `concordance` and `covariance`. A summary has `site_noise`.
        """
        import pandas as pd

        with translate_report_errors():
            return pd.DataFrame(reports.build_tidy_table(cast(AnyAnswer, self), table))

    def to_csv(self, table: str | None = None) -> str:
        """Return the table of `to_pandas` as CSV, with spreadsheet formulas escaped.

        Args:
            table: As for `to_pandas`.
        """
        with translate_report_errors():
            return reports.build_tidy_csv(cast(AnyAnswer, self), table)


class _ServerLink:
    """Runs a figure's additional queries. Equality, copying and pickling ignore it."""

    def __init__(
        self, run_query: QueryRunner | None = None, run_reference_query: QueryRunner | None = None
    ) -> None:
        self.run_query, self.run_reference_query = run_query, run_reference_query

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ServerLink)

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()


class PlottableResult(QueryResult):
    _server_link: _ServerLink = _ServerLink()

    def _build_blocks(self) -> list[reports.Block]:
        try:
            return self._build_report(self._server_link.run_query).to_blocks()
        except PrivsurvError:  # Without the server, the report has the answer's own times.
            return super()._build_blocks()

    def _attach_server(self, run_query: QueryRunner) -> Self:
        self._server_link = _ServerLink(run_query, self._server_link.run_reference_query)
        return self

    def _attach_reference(self, run_reference_query: QueryRunner) -> None:
        """A simulated result's figure also shows the ordinary estimate."""
        self._server_link = _ServerLink(self._server_link.run_query, run_reference_query)

    def plot(
        self,
        kind: FigureKind | None = None,
        *,
        time_unit: TimeUnit | None = None,
        until: float | None = None,
        p_value: bool = False,
        term: str | None = None,
        title: str | None = None,
        caption: bool = True,
        warnings: bool = True,
    ) -> Figure:
        """Draw a publication-quality Matplotlib figure with a self-contained caption.

        Args:
            kind: The default depends on the query. Curves have `survival`, `rising`,
                `hazard`, `incidence`, `stacked`, `differences`, `surface` and `bandwidth`. A
                regression has `forest`, `spline`, `subgroups`, `survival`, `rising` and
                `incidence`.
            time_unit: The unit of the time axis, such as `"years"`. The default is the study's.
            until: The upper limit of the time axis, in that unit.
            p_value: Run the log-rank test of the groups on the server, and show its p-value.
            term: The covariate whose spline is shown. The default is one panel for each.
            title: Replaces the default title. `""` omits it.
            caption: False omits the patients, filters, α and method.
            warnings: False omits the warnings.
        """
        options = validate_arguments(FigureOptions, locals())
        from matplotlib import pyplot  # So that a notebook and `pyplot.show()` find the figure.

        if p_value and not self._server_link.run_query:
            raise InputError(
                "`p_value` needs the server, and a copied result has no connection."
                " Run the query again."
            )
        with translate_report_errors():
            return reports.draw_figure(
                cast(AnyAnswer, self),
                options,
                self._server_link.run_query,
                pyplot.figure,
                reference=self._server_link.run_reference_query,
            )


class Curves(PlottableResult, CurvesAnswer):
    """The result of `Study.curves`. Index or iterate over it for each curve."""

    def __len__(self) -> int:
        return len(self.curves)

    def __getitem__(self, index: int) -> Curve:
        return self.curves[index]

    def __iter__(self) -> Iterator[Curve]:  # type: ignore[override]
        return iter(self.curves)

    def differences_to_pandas(self) -> pd.DataFrame:
        """Return each group's difference from the reference group, as a tidy table."""
        return self.to_pandas("differences")


class Logrank(QueryResult, LogrankAnswer):
    """The result of `Study.logrank`."""


class Cox(PlottableResult, CoxAnswer):
    """The result of `Study.cox`."""


class Summary(QueryResult, SummaryAnswer):
    """The result of `Study.summary`."""
