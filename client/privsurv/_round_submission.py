"""A submission to a pooled study's round, and the withdrawal of an upload."""

from dataclasses import dataclass, replace
from uuid import UUID

import numpy as np

from privsurv._accounting.ledger import Ledger
from privsurv._accounting.release import UploadMetadata
from privsurv._accounting.round_decision import UploadDecision, decide_upload
from privsurv._accounting.round_destination import RoundDestination
from privsurv._cohort import ReadOptions, read_cohort
from privsurv._delivery import SyncResult, require_open_study
from privsurv._drawing import draw_release, identify_patients
from privsurv._errors import InputError, PrivacyStop
from privsurv._mechanisms.pooled import PooledClientMechanism
from privsurv._mechanisms.trustee_keys import compute_fingerprint, parse_fingerprint
from privsurv._options import format_option
from privsurv._progress import Progress
from privsurv._results.receipt import Receipt
from privsurv._results.round_report import RoundReport
from privsurv._review import SubmissionOptions, require_consent, review_submission, validate_options
from privsurv._round_delivery import RoundServer, create_round_context, select_round
from privsurv_shared.binary import decode_base64
from privsurv_shared.rounds import RoundInfo
from privsurv_shared.study import StudyInfo


@dataclass(frozen=True)
class RoundSite:
    """One hospital in one pooled study, while it holds the ledger's lock."""

    server: RoundServer
    ledger: Ledger
    study: StudyInfo
    site: str

    def submit(
        self,
        data: object,
        read_options: ReadOptions,
        options: SubmissionOptions,
        progress: Progress,
    ) -> Receipt:
        ledger, destination = self.ledger, self._fetch_destination()
        pins = _resolve_pins(destination, options)
        unsent = [r for r in ledger.releases if destination.needs_upload(r.entry)]
        sync = SyncResult(destination, sum(len(release.patients) for release in unsent))
        if not options.dry_run:
            progress("Synchronizing with the server")
            sync = self.server.synchronize_uploads(ledger, destination)
        destination = sync.destination
        resent_round_ids = {r.entry.upload.round_id for r in unsent if r.entry.upload}
        round_ = _select_target(destination, options.round, resent_round_ids)
        context = create_round_context(self.study, round_)
        request = validate_options(self.study, options, round_alpha=context.alpha)
        upload = UploadMetadata(
            round_id=context.round_id,
            round_name=context.round_name,
            replaced_round_ids=context.replaced_round_ids,
            info=context.build_info(self.site),
            pins=tuple(sorted(pins)),
        )
        destination.require_same_info(upload.round_id, upload.info)

        cohort = read_cohort(
            data, self.study, read_options, progress, default_cutoff=context.cutoff
        )
        progress("Checking the ledger")
        mechanism = PooledClientMechanism(context.study, upload.info)
        patients, id_scheme = identify_patients(ledger, cohort, context.study, options.id_space)
        decision = UploadDecision(np.zeros(len(patients), bool), 0, 0, 0)
        if round_.state == "open":
            require_open_study(self.study)
            decision = decide_upload(
                ledger.releases, patients, id_scheme, destination, request, upload
            )
        receipt = review_submission(
            cohort, patients, decision, mechanism, request, sync, ledger, dry_run=options.dry_run
        )
        report = RoundReport(
            name=round_.name,
            state=round_.state,
            cutoff=round_.cutoff,
            replaces=tuple(
                destination.rounds[id_].name
                for id_ in context.replaced_round_ids
                if id_ in destination.rounds
            ),
            trustees=tuple(trustee.name for trustee in self.study.trustees or ()),
            pinned_trustees=tuple(pins.values()),
            corrected=decision.corrected_count,
        )
        receipt = replace(receipt, round=report)
        if options.dry_run or decision.entry is None:
            return receipt

        progress("")
        require_consent(options, receipt)
        destination = self._revalidate_destination(destination, round_)
        progress("Masking and recording")
        release = draw_release(cohort, patients, decision, mechanism, cohort_digest=None)
        for version in destination.get_versions(round_.id):
            ledger.charge_lost_alpha(version, decision.late_alpha)
        ledger.add_release(release)
        progress("Sending")
        self.server.send_upload(ledger, release, destination)
        return replace(receipt, released=receipt.new, release=str(release.entry.id))

    def withdraw(self, upload_id: UUID, *, is_admin: bool) -> bool:
        """Return whether the server had the upload. An admin may withdraw an unknown id.

        After a crash or a restore, the server's version is not the ledger's latest. Withdrawing
        either withdraws both, so that the site leaves the round.
        """
        destination = self._fetch_destination()
        stored = next((upload for upload in destination.uploads if upload.id == upload_id), None)
        versions = [e for e in destination.list_versions_from(upload_id) if e.site == self.site]
        if not (is_admin or versions or stored):
            raise InputError("You have no such upload in this study. List them to find its id.")
        if stored and stored.state == "replaced":
            raise InputError(
                "A correction has replaced this version, and the server has erased it. To leave"
                " the round, withdraw the active upload, which `privsurv release list` shows."
            )
        active = stored if stored and stored.state == "active" else None
        if versions and not stored and versions[0].state != "withdrawn":
            active = destination.find_active_upload(versions[0])
        round_ = destination.rounds.get(active.round_id) if active else None
        if round_ and round_.has_manifest:
            raise InputError(
                f"A trustee has begun to aggregate the round {round_.name}, so one upload can no"
                " longer be withdrawn. The admin can withdraw the whole round, with `privsurv"
                " round withdraw`."
            )
        # First, so that a crash cannot cause a resend.
        withdrawn = versions if active else versions[:1]
        self.ledger.set_states({entry.id: "withdrawn" for entry in withdrawn})
        if active or is_admin:
            self.server.withdraw_upload(active.id if active else upload_id)
        return bool(stored or active)

    def _fetch_destination(self) -> RoundDestination:
        return self.server.fetch_round_destination(self.study, self.site, self.ledger)

    def _revalidate_destination(
        self, previous: RoundDestination, round_: RoundInfo
    ) -> RoundDestination:
        """While the prompt was open, another ledger may have submitted or the round closed."""
        require_open_study(self.server.fetch_study())
        destination = self._fetch_destination()
        current = destination.rounds.get(round_.id)
        if not current or current.state != "open" or destination.stored_ids != previous.stored_ids:
            raise PrivacyStop(
                f"The round {round_.name} closed, or this site's uploads changed, after the report"
                " was made. Nothing was sent, and no α was spent."
            )
        return destination


