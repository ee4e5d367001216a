"""Pooled studies: one masked life table for each round, with a sealed seed for each trustee."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

import numpy as np

from privsurv._accounting.patients import Patients
from privsurv._accounting.release import Release
from privsurv._cohort import Cohort
from privsurv._errors import PrivacyStop
from privsurv._mechanisms import masked_table, noisy_table
from privsurv._mechanisms.base import JSON_MEDIA_TYPE, Contribution, Upload
from privsurv._mechanisms.table import TableClientMechanism
from privsurv_shared import Bools
from privsurv_shared.binary import decode_base64
from privsurv_shared.life_table import TableLayout
from privsurv_shared.rounds import MASKED_DTYPE, MaskedUpload


@dataclass(frozen=True)
class PooledClientMechanism(TableClientMechanism):
    info: bytes | None = None  # Binds an upload to its round, α and site. `encode` needs it.

    @override
    def compute_min_batch_size(self, active_releases: Sequence[Release], alpha: float) -> int:
        """An upload adds no noise, so no batch is too small."""
        return 0

    @override
    def encode(
        self, cohort: Cohort, patients: Patients, selected: Bools, alpha: float
    ) -> Contribution:
        assert self.info is not None
        public_keys = [decode_base64(trustee.public_key) for trustee in self.study.trustees or ()]
        counts = noisy_table.count_true_patients(cohort, selected, TableLayout(self.study))
        try:
            masked_counts, seeds = masked_table.mask_counts(counts, public_keys, self.info)
        except ValueError:
            raise PrivacyStop(
                "A trustee's public_key in this study is not a valid key, so nothing was sent. Ask"
                " the admin for a new study, with the keys that `privsurv trustee init` prints."
            ) from None
        drawn = patients[selected]
        return Contribution(
            alpha, self.clear_fields, drawn[np.argsort(drawn.keys)], masked_counts, tuple(seeds)
        )

    @override
    def serialize_release(self, release: Release) -> Upload:
        return Upload(build_masked_upload(release).model_dump_json().encode(), JSON_MEDIA_TYPE)


def build_masked_upload(release: Release) -> MaskedUpload:
    upload, counts = release.entry.upload, release.counts
    assert upload is not None
    assert counts is not None
    return MaskedUpload.from_content(
        counts.astype(MASKED_DTYPE).tobytes(), list(upload.sealed_seeds)
    )
