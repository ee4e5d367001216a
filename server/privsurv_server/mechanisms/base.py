"""The interface that each mechanism implements on the server."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from privsurv_engine import Aggregate
from privsurv_shared.packed_release import PackedRelease
from privsurv_shared.study import StudyDefinition


@dataclass(frozen=True)
class RequestBody:
    """An upload as it was received."""

    content: bytes
    media_type: str | None = None
    alpha: float | None = None  # From the URL, for a format that cannot hold it.


@dataclass(frozen=True)
class Contribution:
    """A valid upload, packed for storage."""

    alpha: float
    patient_count: int
    data: bytes
    description: str  # For the audit log, such as "200 records".


@dataclass(frozen=True)
class CodedColumn:
    """A column of indices into `labels`. A negative code is a missing value."""

    codes: NDArray[Any]
    labels: Sequence[str | float]


@dataclass(frozen=True)
class ExportedRows:
    row_counts: list[int]  # For each release, in order.
    columns: dict[str, NDArray[Any] | CodedColumn]  # NaN is a missing value.


@dataclass(frozen=True)
class ServerMechanism(ABC):
    study: StudyDefinition

    @abstractmethod
    def validate_body(self, body: RequestBody) -> Contribution:
        """Raise InvalidReleaseError unless `body` is a contribution to the study."""

    @abstractmethod
    def aggregate_releases(self, releases: Iterable[PackedRelease]) -> Iterator[Aggregate]:
        """Lazily convert the study's active releases to the engine's input."""

    @abstractmethod
    def export_releases(self, releases: Sequence[PackedRelease]) -> ExportedRows:
        """Return everything that `releases` hold, for an auditor."""
