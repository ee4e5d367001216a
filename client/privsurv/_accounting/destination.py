"""A submission's target study, and the consistency of the ledger with the server's releases."""

from dataclasses import dataclass
from functools import cached_property
from uuid import UUID

from privsurv._accounting.release import ReleaseMetadata
from privsurv._errors import PrivacyStop
from privsurv._options import format_option
from privsurv_shared.release import ReleaseInfo
from privsurv_shared.study import StudyDefinition, StudyInfo, normalize_name


def extract_definition(study: StudyInfo) -> StudyDefinition:
    return StudyDefinition(**study.model_dump(include=set(StudyDefinition.model_fields)))


@dataclass(frozen=True)
class Destination:
    server: str
    study: StudyInfo
    site: str
    server_releases: list[ReleaseInfo]  # This site's, including withdrawn ones.
    tombstones: frozenset[UUID] = frozenset()  # Ids that the admin withdrew while unknown.

    @cached_property
    def definition(self) -> StudyDefinition:
        return extract_definition(self.study)

    @cached_property
    def stored_ids(self) -> frozenset[UUID]:
        return frozenset(release.id for release in self.server_releases)

    @cached_property
    def withdrawn_ids(self) -> frozenset[UUID]:
        return self.tombstones | {r.id for r in self.server_releases if r.withdrawn_at}

    def is_active(self, entry: ReleaseMetadata) -> bool:
        """Return whether the release is in this study, and withdrawn on neither side."""
        return (
            entry.study_id == self.study.id and entry.is_live and entry.id not in self.withdrawn_ids
        )

    def needs_upload(self, entry: ReleaseMetadata) -> bool:
        return self.is_active(entry) and entry.id not in self.stored_ids

    def describe_release(self, entry: ReleaseMetadata) -> str:
        if entry.study_id != self.study.id:
            return f"the study {entry.study.name} at {entry.server}"
        if self.is_active(entry):
            return "this study (where they would then count twice)"
        return f"a {'replaced' if entry.state == 'replaced' else 'withdrawn'} release to this study"

    def validate_site_and_definition(self, entries: list[ReleaseMetadata]) -> None:
        study_entries = [entry for entry in entries if entry.study_id == self.study.id]
        for entry in study_entries:
            if normalize_name(entry.site) != normalize_name(self.site):
                raise PrivacyStop(
                    f"This ledger has released to the study as the site {entry.site}, and the token"
                    f" is for {self.site}. One ledger is one hospital: give each site its own"
                    f" PRIVSURV_HOME. If they are one hospital, ask for a token named {entry.site}."
                )
        if any(entry.study != self.definition for entry in study_entries):
            raise PrivacyStop(
                "The server describes this study differently than at your last release, though a"
                " definition never changes. Send nothing more, and tell the server's operator."
            )

    def validate_ledger(self, entries: list[ReleaseMetadata]) -> None:
        """Raise PrivacyStop unless the ledger has this site, definition and active releases."""
        self.validate_site_and_definition(entries)
        known_ids = {entry.id for entry in entries if entry.study_id == self.study.id}
        if unknown := self.stored_ids - self.withdrawn_ids - known_ids:
            raise PrivacyStop(
                "The server holds releases from this site that the ledger does not know"
                f" ({', '.join(sorted(map(str, unknown))[:3])}), so their patients could be drawn"
                " twice. Restore the ledger or point PRIVSURV_HOME at it. If it is permanently"
                " lost, withdraw those releases (privsurv release withdraw) and submit with"
                f" {format_option('spend_again', True)}."
            )

    def compute_lost_alpha(self, entries: list[ReleaseMetadata]) -> float:
        """Return the most that a patient can have spent in the study, up to an unknown release."""
        known_ids = {entry.id for entry in entries}
        # A patient is in one release in use at a time, so α adds up only across a withdrawal.
        totals: list[tuple[ReleaseInfo, float]] = []
        for current in sorted(self.server_releases, key=lambda release: release.created_at):
            earlier = (
                a for r, a in totals if r.withdrawn_at and r.withdrawn_at <= current.created_at
            )
            totals.append((current, current.alpha + max(earlier, default=0)))
        return max((total for release, total in totals if release.id not in known_ids), default=0)
