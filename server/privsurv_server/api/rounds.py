"""Routes for a pooled study: its rounds, the sites' uploads and the trustees' shares."""

from typing import Annotated
from uuid import UUID

from fastapi import Body, HTTPException, Query, Response

from privsurv_server.api.authorization import (
    RequestContext,
    StudyContext,
    allow_roles,
    create_authorized_router,
)
from privsurv_server.api.protocol import ProtocolVersion, require_protocol_version
from privsurv_server.mechanisms.pooled import validate_masked_upload, validate_vector_length
from privsurv_server.mechanisms.validation import validate_alpha
from privsurv_server.storage import rounds, shares, uploads
from privsurv_shared import limits
from privsurv_shared.rounds import (
    AggregateShare,
    Digest,
    Manifest,
    MaskedUpload,
    RoundInfo,
    RoundRequest,
    SeedList,
    UploadInfo,
    Uploads,
)
from privsurv_shared.study import StudyName

router = create_authorized_router("/v1/studies/{study}", "rounds")

_RoundRequest = Annotated[RoundRequest, Body(examples=[{"name": "2026", "cutoff": "2026-12-31"}])]
_AllowAbsent = Annotated[
    bool, Query(description="Close although a site of a replaced round, or every site, is absent.")
]
_ExpectedUploads = Annotated[
    Digest | None,
    Query(
        description="The SHA-256 of this site's listed upload ids, sorted and comma-separated."
        " If they have changed, the response is 412 and nothing is stored."
    ),
]


@router.post("/rounds", status_code=201)
@allow_roles("admin", while_paused=True)
def create_round(context: StudyContext, request: _RoundRequest) -> RoundInfo:
    """Open a round for uploads. Its definition never changes."""
    _require_rounds(context)
    if request.alpha is not None:
        validate_alpha(request.alpha, context.study.definition)
    rounds.create_round(context.database, context.study, request, context.actor)
    return describe_round(context, request.name)


@router.get("/rounds")
@allow_roles("admin", "site", "analyst", "trustee", while_paused=True)
def list_rounds(context: StudyContext) -> list[RoundInfo]:
    """Every round, oldest first, with its state and whom it is waiting for."""
    return rounds.list_rounds(context.database, context.study, context.actor)


@router.get("/rounds/{round_name}")
@allow_roles("admin", "site", "analyst", "trustee", while_paused=True)
def describe_round(context: StudyContext, round_name: StudyName) -> RoundInfo:
    return rounds.get_round_info(context.database, context.study, round_name, context.actor)


@router.post("/rounds/{round_name}/close")
@allow_roles("admin", while_paused=True)
def close_round(
    context: StudyContext, round_name: StudyName, allow_absent: _AllowAbsent = False
) -> RoundInfo:
    """Refuse further uploads, so that the trustees can answer. A round cannot be reopened."""
    rounds.close_round(context.database, context.study.id, round_name, allow_absent, context.actor)
    return describe_round(context, round_name)


@router.delete("/rounds/{round_name}", status_code=204)
@allow_roles("admin", while_paused=True)
def withdraw_round(context: StudyContext, round_name: StudyName) -> None:
    """Delete the round's sum, uploads and shares permanently. Its α stays spent."""
    rounds.withdraw_round(context.database, context.study.id, round_name, context.actor)
    context.service.discard_withdrawn(context.study.id)


@router.put(
    "/rounds/{round_name}/uploads/{upload_id}",
    status_code=201,
    responses={200: {"model": UploadInfo, "description": "A replay."}},
)
@allow_roles("site")
async def submit_upload(
    context: StudyContext,
    round_name: StudyName,
    upload_id: UUID,
    upload: MaskedUpload,
    response: Response,
    expected_uploads: _ExpectedUploads = None,
    protocol_version: ProtocolVersion = None,
) -> UploadInfo:
    """Store the site's masked table, replacing its earlier one. Repeating the request is safe."""
    _require_rounds(context)
    if protocol_version is not None:
        require_protocol_version(context, protocol_version)
    validate_masked_upload(upload, context.study.definition)
    study, service = context.study, context.service

    def store_and_erase() -> tuple[UploadInfo, bool]:
        result = uploads.store_upload(
            service.database, study, round_name, upload_id, upload, expected_uploads, context.actor
        )
        service.eraser.erase_deleted()  # An earlier version, or a completed round's inputs.
        return result

    info, is_new = await service.upload_limiter.run_in_thread(study.id, store_and_erase)
    response.status_code = 201 if is_new else 200
    return info


@router.get("/uploads")
@allow_roles("admin", "site", while_paused=True)
def list_uploads(context: StudyContext) -> Uploads:
    """Every version of the uploads to all rounds. A site sees its own, and the admin all."""
    return uploads.list_uploads(context.database, context.study.id, context.actor)


@router.delete("/uploads/{upload_id}", status_code=204)
@allow_roles("admin", "site", while_paused=True)
def withdraw_upload(context: StudyContext, upload_id: UUID) -> None:
    """Delete an upload before any trustee answers its round. Its α stays spent."""
    _require_rounds(context)
    uploads.withdraw_upload(context.database, context.study.id, upload_id, context.actor)
    context.service.eraser.erase_deleted()


@router.get("/rounds/{round_name}/seeds")
@allow_roles("trustee")
def list_seeds(context: StudyContext, round_name: StudyName) -> SeedList:
    """This trustee's sealed seed from each of the round's uploads."""
    return shares.list_seeds(context.database, context.study, round_name, context.actor)


@router.put("/rounds/{round_name}/manifest")
@allow_roles("trustee", max_body_bytes=limits.SHARE_BODY_BYTES)
def submit_manifest(context: StudyContext, round_name: StudyName, manifest: Manifest) -> RoundInfo:
    """Fix the closed round's list of uploads, before drawing noise. A stale list is a 409."""
    shares.store_manifest(context.database, context.study, round_name, manifest, context.actor)
    return describe_round(context, round_name)


@router.put("/rounds/{round_name}/share")
@allow_roles("trustee", max_body_bytes=limits.SHARE_BODY_BYTES)
def submit_share(context: StudyContext, round_name: StudyName, share: AggregateShare) -> RoundInfo:
    """Store this trustee's only share. The last one completes the round. Repeating it is safe."""
    validate_vector_length("values", share.values, context.study.definition)
    shares.store_share(context.database, context.study, round_name, share, context.actor)
    context.service.discard_withdrawn(context.study.id)
    return describe_round(context, round_name)


def _require_rounds(context: RequestContext) -> None:
    study = context.study.definition
    if not study.get_capabilities().rounds:
        raise HTTPException(
            409,
            f"This is a {study.get_mechanism().noun} study, and only a pooled study has rounds and"
            " uploads. Its sites submit releases directly.",
        )
