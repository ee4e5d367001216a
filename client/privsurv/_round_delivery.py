"""Requests for a pooled study's rounds, and the synchronization of its uploads with the ledger."""

from dataclasses import dataclass
from http import HTTPStatus
from uuid import UUID

from pydantic import RootModel

from privsurv._accounting.destination import extract_definition
from privsurv._accounting.ledger import Ledger
from privsurv._accounting.release import Release
from privsurv._accounting.round_destination import RoundDestination
from privsurv._delivery import UPLOAD_RETRY_TIMEOUT_SECONDS, StudyServer, SyncResult
from privsurv._errors import InputError, PrivacyStop, ServerError
from privsurv._mechanisms import create_mechanism
from privsurv._mechanisms.masked_table import RoundContext
from privsurv._options import format_option
from privsurv_shared.release import compute_releases_digest
from privsurv_shared.rounds import RoundInfo, RoundState, UploadInfo, Uploads
from privsurv_shared.study import StudyInfo


@dataclass(frozen=True)
class RoundServer(StudyServer):
    def fetch_rounds(self) -> list[RoundInfo]:
        path = f"{self.study_path}/rounds"
        return self.connection.request_model(RootModel[list[RoundInfo]], "GET", path).root

    def fetch_round_destination(
        self, study: StudyInfo, site: str, ledger: Ledger
    ) -> RoundDestination:
        listing = self._fetch_uploads()
        return RoundDestination(
            self.connection.url,
            study,
            site,
            [],
            frozenset(listing.tombstones),
            rounds={round_.id: round_ for round_ in self.fetch_rounds()},
            uploads=listing.uploads,
            entries=[r.entry for r in ledger.releases if r.entry.study_id == study.id],
        )

    def synchronize_uploads(
        self, ledger: Ledger, destination: RoundDestination
    ) -> SyncResult[RoundDestination]:
        """Repeat lost withdrawals, and resend the versions that the server lacks."""
        destination.validate_ledger(destination.entries)
        withdrawn = [entry for entry in destination.entries if destination.needs_withdrawal(entry)]
        for entry in withdrawn:
            self.withdraw_upload(entry.id)
        unsent = [r for r in ledger.releases if destination.needs_upload(r.entry)]
        if withdrawn and unsent:
            destination = self.fetch_round_destination(destination.study, destination.site, ledger)
        for release in unsent:
            destination = self.send_upload(ledger, release, destination)
        ledger.set_states(destination.compute_states())
        patient_count = sum(len(release.patients) for release in unsent)
        return SyncResult(destination, patient_count, len(withdrawn))

    def send_upload(
        self, ledger: Ledger, release: Release, destination: RoundDestination
    ) -> RoundDestination:
        """Upload a stored version, on the precondition that the site's uploads are unchanged."""
        entry, upload = release.entry, release.entry.upload
        assert upload is not None
        try:
            stored = self.connection.request_model(
                UploadInfo,
                "PUT",
                f"{self.study_path}/rounds/{upload.round_name}/uploads/{entry.id}"
                f"?expected_uploads={compute_releases_digest(destination.stored_ids)}",
                create_mechanism(entry.study).serialize_release(release).body,
                retry_timeout=UPLOAD_RETRY_TIMEOUT_SECONDS,
            )
        except ServerError as error:
            if error.status == HTTPStatus.GONE:
                ledger.mark_withdrawn(entry.id)
                raise
            raise ServerError(
                f"{error} The upload is safe in the ledger. While the round is open, run the same"
                " command again, which spends no further α.",
                error.status,
            ) from None
        if (stored.id, stored.digest) != (entry.id, upload.digest):
            raise ServerError(f"The response from {self.connection.url} names another upload.")
        destination = self.fetch_round_destination(destination.study, destination.site, ledger)
        ledger.set_states(destination.compute_states())
        return destination

    def withdraw_upload(self, upload_id: UUID) -> None:
        self.connection.send("DELETE", f"{self.study_path}/uploads/{upload_id}")
        if any(u.id == upload_id and u.state == "active" for u in self._fetch_uploads().uploads):
            raise ServerError(
                f"The server still holds the upload {upload_id}, although the withdrawal was"
                " acknowledged. Check PRIVSURV_URL and any proxy, and run the command again."
            )

    def _fetch_uploads(self) -> Uploads:
        return self.connection.request_model(Uploads, "GET", f"{self.study_path}/uploads")


def select_round(rounds: list[RoundInfo], name: str | None, *states: RoundState) -> RoundInfo:
    """Return the round `name`, or else the only round in the first of `states` that has any."""
    if name is not None:
        if matches := [round_ for round_ in rounds if round_.name == str(name)]:
            return matches[0]
        raise InputError(
            f"The study has no round named {name!a:.70}. `privsurv round list` shows its rounds."
        )
    for state in states:
        matches = [round_ for round_ in rounds if round_.state == state]
        if len(matches) > 1:
            raise InputError(
                f"Several rounds are {state} ({', '.join(round_.name for round_ in matches)})."
                f" Choose one with {format_option('round')}."
            )
        if matches:
            return matches[0]
    raise InputError(
        f"The study has no {' or '.join(states)} round. `privsurv round list` shows its rounds,"
        " which its admin creates and closes."
    )


def create_round_context(study: StudyInfo, round_: RoundInfo) -> RoundContext:
    """Raise PrivacyStop unless `info` can bind every field of the round."""
    if unknown := ", ".join(round_.model_extra or ()):
        raise PrivacyStop(
            f"This privsurv does not understand the round's whole definition ({unknown!a:.300})."
            " Upgrade the client. If it is up to date, tell the server's operator."
        )
    return RoundContext(
        study.id,
        extract_definition(study),
        round_.id,
        round_.name,
        round_.alpha,
        round_.cutoff,
        tuple(round_.replaced_ids),
    )
