"""A submission's steps: synchronize, read, decide, confirm, draw, record, and only then upload."""

import os
from dataclasses import replace
from functools import partial
from uuid import UUID

from privsurv._accounting import exposure
from privsurv._accounting.decision import ReleaseRequest, decide_release
from privsurv._accounting.destination import Destination
from privsurv._accounting.ledger import Ledger, open_ledger
from privsurv._cohort import Cohort, ReadOptions, read_cohort
from privsurv._delivery import SyncResult, require_open_study
from privsurv._drawing import draw_release, identify_patients
from privsurv._errors import InputError, PrivacyStop
from privsurv._http import Connection
from privsurv._mechanisms import create_mechanism
from privsurv._mechanisms.cohort_digest import compute_cohort_digest
from privsurv._progress import Progress
from privsurv._results.receipt import Receipt, describe_synchronization
from privsurv._review import SubmissionOptions, require_consent, review_submission, validate_options
from privsurv._round_delivery import RoundServer
from privsurv._round_submission import RoundSite
from privsurv_shared.study import normalize_name


class SiteClient:
    """Submits and withdraws one hospital's releases in one study."""

    def __init__(
        self, connection: Connection, study_name: str, home: str | os.PathLike[str] | None
    ) -> None:
        self._server, self._home = RoundServer(connection, study_name), home

    def submit(
        self, data: object, read_options: ReadOptions, options: SubmissionOptions
    ) -> Receipt:
        study, identity = self._server.fetch_supported_study(), self._server.fetch_identity()
        if identity.role != "site":
            raise InputError(
                f"Only a token with the role site can submit, and yours has {identity.role}."
                " Ask the study's admin for one."
            )
        # The lock is held to the end, so two processes can never both find a patient new.
        with (
            Progress() as progress,
            open_ledger(self._home, create=not options.dry_run, on_wait=progress) as ledger,
        ):
            if study.get_capabilities().rounds:
                site = RoundSite(self._server, ledger, study, identity.name)
                return site.submit(data, read_options, options, progress)
            request = validate_options(study, options)
            destination = self._server.fetch_destination(study, identity.name)
            if options.dry_run:
                unsent = (r for r in ledger.releases if destination.needs_upload(r.entry))
                sync = SyncResult(destination, sum(len(release.patients) for release in unsent))
            else:
                progress("Synchronizing with the server")
                sync = self._server.synchronize_releases(ledger, destination)
            try:
                cohort = read_cohort(data, study, read_options, progress)
                return self._release_cohort(cohort, ledger, sync, request, options, progress)
            except (InputError, PrivacyStop) as error:
                summary = describe_synchronization(
                    sync.uploaded_patient_count, sync.withdrawal_count
                )
                if summary and not options.dry_run:
                    error.args = (
                        f"{summary} The server now matches the ledger, and that needs no further"
                        f" action. This file was not released: {error}",
                    )
                raise

    def withdraw(self, release_id: UUID) -> bool:
        """Return whether the server had the release. An admin may withdraw an unknown id."""
        study, identity = self._server.fetch_study(), self._server.fetch_identity()
        with open_ledger(self._home, create=False) as ledger:
            if study.get_capabilities().rounds:
                site = RoundSite(self._server, ledger, study, identity.name)
                return site.withdraw(release_id, is_admin=identity.role == "admin")
            destination = self._server.fetch_destination(study, identity.name)
            is_recorded = any(
                (entry.id, entry.study_id) == (release_id, study.id)
                and normalize_name(entry.site) == normalize_name(identity.name)
                for entry in (release.entry for release in ledger.releases)
            )
            is_stored = release_id in destination.stored_ids
            if identity.role != "admin" and not (is_recorded or is_stored):
                raise InputError(
                    "You have no such release in this study. List the releases to find its id."
                )
            if is_recorded or is_stored:
                ledger.mark_withdrawn(release_id)  # First, so that a crash cannot cause a resend.
            if is_stored or identity.role == "admin":
                self._server.withdraw_release(release_id)
            return is_stored

    def _release_cohort(
        self,
        cohort: Cohort,
        ledger: Ledger,
        sync: SyncResult,
        request: ReleaseRequest,
        options: SubmissionOptions,
        progress: Progress,
    ) -> Receipt:
        destination = sync.destination
        mechanism = create_mechanism(destination.definition)
        if mechanism.clear_fields:
            exposure.check_covariate_columns(cohort.read_report)
        progress("Checking the ledger")
        patients, id_scheme = identify_patients(ledger, cohort, mechanism.study, options.id_space)
        compute_digest = partial(
            compute_cohort_digest, ledger.compute_keyed_digest, cohort, patients
        )
        active_releases = [r for r in ledger.releases if destination.is_active(r.entry)]
        min_batch_size = mechanism.compute_min_batch_size(active_releases, request.alpha)
        decision = decide_release(
            ledger.releases,
            patients,
            id_scheme,
            destination,
            request,
            min_batch_size=min_batch_size,
            compute_digest=compute_digest,
        )
        progress("Preparing the report")
        receipt = review_submission(
            cohort,
            patients,
            decision,
            mechanism,
            request,
            sync=sync,
            ledger=ledger,
            min_batch_size=min_batch_size,
            dry_run=options.dry_run,
        )
        if options.dry_run or not receipt.new:
            return receipt
        progress("")
        require_consent(options, receipt)
        destination = self._revalidate_destination(ledger, destination)
        progress("Drawing and recording")
        accepts_updates = mechanism.study.get_capabilities().release_updates
        digest = compute_digest(decision.drawn) if accepts_updates else None
        release = draw_release(cohort, patients, decision, mechanism, digest)
        ledger.add_release(release)
        progress("Sending")
        self._server.upload_release(ledger, release, destination)
        return replace(receipt, released=receipt.new, release=str(release.entry.id))

    def _revalidate_destination(self, ledger: Ledger, previous: Destination) -> Destination:
        """While the prompt was open, another ledger may have submitted or the study closed."""
        require_open_study(self._server.fetch_study())
        destination = self._server.fetch_destination(previous.study, previous.site)
        destination.validate_ledger([release.entry for release in ledger.releases])
        if destination.stored_ids != previous.stored_ids:
            raise PrivacyStop(
                "This site's releases changed on the server after the report was made, so nothing"
                " was drawn. Run the command again."
            )
        return destination
