"""The report on a submission. It is shown before the draw for consent, and returned after it."""

from dataclasses import dataclass

from privsurv._accounting.exposure import IDENTIFICATION_THRESHOLD, Exposure
from privsurv._options import format_option
from privsurv._results.round_report import RoundReport
from privsurv_reports.document import wrap_text
from privsurv_shared.wording import format_count


@dataclass(frozen=True, repr=False)
class Receipt:
    """The report on a submission. It stays at the hospital, since its counts are the true ones."""

    server: str
    study: str
    site: str
    mechanism: str
    sends_records: bool  # Otherwise only noisy counts are sent.
    accepts_updates: bool
    ledger: str  # Its path.
    new_ledger: bool  # It held no release before this submission.
    dry_run: bool
    rows: int
    usable: int
    events: int
    events_by_cause: dict[str, int]
    skipped: int
    skipped_events: int
    lost_patients: int  # Left with no row once invalid rows were skipped.
    lost_events: int
    merged: int
    new: int  # To be drawn. In an update or a correction, that is all patients.
    waiting: int  # New to the study, but too few to release.
    min_batch_size: int  # The fewest new patients that a release may hold.
    already_released: int
    changed: int  # Of those, how many now have other times or covariates.
    resent: int  # Drawn earlier and missing from the server, so sent again.
    repeated_withdrawals: int  # Withdrawn or replaced releases that a restored server held.
    resumed: bool  # A stored table was sent before the update was considered.
    unchanged: bool  # The update's cohort equals that of the tables in use, so nothing is drawn.
    replaces: tuple[str, ...]  # The tables that an update replaces.
    dropped: int  # In those tables, and not in this file by id.
    alpha: float
    alpha_total: float  # The most that any patient drawn will have spent.
    noise: str  # What α does, in plain words.
    coding: str
    time_columns: tuple[str, ...]
    entry_column: str | None
    time_unit: str
    time_step: float
    median_time: float
    longest_time: float
    intervals: tuple[float, ...]
    covariate_columns: dict[str, str]
    covariate_values: dict[str, str]
    notes: tuple[str, ...]
    exposure: Exposure | None  # In a record study.
    precision: tuple[str, ...]  # What to expect of a table, in sentences.
    released: int = 0  # Newly drawn.
    release: str | None = None
    round: RoundReport | None = None  # In a pooled study.

    def __repr__(self) -> str:
        return f"{self.report()}\n\n{self.outcome()}"

    def report(self) -> str:
        """Describe what would be released, and what it protects."""
        sections = {
            "Destination": [f"study {self.study} at {self.server}, as the site {self.site}"],
            "Patients": self._describe_patients(),
        }
        if self.round:
            sections["Round"] = self.round.describe()
        if self.new_ledger:
            sections["New ledger"] = [
                f"{self.ledger} holds no earlier release. If this hospital has submitted to any"
                " study before, stop and set PRIVSURV_HOME to that ledger's directory."
            ]
        if self.new or self.dry_run or (self.round and self.round.state == "open"):
            sections["Event coding"] = [self.coding, self._describe_statuses()]
            sections |= self._describe_records() if self.sends_records else self._describe_table()
        sections["Notes"] = list(self.notes)
        return "\n".join(
            wrap_text(f"{'' if i else heading:<14}{line}", indent=" " * 16)
            for heading, lines in sections.items()
            for i, line in enumerate(lines)
        )

    def finality(self) -> str:
        """State what cannot be undone. It is shown last before consent."""
        if self.round:
            return (
                "Until the round closes, you can correct this upload at no cost in α. Once a"
                " trustee has answered, you cannot withdraw alone: only the whole round can be"
                " withdrawn. The α stays spent either way."
            )
        if self.accepts_updates:
            return "A release is final: a later data cut can replace it, but spends α again."
        return "A release is final: these patients can never be updated or corrected in this study."

    def outcome(self) -> str:
        """Describe what was drawn and sent."""
        if self.dry_run:
            patients = format_count(self.new, "patient")
            return f"Dry run: nothing was drawn or sent. {patients} would be released."
        outcome = "Nothing new to release."
        if self.round and self.release:
            outcome = (
                f"Uploaded a masked table of {format_count(self.released, 'patient')} to the round"
                f" {self.round.name}, as {self.release}. Back up the ledger."
            )
        elif self.round:
            outcome = (
                f"The round {self.round.name} is {self.round.state}, so the file was not used."
            )
        elif self.released:
            preposition = "as" if self.sends_records else "in the table"
            patients = format_count(self.released, "patient")
            outcome = f"Released {patients} {preposition} {self.release}. Back up the ledger."
        elif self.unchanged:
            outcome = "The tables in use already hold exactly this cohort. Nothing was drawn."
        return (
            f"{outcome} {describe_synchronization(self.resent, self.repeated_withdrawals)}".strip()
        )

    def _describe_patients(self) -> list[str]:
        if self.round:
            changed, released = "of those changed since", "left out, as another round holds them"
        elif self.replaces:
            changed = "of those with other times or covariates now"
            released = "already in the tables that this one replaces"
        else:
            changed, released = "of those changed since, and kept as released", "already released"
            if self.accepts_updates:
                changed += f" (see {format_option('update', True)})"
        reason = "too few for min_release"
        if not self.sends_records:
            reason = f"a table needs {self.min_batch_size:,}, for min_release and to add precision"
        counts = {
            "drawn earlier and missing from the server, resent unchanged": self.resent,
            "in an earlier version of this upload, at no further α": (
                self.round.corrected if self.round else 0
            ),
            released: self.already_released,
            changed: self.changed,
            "in the tables to be replaced, and not in this file by id": self.dropped,
            f"new but waiting: {reason}": self.waiting,
            f"invalid {_pluralize_row(self.skipped)} skipped": self.skipped,
            f"further {_pluralize_row(self.merged)} of the same patients merged": self.merged,
        }
        rows = format_count(self.rows, "row")
        first = f"{self.new:,} to release, of {self.usable:,} usable in {rows}"
        lines = [first, *(f"{count:,} {label}" for label, count in counts.items() if count)]
        if self.skipped or self.lost_patients or self.lost_events:
            all_patients = format_count(self.usable + self.lost_patients, "patient")
            events = format_count(self.lost_events, "event")
            lines.append(f"{self.lost_patients:,} of {all_patients} lost, and {events}")
        return lines

    def _describe_statuses(self) -> str:
        causes = ", ".join(f"{cause} {count:,}" for cause, count in self.events_by_cause.items())
        events = format_count(self.events, "event") + (f" ({causes})" if causes else "")
        return f"{events} and {self.usable - self.events:,} censored"

    def _describe_records(self) -> dict[str, list[str]]:
        fields = self._describe_fields(f"rounded up to {self.time_step:g}")
        if self.entry_column:
            fields.insert(1, f"entry, from {self.entry_column}, rounded down to {self.time_step:g}")
        status = "the status and its cause" if self.events_by_cause else "the status"
        return {
            "Sent as is": fields,
            "Sent noisy": [f"{status}, at {self._describe_alpha()}"],
            "Not sent": ["ids, true statuses, row order and every other column"],
            "Exposure": self._describe_exposure(),
        }

    def _describe_table(self) -> dict[str, list[str]]:
        intervals = format_count(len(self.intervals), "interval")
        sent = {"Sent noisy": [f"one table of counts, at {self._describe_alpha()}"]}
        if self.round:
            sent = {
                "Sent masked": [
                    "one table of true counts, under a random mask for each trustee",
                    f"each trustee adds noise to the sum of all sites, at {self._describe_alpha()}",
                ],
                "Trust": self.round.describe_trust(),
            }
        return {
            "Counted by": self._describe_fields(f"in {intervals} up to {self.intervals[-1]:g}"),
            **sent,
            "Not sent": ["any patient's row, time, status or covariates, or any exact count"],
            "Precision": list(self.precision),
        }

    def _describe_fields(self, coarsening: str) -> list[str]:
        time = (
            f"time, from {' and '.join(self.time_columns)}, in {self.time_unit} (median"
            f" {self.median_time:g}, longest {self.longest_time:g}), {coarsening}"
        )
        covariates = [
            ": ".join(filter(None, [f"{name}, from {column}", self.covariate_values.get(name)]))
            for name, column in self.covariate_columns.items()
        ]
        return [time, *covariates]

    def _describe_alpha(self) -> str:
        description = f"α = {self.alpha:g}: {self.noise}."
        if self.alpha_total > self.alpha + 1e-9:
            description += f" With earlier releases, some patients reach α = {self.alpha_total:g}."
        return description

    def _describe_exposure(self) -> list[str]:
        if (exposure := self.exposure) is None:
            return []
        unique = (
            f"{format_count(exposure.unique_rows, 'row is', 'rows are')} unique in the clear fields"
        )
        if exposure.events_picked_out is None:
            return [
                "there are too few events or censorings to judge how well they could be guessed",
                unique,
            ]
        return [
            f"about {exposure.events_picked_out:,} of these patients' events could be picked out"
            f" with {IDENTIFICATION_THRESHOLD:.0%} certainty from what is sent",
            f"a guess at the status is right for {exposure.from_nothing:.0%} from nothing,"
            f" {exposure.from_clear_fields:.0%} from the clear fields, and"
            f" {exposure.with_noisy_bit:.0%} with the noisy status too",
            unique,
        ]


def describe_synchronization(resent_count: int, withdrawal_count: int) -> str:
    """Describe what was repeated on the server, or return an empty string."""
    sentences = []
    if resent_count:
        patients = format_count(resent_count, "earlier patient")
        sentences.append(f"Sent {patients} whom the server lacked.")
    if withdrawal_count:
        releases = format_count(withdrawal_count, "withdrawn or replaced release")
        sentences.append(f"Withdrew {releases} that the server still held.")
    return " ".join(sentences)


def _pluralize_row(count: int) -> str:
    return "row" if count == 1 else "rows"
