"""A keyed digest of a cohort with its true statuses, which detects an unchanged update."""

from collections.abc import Callable

import numpy as np

from privsurv._accounting.patients import Patients, rank_records
from privsurv._cohort import Cohort
from privsurv._status.reveal import reveal
from privsurv_shared import Bools, Ints


def compute_cohort_digest(
    hash_bytes: Callable[[bytes], str], cohort: Cohort, patients: Patients, selected: Bools | Ints
) -> str:
    """Hash the `selected` rows in sorted order. The hashed bytes are a stored format."""
    records, statuses = patients.records[selected], reveal(cohort.status)[selected]
    order = np.lexsort([statuses, rank_records(records)])
    return hash_bytes(b"cohort" + records[order].tobytes() + statuses[order].astype("u1").tobytes())
