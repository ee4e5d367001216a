"""Parsing records from JSON or a .npy file, one block at a time so that memory stays bounded."""

import io
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np

from privsurv_server.mechanisms.base import Contribution
from privsurv_server.mechanisms.records.json_columns import JsonColumnReader
from privsurv_server.mechanisms.records.validation import normalize_block, validate_record_count
from privsurv_server.mechanisms.validation import (
    InvalidReleaseError,
    validate_alpha,
    validate_model,
)
from privsurv_shared import limits
from privsurv_shared.packed_release import pack_blocks
from privsurv_shared.records import (
    RecordArray,
    get_covariate_field,
    get_outcome_fields,
    make_record_dtype,
)
from privsurv_shared.release import RecordRelease
from privsurv_shared.study import StudyDefinition

_RawFields = dict[str, msgspec.Raw]

_BLOCK_BYTES = 2**20
_EMPTY_VALUE_BY_FIRST_BYTE: dict[int, object] = {ord("["): [], ord("{"): {}, ord('"'): ""}


def parse_npy_records(body: bytes, alpha: float | None, study: StudyDefinition) -> Contribution:
    file, dtype = io.BytesIO(body), make_record_dtype(study)
    try:
        np.lib.format.read_magic(file)
        declared_shape, _, declared_dtype = np.lib.format.read_array_header_1_0(file)
        records = np.frombuffer(body, dtype, offset=file.tell())
        is_valid = (declared_shape, declared_dtype) == (records.shape, dtype)
    except Exception:  # NumPy propagates whatever parsing the header raises.
        is_valid = False
    if not is_valid:
        raise InvalidReleaseError("The body is not a .npy file of this study's records. Send JSON.")
    validate_record_count(len(records), study)
    blocks = (
        normalize_block(records[rows].copy(), rows.start, study)
        for rows in _iter_block_slices(len(records), dtype)
    )
    return _pack_contribution(validate_alpha(alpha, study), dtype, len(records), blocks)


def parse_json_records(body: bytes, study: StudyDefinition) -> Contribution:
    alpha, raw_outcomes, raw_covariates = _split_fields(body, study)
    dtype, outcome_fields = make_record_dtype(study), get_outcome_fields(study)
    readers = {
        name: JsonColumnReader(name, raw_outcomes[name], dtype[name]) for name in outcome_fields
    }
    for index, covariate in enumerate(study.covariates):
        field, name = get_covariate_field(index), covariate.name
        readers[field] = JsonColumnReader(
            name, raw_covariates[name], dtype[field], covariate.levels
        )
    record_count = bytes(raw_outcomes["noisy_event"]).count(b",") + 1
    validate_record_count(record_count, study)
    length_error = InvalidReleaseError(
        f"{', '.join(outcome_fields)} and each covariate must have the same length."
    )

    def iter_blocks() -> Iterator[RecordArray]:
        for rows in _iter_block_slices(record_count, dtype):
            block = np.empty(rows.stop - rows.start, dtype)
            for field, reader in readers.items():
                if len(values := reader.read_values(len(block))) < len(block):
                    raise length_error
                block[field] = values
            yield normalize_block(block, rows.start, study)
        if any(len(reader.read_values(1)) for reader in readers.values()):
            raise length_error

    return _pack_contribution(alpha, dtype, record_count, iter_blocks())


def _split_fields(body: bytes, study: StudyDefinition) -> tuple[float, _RawFields, _RawFields]:
    """Validate the body's structure. Return α and the undecoded outcomes and covariates."""
    has_colon_in_level = any(":" in level for c in study.covariates for level in c.levels or ())
    if not has_colon_in_level and body.count(b":") > 200 * (limits.COVARIATES + 1):
        raise InvalidReleaseError("The body has too many fields. Send one list for each column.")
    decode_fields = msgspec.json.Decoder(_RawFields).decode
    raw_fields = decode_fields(body)
    raw_covariates = decode_fields(raw_fields.pop("covariates", b"{}"))
    names = [covariate.name for covariate in study.covariates]
    if set(raw_covariates) != set(names):
        raise InvalidReleaseError(f"covariates must be exactly the study's: {names}.")
    structure = _decode_scalars(raw_fields) | {"covariates": _decode_scalars(raw_covariates)}
    release = validate_model(RecordRelease, structure, "The release is not valid.", *names)
    if (release.entry is not None) != study.late_entry:
        article = "an" if study.late_entry else "no"
        raise InvalidReleaseError(f"This study takes {article} entry column.")
    return validate_alpha(release.alpha, study), raw_fields, raw_covariates


def _decode_scalars(raw_fields: _RawFields) -> dict[str, Any]:
    """Decode numbers, booleans and null. Replace a list, object or string by an empty one."""
    return {
        name: _EMPTY_VALUE_BY_FIRST_BYTE[first_byte]
        if (first_byte := memoryview(text)[0]) in _EMPTY_VALUE_BY_FIRST_BYTE
        else msgspec.json.decode(text)
        for name, text in raw_fields.items()
    }


def _iter_block_slices(record_count: int, dtype: np.dtype[Any]) -> Iterator[slice]:
    block_length = _BLOCK_BYTES // dtype.itemsize
    for start in range(0, record_count, block_length):
        yield slice(start, min(start + block_length, record_count))


def _pack_contribution(
    alpha: float, dtype: np.dtype[Any], record_count: int, blocks: Iterable[RecordArray]
) -> Contribution:
    data = pack_blocks(dtype, record_count, blocks)
    return Contribution(alpha, record_count, data, f"{record_count} records")
