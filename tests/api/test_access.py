"""Roles, tokens and study administration, on both databases."""

import csv
import io
import socket
import time
from uuid import uuid4

import pytest
from fastapi.routing import iter_route_contexts

from privsurv_server.api.app import create_app
from privsurv_server.api.authorization import create_authorized_router
from privsurv_server.settings import Settings
from testing.cohorts import AGE_AND_SEX
from testing.processes import ADMIN_TOKEN
from testing.rounds import PooledDriver
from testing.studies import send_request

STUDY = "/v1/studies/{study}"
ROUND = STUDY + "/rounds/{round_name}"
ROLES_BY_ROUTE = {
    "GET /v1/me": "admin site analyst trustee",
    "POST /v1/studies": "admin",
    "POST /v1/previews": "admin",
    f"GET {STUDY}": "admin site analyst trustee",
    f"POST {STUDY}/close": "admin",
    f"POST {STUDY}/reopen": "admin",
    f"POST {STUDY}/resume": "admin",
    f"POST {STUDY}/tokens": "admin",
    f"GET {STUDY}/tokens": "admin",
    f"DELETE {STUDY}/tokens/{{token_id}}": "admin",
    f"GET {STUDY}/audit": "admin",
    f"GET {STUDY}/export": "admin",
    f"PUT {STUDY}/releases/{{release_id}}": "site",
    f"GET {STUDY}/releases": "admin site",
    f"DELETE {STUDY}/releases/{{release_id}}": "admin site",
    f"POST {STUDY}/curves": "admin analyst",
    f"POST {STUDY}/logrank": "admin analyst",
    f"POST {STUDY}/cox": "admin analyst",
    f"POST {STUDY}/summary": "admin analyst",
    f"POST {STUDY}/rounds": "admin",
    f"GET {STUDY}/rounds": "admin site analyst trustee",
    f"GET {ROUND}": "admin site analyst trustee",
    f"POST {ROUND}/close": "admin",
    f"DELETE {ROUND}": "admin",
    f"PUT {ROUND}/uploads/{{upload_id}}": "site",
    f"GET {STUDY}/uploads": "admin site",
    f"DELETE {STUDY}/uploads/{{upload_id}}": "admin site",
    f"GET {ROUND}/seeds": "trustee",
    f"PUT {ROUND}/manifest": "trustee",
    f"PUT {ROUND}/share": "trustee",
    f"DELETE {STUDY}": "admin",
}
PUBLIC_PATHS = {"/", "/docs", "/static", "/static/vendor", "/healthz", "/metrics", "/openapi.json"}


def test_every_route_has_a_rule():
    routes = iter_route_contexts(create_app(Settings()).routes)
    authorized_routes = {
        f"{m} {r.path}" for r in routes if r.path not in PUBLIC_PATHS for m in r.methods or ["ANY"]
    }
    assert authorized_routes == set(ROLES_BY_ROUTE)


def test_route_without_access_rule_cannot_be_registered():
    with pytest.raises(KeyError):
        create_authorized_router("/v1", "new").get("/new")(lambda: None)


def test_every_route_enforces_its_roles(either_server):
    own_study, other_study = PooledDriver(either_server), either_server.create_study()
    own_study.create_round("first")
    own_study.upload("first", "north", [1, 0, 0])  # This prevents the deletion of the study.
    roles = {"admin": ADMIN_TOKEN, "site": own_study.site_token, "analyst": own_study.analyst_token}
    roles["trustee"] = own_study.get_token("trustee", "east")
    ids = {key: uuid4() for key in ("token_id", "release_id", "upload_id")}
    for rule, allowed in ROLES_BY_ROUTE.items():
        method, template = rule.split()
        path = template.format(study=own_study.name, round_name="other", **ids)

        def get_status(token, method=method, path=path):
            headers = {"Privsurv-Protocol": "3"}
            return send_request(either_server.url, token, method, path, headers=headers).status_code

        for role, token in roles.items():
            expected = {200, 204, 404, 409, 422} if role in allowed.split() else {403}
            assert get_status(token) in expected, (rule, role)
        assert (get_status(None), get_status("psv_wrong")) == (401, 401), rule
        if "{study}" in template:
            assert (get_status(other_study.site_token), get_status(other_study.analyst_token)) == (
                403,
                403,
            ), rule


