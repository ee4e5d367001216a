"""Record studies: clear times and covariates, and a randomized response for each status."""

from collections.abc import Sequence
from typing import override

import numpy as np

from privsurv._accounting.patients import Patients, rank_records
from privsurv._accounting.release import Release
from privsurv._cohort import Cohort
from privsurv._errors import InputError
from privsurv._mechanisms import randomized_response
from privsurv._mechanisms.base import JSON_MEDIA_TYPE, ClientMechanism, Contribution, Upload
from privsurv_shared import Bools, limits
from privsurv_shared.records import (
    NPY_MEDIA_TYPE,
    encode_npy,
    encode_records_json,
    make_record_dtype,
)

_MAX_JSON_VALUES = 500_000  # JSON is easier to audit, but too slow for more values than this.


class RecordClientMechanism(ClientMechanism):
    @property
    @override
    def clear_fields(self) -> tuple[str, ...]:
        names = make_record_dtype(self.study).names or ()
        return tuple(name for name in names if name != "noisy_event")

    @override
    def compute_min_batch_size(self, active_releases: Sequence[Release], alpha: float) -> int:
        return self.study.min_release

    @override
    def validate_batch(self, patients: Patients, alpha: float) -> None:
        body = self._serialize_records(patients, alpha).body  # Statuses do not affect its size.
        if len(patients) > limits.RECORDS_PER_RELEASE or len(body) > limits.BODY_BYTES:
            raise InputError(
                f"A release holds at most {limits.RECORDS_PER_RELEASE:,} patients and"
                f" {limits.BODY_BYTES >> 20} MB. Split the file by id, never by status, and submit"
                " each part."
            )

    @override
    def encode(
        self, cohort: Cohort, patients: Patients, selected: Bools, alpha: float
    ) -> Contribution:
        drawn = patients[selected]
        drawn.records["noisy_event"] = randomized_response.draw(
            cohort.status, selected, alpha, self.study.cause_count
        )
        # A file's order can reveal the status, so rows are sorted by record and then by key.
        ranks = rank_records(drawn.records)
        order = np.argsort(ranks << 32 | (drawn.keys >> np.uint64(32)).astype(np.int64))
        return Contribution(alpha, self.clear_fields, drawn[order])

    @override
    def serialize_release(self, release: Release) -> Upload:
        return self._serialize_records(release.patients, release.entry.alpha)

    def _serialize_records(self, patients: Patients, alpha: float) -> Upload:
        records = patients.records
        if len(records) * len(records.dtype.names or ()) > _MAX_JSON_VALUES:
            return Upload(encode_npy(records), NPY_MEDIA_TYPE, {"alpha": alpha})
        return Upload(encode_records_json(records, self.study, alpha), JSON_MEDIA_TYPE)
