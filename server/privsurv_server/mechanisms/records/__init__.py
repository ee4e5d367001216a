"""Record studies: each release has one row for each patient, sent as JSON or as a .npy file."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, override

import numpy as np
from numpy.typing import NDArray

from privsurv_engine import Aggregate
from privsurv_server.mechanisms.base import (
    CodedColumn,
    Contribution,
    ExportedRows,
    RequestBody,
    ServerMechanism,
)
from privsurv_server.mechanisms.records.parsing import parse_json_records, parse_npy_records
from privsurv_server.mechanisms.validation import translate_json_errors
from privsurv_shared.packed_release import PackedRelease
from privsurv_shared.records import (
    NPY_MEDIA_TYPE,
    get_covariate_field,
    get_outcome_fields,
    make_record_dtype,
)


class RecordServerMechanism(ServerMechanism):
    @override
    def validate_body(self, body: RequestBody) -> Contribution:
        if body.media_type == NPY_MEDIA_TYPE:
            return parse_npy_records(body.content, body.alpha, self.study)
        with translate_json_errors():
            return parse_json_records(body.content, self.study)

    @override
    def aggregate_releases(self, releases: Iterable[PackedRelease]) -> Iterator[Aggregate]:
        dtype = make_record_dtype(self.study)
        return (
            Aggregate(r.site, r.read_records(dtype), r.alpha, created_at=r.created_at)
            for r in releases
        )

    @override
    def export_releases(self, releases: Sequence[PackedRelease]) -> ExportedRows:
        dtype = make_record_dtype(self.study)
        records = np.frombuffer(b"".join(r.read_records(dtype).data for r in releases), dtype)
        columns: dict[str, NDArray[Any] | CodedColumn] = {
            name: records[name] for name in get_outcome_fields(self.study)
        }
        for index, covariate in enumerate(self.study.covariates):
            values, levels = records[get_covariate_field(index)].copy(), covariate.levels
            columns[covariate.name] = CodedColumn(values, levels) if levels else values
        return ExportedRows([release.count for release in releases], columns)
