"""A release: the only patient data that leaves a hospital."""

import hashlib
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated
from uuid import UUID

from pydantic import BaseModel, Field

from privsurv_shared import limits
from privsurv_shared.study import Alpha, Number, RequestModel

_COLUMN_LENGTH = Field(max_length=limits.RECORDS_PER_RELEASE)
_Times = Annotated[list[Annotated[float, Field(ge=0)]], _COLUMN_LENGTH]
_Count = Annotated[int, Field(ge=-(2**31), le=2**31, strict=True)]


class RecordRelease(RequestModel):
    """Columns of equal length, with one value a patient. A missing covariate is null."""

    alpha: Alpha
    time: _Times
    noisy_event: Annotated[list[Annotated[int, Field(ge=0, le=limits.CAUSES)]], _COLUMN_LENGTH]
    entry: _Times | None = Field(default=None, description="In a study with late entry.")
    covariates: Annotated[
        dict[str, Annotated[list[Number | str | None], _COLUMN_LENGTH]],
        Field(max_length=limits.COVARIATES),
    ] = Field(default={})


class TableRelease(RequestModel):
    """A noisy life table, as a flat list whose length the study fixes."""

    alpha: Alpha
    counts: Annotated[list[_Count], Field(max_length=limits.COUNTS_PER_TABLE, fail_fast=True)]


class ReleaseInfo(BaseModel):
    """A release's metadata, which the server keeps after it is withdrawn or replaced."""

    id: UUID
    site: str
    alpha: float
    records: int = Field(description="Patients. For a table, an estimate from its noisy counts.")
    created_at: datetime
    withdrawn_at: datetime | None = Field(description="When it was withdrawn or replaced.")
    replaced: bool = Field(default=False, description="True if an update replaced it.")


class Releases(BaseModel):
    releases: list[ReleaseInfo]
    tombstones: list[UUID] = Field(
        default=[],
        description="Ids that the admin withdrew although the server did not hold them, as after"
        " a restore. No site can store a release under one.",
    )


def compute_releases_digest(release_ids: Iterable[UUID]) -> str:
    """Return the `expected_releases` value: the SHA-256 of the sorted, comma-separated ids."""
    return hashlib.sha256(",".join(sorted(map(str, release_ids))).encode()).hexdigest()
