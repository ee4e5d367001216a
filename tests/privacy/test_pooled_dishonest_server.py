"""Hospitals and trustees refuse a server that misstates keys, names, rounds or uploads."""

import json
from contextlib import contextmanager
from uuid import uuid4

import pytest

import privsurv
from privsurv import PrivacyStop
from privsurv_shared.binary import encode_base64
from testing.studies import send_request
from tests.privacy.consortium import create_patients
from tests.privacy.proxy import proxy_requests


@contextmanager
def rewrite_responses(party, **edits):
    """Each edit changes, in place, the JSON of the GET path that ends with its keyword."""

    def respond(method, path, forward):
        status, headers, content = forward()
        resource = path.rpartition("/")[2]
        if method == "GET" and (
            edit := edits.get("study" if resource == party.study_name else resource)
        ):
            body = json.loads(content)
            edit(body)
            content = json.dumps(body).encode()
        return status, headers, content

    with proxy_requests(party) as proxy:
        proxy.behaviour = respond
        yield proxy


def change_round(**fields):
    return {"rounds": lambda rounds: rounds[0].update(fields)}


def change_study(**fields):
    return {"study": lambda study: study.update(fields)}


MISSTATEMENTS = {
    "round alpha": change_round(alpha=0.9),
    "round id": change_round(id=str(uuid4())),
    "round name": change_round(name="other"),
    "round cutoff": change_round(cutoff="2020-01-01"),
    "replaced rounds": change_round(replaced_ids=[str(uuid4())]),
    "unknown round field": change_round(weights=[1]),
    "study id": change_study(id=str(uuid4())),
    "study alpha": change_study(alpha=2),
    "intervals": change_study(intervals=[100, 200, 400]),
    "other trustee removed": {"study": lambda study: study["trustees"].pop()},
    "key listed twice": {
        "study": lambda study: study["trustees"].append(study["trustees"][0] | {"name": "t3"})
    },
}


def test_site_refuses_substituted_pinned_key(consortium, tmp_path):
    site, substitute = consortium.site, privsurv.init_trustee("t1", home=tmp_path / "substitute")

    def substitute_key(study):
        study["trustees"][0] = substitute  # With a fingerprint that matches the substitute.

    for pins in [key["fingerprint"] for key in consortium.keys], None:  # Given, then stored.
        with rewrite_responses(site, study=substitute_key) as proxy:
            with pytest.raises(PrivacyStop, match="pinned fingerprint"):
                site.submit(create_patients(), trustee=pins)
            assert proxy.releases == []
        site.submit(create_patients())


def test_site_refuses_respelt_name_or_changed_definition(consortium, subtests):
    site, patients = consortium.site, create_patients()
    site.submit(patients)
    respelt = {"me": lambda identity: identity.update(name="st-mary")}
    for name, edits in (MISSTATEMENTS | {"site name": respelt}).items():
        with subtests.test(name), rewrite_responses(site, **edits) as proxy:
            with pytest.raises(PrivacyStop):
                site.submit(patients)
            assert proxy.releases == []
    assert site.count_patients_by_alpha() == {1: 60}


def test_trustee_refuses_changed_definition_or_list(consortium, noise_vectors, subtests):
    trustee = consortium.trustees[0]
    consortium.site.submit(create_patients())
    consortium.admin.close_round("first")

    def repeat_site(name):
        return {"seeds": lambda body: body["seeds"].append(body["seeds"][0] | {"site": name})}

    cases = {name: (edits, None) for name, edits in MISSTATEMENTS.items() if name != "round name"}
    cases |= {name: (repeat_site(name), "site twice") for name in ("St-Mary", "st-mary")}
    cases["replay under another name"] = repeat_site("General"), "seeds of General do not"
    for name, (edits, message) in cases.items():
        with subtests.test(name), rewrite_responses(trustee, **edits) as proxy:
            with pytest.raises(PrivacyStop, match=message):
                trustee.study.aggregate_round()
            assert proxy.releases == []
    assert noise_vectors == []
    assert trustee.study.aggregate_round().sites == ("St-Mary",)


def test_trustee_refuses_upload_replayed_in_another_round(consortium, noise_vectors):
    trustee, admin = consortium.trustees[0], consortium.admin
    consortium.site.submit(create_patients())
    seeds = consortium.driver.call(trustee.token, "GET", "/rounds/first/seeds").json()["seeds"]
    admin.create_round("second")
    consortium.other_site.submit(create_patients(), round="second")
    admin.close_round("second")
    with rewrite_responses(trustee, seeds=lambda body: body["seeds"].extend(seeds)):
        assert trustee.study.check_round("second").invalid_sites == ("St-Mary",)
        with pytest.raises(PrivacyStop, match="seeds of St-Mary do not"):
            trustee.study.aggregate_round("second")
    assert noise_vectors == []


def test_trustee_never_gives_second_share(consortium, noise_vectors):
    trustee = consortium.trustees[0]
    for site in consortium.site, consortium.other_site:
        site.submit(create_patients())
    consortium.admin.close_round("first")
    with proxy_requests(trustee) as proxy:
        trustee.study.aggregate_round()
    share = proxy.releases[-1]

    trustee.token = consortium.admin.create_token("trustee", "t1")
    unanswered = change_round(pending_trustees=["t1", "t2"], has_manifest=False)
    with rewrite_responses(trustee, seeds=lambda body: body["seeds"].pop(), **unanswered) as proxy:
        assert trustee.study.aggregate_round().resent
    assert proxy.releases == [share]
    with rewrite_responses(trustee, **change_round(alpha=0.5)) as proxy:
        with pytest.raises(PrivacyStop, match="already given its one share"):
            trustee.study.aggregate_round()
        assert proxy.releases == []
    assert len(noise_vectors) == 1


def test_trustee_refuses_another_study_than_it_named(consortium, noise_vectors):
    """Otherwise `never_answered` could confirm the round of that name in another study."""
    trustee = consortium.trustees[0]
    consortium.site.submit(create_patients())
    consortium.admin.close_round("first")
    real_name, trustee.study_name = trustee.study_name, "other"
    with proxy_requests(trustee) as proxy:

        def redirect(method, path, forward):
            path = path.replace("/studies/other", f"/studies/{real_name}")
            response = send_request(proxy.target, trustee.token, "GET", path)
            return response.status_code, {}, response.content

        proxy.behaviour = redirect
        with pytest.raises(PrivacyStop, match="in place of other"):
            trustee.study.aggregate_round("first", never_answered=True)
    assert noise_vectors == []


def test_site_refuses_invalid_key_of_unpinned_trustee(consortium):
    def invalidate_key(study):
        study["trustees"][1]["public_key"] = encode_base64(bytes(1216))

    with (
        rewrite_responses(consortium.site, study=invalidate_key),
        pytest.raises(PrivacyStop, match="not a valid key"),
    ):
        consortium.site.submit(create_patients())
    assert consortium.site.count_patients_by_alpha() == {}
