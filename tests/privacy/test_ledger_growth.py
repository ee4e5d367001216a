"""The indexes that keep a decision linear in the file plus the ledger, and the ledger's size."""

import hashlib
import threading
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from privsurv._accounting import id_hashing, shared_fields
from privsurv._accounting.ledger import open_ledger
from privsurv._accounting.value_counts import HashedRows, JointCounts, ValueCounts
from testing.cohorts import create_cohort
from testing.submission_histories import (
    AGE,
    SEX,
    Hospital,
    create_study_info,
    export_cohort,
    sample_patients,
)
from tests.privacy.consortium import count_true_table, create_patients
from tests.support import COLUMNS


@pytest.mark.parametrize("seed", range(20))
def test_joint_counts_equal_a_direct_count(seed):
    rng = np.random.default_rng(seed)
    file_values, released_values = (
        rng.integers(1, rng.integers(2, 200), rng.integers(1, 300), dtype=np.uint64) for _ in "ab"
    )
    excluded = np.flatnonzero(rng.random(len(file_values)) < rng.choice([0, 0.3, 0.9]))
    counts = JointCounts(
        ValueCounts(HashedRows(file_values, file_values / 2)),
        excluded,
        HashedRows(released_values, released_values / 2),
    )
    in_file = Counter(np.delete(file_values, excluded).tolist())
    totals = in_file + Counter(released_values.tolist())
    pairs = [value for value, total in totals.items() if total == 2]
    assert counts.count_pairs() == len(pairs)
    assert counts.count_unique_matches() == sum(in_file[value] == 1 for value in pairs)
    fractions = [in_file[value] / total for value, total in totals.items() if total > 1]
    assert counts.compute_file_fraction() == pytest.approx(np.mean(fractions))
    values, file_counts, frequent_totals = counts.select_frequent_values(3)
    assert sorted(zip(values.hashes, values.times, file_counts, frequent_totals, strict=True)) == [
        (value, value / 2, in_file[value], total)
        for value, total in sorted(totals.items())
        if total >= 3
    ]


@pytest.mark.parametrize("has_released_patients", [False, True])
def test_file_is_projected_once_for_all_releases(monkeypatch, has_released_patients):
    rng, hospital, study = np.random.default_rng(0), Hospital(), create_study_info([AGE, SEX])
    batches = [export_cohort(sample_patients(rng, 15)) for _ in range(12)]
    for batch in batches:
        hospital.submit(batch, study)
    sizes, project_fields = [], shared_fields.Projection.project_fields

    def project_and_record(projection, patients):
        sizes.append(len(patients))
        return project_fields(projection, patients)

    monkeypatch.setattr(shared_fields.Projection, "project_fields", project_and_record)
    frame = pd.concat([export_cohort(sample_patients(rng, 2000)), *batches * has_released_patients])
    hospital.submit(frame, create_study_info([AGE, SEX]))
    assert len(hospital.releases) == 12 + (not has_released_patients)
    assert [size for size in sizes if size >= 2000] == [len(frame)]


@pytest.mark.parametrize("is_finished", [False, True])
def test_background_hashing_gives_each_ids_blake2s_digest(monkeypatch, is_finished):
    monkeypatch.setattr(id_hashing, "_MIN_BACKGROUND_ID_COUNT", 10)
    monkeypatch.setattr(id_hashing, "_BATCH_SIZE", 7)
    ids, secret = [f"é {number}" * (1 + number % 30) for number in range(100)], bytes(range(32))
    threads = set(threading.enumerate())
    collect_digests = id_hashing.start_hashing_ids(secret, ids)
    if is_finished:
        [worker] = (t for t in set(threading.enumerate()) - threads if "Pool" in t.name)
        worker.join()
    expected = (hashlib.blake2s(id_.encode(), key=secret, digest_size=8).digest() for id_ in ids)
    assert collect_digests() == b"".join(expected)


def test_patients_hashed_in_the_background_are_known_afterwards(trial, draws, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(id_hashing, "_MIN_BACKGROUND_ID_COUNT", 10)
        patch.setattr(id_hashing, "_BATCH_SIZE", 7)
        trial.site.submit(create_cohort()[:100], **COLUMNS)
    receipt = trial.site.submit(create_cohort()[::-1], **COLUMNS)
    assert (receipt.already_released, receipt.changed, draws) == (100, 0, [100, 100])


def test_unchanged_cohort_is_stored_once(consortium, noise_vectors):
    site, patients = consortium.site, create_patients(3000)
    site.submit(patients)
    path = site.home / "ledger.sqlite"
    initial_size = path.stat().st_size
    corrected = patients.assign(died=1)
    for cohort in patients[::-1], corrected:
        site.submit(cohort)
    assert path.stat().st_size - initial_size < 3000 * 8  # Less than one copy of the keys.
    corrected.loc[0, "sex"] = "M" if corrected.loc[0, "sex"] == "F" else "F"
    site.submit(corrected)
    with open_ledger(site.home, create=False) as ledger:
        first, second, third, fourth = (r.patients.records.tolist() for r in ledger.releases)
    assert first == second == third != fourth
    assert site.count_patients_by_alpha() == {1: 3000}
    consortium.complete_round()
    assert (consortium.read_sum() == count_true_table(corrected) + sum(noise_vectors)).all()