def test_site_token_sees_only_its_own_counts(either_server):
    trial = either_server.create_study()
    south_token, west_token = (trial.admin.create_token("site", name) for name in ("south", "west"))
    trial.put(range(10), [1] * 10)
    trial.put(range(11), [1] * 11, token=south_token)
    trial.put(range(12), [1] * 12, token=south_token)
    expected_counts = {
        trial.site_token: (10, 1),
        south_token: (23, 2),
        west_token: (0, 0),
        trial.analyst_token: (33, 3),
        ADMIN_TOKEN: (33, 3),
    }
    for token, expected in expected_counts.items():
        studies = send_request(trial.url, token, "GET", "/v1/me").json()["studies"]
        [listed] = [study for study in studies if study["name"] == trial.name]
        for info in listed, trial.call(token, "GET").json():
            assert (info["records"], info["releases"]) == expected


def test_token_lists_only_its_own_study(either_server):
    trial, _ = either_server.create_study(), either_server.create_study()
    identity = send_request(trial.url, trial.site_token, "GET", "/v1/me").json()
    assert [study["name"] for study in identity["studies"]] == [trial.name]


@pytest.mark.parametrize(
    ("role", "status"), [("anonymous", b"401"), ("analyst", b"403"), ("site", b"413")]
)
def test_oversized_body_is_rejected_before_transfer(server, role, status):
    trial = server.create_study()
    token = getattr(trial, f"{role}_token", "wrong")
    with socket.create_connection(("127.0.0.1", int(server.url.rsplit(":")[2])), 10) as connection:
        connection.sendall(
            f"PUT /v1/studies/{trial.name}/releases/{uuid4()} HTTP/1.1\r\nHost: localhost\r\n"
            f"Authorization: Bearer {token}\r\nContent-Length: {2**30}\r\n\r\n".encode()
        )
        response = connection.recv(4096)
    assert response.split()[1] == status
    assert b"application/problem+json" in response


def test_chunked_body_is_size_limited(server):
    trial = server.create_study()
    chunks = (b" " * 2**20 for _ in range(5))
    assert trial.call(trial.analyst_token, "POST", "/curves", content=chunks).status_code == 413


def test_tokens_can_be_listed_revoked_and_expire(either_server):
    trial = either_server.create_study()
    long_lived = trial.admin.create_token("analyst", "long_lived", expires_in_days=1)
    short_lived = trial.admin.create_token("analyst", "short_lived", expires_in_days=1e-7)
    listed = trial.call(ADMIN_TOKEN, "GET", "/tokens")
    assert [t["name"] for t in listed.json()["tokens"]] == [
        "north",
        "analyst",
        "long_lived",
        "short_lived",
    ]
    assert long_lived not in listed.text
    trial.admin.revoke_token(listed.json()["tokens"][0]["id"])
    time.sleep(0.02)
    statuses = [
        trial.call(token, "GET").status_code
        for token in (trial.site_token, short_lived, long_lived)
    ]
    assert statuses == [401, 401, 200]


def test_token_cannot_be_revoked_through_another_study(either_server):
    trial, other = either_server.create_study(), either_server.create_study()
    path = f"/tokens/{trial.admin.tokens()[0].id}"
    assert other.call(ADMIN_TOKEN, "DELETE", path).status_code == 404
    assert trial.call(trial.site_token, "GET").status_code == 200


def test_tokens_are_stored_only_as_hashes(server):
    trial = server.create_study()
    stored = b"".join(path.read_bytes() for path in server.directory.glob("server.db*"))
    assert trial.name.encode() in stored
    assert trial.site_token.encode() not in stored


@pytest.mark.parametrize("name", ["North", "NORTH", "nor-th", "ｎorth"])  # noqa: RUF001
def test_variant_spelling_of_site_name_is_rejected(either_server, name):
    trial = either_server.create_study()
    refused = trial.call(ADMIN_TOKEN, "POST", "/tokens", json={"role": "site", "name": name})
    assert (refused.status_code, "named north" in refused.text) == (409, True)
    assert trial.admin.create_token("site", "north-east")


def test_only_study_without_release_history_can_be_deleted(either_server):
    empty, used, release = either_server.create_study(), either_server.create_study(), uuid4()
    used.put(range(10), [1] * 10, release=release)
    used.admin.withdraw(release)
    assert [t.call(ADMIN_TOKEN, "DELETE").status_code for t in (empty, used)] == [204, 409]
    assert empty.call(ADMIN_TOKEN, "GET").status_code == 404
    either_server.create_study(name=empty.name)
    assert empty.call(empty.site_token, "GET").status_code == 401


