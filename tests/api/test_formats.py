"""Answers in each media type that the Accept header can select."""

import csv
import io

import orjson
import pytest
from matplotlib.text import Text

import privsurv_reports as reports
from privsurv_reports.tidy import format_csv
from privsurv_shared import packed_answer
from privsurv_shared.cancellation import QueryCancelledError, cancel_when
from testing.cohorts import AGE_AND_SEX, create_cohort
from testing.processes import ADMIN_TOKEN, http
from testing.rounds import PooledDriver
from testing.studies import send_request

QUERIES = {
    "curves": {"by": "sex"},
    "logrank": {"by": "sex"},
    "cox": {"formula": "age"},
    "summary": {},
}


@pytest.fixture(scope="module")
def trial(server):
    trial, rows = server.create_study(AGE_AND_SEX), create_cohort(600)
    trial.put(rows["days"], rows["died"], age=rows["age"], sex=rows["sex"])
    return trial


def post_with_accept(trial, accept, route, **parameters):
    request = {"json": QUERIES[route], "headers": {"Accept": accept}, "params": parameters}
    return trial.call(trial.analyst_token, "POST", f"/{route}", **request)


@pytest.mark.parametrize("route", QUERIES)
def test_csv_matches_sdk_and_report_embeds_json_answer(trial, route):
    assert (
        post_with_accept(trial, "text/csv", route).text
        == getattr(trial.analyst, route)(**QUERIES[route]).to_csv()
    )
    body = post_with_accept(trial, "application/vnd.privsurv.report+json", route).json()
    assert body["answer"] == trial.run_query(route, **QUERIES[route])
    assert body["report"]["blocks"]


@pytest.mark.parametrize(
    ("route", "query"), [*QUERIES.items(), ("curves", {"times": [*range(0, 9000, 30)]})]
)
def test_packed_answer_equals_json_answer(trial, route, query):
    headers = {"Accept": packed_answer.MEDIA_TYPE}
    packed = trial.call(trial.analyst_token, "POST", f"/{route}", json=query, headers=headers)
    unpacked = orjson.dumps(
        packed_answer.decode_answer(packed.content), option=orjson.OPT_SERIALIZE_NUMPY
    )
    assert orjson.loads(unpacked) == trial.run_query(route, **query)
    assert getattr(trial.analyst, route)(**query).model_dump() == trial.run_query(route, **query)


def test_csv_round_trips_floats_and_strings():
    numbers = [0.1 + 0.2, 1e-300, -1e22, 7, None, 5e-324] * 500
    texts = ["a,b", 'say "null"', "two\nlines", "one\rreturn", "", "é"] * 500
    written = format_csv({"n": numbers, "a, b": texts, "mixed": [True, 1, None] * 1000})
    header, *rows = csv.reader(io.StringIO(written, newline=""))
    read_numbers, read_texts, mixed = map(list, zip(*rows, strict=True))
    assert [float(text) if text else None for text in read_numbers] == numbers
    assert (header, read_texts, mixed) == (["n", "a, b", "mixed"], texts, ["True", "1", ""] * 1000)


def test_rendering_stops_on_cancellation(trial, monkeypatch):
    curves, drawn = trial.analyst.curves(by="sex"), []
    with cancel_when(lambda: True), pytest.raises(QueryCancelledError):
        format_csv({"time": [1, 2]})
    monkeypatch.setattr(Text, "draw", lambda text, _: drawn.append(text))
    with cancel_when(lambda: bool(drawn)), pytest.raises(QueryCancelledError):
        reports.render_image(curves, reports.FigureOptions(), "png")
    assert len(drawn) == 1


def test_csv_values_equal_json_values(trial):
    [row] = csv.DictReader(io.StringIO(post_with_accept(trial, "text/csv", "cox").text))
    assert (
        float(row["coefficient"])
        == trial.run_query("cox", formula="age")["terms"][0]["coefficient"]
    )


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        ("*/*", "application/json"),
        ("text/html, text/csv; charset=utf-8", "text/csv"),
        ("text/csv;q=0.5, application/json", "application/json"),
        ("application/json;q=0.25, Text/CSV; q=0.3", "text/csv"),
    ],
)
def test_highest_weighted_media_type_is_selected(trial, accept, expected):
    assert post_with_accept(trial, accept, "summary").headers["content-type"].startswith(expected)


def test_dependent_censoring_figure_includes_independent_censoring_curve(trial):
    request = {"json": {"dependence": 0.5}, "headers": {"Accept": "image/svg+xml"}}
    assert "(independent censoring)" in trial.call(ADMIN_TOKEN, "POST", "/curves", **request).text


def test_figure_options_are_read_from_url(trial):
    figure = post_with_accept(trial, "image/svg+xml", "curves", p_value=True, title="Our title")
    assert "Our title" in figure.text and "log-rank" in figure.text.lower()
    assert post_with_accept(trial, "image/png", "curves", kind="forest").status_code == 422
    assert post_with_accept(trial, "text/csv", "cox", table="nothing").status_code == 422


def test_every_openapi_example_is_accepted(server, trial):
    example_count, pooled_name = 0, PooledDriver(server).name
    for path, methods in http.get(f"{trial.url}/openapi.json").json()["paths"].items():
        if body := methods.get("post", {}).get("requestBody"):
            [example] = body["content"]["application/json"]["schema"]["examples"]
            if "alpha" in example:
                example["name"] = f"example-{example_count}"
            study_name = pooled_name if path.endswith("/rounds") else trial.name
            response = send_request(
                trial.url, ADMIN_TOKEN, "POST", path.format(study=study_name), json=example
            )
            assert response.is_success, (path, response.text)
            example_count += 1
    assert example_count == 8
