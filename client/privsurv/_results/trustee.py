"""The results of a trustee's operations."""

from dataclasses import dataclass

from privsurv_reports.document import wrap_text
from privsurv_shared.wording import format_count


@dataclass(frozen=True, repr=False)
class RoundCheck:
    """Which of a round's uploads have a seed that this trustee can decrypt."""

    round: str
    state: str
    sites: tuple[str, ...]
    invalid_sites: tuple[str, ...]

    def __repr__(self) -> str:
        uploads = format_count(len(self.sites), "upload")
        summary = f"The round {self.round} is {self.state}, with {uploads} to check."
        if not self.invalid_sites:
            return f"{summary} No seed is invalid."
        return (
            f"{summary} Invalid seeds: {', '.join(self.invalid_sites)}. Those sites can submit"
            " again while the round is open. Otherwise the admin must withdraw their uploads."
        )


@dataclass(frozen=True, repr=False)
class ShareReceipt:
    """The report on an aggregate share. It is shown before the draw, and returned after it."""

    server: str
    study: str
    round: str
    trustee: str
    alpha: float
    counts: int  # The table's length.
    state: str  # The round's.
    sites: tuple[str, ...] = ()
    resent: bool = False  # The share was drawn earlier.
    pending_trustees: tuple[str, ...] = ()
    missing_sites: tuple[str, ...] = ()  # Their uploads were lost in a restore of the server.

    def __repr__(self) -> str:
        return self.outcome()

    def report(self) -> str:
        """Describe the share that would be drawn."""
        paragraphs = (
            f"The round {self.round} of the study {self.study} at {self.server} has"
            f" {format_count(len(self.sites), 'site')}: {', '.join(self.sites)}.",
            f"As {self.trustee}, you add noise at α = {self.alpha:g} to {self.counts:,} counts. You"
            " give one share for a round, ever, and afterwards no site can be added or withdrawn.",
        )
        return "\n".join(map(wrap_text, paragraphs))

    def outcome(self) -> str:
        """Describe what was sent, and what the round still needs."""
        sites = format_count(len(self.sites), "site")
        sentences = [
            f"The share for {sites} was drawn earlier, and nothing new was drawn."
            if self.resent
            else f"Sent the share for {sites}.",
            f"The state of the round {self.round} is {self.state}.",
        ]
        if self.pending_trustees:
            sentences.append(f"It still needs a share from {', '.join(self.pending_trustees)}.")
        if self.missing_sites:
            sentences.append(f"{', '.join(self.missing_sites)} must rerun `privsurv submit`.")
        return " ".join(sentences)
