"""One view for each kind of answer."""

from typing import Any

from privsurv_reports.charts import FigureOptions
from privsurv_reports.views.base import View
from privsurv_reports.views.cox import CoxView
from privsurv_reports.views.curves import CurvesView
from privsurv_reports.views.evaluation import QueryRunner
from privsurv_reports.views.logrank import LogrankView
from privsurv_reports.views.summary import SummaryView
from privsurv_shared.analyses.cox import CoxAnswer
from privsurv_shared.analyses.curves import CurvesAnswer
from privsurv_shared.analyses.logrank import LogrankAnswer
from privsurv_shared.analyses.summary import SummaryAnswer

__all__ = ["AnyAnswer", "QueryRunner", "create_view"]

AnyAnswer = CurvesAnswer | LogrankAnswer | CoxAnswer | SummaryAnswer


def create_view(
    answer: AnyAnswer, options: FigureOptions | None = None, run_query: QueryRunner | None = None
) -> View[Any]:
    options = options or FigureOptions()
    match answer:
        case CurvesAnswer():
            return CurvesView(answer, options, run_query)
        case LogrankAnswer():
            return LogrankView(answer, options, run_query)
        case CoxAnswer():
            return CoxView(answer, options, run_query)
        case SummaryAnswer():
            return SummaryView(answer, options, run_query)