def _resolve_pins(destination: RoundDestination, options: SubmissionOptions) -> dict[str, str]:
    """Return the pinned trustees' names by fingerprint. No message shows a key from the server."""
    given = options.trustee or ()
    pins = set(map(parse_fingerprint, [given] if isinstance(given, str) else given))
    pins.update(pin for entry in destination.entries if entry.upload for pin in entry.upload.pins)
    if not pins:
        raise PrivacyStop(
            "A pooled study is private only if one of its trustees is honest. Pin at least one that"
            f" you trust, with {format_option('trustee')} and its fingerprint. Get that from the"
            " trustee, not from the server or its admin. The ledger then keeps it."
        )
    names = {
        compute_fingerprint(decode_base64(trustee.public_key)): trustee.name
        for trustee in destination.study.trustees or ()
    }
    if unknown := pins - names.keys():
        raise PrivacyStop(
            f"No trustee of this study has the pinned fingerprint {min(unknown)}, so nothing was"
            " sent. Check it with the trustee. If it is right, the study lists another key than"
            " the trustee's: tell the trustee and the server's operator."
        )
    return {fingerprint: name for fingerprint, name in names.items() if fingerprint in pins}


def _select_target(
    destination: RoundDestination, name: str | None, resent_round_ids: set[UUID]
) -> RoundInfo:
    """Return an open round, or a closed one for which this run only resent a stored upload."""
    rounds = list(destination.rounds.values())
    resent = [round_ for round_ in rounds if round_.id in resent_round_ids]
    if name is None and resent and all(round_.state != "open" for round_ in rounds):
        return resent[-1]
    round_ = select_round(rounds, name, "open")
    if round_.state != "open" and round_.id not in resent_round_ids:
        is_included = round_.state in ("closed", "complete") and destination.site in round_.sites
        raise InputError(
            f"The round {round_.name} is {round_.state}, and accepts no upload or correction."
            + (" It includes this site's earlier upload." if is_included else "")
            + " Ask the study's admin for a new round."
        )
    return round_
