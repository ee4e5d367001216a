"""Pooled studies: masked uploads come in through rounds, and each round's sum is one table."""

from collections.abc import Iterable, Iterator
from typing import override

from privsurv_engine import Aggregate
from privsurv_server.mechanisms.base import Contribution, RequestBody
from privsurv_server.mechanisms.table import TableServerMechanism
from privsurv_server.mechanisms.validation import InvalidReleaseError
from privsurv_shared.packed_release import PackedRelease
from privsurv_shared.rounds import MASKED_DTYPE, MaskedUpload
from privsurv_shared.study import StudyDefinition


class PooledServerMechanism(TableServerMechanism):
    @override
    def validate_body(self, body: RequestBody) -> Contribution:
        raise InvalidReleaseError(
            "This is a pooled study, which takes no releases. Upload a masked table to an open"
            " round, with `privsurv submit`."
        )

    @override
    def aggregate_releases(self, releases: Iterable[PackedRelease]) -> Iterator[Aggregate]:
        trustee_count = len(self.study.trustee_names)
        return (
            Aggregate(r.site, r.read_counts(), r.alpha, trustee_count, r.created_at, r.cutoff)
            for r in releases
        )


def validate_masked_upload(upload: MaskedUpload, study: StudyDefinition) -> None:
    validate_vector_length("masked_counts", upload.masked_counts, study)
    if len(upload.sealed_seeds) != len(study.trustee_names):
        raise InvalidReleaseError(
            f"`sealed_seeds` must have length {len(study.trustee_names)}: one for each trustee, in"
            " the study's order."
        )


def validate_vector_length(field: str, data: bytes, study: StudyDefinition) -> None:
    if len(data) != study.table_length * MASKED_DTYPE.itemsize:
        raise InvalidReleaseError(
            f"`{field}` must hold {study.table_length:,} little-endian 64-bit integers: one for"
            " each count of the study's table."
        )
