"""A trustee's steps for a round: decrypt the seeds, confirm, draw, record, and only then send."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from privsurv._delivery import UPLOAD_RETRY_TIMEOUT_SECONDS
from privsurv._errors import InputError, PrivacyStop, ServerError
from privsurv._mechanisms import masked_table
from privsurv._mechanisms.masked_table import SEED_BYTES, RoundContext
from privsurv._options import format_option
from privsurv._results.trustee import RoundCheck, ShareReceipt
from privsurv._round_delivery import RoundServer, create_round_context, select_round
from privsurv._trustee.store import StoredShare, TrusteeStore
from privsurv_shared.binary import encode_base64
from privsurv_shared.rounds import (
    MASKED_DTYPE,
    AggregateShare,
    Manifest,
    RoundInfo,
    SealedSeed,
    SeedList,
    UploadReference,
)
from privsurv_shared.study import StudyInfo, normalize_name
from privsurv_shared.wording import format_names


@dataclass(frozen=True)
class Aggregator:
    """One trustee in one study, while it holds the lock on its file."""

    server: RoundServer
    store: TrusteeStore
    study: StudyInfo
    name: str  # As the study lists this key.

    @classmethod
    def connect(cls, server: RoundServer, store: TrusteeStore) -> Aggregator:
        study, identity = server.fetch_supported_study(), server.fetch_identity()
        if study.name != server.study_name:  # `never_answered` is a statement about this name.
            raise PrivacyStop(
                f"The server describes the study {study.name} in place of {server.study_name}. No"
                " share was drawn: tell the server's operator."
            )
        public_key = encode_base64(store.private_key.public_key)
        name = next((t.name for t in study.trustees or () if t.public_key == public_key), None)
        if name is None:
            raise PrivacyStop(
                f"The study {study.name} does not list the key in {store.path} as a trustee's."
                " Check PRIVSURV_HOME. If it is right, tell the study's admin and its sites."
            )
        if identity.role != "trustee" or normalize_name(identity.name) != normalize_name(name):
            raise InputError(
                f"This key needs a token with the role trustee and the name {name}. Ask the"
                " study's admin for one."
            )
        return cls(server, store, study, name)

    def check_round(self, round_name: str | None) -> RoundCheck:
        round_ = select_round(self.server.fetch_rounds(), round_name, "closed", "open")
        if round_.state not in ("closed", "open"):
            raise InputError(
                f"The round {round_.name} is {round_.state}, so the server has erased its seeds and"
                " there is nothing to check."
            )
        sealed_seeds = self._fetch_seeds(round_)
        seeds = self._decrypt_seeds(create_round_context(self.study, round_), sealed_seeds)
        return RoundCheck(
            round=round_.name,
            state=round_.state,
            sites=tuple(sealed.site for sealed in sealed_seeds),
            invalid_sites=tuple(s.site for s in sealed_seeds if s.site not in seeds),
        )

    def aggregate_round(
        self,
        round_name: str | None,
        *,
        never_answered: bool,
        confirm: Callable[[ShareReceipt], bool] | None,
    ) -> ShareReceipt:
        if never_answered and round_name is None:
            raise InputError(
                f"{format_option('never_answered', True)} needs {format_option('round')}. Otherwise"
                " the server would choose the round that you confirm."
            )
        round_ = self._select_round(round_name)
        context = create_round_context(self.study, round_)
        receipt = ShareReceipt(
            server=self.server.connection.url,
            study=self.study.name,
            round=round_.name,
            trustee=self.name,
            alpha=context.alpha,
            counts=context.study.table_length,
            state=round_.state,
        )
        if share := self.store.find_share(context.study_id, context.round_id):
            if share.context_digest != context.digest.hex():
                raise PrivacyStop(
                    f"This trustee has already given its one share for the round {round_.name},"
                    " which the server now defines differently. Nothing was sent: tell the"
                    " server's operator and the sites."
                )
            receipt = replace(receipt, sites=share.sites, resent=True)
        else:
            self._require_unanswered(round_, never_answered)
            sealed_seeds = self._fetch_seeds(round_)
            seeds = self._require_valid_seeds(round_, context, sealed_seeds)
            receipt = replace(receipt, sites=tuple(seeds))
            if confirm and not confirm(receipt):
                raise PrivacyStop("You did not agree, so no share was drawn.")
            share = self._draw_share(context, sealed_seeds, seeds)
        if round_.state == "open":
            raise InputError(
                f"The round {round_.name} is open again, as after a restore of the server. Ask the"
                " admin to close it, and run this command again to resend the stored share."
            )
        if round_.state == "closed":
            round_ = self._send_share(round_, share)
        return replace(
            receipt,
            state=round_.state,
            pending_trustees=tuple(round_.pending_trustees),
            missing_sites=tuple(upload.site for upload in round_.missing_uploads),
        )

    def _select_round(self, name: str | None) -> RoundInfo:
        """With no closed round, a rerun is for the latest round that this trustee answered."""
        rounds = self.server.fetch_rounds()
        answered = [r for r in rounds if self.store.find_share(self.study.id, r.id)]
        if name is None and answered and all(round_.state != "closed" for round_ in rounds):
            return answered[-1]
        return select_round(rounds, name, "closed")

    def _require_unanswered(self, round_: RoundInfo, never_answered: bool) -> None:
        if round_.state != "closed":
            raise InputError(
                f"The round {round_.name} is {round_.state}, and only a closed round takes a share."
                " The admin closes one with `privsurv round close`."
            )
        if self.name not in round_.pending_trustees:
            raise PrivacyStop(
                f"The server has a share from {self.name} that {self.store.path} does not record,"
                " so another copy of the file gave it. No second share was drawn. Keep only the"
                " latest copy."
            )
        if self.store.is_backup and never_answered is not True:
            raise PrivacyStop(
                f"{self.store.path} was restored from a backup, so it may lack a share that you"
                f" gave for the round {round_.name}. A second share could reveal a site's table."
                " Only if your own records, not the server's, show that you never answered this"
                f" round, use {format_option('never_answered', True)}."
            )
        if round_.missing_uploads:
            raise InputError(
                "A restore of the server lost the uploads of"
                f" {format_names([upload.site for upload in round_.missing_uploads])}. Run this"
                " command again after they have rerun `privsurv submit`."
            )

    def _fetch_seeds(self, round_: RoundInfo) -> list[SealedSeed]:
        path = f"{self.server.study_path}/rounds/{round_.name}/seeds"
        seeds = self.server.connection.request_model(SeedList, "GET", path).seeds
        occurrences = Counter(normalize_name(seed.site) for seed in seeds)
        if repeated := [site for site, count in occurrences.items() if count > 1]:
            raise PrivacyStop(
                f"The server lists a site twice ({format_names(repeated)}), which would spend its"
                " patients' α twice. No share was drawn: tell the server's operator."
            )
        return seeds

    def _decrypt_seeds(
        self, context: RoundContext, sealed_seeds: list[SealedSeed]
    ) -> dict[str, bytes]:
        """Return the valid seeds by site."""
        key = self.store.private_key
        seeds = {
            sealed.site: key.decrypt_seed(sealed.sealed_seed, context.build_info(sealed.site))
            for sealed in sealed_seeds
        }
        return {site: seed for site, seed in seeds.items() if seed and len(seed) == SEED_BYTES}

    def _require_valid_seeds(
        self, round_: RoundInfo, context: RoundContext, sealed_seeds: list[SealedSeed]
    ) -> dict[str, bytes]:
        seeds = self._decrypt_seeds(context, sealed_seeds)
        if invalid := [sealed.site for sealed in sealed_seeds if sealed.site not in seeds]:
            remedy = (
                "Another trustee has begun to aggregate, so the admin must withdraw the round."
                if round_.has_manifest
                else "Ask the admin to withdraw those uploads, and run this command again."
            )
            raise PrivacyStop(
                f"The seeds of {format_names(invalid)} do not decrypt: they are damaged, or were"
                " made for another study, round, α or site than the server states. No share was"
                f" drawn. {remedy}"
            )
        if not seeds:
            raise InputError("The round has no uploads. Ask the admin to withdraw it.")
        return seeds

    def _draw_share(
        self, context: RoundContext, sealed_seeds: list[SealedSeed], seeds: dict[str, bytes]
    ) -> StoredShare:
        """Fix the round's uploads first, so that no withdrawal can invalidate the only share."""
        uploads = [UploadReference(site=s.site, digest=s.digest) for s in sealed_seeds]
        self.server.connection.request_model(
            RoundInfo,
            "PUT",
            f"{self.server.study_path}/rounds/{context.round_name}/manifest",
            Manifest(round_id=context.round_id, uploads=uploads),
        )
        values = masked_table.draw_share(context, seeds.values()).astype(MASKED_DTYPE)
        body = AggregateShare.from_content(context.round_id, uploads, values.tobytes())
        share = StoredShare(
            study_id=context.study_id,
            round_id=context.round_id,
            context_digest=context.digest.hex(),
            sites=tuple(seeds),
            body=body.model_dump_json(),
        )
        self.store.add_share(share)
        return share

    def _send_share(self, round_: RoundInfo, share: StoredShare) -> RoundInfo:
        try:
            return self.server.connection.request_model(
                RoundInfo,
                "PUT",
                f"{self.server.study_path}/rounds/{round_.name}/share",
                share.body.encode(),
                retry_timeout=UPLOAD_RETRY_TIMEOUT_SECONDS,
            )
        except ServerError as error:
            raise ServerError(
                f"{error} The share is safe in {self.store.path}. The same command sends it again,"
                " and never draws another.",
                error.status,
            ) from None
