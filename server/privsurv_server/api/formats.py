"""Content negotiation: an answer as JSON, CSV, a report or a figure."""

from typing import Literal, cast

import orjson

import privsurv_reports as reports
from privsurv_engine import Snapshot, run_query
from privsurv_shared import packed_answer
from privsurv_shared.analyses.common import Query

_JSON = "application/json"
_CSV = "text/csv"
_REPORT = "application/vnd.privsurv.report+json"
_IMAGE_FORMATS: dict[str, Literal["png", "svg", "pdf"]] = {
    "image/png": "png",
    "image/svg+xml": "svg",
    "application/pdf": "pdf",
}
MEDIA_TYPES = _JSON, packed_answer.MEDIA_TYPE, _CSV, _REPORT, *_IMAGE_FORMATS


class RenderOptions(reports.FigureOptions):
    """The URL parameters of a query."""

    table: str | None = None


def negotiate_media_type(accept: str) -> str:
    """Return the first supported type with the highest nonzero weight, or else JSON."""
    weights = {}
    for item in accept.lower().replace(" ", "").split(","):
        name, _, weight = item.partition(";q=")
        weights[name.partition(";")[0]] = weight or "1"  # From 0 to 1, so they sort as text.
    supported = [name for name in weights if name in MEDIA_TYPES and weights[name].strip("0.")]
    return max(supported, key=weights.__getitem__, default=_JSON)


def render_answer(
    snapshot: Snapshot, query: Query, media_type: str, options: RenderOptions
) -> bytes:
    """Run `query`, and any further query that its figure needs, and return the response body."""

    def compute_answer(query: Query) -> reports.AnyAnswer:
        return cast(reports.AnyAnswer, run_query(snapshot, query))

    if media_type == packed_answer.MEDIA_TYPE:
        return packed_answer.encode_answer(run_query(snapshot, query, raw=True))
    if media_type == _JSON:
        return _encode_json(run_query(snapshot, query, raw=True))
    answer = compute_answer(query)
    if media_type == _CSV:
        return reports.encode_tidy_csv(answer, options.table, options.kind)
    if media_type == _REPORT:
        report = reports.build_report(answer, options, compute_answer).model_dump_json().encode()
        return b'{"answer":%b,"report":%b}' % (answer.model_dump_json().encode(), report)
    return reports.render_image(answer, options, _IMAGE_FORMATS[media_type], compute_answer)


def _encode_json(fields: dict[str, object]) -> bytes:
    # Serializing the arrays directly is many times faster than building the model.
    return orjson.dumps(fields, option=orjson.OPT_SERIALIZE_NUMPY)
