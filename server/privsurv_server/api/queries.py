"""Routes for the analyst's queries."""

from typing import Annotated

import fastapi
from fastapi import Body, Request, Response

from privsurv_server.api import formats
from privsurv_server.api.authorization import (
    RequestContext,
    StudyContext,
    allow_roles,
    create_authorized_router,
)
from privsurv_shared.analyses.common import Query
from privsurv_shared.analyses.cox import CoxAnswer, CoxQuery
from privsurv_shared.analyses.curves import CurveQuery, CurvesAnswer
from privsurv_shared.analyses.logrank import LogrankAnswer, LogrankQuery
from privsurv_shared.analyses.summary import SummaryAnswer, SummaryQuery
from privsurv_shared.cancellation import check_cancellation, limit_cpu_time

_UrlOptions = Annotated[formats.RenderOptions, fastapi.Query()]

router = create_authorized_router("/v1/studies/{study}", "analysis")
router.responses[200] = {"content": {name: {} for name in formats.MEDIA_TYPES}}


@router.post("/curves", response_model=CurvesAnswer)
@allow_roles("admin", "analyst")
async def estimate_curves(
    context: StudyContext,
    request: Request,
    options: _UrlOptions,
    query: Annotated[CurveQuery | None, Body(examples=[{"by": "_site", "max_times": 20}])] = None,
) -> Response:
    """Survival, cumulative hazard and incidence: overall, by group and at values of covariates."""
    return await _handle_query(context, request, options, query or CurveQuery())


@router.post("/logrank", response_model=LogrankAnswer, name="logrank_test")
@allow_roles("admin", "analyst")
async def run_logrank_test(
    context: StudyContext,
    request: Request,
    options: _UrlOptions,
    query: Annotated[LogrankQuery, Body(examples=[{"by": "sex"}])],
) -> Response:
    """Test whether survival differs between groups."""
    return await _handle_query(context, request, options, query)


@router.post("/cox", response_model=CoxAnswer, name="cox_regression")
@allow_roles("admin", "analyst")
async def fit_cox_model(
    context: StudyContext,
    request: Request,
    options: _UrlOptions,
    query: Annotated[CoxQuery, Body(examples=[{"formula": "age + sex"}])],
) -> Response:
    """Hazard ratios, with the model's diagnostics and predictions."""
    return await _handle_query(context, request, options, query)


@router.post("/summary", response_model=SummaryAnswer, name="summarise_cohort")
@allow_roles("admin", "analyst")
async def summarize_cohort(
    context: StudyContext,
    request: Request,
    options: _UrlOptions,
    query: Annotated[SummaryQuery | None, Body(examples=[{}])] = None,
) -> Response:
    """Patients by site, covariates, events, follow-up, and the precision lost to privacy."""
    return await _handle_query(context, request, options, query or SummaryQuery())


async def _handle_query(
    context: RequestContext, request: Request, options: formats.RenderOptions, query: Query
) -> Response:
    study, service = context.study, context.service
    media_type = formats.negotiate_media_type(request.headers.get("accept", ""))

    def compute_body() -> bytes:
        check_cancellation()
        snapshot = service.snapshots.get_snapshot(study, query)
        with limit_cpu_time(service.settings.max_query_seconds):
            return formats.render_answer(snapshot, query, media_type, options)

    key = study.version, type(query), query.model_dump_json(), media_type, request.url.query
    body = await service.query_coalescer.run_or_join(request, study.id, key, compute_body)
    return Response(body, media_type=media_type, headers={"Vary": "Accept"})
