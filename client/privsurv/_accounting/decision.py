"""Which patients of a file may be drawn: a pure function of the ledger's releases and the file.

`links` has the three rules that identify released patients. Three more rules apply to them.

4. No patient is in a study twice. Those known by id are excluded, except from an update, which
   replaces the tables of its own id space.
5. Any other released patient needs `spend_again`, and no patient's α may exceed the cap.
6. Clear times that differ from those released for the same patients need `accept_exposure`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from uuid import UUID

import numpy as np

from privsurv._accounting import privacy_errors
from privsurv._accounting.budget import Budget
from privsurv._accounting.candidates import Candidates
from privsurv._accounting.destination import Destination
from privsurv._accounting.links import (
    Link,
    find_linked_patients,
    get_original_id_scheme,
    link_by_id,
    link_stored_release,
    link_without_ids,
)
from privsurv._accounting.pairs import RecordPairs
from privsurv._accounting.patients import Patients
from privsurv._accounting.release import IdScheme, Release, ReleaseMetadata
from privsurv_shared import Bools, Floats, Ints

type DigestFunction = Callable[[Ints], str]  # The cohort digest of the patients at the indices.


@dataclass(frozen=True)
class ReleaseRequest:
    """The validated options of a submission."""

    alpha: float
    max_alpha: float
    spend_again: bool = False
    accept_exposure: bool = False
    update: bool = False


@dataclass(frozen=True, repr=False)
class Decision:
    drawn: Bools  # All false if there is nothing to release.
    known_count: int  # Patients who are in the study already.
    changed_count: int  # Of those, the ones with different times or covariates.
    waiting_count: int  # New patients who are too few to release.
    is_unchanged_update: bool = False  # The tables in use hold exactly this cohort.
    entry: ReleaseMetadata | None = None  # For the draw, with a placeholder `id` and `created_at`.
    dropped_count: int = 0  # Patients of the replaced tables whose ids are not in the file.
    prior_alpha: float = 0  # The most that a drawn patient has spent before.
    follow_up_gain: Floats | None = None  # Each patient's days of follow-up since a released time.
    corrected_count: int = 0  # Drawn patients whom an earlier version of the upload has charged.


def decide_release(
    releases: Sequence[Release],
    patients: Patients,
    id_scheme: IdScheme,
    destination: Destination,
    request: ReleaseRequest,
    *,
    min_batch_size: int = 1,
    compute_digest: DigestFunction | None = None,
) -> Decision:
    """Raise PrivacyStop if a rule forbids the draw.

    Fewer than `min_batch_size` new patients wait. An update needs `compute_digest`.
    """
    releases = _apply_pending_replacements(releases)
    entries = [release.entry for release in releases]
    destination.validate_ledger(entries)
    links = link_by_id(releases, patients, id_scheme)
    active_links = [link for link in links if destination.is_active(link.entry)]
    is_new, known = separate_known_patients(patients, active_links)
    if not request.update and known.has_different_patients():
        raise privacy_errors.make_reassigned_ids_error(len(known.current))
    empty_decision = Decision(
        np.zeros_like(is_new),
        len(known.current),
        int(known.find_changed_records().sum()),
        int(is_new.sum()),
    )

    # An update is consent to draw again from the tables that it follows: those of its id space.
    predecessors = [
        link
        for link in links
        if request.update
        and (link.entry.numbering.id_space == id_scheme.id_space or link.has_shared_ids)
        and link.entry.study_id == destination.study.id
        and (destination.is_active(link.entry) or link.entry.state == "replaced")
    ]
    replaced = [link for link in predecessors if destination.is_active(link.entry)]
    if replaced and not is_new.any() and _is_unchanged(replaced, request, compute_digest):
        return replace(empty_decision, is_unchanged_update=True)

    drawn, replaced_ids = is_new | request.update, tuple(link.entry.id for link in replaced)
    original_id_scheme = get_original_id_scheme(links, id_scheme)
    links = link_without_ids(links, id_scheme, drawn, replaced_ids)
    for link in links:
        if destination.is_active(link.entry) and link.entry.id not in replaced_ids:
            require_counted_once(link, id_scheme, request)
    if drawn.sum() < max(destination.study.min_release, 1 if replaced else min_batch_size):
        return empty_decision

    lost_alpha = destination.compute_lost_alpha(entries)
    entry = create_draft_entry(destination, request, original_id_scheme, lost_alpha, replaced_ids)
    links = [link for link in links if link.includes_any(drawn)]
    prior_alpha = lost_alpha
    if links:
        draft = record_links(releases, Release(entry, patients[drawn]), links)
        entry = draft.entry
        totals = Budget([*releases, draft]).get_totals(entry.id)
        prior_alpha = float(totals.max()) - request.alpha

    cost = privacy_errors.DrawCost(
        prior_alpha, request.alpha, destination.study.min_alpha, request.max_alpha
    )
    consented_ids = {link.entry.id for link in predecessors}
    unconsented = [link for link in links if link.entry.id not in consented_ids]
    require_consent_and_budget(
        entry, entries, unconsented, is_new, destination, request, cost, lost_alpha
    )

    clear_links = [
        link for link in links if _has_clear_times(entry) and _has_clear_times(link.entry)
    ]
    if not request.accept_exposure:
        _require_same_times(clear_links, Candidates(patients, drawn))
    return replace(
        empty_decision,
        drawn=drawn,
        waiting_count=0,
        entry=entry,
        dropped_count=sum(int(link.missing.sum()) for link in replaced),
        prior_alpha=prior_alpha,
        follow_up_gain=_compute_follow_up_gain(clear_links, drawn),
    )


def create_draft_entry(
    destination: Destination,
    request: ReleaseRequest,
    id_scheme: IdScheme,
    lost_alpha: float,
    replaced_ids: tuple[UUID, ...],
) -> ReleaseMetadata:
    return ReleaseMetadata(
        id=UUID(int=0),
        created_at=destination.study.created_at,
        state="pending",
        server=destination.server,
        study_id=destination.study.id,
        study=destination.definition,
        site=destination.site,
        alpha=request.alpha,
        numbering=id_scheme,
        presumed={destination.study.id: lost_alpha} if lost_alpha else {},
        replaces=replaced_ids,
    )


def require_consent_and_budget(
    draft: ReleaseMetadata,
    entries: list[ReleaseMetadata],
    unconsented_links: list[Link],
    is_new: Bools,
    destination: Destination,
    request: ReleaseRequest,
    cost: privacy_errors.DrawCost,
    lost_alpha: float,
) -> None:
    """Rule 5."""
    if not request.spend_again:
        _require_first_draw(unconsented_links, is_new, destination, cost)
        if lost_alpha > _get_accepted_lost_alpha(entries, destination):
            raise privacy_errors.make_lost_release_error(cost)
    if cost.exceeds_cap:
        is_update = bool(draft.replaces) and draft.upload is None
        raise privacy_errors.make_cap_error(
            cost, is_presumed=bool(draft.presumed), is_update=is_update
        )


def relink_release(earlier: Sequence[Release], release: Release) -> Release:
    """Add the presumed links and their α to a release from an older version of the ledger."""
    return record_links(earlier, release, link_stored_release(earlier, release))


def _apply_pending_replacements(releases: Sequence[Release]) -> list[Release]:
    """A dry run uploads nothing, but must decide as the real run would after its uploads."""
    replaced_ids = {id_ for r in releases if r.entry.state == "pending" for id_ in r.entry.replaces}
    return [
        release.replace_entry(state="replaced") if release.entry.id in replaced_ids else release
        for release in releases
    ]


def separate_known_patients(
    patients: Patients, active_links: list[Link]
) -> tuple[Bools, RecordPairs]:
    """Return which patients are new to the study, and the others with their released rows."""
    is_new, released = np.ones(len(patients), bool), np.empty_like(patients.records)
    for link in active_links:
        is_new[link.file_indices] = False
        released[link.file_indices] = link.release.patients.records.take(link.release_indices)
    return is_new, RecordPairs(patients[~is_new], replace(patients, records=released)[~is_new])


def _is_unchanged(
    replaced: list[Link], request: ReleaseRequest, compute_digest: DigestFunction | None
) -> bool:
    """Return whether the file has every patient of the replaced tables, with the same row."""
    assert compute_digest is not None
    if any(link.missing.any() for link in replaced):
        return False
    for link in replaced:
        if link.entry.cohort_digest is None:
            if link.get_pairs().find_changed_records().any():
                return False
        elif link.entry.cohort_digest != compute_digest(link.file_indices):
            return False
    if all(link.entry.cohort_digest for link in replaced):
        return True
    if not request.spend_again:
        raise privacy_errors.make_unverifiable_update_error()
    return False


def require_counted_once(link: Link, id_scheme: IdScheme, request: ReleaseRequest) -> None:
    """Rule 4. Rows that match by design can be overridden, but only by both options together."""
    if link.ids_incomparable:
        raise privacy_errors.make_incomparable_ids_error(link.entry.numbering, id_scheme)
    is_overridden = request.spend_again and link.entry.numbering.id_space != id_scheme.id_space
    if link.rows_match and not is_overridden:
        raise privacy_errors.make_duplicate_patients_error()


def record_links(earlier: Sequence[Release], release: Release, links: list[Link]) -> Release:
    """In each study, charge every patient the most that a presumed release's patients spent."""
    presumed = dict(release.entry.presumed)
    if presumed_ids := [link.entry.id for link in links if link.is_presumed]:
        for study_id, alpha in Budget(earlier).get_max_alpha_by_study(presumed_ids).items():
            presumed[study_id] = max(presumed.get(study_id, 0), alpha)
    id_spaces = {link.entry.numbering.id_space for link in links if link.has_shared_ids}
    return release.replace_entry(
        presumed=presumed,
        presumed_releases=tuple(presumed_ids),
        linked_id_spaces=tuple(sorted(id_spaces - {release.entry.numbering.id_space})),
    )