def test_preview_applies_defaults_and_stores_nothing(server):
    body = {"name": "previewed", "alpha": 1, "time_unit": "days"}
    preview = send_request(server.url, ADMIN_TOKEN, "POST", "/v1/previews", json=body).json()
    assert preview["definition"]["min_alpha"] == 0.5
    assert "27 of every 100" in " ".join(preview["notes"])
    assert send_request(server.url, ADMIN_TOKEN, "GET", "/v1/studies/previewed").status_code == 404


def test_validation_errors_include_locations(server):
    body = {"name": "x", "alpha": 0, "time_unit": "days", "covariates": [{"name": ""}]}
    errors = send_request(server.url, ADMIN_TOKEN, "POST", "/v1/studies", json=body).json()[
        "errors"
    ]
    assert [error["location"] for error in errors] == [["alpha"], ["covariates", 0, "name"]]


def test_definition_is_immutable(either_server):
    trial = either_server.create_study(time_unit="months")
    body = {"name": trial.name, "alpha": 2, "time_unit": "days"}
    assert send_request(trial.url, ADMIN_TOKEN, "POST", "/v1/studies", json=body).status_code == 409
    info = trial.admin.info()
    assert (info.alpha, info.min_alpha, info.time_step, info.min_at_risk) == (1, 0.5, 0.01, 10)


@pytest.mark.parametrize(
    "change",
    [
        *({"alpha": alpha} for alpha in (0, -1, 1000, "NaN", None, True)),
        {"name": "a/b"},
        {"time_unit": "fortnights"},
        {"min_alpha": 2},
        {"covariates": [{"name": "age"}, {"name": "Age"}]},
        {"covariates": [{"name": "_site"}]},
        {"covariates": [{"name": "sex", "levels": ["F", "f"]}]},
        {"covariates": [{"name": "sex", "levels": ["F\x1b[2J"]}]},
        {"covariates": [{"name": "age", "min": 5, "max": 1}]},
        {"covariates": [{"name": f"x{i}"} for i in range(51)]},
        {"intervals": [1, 2]},
        {"covariates": [{"name": "age", "edges": [0, 50, 100]}]},
        {"mechanism": "table"},
        {"mechanism": "table", "intervals": [2, 1]},
        {"mechanism": "table", "intervals": [0, 1]},
        {"mechanism": "table", "intervals": [1], "late_entry": True},
        {"mechanism": "table", "intervals": [1], "covariates": [{"name": "age"}]},
        {
            "mechanism": "table",
            "intervals": [1],
            "covariates": [{"name": "x", "levels": ["Missing"], "missing": True}],
        },
        {
            "mechanism": "table",
            "intervals": [1],
            "covariates": [{"name": f"x{i}", "levels": ["a", "b"]} for i in range(17)],
        },
        {"causes": ["death"]},
        {"causes": ["death", "Death"]},
        {"causes": ["death", "censored"]},
        {"covariates": [{"name": "x", "levels": [str(i) for i in range(201)]}]},
    ],
)
def test_invalid_definition_is_rejected(server, change):
    body = {"name": "refused", "alpha": 1, "time_unit": "days"} | change
    assert (
        send_request(server.url, ADMIN_TOKEN, "POST", "/v1/studies", json=body).status_code == 422
    )


def test_audit_log_records_actor_and_action(either_server):
    trial, release = either_server.create_study(), uuid4()
    trial.put(range(777, 787), [0] * 10, release=release)
    trial.admin.export()
    trial.site.withdraw(release)
    trial.admin.close_to_releases()
    entries = trial.admin.audit_log()
    assert [(entry.name, entry.action) for entry in entries] == [
        ("admin", "create study"),
        ("admin", "issue token"),
        ("admin", "issue token"),
        ("north", "submit release"),
        ("admin", "export records"),
        ("north", "withdraw release"),
        ("admin", "close study"),
    ]
    assert entries[3].subject == f"{release} (10 records at α = 1)"


def test_export_matches_storage_and_escapes_formulas(either_server):
    covariates = [AGE_AND_SEX[0], {"name": "@arm", "levels": ["=1+1", 'b, "c"']}]
    trial, release = either_server.create_study(covariates, min_release=1), uuid4()
    columns = {"age": [-1.5, None, 60], "@arm": ["=1+1", 'b, "c"', None]}
    trial.put([0.2, 2, 3], [1, 0, 1], release=release, **columns)
    assert list(csv.reader(io.StringIO(trial.admin.export().decode()))) == [
        ["_release", "_site", "_alpha", "time", "noisy_event", "age", "'@arm"],
        [str(release), "north", "1", "1", "1", "-1.5", "'=1+1"],
        [str(release), "north", "1", "2", "0", "", 'b, "c"'],
        [str(release), "north", "1", "3", "1", "60", ""],
    ]
