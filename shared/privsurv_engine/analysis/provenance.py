"""The α and the dates of the releases behind an answer."""

from collections.abc import Collection, Sequence
from typing import Any

from privsurv_engine.aggregate import Aggregate


class Provenance:
    def __init__(self, aggregates: Sequence[Aggregate]) -> None:
        self._releases = [(a.source, a.alpha, a.created_at, a.cutoff) for a in aggregates]

    def summarize_sources(self, sources: Collection[str]) -> dict[str, Any]:
        """Return the fields of `StudyFacts` that depend on which `sources` a query selects."""
        selected = [release for release in self._releases if release[0] in sources]
        if not selected:
            return {}
        alphas = [alpha for _, alpha, _, _ in selected]
        dates = [created_at.date() for _, _, created_at, _ in selected if created_at]
        return {
            "alpha": max(alphas),
            "lowest_alpha": min(alphas),
            "first_release_date": min(dates, default=None),
            "last_release_date": max(dates, default=None),
            "cutoffs": sorted({cutoff for _, _, _, cutoff in selected if cutoff}),
        }
