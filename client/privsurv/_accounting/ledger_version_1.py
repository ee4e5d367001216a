"""Reading a ledger of version 1, which had no checksums, in order to migrate it."""

import json
import sqlite3
from collections import defaultdict
from uuid import UUID

import numpy as np
from pydantic import TypeAdapter

from privsurv._accounting.patients import Patients, derive_rank_keys, make_records
from privsurv._accounting.release import IdScheme, Release, ReleaseMetadata
from privsurv_shared.study import StoredDefinition

TABLES = "released_rows", "releases", "secret"


def read_releases(database: sqlite3.Connection) -> tuple[bytes, list[Release]]:
    """Return the secret and the releases. Raise ValueError on any sign of corruption."""
    cursor = database.cursor()
    cursor.row_factory = sqlite3.Row
    [[secret]] = cursor.execute("SELECT value FROM secret").fetchall()
    metadata = cursor.execute("SELECT * FROM releases ORDER BY rowid").fetchall()
    contents = {row["release_id"]: row for row in cursor.execute("SELECT * FROM released_rows")}
    study_ids = {row["id"]: row["study_id"] for row in metadata}
    if len(secret) != 32 or contents.keys() != study_ids.keys():
        raise ValueError("the secret or a release is missing")
    return secret, [_parse_release(row, contents[row["id"]], study_ids) for row in metadata]


def _parse_release(row: sqlite3.Row, contents: sqlite3.Row, study_ids: dict[str, str]) -> Release:
    study: StoredDefinition = TypeAdapter(StoredDefinition).validate_json(row["definition"])
    presumed: dict[UUID, float] = defaultdict(float)
    for source, alpha in json.loads(row["presumed"]).items():  # A release, or "lost from" a study.
        presumed[UUID(study_ids.get(source) or source.removeprefix("lost from "))] += alpha
    id_scheme = IdScheme(**dict(row))
    entry = ReleaseMetadata(**dict(row, study=study, numbering=id_scheme, presumed=presumed))

    keys = np.frombuffer(contents["keys"], "<u8").reshape(row["records"])
    time, *covariates = np.frombuffer(contents["clear"], "<f8").reshape(-1, len(keys))
    if not keys.all() or (np.diff(time) < 0).any():  # The result of a zeroed sector.
        raise ValueError("a release has been overwritten")
    records = make_records(study, time, None, covariates)
    if not id_scheme.id_column:
        keys = derive_rank_keys(id_scheme.fingerprint, records)
    records["noisy_event"] = np.frombuffer(contents["noisy"], np.uint8)
    return Release(entry, Patients(study, keys, records))
