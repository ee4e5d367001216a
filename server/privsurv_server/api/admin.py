"""Routes for administering a study: its definition, tokens and audit log."""

from typing import Annotated
from uuid import UUID

from fastapi import Body, Query
from fastapi.responses import StreamingResponse

from privsurv_server.api.authorization import (
    Context,
    StudyContext,
    allow_roles,
    create_authorized_router,
)
from privsurv_server.api.protocol import ProtocolVersion, require_protocol_version
from privsurv_server.storage import audit, releases, studies, tokens
from privsurv_server.storage.errors import ConflictError
from privsurv_shared import limits
from privsurv_shared.access import AuditLog, Identity, IssuedToken, TokenRequest, Tokens
from privsurv_shared.mechanism_comparison import compare_mechanisms
from privsurv_shared.mechanisms.table_design import DEFAULT_SITE_COUNT
from privsurv_shared.study import Preview, StudyDefinition, StudyInfo

router = create_authorized_router("/v1", "studies")

_EXAMPLE_COVARIATES = [{"name": "age"}, {"name": "sex", "levels": ["F", "M"]}]
_EXAMPLE_DEFINITION = {
    "name": "lung",
    "alpha": 1,
    "time_unit": "days",
    "covariates": _EXAMPLE_COVARIATES,
}
_Definition = Annotated[StudyDefinition, Body(examples=[_EXAMPLE_DEFINITION])]


@router.get("/me", name="identify")
@allow_roles("admin", "site", "analyst", "trustee")
def get_identity(context: Context) -> Identity:
    """The token's role and name, and the studies that it can access."""
    visible = studies.describe_studies(
        context.database, context.actor, None if context.actor.role == "admin" else context.study.id
    )
    return Identity(role=context.actor.role, name=context.actor.name, studies=visible)


@router.post("/studies", status_code=201)
@allow_roles("admin")
def create_study(context: Context, definition: _Definition) -> StudyInfo:
    study_id = studies.create_study(context.database, definition, context.actor)
    return studies.describe_studies(context.database, context.actor, study_id)[0]


@router.post("/previews")
@allow_roles("admin")
def preview_study(
    context: Context,
    definition: _Definition,
    sites: Annotated[
        int, Query(ge=1, le=limits.SITES_PER_ROUND, description="For `comparison`.")
    ] = DEFAULT_SITE_COUNT,
    updates: Annotated[
        int,
        Query(ge=0, le=limits.ROUNDS_PER_STUDY, description="Later data cuts, for `comparison`."),
    ] = 0,
) -> Preview:
    """A definition with its defaults, and its cost in precision. Nothing is stored."""
    if studies.find_study(context.database, definition.name):
        raise ConflictError(studies.NAME_TAKEN_MESSAGE)
    return Preview(
        definition=definition,
        notes=definition.describe_design(),
        comparison=compare_mechanisms(definition, sites, updates),
    )


@router.get("/studies/{study}")
@allow_roles("admin", "site", "analyst", "trustee", while_paused=True)
def describe_study(context: StudyContext, protocol_version: ProtocolVersion = None) -> StudyInfo:
    """The study's definition and counts. Every client reads this before it draws any noise."""
    require_protocol_version(context, protocol_version)
    return studies.describe_studies(context.database, context.actor, context.study.id)[0]


@router.delete("/studies/{study}", status_code=204)
@allow_roles("admin", while_paused=True)
def delete_study(context: StudyContext) -> None:
    """Remove a study that never had a release or an upload."""
    studies.delete_study(context.database, context.study.id)


@router.post("/studies/{study}/close", status_code=204)
@allow_roles("admin", while_paused=True)
def close_study(context: StudyContext) -> None:
    """Refuse new releases, rounds and uploads. Queries, shares and withdrawals continue."""
    studies.set_closed(context.database, context.study.id, True, context.actor)


@router.post("/studies/{study}/reopen", status_code=204)
@allow_roles("admin", while_paused=True)
def reopen_study(context: StudyContext) -> None:
    studies.set_closed(context.database, context.study.id, False, context.actor)


@router.post("/studies/{study}/resume", status_code=204)
@allow_roles("admin", while_paused=True)
def resume_study(context: StudyContext) -> None:
    """End the pause after a restore. First repeat later revocations, withdrawals and closures."""
    studies.resume_study(context.database, context.study.id, context.actor)


@router.post("/studies/{study}/tokens", status_code=201)
@allow_roles("admin", while_paused=True)
def issue_token(
    context: StudyContext,
    request: Annotated[TokenRequest, Body(examples=[{"role": "site", "name": "st-mary"}])],
) -> IssuedToken:
    trustee_names = context.study.definition.trustee_names
    if request.role == "trustee" and request.name not in trustee_names:
        raise ConflictError(
            f"A trustee's token needs one of these names: {', '.join(trustee_names)}."
            if trustee_names
            else "Only a pooled study has trustees. Choose the role site or analyst."
        )
    return tokens.issue_token(context.database, context.study.id, request, context.actor)


@router.get("/studies/{study}/tokens")
@allow_roles("admin", while_paused=True)
def list_tokens(context: StudyContext) -> Tokens:
    return Tokens(tokens=tokens.list_tokens(context.database, context.study.id))


@router.delete("/studies/{study}/tokens/{token_id}", status_code=204)
@allow_roles("admin", while_paused=True)
def revoke_token(context: StudyContext, token_id: UUID) -> None:
    tokens.revoke_token(context.database, context.study.id, token_id, context.actor)


@router.get("/studies/{study}/audit")
@allow_roles("admin", while_paused=True)
def read_audit_log(context: StudyContext) -> AuditLog:
    return AuditLog(entries=audit.list_entries(context.database, context.study.id))


class _CSVResponse(StreamingResponse):
    media_type = "text/csv"


@router.get("/studies/{study}/export", response_class=_CSVResponse)
@allow_roles("admin")
def export_records(context: StudyContext) -> _CSVResponse:
    """Everything that the server holds about the study's patients."""
    from privsurv_server.export import iter_csv_chunks  # Deferred: it imports pyarrow.

    with context.database.begin_write() as connection:
        audit.record_action(connection, context.study.id, context.actor, "export records")
    stored = dict(releases.iter_active_releases(context.database, context.study))
    return _CSVResponse(iter_csv_chunks(context.study.definition, stored))