def _require_first_draw(
    links: list[Link], is_new: Bools, destination: Destination, cost: privacy_errors.DrawCost
) -> None:
    links = [link for link in links if link.includes_any(is_new)]
    if not (links and is_new.any()):
        return
    is_presumed = any(link.is_presumed for link in links)
    is_repeated = is_new & (find_linked_patients(links, len(is_new)) | is_presumed)
    prior_releases = [
        privacy_errors.PriorRelease(
            destination.describe_release(link.entry), link.ids_incomparable, link.rows_match
        )
        for link in links
    ]
    raise privacy_errors.make_repeat_draw_error(int(is_repeated.sum()), prior_releases, cost)


def _get_accepted_lost_alpha(entries: list[ReleaseMetadata], destination: Destination) -> float:
    """The patients of a lost release can never be identified, so consent is required only once."""
    study_id = destination.study.id
    return max((e.presumed.get(study_id, 0) for e in entries if e.study_id == study_id), default=0)


def _has_clear_times(entry: ReleaseMetadata) -> bool:
    return entry.study.get_capabilities().patient_records


def _require_same_times(links: list[Link], drawn: Candidates) -> None:
    """Rule 6. Without ids to pair them by, every row of one side must occur on the other."""
    for link in links:
        if changed_count := int(link.filter_ids(drawn.mask).get_pairs().find_changed_times().sum()):
            raise privacy_errors.make_changed_times_error(link.entry, changed_count)
        if link.is_presumed and not drawn.has_record_subset(
            link.file_indices, link.release.patients[link.missing]
        ):
            raise privacy_errors.make_changed_times_error(link.entry, None)


def _compute_follow_up_gain(links: list[Link], drawn: Bools) -> Floats | None:
    gain = np.full(len(drawn), np.nan)
    for link in (link.filter_ids(drawn) for link in links):
        gain[link.file_indices] = link.get_pairs().compute_added_days()
    return None if np.isnan(gain).all() else gain
