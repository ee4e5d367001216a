"""Detects statuses that the precision of the released times reveals.

If censoring times are whole days and event times are not, every time between two whole days is an
event, whatever the noise on the status.
"""

import numpy as np

from privsurv_shared import Bools, Floats
from privsurv_shared.rounding import round_up
from privsurv_shared.study import DAYS_PER_UNIT, StudyDefinition

_UNIT_FRACTIONS = (1, 0.1, 0.01)  # Exports round to whole units, or to one or two decimals.
_SIGNIFICANCE = 0.001  # Family-wise, over the grids.


def find_identified_rows(time: Floats, is_event: Bools, study: StudyDefinition) -> Bools:
    """Return the rows off a grid that holds every time of the other status, beyond chance."""
    spacings = [
        fraction * days / DAYS_PER_UNIT[study.time_unit]
        for days in DAYS_PER_UNIT.values()
        for fraction in _UNIT_FRACTIONS
    ]
    identified = np.zeros(len(time), bool)
    for spacing in spacings:
        if spacing <= study.time_step:
            continue
        previous_grid_time = np.floor(time / spacing + 1e-9) * spacing
        is_off_grid = round_up(previous_grid_time, study.time_step) != time
        for has_status in (is_event, ~is_event):
            p_value = has_status.mean() ** np.count_nonzero(is_off_grid)
            if has_status[is_off_grid].all() and p_value * 2 * len(spacings) < _SIGNIFICANCE:
                identified |= is_off_grid
    return identified
