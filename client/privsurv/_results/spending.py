"""A summary of the ledger: the releases, and the α spent."""

from datetime import datetime
from uuid import UUID

import numpy as np
from pydantic import BaseModel

from privsurv._accounting.budget import Budget
from privsurv._accounting.ledger import Ledger
from privsurv._accounting.release import Release
from privsurv._results.base import ResultRow, TabularResult
from privsurv_reports import TextTable


class ReleaseSummary(BaseModel):
    id: UUID
    created_at: datetime
    server: str
    study: str
    site: str
    mechanism: str
    records: int  # Patients, in a table too.
    alpha: float
    state: str
    round: str | None = None  # In a pooled study.

    @classmethod
    def from_release(cls, release: Release) -> ReleaseSummary:
        entry = release.entry
        kind = {"study": entry.study.name, "mechanism": entry.study.mechanism}
        round_name = entry.upload.round_name if entry.upload else None
        return cls(**dict(entry) | kind, records=len(release.patients), round=round_name)


class AlphaTotal(BaseModel):
    alpha: float
    patients: int


class LedgerSummary(TabularResult):
    path: str
    releases: list[ReleaseSummary]
    spent: list[AlphaTotal]

    @classmethod
    def from_ledger(cls, ledger: Ledger) -> LedgerSummary:
        levels, counts = np.unique(Budget(ledger.releases).totals.round(9), return_counts=True)
        return cls(
            path=str(ledger.path),
            releases=[ReleaseSummary.from_release(release) for release in ledger.releases],
            spent=[AlphaTotal(alpha=a, patients=n) for a, n in zip(levels, counts, strict=True)],
        )

    def _build_rows(self) -> list[ResultRow]:
        return [release.model_dump() for release in self.releases]

    def _build_blocks(self) -> list[TextTable | str]:
        if not self.releases:
            return [f"The ledger {self.path} holds no releases."]
        header = ["date", "server", "study", "site", "kind", "release", "state", "patients", "α"]
        rows = [
            [
                *(f"{r.created_at:%Y-%m-%d}", r.server, r.study, r.site),
                f"{r.mechanism}, round {r.round}" if r.round else r.mechanism,
                *(str(r.id), r.state, f"{r.records:,}", f"{r.alpha:g}"),
            ]
            for r in self.releases
        ]
        totals = [[f"{spent.alpha:g}", f"{spent.patients:,}"] for spent in self.spent]
        return [
            f"Ledger: {self.path}",
            TextTable(header, rows, text_columns=7),
            TextTable(["α spent in all", "patients"], totals, text_columns=0),
        ]
