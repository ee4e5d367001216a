"""The part of a receipt that is specific to a pooled study's round."""

from dataclasses import dataclass
from datetime import date


@dataclass(frozen=True)
class RoundReport:
    """The round of a submission to a pooled study, and the trustees on whom its privacy depends."""

    name: str
    state: str
    cutoff: date | None
    replaces: tuple[str, ...]
    trustees: tuple[str, ...]
    pinned_trustees: tuple[str, ...]  # Those whose keys match the hospital's fingerprints.
    corrected: int  # Patients of an earlier version of the upload, who spend no further α.

    def describe(self) -> list[str]:
        lines = [f"{self.name}, which is {self.state}"]
        if self.cutoff:
            lines.append(f"its cutoff is {self.cutoff}")
        if self.replaces:
            lines.append(f"when complete, it replaces {', '.join(self.replaces)}")
        return lines

    def describe_trust(self) -> list[str]:
        pinned = " or ".join(self.pinned_trustees)
        lines = [f"You trust {pinned}, pinned by fingerprint, to add the noise and keep its key."]
        if unpinned := [name for name in self.trustees if name not in self.pinned_trustees]:
            lines.append(f"Not pinned, so possibly the server itself: {', '.join(unpinned)}.")
        lines.append(
            f"If all trustees ({', '.join(self.trustees)}) collude with the server, they can read"
            " this hospital's exact table. So can a thief with all their keys and a backup of the"
            " server from before the round completed."
        )
        lines.append(
            "A sole trustee who sees the results can subtract its own noise, and has the exact sum."
            if len(self.trustees) == 1
            else "Each trustee knows its own noise, so together they can compute the exact sum."
        )
        return lines
