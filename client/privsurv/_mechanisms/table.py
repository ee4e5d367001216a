"""Table studies: one life table with noise on every count, and no records."""

import math
from collections.abc import Sequence
from typing import override

import numpy as np
import orjson

from privsurv._accounting.patients import Patients
from privsurv._accounting.release import Release
from privsurv._cohort import Cohort
from privsurv._mechanisms import noisy_table
from privsurv._mechanisms.base import JSON_MEDIA_TYPE, ClientMechanism, Contribution, Upload
from privsurv_shared import Bools
from privsurv_shared.life_table import TableLayout
from privsurv_shared.mechanisms.table_design import TableDesign

# A constant, because whether a table is sent must not depend on the new patients' statuses.
_ASSUMED_EVENT_FRACTION = 0.4


class TableClientMechanism(ClientMechanism):
    @property
    @override
    def clear_fields(self) -> tuple[str, ...]:
        return ()

    @override
    def compute_min_batch_size(self, active_releases: Sequence[Release], alpha: float) -> int:
        """Every table adds a whole noise vector, which a small batch does not compensate for.

        With n patients and break-even sizes that sum to B, a log hazard ratio has the precision
        of I = n²/(n + B) patients without noise. A further table with break-even size b improves
        on that if the new total N satisfies N²/(N + B + b) > I.
        """
        if not active_releases:
            return self.study.min_release
        patient_count = sum(len(release.patients) for release in active_releases)
        noise = sum(self._compute_break_even_size(r.entry.alpha) for r in active_releases)
        information = patient_count**2 / (patient_count + noise)
        noise += self._compute_break_even_size(alpha)
        required_total = information / 2 + math.sqrt(information**2 / 4 + information * noise)
        return max(self.study.min_release, math.ceil(required_total - patient_count))

    @override
    def validate_batch(self, patients: Patients, alpha: float) -> None:
        """The study fixes a table's length, so the server accepts any number of patients."""

    @override
    def encode(
        self, cohort: Cohort, patients: Patients, selected: Bools, alpha: float
    ) -> Contribution:
        counts = noisy_table.draw(cohort, selected, alpha, TableLayout(self.study))
        drawn = patients[selected]
        return Contribution(alpha, self.clear_fields, drawn[np.argsort(drawn.keys)], counts)

    @override
    def serialize_release(self, release: Release) -> Upload:
        assert release.counts is not None
        body = {"alpha": release.entry.alpha, "counts": release.counts.tolist()}
        return Upload(orjson.dumps(body), JSON_MEDIA_TYPE)

    def _compute_break_even_size(self, alpha: float) -> float:
        design = TableDesign.from_study(self.study, alpha, tables=1)
        return design.compute_break_even_size(_ASSUMED_EVENT_FRACTION)
