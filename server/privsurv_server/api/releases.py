"""Routes for a site's releases."""

from typing import Annotated
from uuid import UUID

from fastapi import Query, Request, Response
from pydantic import BeforeValidator

from privsurv_server.api.authorization import StudyContext, allow_roles, create_authorized_router
from privsurv_server.api.protocol import ProtocolVersion, require_protocol_version
from privsurv_server.mechanisms import create_server_mechanism
from privsurv_server.mechanisms.base import RequestBody
from privsurv_server.mechanisms.validation import InvalidReleaseError
from privsurv_server.storage import releases, uploads
from privsurv_shared import limits
from privsurv_shared.packed_release import PackedRelease
from privsurv_shared.records import NPY_MEDIA_TYPE
from privsurv_shared.release import RecordRelease, ReleaseInfo, Releases, TableRelease

router = create_authorized_router("/v1/studies/{study}/releases", "releases")

_JSON_SCHEMA = {"anyOf": [model.model_json_schema() for model in (RecordRelease, TableRelease)]}
_BODY_FORMATS = {
    "application/json": {"schema": _JSON_SCHEMA},
    NPY_MEDIA_TYPE: {"schema": {"format": "binary"}},
}
_ReplacedIds = Annotated[
    list[UUID],
    BeforeValidator(lambda values: [part for ids in values for part in ids.split(",") if part]),
    Query(description="Comma-separated ids of the site's tables that this one replaces."),
]
_ExpectedReleases = Annotated[
    str | None,
    Query(
        pattern="^[0-9a-f]{64}$",
        description="The SHA-256 of this site's listed release ids, sorted and comma-separated."
        " If they have changed, the response is 412 and nothing is stored.",
    ),
]


@router.put(
    "/{release_id}",
    status_code=201,
    responses={200: {"model": ReleaseInfo, "description": "A replay. Nothing changed."}},
    openapi_extra={"requestBody": {"required": True, "content": _BODY_FORMATS}},
)
@allow_roles("site", max_body_bytes=limits.BODY_BYTES)
async def submit_release(
    context: StudyContext,
    release_id: UUID,
    request: Request,
    response: Response,
    replaces: _ReplacedIds = [],  # noqa: B006 (FastAPI copies it)
    alpha: Annotated[
        float | None, Query(description="The α of records sent as a .npy file.")
    ] = None,
    expected_releases: _ExpectedReleases = None,
    protocol_version: ProtocolVersion = None,
) -> ReleaseInfo:
    """Store a release atomically. Repeating the request is safe."""
    if protocol_version is not None:  # Without one, the body is still validated for this study.
        require_protocol_version(context, protocol_version)
    body = RequestBody(await request.body(), request.headers.get("content-type"), alpha)
    study, actor, service = context.study, context.actor, context.service
    if replaces and not study.definition.get_capabilities().release_updates:
        raise InvalidReleaseError("This study's releases cannot be replaced. Omit `replaces`.")

    def validate_and_store() -> tuple[ReleaseInfo, bool]:
        contribution = create_server_mechanism(study.definition).validate_body(body)
        release = PackedRelease(
            actor.name, contribution.alpha, contribution.patient_count, contribution.data
        )
        upload = releases.Upload(
            release_id, release, contribution.description, frozenset(replaces), expected_releases
        )
        result = releases.store_release(service.database, study, upload, actor)
        if replaces:
            service.discard_withdrawn(study.id)
        return result

    info, is_new = await service.upload_limiter.run_in_thread(study.id, validate_and_store)
    response.status_code = 201 if is_new else 200
    return info


@router.get("")
@allow_roles("admin", "site", while_paused=True)
def list_releases(context: StudyContext) -> Releases:
    """A site sees its own, and the admin all. Withdrawn releases are listed too."""
    return releases.list_releases(context.database, context.study.id, context.actor)


@router.delete("/{release_id}", status_code=204)
@allow_roles("admin", "site", while_paused=True)
def withdraw_release(context: StudyContext, release_id: UUID) -> None:
    """Delete the release permanently. Its α stays spent. The admin may name an unknown id."""
    has_rounds = context.study.definition.get_capabilities().rounds
    withdraw = uploads.withdraw_upload if has_rounds else releases.withdraw_release
    withdraw(context.database, context.study.id, release_id, context.actor)
    context.service.discard_withdrawn(context.study.id)
