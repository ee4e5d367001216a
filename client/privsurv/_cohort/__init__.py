"""The second stage of reading: validates columns and builds a cohort, or reports their faults.

`read` runs the stage. `selection` filters the rows, and `patients` groups them by id. `ids`,
`statuses`, `times` and `covariates` each parse one field, and record its faults in `invalid`.
After an error, `diagnosis` finds the input's other problems and the options that resolve them.

The privacy proofs need this invariant: a patient's values and validity depend only on their own
rows, the options and the study. A decision that uses other rows may only raise `InputError`, add a
note, or select the decimal mark or the date order.
"""

from privsurv._cohort.cohort import Cohort, ReadReport
from privsurv._cohort.options import ReadOptions
from privsurv._cohort.read import read_cohort

__all__ = ["Cohort", "ReadOptions", "ReadReport", "read_cohort"]
