"""The one schema of a record, for the ledger, the wire, the database and the export.

Records are a NumPy structured array. Its layout is a stored format.
"""

import io
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from privsurv_shared.study import StudyDefinition

type RecordArray = NDArray[np.void]

NPY_MEDIA_TYPE = "application/x-npy"  # The media type of records as a .npy file.


def get_covariate_field(index: int) -> str:
    return f"x{index}"


def make_record_dtype(study: StudyDefinition) -> np.dtype[Any]:
    """A number is a float, or NaN if missing. A level is its index, or −1 if missing.

    A table study's records never leave the ledger, and have no status.
    """
    fields = [("time", "<f8")]
    if study.get_capabilities().patient_records:
        fields.append(("noisy_event", "u1"))
    if study.late_entry:
        fields.append(("entry", "<f8"))
    for index, covariate in enumerate(study.covariates):
        fields.append((get_covariate_field(index), "<i2" if covariate.levels else "<f8"))
    return np.dtype(fields)


def get_outcome_fields(study: StudyDefinition) -> tuple[str, ...]:
    """Return the fields before the covariates, which have the same names in JSON."""
    names = make_record_dtype(study).names or ()
    return names[: len(names) - len(study.covariates)]


def encode_npy_header(dtype: np.dtype[Any], length: int) -> bytes:
    """Return the header that precedes an array's bytes in a .npy file."""
    file = io.BytesIO()
    descr = np.lib.format.dtype_to_descr(dtype)
    header = {"descr": descr, "fortran_order": False, "shape": (length,)}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


def encode_npy(array: NDArray[Any]) -> bytes:
    return b"".join([encode_npy_header(array.dtype, len(array)), np.ascontiguousarray(array).data])


def encode_records_json(records: RecordArray, study: StudyDefinition, alpha: float) -> bytes:
    """Return the JSON body of a release, with null for a missing covariate."""
    covariates: dict[str, object] = {}
    for index, covariate in enumerate(study.covariates):
        values: Any = records[get_covariate_field(index)].copy()
        if covariate.levels:
            values = np.array([*covariate.levels, None], dtype=object)[values].tolist()
        covariates[covariate.name] = values
    outcome = {name: records[name].copy() for name in get_outcome_fields(study)}
    body = {"alpha": alpha, **outcome, "covariates": covariates}
    return orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)
