"""A site's requests for one study, and the synchronization of the server with the ledger."""

from dataclasses import dataclass, replace
from http import HTTPStatus
from urllib.parse import urlencode
from uuid import UUID

from pydantic import RootModel, ValidationError

from privsurv._accounting.destination import Destination
from privsurv._accounting.ledger import Ledger
from privsurv._accounting.release import Release
from privsurv._errors import InputError, PrivacyStop, ServerError
from privsurv._http import Connection
from privsurv._mechanisms import create_mechanism
from privsurv_shared.access import Identity
from privsurv_shared.release import ReleaseInfo, Releases, compute_releases_digest
from privsurv_shared.study import StudyInfo
from privsurv_shared.validation_errors import describe_validation_errors

UPLOAD_RETRY_TIMEOUT_SECONDS = 15.0


@dataclass(frozen=True)
class SyncResult[Target: Destination = Destination]:
    destination: Target  # With the server's releases afterwards.
    uploaded_patient_count: int = 0
    withdrawal_count: int = 0


@dataclass(frozen=True)
class StudyServer:
    connection: Connection
    study_name: str

    def fetch_study(self) -> StudyInfo:
        return self.connection.request_model(StudyInfo, "GET", self.study_path)

    def fetch_identity(self) -> Identity:
        return self.connection.request_model(Identity, "GET", "/v1/me")

    def fetch_supported_study(self) -> StudyInfo:
        """Raise PrivacyStop unless this client recognizes every field of the definition."""
        response = self.connection.request_model(
            RootModel[dict[str, object]], "GET", self.study_path
        )
        try:
            study = StudyInfo.model_validate(response.root)
            unknown = ", ".join(study.model_extra or ())
        except ValidationError as error:
            unknown = describe_validation_errors(error.errors()).removesuffix(".")
        if unknown:
            raise PrivacyStop(
                "This privsurv does not understand the study's whole definition"
                f" ({unknown!a:.300}), and might send more than the study intends. Upgrade the"
                " client. If it is up to date, tell the server's operator."
            )
        return study

    def fetch_destination(self, study: StudyInfo, site: str) -> Destination:
        listing = self._fetch_releases()
        return Destination(
            self.connection.url, study, site, listing.releases, frozenset(listing.tombstones)
        )

    def synchronize_releases(self, ledger: Ledger, destination: Destination) -> SyncResult:
        """Repeat the withdrawals that either side lacks, then upload what the server lacks.

        Nothing is drawn, so this is always safe.
        """
        entries, withdrawal_count = [release.entry for release in ledger.releases], 0
        # An upload withdraws the releases that it replaces, atomically.
        withdrawable_ids = destination.stored_ids - {
            id_ for entry in entries if destination.needs_upload(entry) for id_ in entry.replaces
        }
        for entry in entries:
            if entry.id in destination.withdrawn_ids:
                ledger.mark_withdrawn(entry.id)
            elif not entry.is_live and entry.id in withdrawable_ids:
                self.withdraw_release(entry.id)  # A restore of the server brought it back.
                withdrawal_count += 1
        if withdrawal_count:
            destination = self._refresh_destination(destination)
        destination.validate_ledger(entries)

        uploaded_patient_count = 0
        for release in list(ledger.releases):
            if destination.needs_upload(release.entry):
                destination = self.upload_release(ledger, release, destination)
                uploaded_patient_count += len(release.patients)
            elif destination.is_active(release.entry):
                ledger.mark_sent(release.entry)
        return SyncResult(destination, uploaded_patient_count, withdrawal_count)

    def upload_release(
        self, ledger: Ledger, release: Release, destination: Destination
    ) -> Destination:
        """Upload a stored release, on the precondition that the site's releases are unchanged."""
        entry = release.entry
        try:
            stored, replaced_ids = self._put_release(release, destination)
        except ServerError as error:
            if error.status == HTTPStatus.GONE:
                ledger.mark_withdrawn(entry.id)
                raise
            if error.status == HTTPStatus.PRECONDITION_FAILED:
                # Both ledgers may have drawn the same patients, and the server has seen both draws.
                destination = self._refresh_destination(destination)
                entries = [other.entry for other in ledger.releases]
                ledger.charge_lost_alpha(entry, destination.compute_lost_alpha(entries))
                raise ServerError(
                    "This site's releases changed on the server during the upload, so it refused"
                    " this one. If another ledger submitted at the same time, use that ledger from"
                    " now on. Otherwise run the same command again, which draws nobody twice.",
                    error.status,
                ) from None
            raise ServerError(
                f"{error} The release is safe in the ledger: run the same command again to send"
                " it. Nobody will be drawn twice.",
                error.status,
            ) from None
        ledger.mark_sent(entry)
        server_releases = [
            info.model_copy(update={"withdrawn_at": stored.created_at})
            if info.id in replaced_ids
            else info
            for info in destination.server_releases
        ]
        return replace(destination, server_releases=[*server_releases, stored])

    def withdraw_release(self, release_id: UUID) -> None:
        self.connection.send("DELETE", f"{self.study_path}/releases/{release_id}")
        if any(r.id == release_id and not r.withdrawn_at for r in self._fetch_releases().releases):
            raise ServerError(
                f"The server still holds the release {release_id}, although the withdrawal was"
                " acknowledged. Check PRIVSURV_URL and any proxy, and run the command again."
            )

    @property
    def study_path(self) -> str:
        return f"/v1/studies/{self.study_name}"

    def _fetch_releases(self) -> Releases:
        return self.connection.request_model(Releases, "GET", f"{self.study_path}/releases")

    def _refresh_destination(self, destination: Destination) -> Destination:
        return self.fetch_destination(destination.study, destination.site)

    def _put_release(
        self, release: Release, destination: Destination
    ) -> tuple[ReleaseInfo, frozenset[UUID]]:
        """Return the stored release, which the response must name, and the ids that it replaced."""
        entry = release.entry
        upload = create_mechanism(entry.study).serialize_release(release)
        parameters = upload.parameters | {
            "expected_releases": compute_releases_digest(destination.stored_ids)
        }
        replaced_ids = (
            destination.stored_ids.intersection(entry.replaces) - destination.withdrawn_ids
        )
        if replaced_ids:
            parameters["replaces"] = ",".join(sorted(map(str, replaced_ids)))
        stored = self.connection.request_model(
            ReleaseInfo,
            "PUT",
            f"{self.study_path}/releases/{entry.id}?{urlencode(parameters, safe=',')}",
            upload.body,
            headers={"Content-Type": upload.media_type},
            retry_timeout=UPLOAD_RETRY_TIMEOUT_SECONDS,
        )
        if stored.id != entry.id:
            raise ServerError(f"The response from {self.connection.url} names another release.")
        return stored, replaced_ids


def require_open_study(study: StudyInfo) -> None:
    """A release that the server would refuse must never be drawn."""
    if study.closed:
        raise InputError("The study is closed to new releases. Ask its admin to reopen it.")
