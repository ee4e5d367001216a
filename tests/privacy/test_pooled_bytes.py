"""The bytes of a pooled round: on the wire, in each party's files, and in the log."""

import base64
import hashlib
import json
import logging
from datetime import date
from uuid import UUID

import numpy as np
from scipy import stats

from privsurv._mechanisms import masked_table, noisy_table
from privsurv_shared.study import StudyDefinition
from tests.privacy.consortium import DEFINITION, Consortium, count_true_table, create_patients
from tests.privacy.proxy import proxy_requests


def test_mask_is_chacha20_keystream():
    """RFC 8439, appendix A.1, test vector 1."""
    mask = masked_table.expand_mask(bytes(32), 2)
    assert mask.tobytes().hex() == "76b8e0ada0f13d90405d6ae55386bd28"


def test_info_has_stable_encoding():
    """A site and a trustee with different versions of privsurv must derive the same bytes."""
    key = base64.b64encode(bytes(1216)).decode()
    trustees = [{"name": "t", "public_key": key}]
    study = StudyDefinition(name="s", alpha=1, time_unit="days", trustees=trustees, **DEFINITION)
    ids = [UUID(int=number) for number in range(3)]
    context = masked_table.RoundContext(
        ids[0], study, ids[1], "r", 0.5, date(2020, 1, 2), (ids[2],)
    )
    encoding = (
        f'{{"alpha":0.5,"cutoff":"2020-01-02","replaces":["{ids[2]}"],"round_id":"{ids[1]}",'
        '"round_name":"r","study":{"alpha":1.0,"censoring_rule":"proportional",'
        '"covariates":[{"levels":["F","M"],"missing":false,"name":"sex"}],'
        '"intervals":[100.0,200.0,300.0],"late_entry":false,"mechanism":"pooled","min_alpha":0.5,'
        '"min_at_risk":10,"min_release":1,"name":"s","time_step":1e-06,"time_unit":"days",'
        f'"trustees":[{{"name":"t","public_key":"{key}"}}]}},"study_id":"{ids[0]}"}}'
    )
    digest = hashlib.sha256(encoding.encode()).digest()
    assert context.build_info("é") == b"privsurv pooled upload v1\0" + digest + b"\xc3\xa9"


def test_uploads_are_uniform_fresh_and_of_fixed_size(server, tmp_path):
    site = Consortium(server, tmp_path, intervals=list(range(1, 501))).site
    patients = create_patients(200)
    with proxy_requests(site) as proxy:
        for cohort in patients[:3], patients, patients:
            site.submit(cohort)
    assert len(set(map(len, proxy.releases))) == 1
    bodies = [json.loads(body) for body in proxy.releases]
    assert all(body.keys() == {"masked_counts", "sealed_seeds", "digest"} for body in bodies)
    assert len({seed for body in bodies for seed in body["sealed_seeds"]}) == 6
    tables = [np.frombuffer(base64.b64decode(body["masked_counts"]), "<u8") for body in bodies]
    for words in *tables, tables[2] - tables[1]:
        assert len(np.unique(words)) == len(words) == 2002
        for column in words.view(np.uint8).reshape(-1, 8).T:
            # 32 tests at this level fail by chance in under one run of ten million.
            assert stats.chisquare(np.bincount(column, minlength=256)).pvalue > 1e-10


def test_sum_has_one_noise_vector_for_each_trustee_and_no_secret_is_stored(
    restorable_server, tmp_path, monkeypatch, caplog, capfd
):
    seeds, draws = set(), []
    expand_mask, sample_noise = masked_table.expand_mask, noisy_table.sample_noise

    def expand_and_record(seed, length):
        seeds.add(seed)
        return expand_mask(seed, length)

    def sample_and_record(size, alpha):
        draws.append((alpha, sample_noise(size, alpha)))
        return draws[-1][1]

    monkeypatch.setattr(masked_table, "expand_mask", expand_and_record)
    monkeypatch.setattr(noisy_table, "sample_noise", sample_and_record)
    caplog.set_level(logging.DEBUG)
    consortium = Consortium(restorable_server, tmp_path)
    consortium.admin.create_round("half", alpha=0.5)
    cohorts = create_patients(300), create_patients(200, first_id=500)
    with proxy_requests(consortium.site) as proxy:
        for site, cohort in zip((consortium.site, consortium.other_site), cohorts, strict=True):
            site.submit(cohort, round="half")

    def read_all_files():
        return b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())

    observed = read_all_files() + b"".join(proxy.releases)
    masked_counts = base64.b64decode(json.loads(proxy.releases[0])["masked_counts"])
    assert masked_counts in observed  # The search finds what is stored.
    assert draws == []
    consortium.complete_round("half")
    alphas, noise_vectors = zip(*draws, strict=True)
    assert alphas == (0.5, 0.5)
    assert (consortium.read_sum() == count_true_table(*cohorts) + sum(noise_vectors)).all()

    observed += read_all_files() + (caplog.text + "".join(capfd.readouterr())).encode()
    assert len(seeds) == 4
    vectors = [*map(count_true_table, cohorts), count_true_table(*cohorts), *noise_vectors]
    secrets = [*seeds, *(v.astype(dtype).tobytes() for v in vectors for dtype in ("<i8", "<i4"))]
    for secret in secrets:
        for encoded in secret, secret.hex().encode(), base64.b64encode(secret).rstrip(b"=")[:-1]:
            assert encoded not in observed
    for vector in vectors:
        assert ",".join(map(str, vector)).encode() not in observed.replace(b" ", b"")
