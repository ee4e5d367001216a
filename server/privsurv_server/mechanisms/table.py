"""Table studies: each release is one noisy life table, sent as JSON."""

from collections.abc import Iterable, Iterator, Sequence
from typing import override

import msgspec
import numpy as np

from privsurv_engine import Aggregate
from privsurv_server.mechanisms.base import (
    CodedColumn,
    Contribution,
    ExportedRows,
    RequestBody,
    ServerMechanism,
)
from privsurv_server.mechanisms.validation import (
    InvalidReleaseError,
    translate_json_errors,
    validate_alpha,
    validate_model,
)
from privsurv_shared import limits
from privsurv_shared.life_table import TableLayout
from privsurv_shared.mechanisms import GeometricNoise
from privsurv_shared.packed_release import PackedRelease, pack_blocks
from privsurv_shared.release import TableRelease


class TableServerMechanism(ServerMechanism):
    @override
    def validate_body(self, body: RequestBody) -> Contribution:
        expected = f"This is a table study: send alpha and its {self.study.table_length:,} counts"
        if len(body.content) > limits.SMALL_BODY_BYTES:
            raise InvalidReleaseError(f"{expected}, in at most {limits.SMALL_BODY_BYTES >> 20} MB.")
        with translate_json_errors():
            decoded = msgspec.json.decode(body.content)
        release = validate_model(TableRelease, decoded, f"{expected}.")
        if len(release.counts) != self.study.table_length:
            raise InvalidReleaseError(f"{expected}, including those of empty cells.")
        counts = np.array(release.counts, "<i8")
        alpha = validate_alpha(release.alpha, self.study)
        if not GeometricNoise(alpha).is_plausible(counts):
            raise InvalidReleaseError(
                "`counts` cannot be a table of patients plus the noise of `alpha`: they are too"
                " negative, or their sum is too large. Send the table with `privsurv submit`."
            )
        return Contribution(
            alpha=alpha,
            patient_count=max(int(counts.sum()), 0),
            data=pack_blocks(counts.dtype, len(counts), [counts]),
            description="a table",
        )

    @override
    def aggregate_releases(self, releases: Iterable[PackedRelease]) -> Iterator[Aggregate]:
        return (
            Aggregate(r.site, r.read_counts(), r.alpha, created_at=r.created_at) for r in releases
        )

    @override
    def export_releases(self, releases: Sequence[PackedRelease]) -> ExportedRows:
        labels = [
            (*label.cell, label.status, label.start, label.end)
            for label in TableLayout(self.study).iter_labels()
        ]
        names = [*(c.name for c in self.study.covariates), "_status", "_start", "_end"]
        label_indices = np.tile(np.arange(len(labels), dtype=np.int32), len(releases))
        label_columns = {
            name: CodedColumn(label_indices, values)
            for name, values in zip(names, zip(*labels, strict=True), strict=True)
        }
        counts = np.array([release.read_counts() for release in releases], np.int64).ravel()
        return ExportedRows(
            [len(labels)] * len(releases), {**label_columns, "_noisy_count": counts}
        )
