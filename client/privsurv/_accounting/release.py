"""A release as the ledger stores it. It holds no true status."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal, Self
from uuid import UUID

from pydantic import BaseModel

from privsurv._accounting.patients import Patients
from privsurv_shared import Ints
from privsurv_shared.binary import Binary
from privsurv_shared.study import StoredDefinition, normalize_name

type ReleaseState = Literal["pending", "sent", "withdrawn", "replaced"]


class IdScheme(BaseModel, frozen=True):
    """How a file identified its patients."""

    id_column: str | None
    id_space: str
    fingerprint: str  # A keyed hash of the whole file's times.

    @property
    def identity(self) -> tuple[str, str]:
        """Equal for two files whose keys are comparable. Without ids, keys are ranks in a file."""
        return self.id_space, normalize_name(self.id_column or self.fingerprint)


class UploadMetadata(BaseModel, frozen=True):
    """One version of an upload to a pooled study's round. It holds no seed in the clear."""

    round_id: UUID
    round_name: str
    replaced_round_ids: tuple[UUID, ...]
    info: Binary  # HPKE's, which must be the same for all versions.
    pins: tuple[str, ...]  # The fingerprints of the trustees whom the hospital trusts.
    sealed_seeds: tuple[Binary, ...] = ()
    digest: str = ""  # Of the masked counts and the sealed seeds, as a share names it.


class ReleaseMetadata(BaseModel, frozen=True):
    """A release's metadata. It is stored as JSON, so the field names are a stored format."""

    id: UUID
    created_at: datetime
    state: ReleaseState
    server: str
    study_id: UUID
    study: StoredDefinition
    site: str
    alpha: float
    numbering: IdScheme
    # By study, the α that its patients are presumed to have spent before, under other keys.
    presumed: dict[UUID, float]
    # The earlier releases that are presumed to hold its patients under other keys.
    presumed_releases: tuple[UUID, ...] = ()
    # The other id spaces in which its ids were found, with agreeing times.
    linked_id_spaces: tuple[str, ...] = ()
    replaces: tuple[UUID, ...] = ()
    # A keyed hash of all its rows with their true statuses, in a study that accepts updates.
    cohort_digest: str | None = None
    upload: UploadMetadata | None = None  # In a pooled study.
    # An earlier release with identical patients, which the ledger then stores only once.
    patients_source: UUID | None = None

    @property
    def is_live(self) -> bool:
        return self.state in ("pending", "sent")


@dataclass(frozen=True, repr=False)
class Release:
    entry: ReleaseMetadata
    patients: Patients
    counts: Ints | None = None  # The noisy or masked counts, if those are sent and no records.

    def replace_entry(self, **fields: object) -> Self:
        return replace(self, entry=self.entry.model_copy(update=fields))
