"""The wire schemas of a pooled study: rounds, masked uploads, seed lists and aggregate shares.

Routes under /v1/studies/{study}, with the roles that may call them:

    POST   /rounds                       admin        RoundRequest -> RoundInfo
    GET    /rounds                       all          -> list[RoundInfo], oldest first
    GET    /rounds/{name}                all          -> RoundInfo
    POST   /rounds/{name}/close          admin        ?allow_absent=true -> RoundInfo
    DELETE /rounds/{name}                admin        Withdraws the whole round.
    PUT    /rounds/{name}/uploads/{id}   site         MaskedUpload, ?expected_uploads -> UploadInfo
    GET    /uploads                      admin, site  -> Uploads, of all rounds
    DELETE /uploads/{id}                 admin, site  Until the round has a manifest.
    GET    /rounds/{name}/seeds          trustee      -> SeedList
    PUT    /rounds/{name}/manifest       trustee      Manifest -> RoundInfo
    PUT    /rounds/{name}/share          trustee      AggregateShare -> RoundInfo

Every PUT, DELETE and close is idempotent. A *manifest* is the list of uploads that a round sums.
A trustee fixes it before drawing noise, so that no withdrawal can invalidate its only share. A
share also carries its manifest, so a trustee can resend it to a server restored from a backup.
The server then accepts the uploads that the manifest names, although the round is closed.
"""

import hashlib
from collections.abc import Iterable
from datetime import date, datetime
from typing import Annotated, Literal, Self
from uuid import UUID

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from privsurv_shared import limits
from privsurv_shared.binary import Binary
from privsurv_shared.study import Alpha, Label, RequestModel, StudyName

MASKED_DTYPE = np.dtype("<u8")  # Masked counts and shares are integers modulo 2⁶⁴.
SEALED_SEED_BYTES = 1168  # HPKE's encapsulated key (1,120), the seed (32) and the tag (16).

RoundState = Literal["open", "closed", "complete", "failed", "replaced", "withdrawn"]
UploadState = Literal["active", "replaced", "withdrawn"]
Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
_SealedSeed = Annotated[Binary, Field(min_length=SEALED_SEED_BYTES, max_length=SEALED_SEED_BYTES)]
_CHECKSUM_MESSAGE = "the content does not match its digest, so it is damaged: resend the original"


class RoundRequest(RequestModel):
    name: StudyName
    alpha: Alpha | None = Field(default=None, description="The default is the study's.")
    cutoff: date | None = Field(default=None, description="The date on which follow-up ends.")
    replaces: list[StudyName] = Field(
        default=[],
        max_length=limits.ROUNDS_PER_STUDY,
        description="Complete rounds that this one replaces when it completes.",
    )
    id: UUID | None = Field(
        default=None, description="Only to recreate a round that a restore lost: its original id."
    )


class UploadReference(RequestModel):
    site: Label
    digest: Digest


class RoundInfo(BaseModel):
    """The fields up to `replaced_ids` never change. A newer server's are in `model_extra`."""

    model_config = ConfigDict(extra="allow")

    id: UUID
    name: StudyName
    alpha: Alpha
    cutoff: date | None
    replaces: list[str]
    replaced_ids: list[UUID] = Field(description="The ids of `replaces`, in the same order.")
    state: RoundState
    sites: list[str] = Field(description="The sites whose uploads the round sums.")
    pending_sites: list[str] = Field(
        default=[], description="For the admin, while open: sites with a token and no upload."
    )
    pending_trustees: list[str] = Field(description="Trustees whose share is still needed.")
    missing_uploads: list[UploadReference] = Field(
        default=[], description="Uploads in the manifest that a restore lost. Sites resend them."
    )
    has_manifest: bool = Field(
        default=False, description="If true, only the whole round can be withdrawn."
    )
    records: int | None = Field(default=None, description="Patients, estimated from the noisy sum.")
    failure: str | None = Field(default=None, description="Why the round failed.")
    created_at: datetime
    closed_at: datetime | None = None
    completed_at: datetime | None = None


class MaskedUpload(RequestModel):
    """A site's whole contribution to a round."""

    masked_counts: Binary = Field(description="Little-endian 64-bit integers, one for each count.")
    sealed_seeds: list[_SealedSeed] = Field(
        max_length=limits.TRUSTEES, description="One for each trustee, in the study's order."
    )
    digest: Digest = Field(description="The SHA-256 of `masked_counts`, then of each sealed seed.")

    @classmethod
    def from_content(cls, masked_counts: bytes, sealed_seeds: list[bytes]) -> Self:
        digest = compute_upload_digest(masked_counts, sealed_seeds)
        return cls(masked_counts=masked_counts, sealed_seeds=sealed_seeds, digest=digest)

    @model_validator(mode="after")
    def _validate_digest(self) -> Self:
        if self.digest != compute_upload_digest(self.masked_counts, self.sealed_seeds):
            raise ValueError(_CHECKSUM_MESSAGE)
        return self


class UploadInfo(BaseModel):
    """One version of an upload. The server keeps this after it erases the content."""

    id: UUID
    round: str
    round_id: UUID
    site: str
    digest: str
    state: UploadState = Field(
        description="`replaced` by a correction, or because the manifest does not name it."
    )
    created_at: datetime


class Uploads(BaseModel):
    uploads: list[UploadInfo]
    tombstones: list[UUID] = Field(
        default=[], description="Ids that the admin withdrew although the server did not hold them."
    )


class SealedSeed(UploadReference):
    sealed_seed: Binary


class SeedList(BaseModel):
    """The calling trustee's seed from each upload that the server holds for the round."""

    round: RoundInfo
    seeds: list[SealedSeed]


def _sort_references(uploads: list[UploadReference]) -> list[UploadReference]:
    if len({upload.site for upload in uploads}) < len(uploads):
        raise ValueError("list each site once")
    return sorted(uploads, key=lambda upload: upload.site)


_References = Annotated[
    list[UploadReference],
    Field(min_length=1, max_length=limits.SITES_PER_ROUND),
    AfterValidator(_sort_references),
]


class Manifest(RequestModel):
    round_id: UUID
    uploads: _References


class AggregateShare(Manifest):
    """One noise vector minus the sum of the trustee's masks. It counts only for `uploads`."""

    values: Binary = Field(description="Little-endian 64-bit integers, one for each count.")
    digest: Digest = Field(
        description="The SHA-256 of the round id's 16 bytes, the uploads' sorted digests as text,"
        " and `values`."
    )

    @classmethod
    def from_content(cls, round_id: UUID, uploads: list[UploadReference], values: bytes) -> Self:
        digest = compute_share_digest(round_id, (upload.digest for upload in uploads), values)
        return cls(round_id=round_id, uploads=uploads, values=values, digest=digest)

    @model_validator(mode="after")
    def _validate_digest(self) -> Self:
        upload_digests = (upload.digest for upload in self.uploads)
        if self.digest != compute_share_digest(self.round_id, upload_digests, self.values):
            raise ValueError(_CHECKSUM_MESSAGE)
        return self


def compute_upload_digest(masked_counts: bytes, sealed_seeds: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join([masked_counts, *sealed_seeds])).hexdigest()


def compute_share_digest(round_id: UUID, upload_digests: Iterable[str], values: bytes) -> str:
    digests = "".join(sorted(upload_digests)).encode()
    return hashlib.sha256(round_id.bytes + digests + values).hexdigest()
