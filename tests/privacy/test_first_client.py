"""An outdated client is refused the study's definition, which it reads before it draws any noise.

Version 0.1 states no protocol version and ignores unknown fields, so it would otherwise send clear
records to a table study.
"""

from uuid import uuid4

import pytest

from testing.cohorts import AGE_AND_SEX
from testing.processes import ADMIN_TOKEN, http

TABLE = {"mechanism": "table", "intervals": [10]}


def send_request(trial, token, version, method="GET", path="", **options):
    headers = {"Authorization": f"Bearer {token}"}
    if version is not None:
        headers["Privsurv-Protocol"] = version
    url = f"{trial.url}/v1/studies/{trial.name}{path}"
    return http.request(method, url, headers=headers, **options)


@pytest.mark.parametrize(
    ("definition", "expected_version_1_status", "expected_version_2_status"),
    [
        ({"covariates": AGE_AND_SEX}, 200, 200),
        (TABLE | {"censoring_rule": "nearest"}, 426, 200),
        (TABLE, 426, 426),
        ({"causes": ["relapse", "death"]}, 426, 200),
        ({"late_entry": True}, 426, 200),
    ],
)
def test_version_1_site_reads_only_a_plain_record_study(
    server, definition, expected_version_1_status, expected_version_2_status
):
    trial = server.create_study(**definition)
    statuses = [
        send_request(trial, trial.site_token, version).status_code
        for version in (None, "1", "2", "3", "0", "two")
    ]
    assert statuses == [expected_version_1_status] * 2 + [expected_version_2_status, 200, 422, 422]
    for token in ADMIN_TOKEN, trial.analyst_token:
        assert send_request(trial, token, None).status_code == 200


def test_upload_stating_an_outdated_version_is_refused_with_a_remedy(server):
    trial, body = server.create_study(**TABLE), {"alpha": 1, "counts": [5, 0, 9]}
    response = send_request(trial, trial.site_token, "1", "PUT", f"/releases/{uuid4()}", json=body)
    assert response.status_code == 426
    assert "Upgrade privsurv" in response.text and "Privsurv-Protocol: 3" in response.text
    assert trial.records == 0


def test_site_can_upload_list_and_withdraw_without_stating_a_version(server):
    trial, path = server.create_study(**TABLE), f"/releases/{uuid4()}"
    token, body = trial.site_token, {"alpha": 1, "counts": [5, 0, 9]}
    assert send_request(trial, token, None, "PUT", path, json=body).status_code == 201
    assert send_request(trial, token, None, "GET", "/releases").status_code == 200
    assert send_request(trial, token, None, "DELETE", path).status_code == 204
