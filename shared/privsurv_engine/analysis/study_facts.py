"""The `study` of an answer."""

from privsurv_engine.analysis.answer_warnings import Json
from privsurv_engine.analysis.selection import as_list, encode_value
from privsurv_engine.analysis.snapshot import Snapshot
from privsurv_shared.analyses.common import Query
from privsurv_shared.analyses.curves import CurveQuery


def describe_study(snapshot: Snapshot, query: Query) -> Json:
    """Return the study's facts, with the α and the dates of the sources that `query` selects.

    `query` must have been answered, so that its levels are known to be valid.
    """
    column = snapshot.source_column
    names = snapshot.levels[column]
    sources = set(names)
    for criteria in (query.where, query.at if isinstance(query, CurveQuery) else {}):
        if isinstance(levels := criteria.get(column), float | str | list):
            sources &= {names[int(encode_value(snapshot, column, v))] for v in as_list(levels)}
    selected_facts = snapshot.provenance.summarize_sources(sources)
    return snapshot.facts.model_copy(update=selected_facts).model_dump(mode="json")
