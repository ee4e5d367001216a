"""A pooled study's rounds as the server lists them, compared with the ledger's uploads."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import override
from uuid import UUID

from privsurv._accounting.destination import Destination
from privsurv._accounting.release import ReleaseMetadata, ReleaseState
from privsurv._errors import PrivacyStop
from privsurv_shared.rounds import RoundInfo, UploadInfo

_STATES_IN_USE = "open", "closed", "complete"


@dataclass(frozen=True, kw_only=True)
class RoundDestination(Destination):
    rounds: dict[UUID, RoundInfo]  # Oldest first.
    uploads: list[UploadInfo]  # Every version from this site.
    entries: list[ReleaseMetadata]  # The ledger's, for this study.

    @cached_property
    @override
    def stored_ids(self) -> frozenset[UUID]:
        return frozenset(upload.id for upload in self.uploads)

    @cached_property
    @override
    def withdrawn_ids(self) -> frozenset[UUID]:
        return self.tombstones | {u.id for u in self.uploads if u.state == "withdrawn"}

    @override
    def is_active(self, entry: ReleaseMetadata) -> bool:
        """Return whether this is the version that its round sums, once any resend is done."""
        return entry.id in self._active_ids

    @override
    def needs_upload(self, entry: ReleaseMetadata) -> bool:
        is_lost = entry.id not in self._summed_ids or self._is_requested(entry)
        return self.is_active(entry) and is_lost

    def needs_withdrawal(self, entry: ReleaseMetadata) -> bool:
        """Return whether a crash or a restore left the server with a withdrawn upload."""
        if entry.id not in self._summed_ids or not (round_ := self._find_round(entry)):
            return False
        is_withdrawn = any(v.state == "withdrawn" for v in self.list_versions_from(entry.id))
        return is_withdrawn and round_.state in ("open", "closed") and not round_.has_manifest

    def get_versions(self, round_id: UUID) -> list[ReleaseMetadata]:
        return self._versions.get(round_id, [])

    def list_versions_from(self, upload_id: UUID) -> list[ReleaseMetadata]:
        """Return the ledger's entry for `upload_id`, if any, and the later ones of its round."""
        for versions in self._versions.values():
            for index, version in enumerate(versions):
                if version.id == upload_id:
                    return versions[index:]
        return []

    def find_active_upload(self, entry: ReleaseMetadata) -> UploadInfo | None:
        """Return the site's active upload on the server, in the round of `entry`."""
        round_id = entry.upload.round_id if entry.upload else None
        return next(
            (u for u in self.uploads if (u.round_id, u.state) == (round_id, "active")), None
        )

    def compute_states(self) -> dict[UUID, ReleaseState]:
        """Return each upload's state for the ledger. No state affects the α that it has spent."""
        states: dict[UUID, ReleaseState] = {}
        for entry in self.entries:
            round_ = self._find_round(entry)
            if self.is_active(entry):
                states[entry.id] = "pending" if self.needs_upload(entry) else "sent"
            elif entry.id in self.withdrawn_ids or (
                round_ and round_.state in ("failed", "withdrawn")
            ):
                states[entry.id] = "withdrawn"
            elif round_ and entry.is_live:
                states[entry.id] = "replaced"
        return states

    @override
    def describe_release(self, entry: ReleaseMetadata) -> str:
        if entry.study_id != self.study.id or entry.upload is None:
            return super().describe_release(entry)
        name = entry.upload.round_name
        if (round_ := self._find_round(entry)) is None:
            return (
                f"the round {name}, which the server no longer has (at no cost in α, the admin can"
                f" create it again with its id, {entry.upload.round_id})"
            )
        if self.is_active(entry):
            return f"the round {name} (so they would count twice)"
        if round_.state in _STATES_IN_USE:
            return f"a corrected or withdrawn upload to the round {name}"
        return f"the {round_.state} round {name}"

    @override
    def validate_ledger(self, entries: list[ReleaseMetadata]) -> None:
        self.validate_site_and_definition(entries)
        for upload in self._unknown_uploads:
            round_ = self.rounds.get(upload.round_id)
            if upload.state == "active" and round_ and round_.state == "open":
                raise PrivacyStop(
                    f"The round {round_.name} holds an upload from this site that the ledger does"
                    f" not know ({upload.id}), so another ledger has submitted. Restore that ledger"
                    " or point PRIVSURV_HOME at it. If it is permanently lost, withdraw the upload"
                    " (privsurv release withdraw) and submit again."
                )

    def require_same_info(self, round_id: UUID, info: bytes) -> None:
        """A trustee opens one upload for each `info`, so a second `info` would cost α again."""
        if any(v.upload and v.upload.info != info for v in self.get_versions(round_id)):
            raise PrivacyStop(
                "The server gives another definition of this round, or another spelling of this"
                " site's name, than at your last upload to it. Trustees could then open both"
                " uploads. Nothing was sent: tell the server's operator."
            )

    def compute_lost_round_alpha(self, target_round_id: UUID) -> float:
        """Return the most that a patient can have spent in other rounds, up to an unknown upload.

        A patient is in one round in use, so α adds up only after a round that is not in use, or
        that a later one replaces.
        """
        totals: dict[UUID, float] = {}
        round_ids = {upload.round_id for upload in self.uploads} - {target_round_id}
        summed_round_ids = {u.round_id for u in self.uploads if u.state == "active"}
        for round_ in (r for r in self.rounds.values() if r.id in round_ids):
            earlier = (
                total
                for id_, total in totals.items()
                if id_ in round_.replaced_ids
                or id_ not in summed_round_ids
                or self.rounds[id_].state not in _STATES_IN_USE
            )
            totals[round_.id] = round_.alpha + max(earlier, default=0)
        return max((totals.get(u.round_id, 0) for u in self._unknown_uploads), default=0)

    @cached_property
    def _unknown_uploads(self) -> list[UploadInfo]:
        known_ids = {entry.id for entry in self.entries}
        return [upload for upload in self.uploads if upload.id not in known_ids]

    @cached_property
    def _summed_ids(self) -> frozenset[UUID]:
        return frozenset(upload.id for upload in self.uploads if upload.state == "active")

    @cached_property
    def _versions(self) -> dict[UUID, list[ReleaseMetadata]]:
        versions = defaultdict(list)
        for entry in self.entries:
            if entry.upload:
                versions[entry.upload.round_id].append(entry)
        return versions

    @cached_property
    def _active_ids(self) -> frozenset[UUID]:
        rounds = (r for r in self.rounds.values() if r.state in _STATES_IN_USE)
        return frozenset(version.id for r in rounds if (version := self._select_version(r)))

    def _find_round(self, entry: ReleaseMetadata) -> RoundInfo | None:
        return self.rounds.get(entry.upload.round_id) if entry.upload else None

    def _is_requested(self, entry: ReleaseMetadata) -> bool:
        """Return whether the round's shares name this version, and the server lacks its content."""
        if not (entry.upload and (round_ := self._find_round(entry))):
            return False
        return any(upload.digest == entry.upload.digest for upload in round_.missing_uploads)

    def _has_uncharged_loss(self, entry: ReleaseMetadata) -> bool:
        """Return whether another ledger has uploaded to another round since `entry` was made."""
        assert entry.upload is not None
        lost_alpha = self.compute_lost_round_alpha(entry.upload.round_id)
        return lost_alpha > entry.presumed.get(entry.study_id, 0)

    def _select_version(self, round_: RoundInfo) -> ReleaseMetadata | None:
        """Prefer the version that shares name, then an open round's latest, then the server's."""
        versions = self.get_versions(round_.id)
        candidates = [version for version in versions if self._is_requested(version)]
        if round_.state == "open":
            unsent = [v for v in versions[-1:] if v.id not in self.stored_ids]
            candidates += [v for v in unsent if not self._has_uncharged_loss(v)]
        for version in candidates:
            if version.state != "withdrawn" and version.id not in self.withdrawn_ids:
                return version
        summed = (v for v in versions if v.id in self._summed_ids and not self.needs_withdrawal(v))
        return next(summed, None)
