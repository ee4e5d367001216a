"""The client's interface to a mechanism. It has no defaults that could skip a privacy check."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from privsurv._accounting.patients import Patients
from privsurv._accounting.release import Release
from privsurv._cohort import Cohort
from privsurv_shared import Bools, Ints
from privsurv_shared.study import StudyDefinition

JSON_MEDIA_TYPE = "application/json"


@dataclass(frozen=True, repr=False)
class Contribution:
    """The result of one draw. The ledger stores it before any of it is sent."""

    alpha: float  # The privacy cost to each patient.
    clear_fields: tuple[str, ...]  # The record fields that are sent without noise.
    patients: Patients  # In an order that is independent of the file's.
    counts: Ints | None = None
    sealed_seeds: tuple[bytes, ...] = ()  # If `counts` is masked, one for each trustee.


@dataclass(frozen=True, repr=False)
class Upload:
    body: bytes
    media_type: str
    parameters: dict[str, object] = field(default_factory=dict)  # For the query string.


@dataclass(frozen=True)
class ClientMechanism(ABC):
    study: StudyDefinition

    @property
    @abstractmethod
    def clear_fields(self) -> tuple[str, ...]:
        """The record fields that are sent without noise. Any at all enable the exposure checks."""

    @abstractmethod
    def compute_min_batch_size(self, active_releases: Sequence[Release], alpha: float) -> int:
        """Return the fewest new patients whose release improves on the site's `active_releases`."""

    @abstractmethod
    def validate_batch(self, patients: Patients, alpha: float) -> None:
        """Raise InputError, before the draw, if the server would refuse these patients."""

    @abstractmethod
    def encode(
        self, cohort: Cohort, patients: Patients, selected: Bools, alpha: float
    ) -> Contribution:
        """Draw noise for the `selected` rows of `cohort` and `patients`, spending α on each."""

    @abstractmethod
    def serialize_release(self, release: Release) -> Upload:
        """Return the request for a stored release, which is the same on every call."""
