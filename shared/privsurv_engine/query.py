"""The entry point: answering any query on a snapshot."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, overload

from privsurv_engine.analysis.answer_warnings import run_with_applicable_advice
from privsurv_engine.analysis.capabilities import require_capabilities
from privsurv_engine.analysis.cox import run_cox_query
from privsurv_engine.analysis.curves import run_curve_query
from privsurv_engine.analysis.estimators import needs_sources
from privsurv_engine.analysis.formula.groups import add_derived_groups
from privsurv_engine.analysis.logrank import run_logrank_query
from privsurv_engine.analysis.snapshot import Snapshot
from privsurv_engine.analysis.study_facts import describe_study
from privsurv_engine.analysis.summary import run_summary_query
from privsurv_shared.analyses.common import Answer, Query
from privsurv_shared.analyses.cox import CoxAnswer, CoxQuery
from privsurv_shared.analyses.curves import CurveQuery, CurvesAnswer
from privsurv_shared.analyses.logrank import LogrankAnswer, LogrankQuery
from privsurv_shared.analyses.summary import SummaryAnswer, SummaryQuery
from privsurv_shared.cancellation import check_cancellation
from privsurv_shared.packed_answer import decode_answer, encode_answer

_ANALYSES: dict[type[Query], tuple[Callable[[Snapshot, Any], dict[str, Any]], type[Answer]]] = {
    CurveQuery: (run_curve_query, CurvesAnswer),
    LogrankQuery: (run_logrank_query, LogrankAnswer),
    CoxQuery: (run_cox_query, CoxAnswer),
    SummaryQuery: (run_summary_query, SummaryAnswer),
}


@overload
def run_query(snapshot: Snapshot, query: CurveQuery) -> CurvesAnswer: ...
@overload
def run_query(snapshot: Snapshot, query: LogrankQuery) -> LogrankAnswer: ...
@overload
def run_query(snapshot: Snapshot, query: CoxQuery) -> CoxAnswer: ...
@overload
def run_query(snapshot: Snapshot, query: SummaryQuery) -> SummaryAnswer: ...
@overload
def run_query(snapshot: Snapshot, query: Query) -> Answer: ...
@overload
def run_query(snapshot: Snapshot, query: Query, *, raw: Literal[True]) -> dict[str, Any]: ...
def run_query(snapshot: Snapshot, query: Query, *, raw: bool = False) -> Answer | dict[str, Any]:
    """Answer `query`, or raise EstimationError with the cause and the remedy.

    With `raw`, return the answer's fields unvalidated, with NumPy arrays for series and NaN for
    null. Serializing those directly is many times faster than building the model.

    Use `privsurv_shared.cancellation.limit_cpu_time` to bound the processor time.
    """
    run_analysis, answer_type = _ANALYSES[type(query)]
    require_capabilities(snapshot.facts.capabilities, query)
    if not snapshot.by_source and needs_sources(snapshot.study, query):
        raise ValueError("This query needs a snapshot that was created with `by_source=True`.")
    check_cancellation()
    snapshot = add_derived_groups(snapshot, query)
    results = run_with_applicable_advice(partial(run_analysis, snapshot), query)
    fields: dict[str, Any] = {
        "study": describe_study(snapshot, query),
        "query": query.model_dump(mode="json", exclude_defaults=True),
        **results,
    }
    # The round trip converts NumPy scalars and NaN exactly as a response to the SDK does.
    return fields if raw else answer_type.model_validate(decode_answer(encode_answer(fields)))
