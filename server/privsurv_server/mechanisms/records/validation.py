"""Validation of records, whichever format they were sent in."""

import numpy as np

from privsurv_server.mechanisms.validation import InvalidReleaseError
from privsurv_shared import Bools, limits
from privsurv_shared.records import RecordArray, get_covariate_field
from privsurv_shared.rounding import round_down, round_up
from privsurv_shared.study import StudyDefinition


def create_value_error(column: str, row_index: int, violation: str) -> InvalidReleaseError:
    return InvalidReleaseError(f"{column}[{row_index}] {violation}. Correct it and send again.")


def validate_record_count(record_count: int, study: StudyDefinition) -> None:
    if record_count < study.min_release:
        raise InvalidReleaseError(
            f"A release needs at least {study.min_release} records. Wait for more patients."
        )
    if record_count > limits.RECORDS_PER_RELEASE:
        raise InvalidReleaseError(
            f"A release holds at most {limits.RECORDS_PER_RELEASE:,} records. Split it."
        )


def normalize_block(block: RecordArray, first_row: int, study: StudyDefinition) -> RecordArray:
    """Validate the records from index `first_row`, and round them to the study's steps in place."""

    def require_all(is_valid: Bools, column: str, violation: str) -> None:
        if not is_valid.all():
            raise create_value_error(column, first_row + int(is_valid.argmin()), violation)

    time, max_time, cause_count = block["time"], study.max_time, study.cause_count
    require_all((time >= 0) & (time <= max_time), "time", f"is not from 0 to {max_time:g}")
    is_status = block["noisy_event"] <= cause_count
    require_all(is_status, "noisy_event", f"is not from 0 to {cause_count}")
    if study.late_entry:
        entry = block["entry"]
        is_before_time = (entry == 0) | (entry > 0) & (entry < time)
        require_all(is_before_time, "entry", "is not 0 or before its time")
        entry[:] = round_down(entry, study.time_step)
    time[:] = round_up(time, study.time_step)
    for index, covariate in enumerate(study.covariates):
        name, values = covariate.name, block[get_covariate_field(index)]
        if levels := covariate.levels:
            is_level = (values >= -1) & (values < len(levels))
            require_all(is_level, name, f"is not null or one of {levels}")
        else:
            low, high = covariate.lower_bound, covariate.upper_bound
            is_in_range = np.isnan(values) | (values >= low) & (values <= high)
            require_all(is_in_range, name, f"is not from {low:g} to {high:g}")
            values[:] = covariate.round_values(values)
    return block
