"""Which patients of a file go into an upload to a round: a pure function, like `decision`.

Trustees open at most one version of a site's upload to a round. So a patient of an earlier version
costs nothing more. The rules of `decision` apply to the other patients, and to any link that was
unknown when the earlier version was made.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from uuid import UUID

from privsurv._accounting import privacy_errors
from privsurv._accounting.budget import Budget
from privsurv._accounting.decision import (
    Decision,
    ReleaseRequest,
    create_draft_entry,
    record_links,
    require_consent_and_budget,
    require_counted_once,
    separate_known_patients,
)
from privsurv._accounting.links import (
    Link,
    find_linked_patients,
    get_original_id_scheme,
    link_by_id,
    link_without_ids,
)
from privsurv._accounting.patients import Patients
from privsurv._accounting.release import IdScheme, Release, ReleaseMetadata, UploadMetadata
from privsurv._accounting.round_destination import RoundDestination
from privsurv_shared import Bools


@dataclass(frozen=True, repr=False)
class UploadDecision(Decision):
    # The α that the earlier versions' patients are now presumed to have spent in other rounds.
    late_alpha: float = 0


def decide_upload(
    releases: Sequence[Release],
    patients: Patients,
    id_scheme: IdScheme,
    destination: RoundDestination,
    request: ReleaseRequest,
    upload: UploadMetadata,
) -> UploadDecision:
    """Raise PrivacyStop if a rule forbids the upload. It may have no patients."""
    entries = [release.entry for release in releases]
    destination.validate_ledger(entries)
    destination.require_same_info(upload.round_id, upload.info)

    def is_in_rounds(entry: ReleaseMetadata, round_ids: set[UUID]) -> bool:
        is_this_study = entry.study_id == destination.study.id
        return is_this_study and entry.upload is not None and entry.upload.round_id in round_ids

    all_links = link_by_id(releases, patients, id_scheme)
    versions = [link for link in all_links if is_in_rounds(link.entry, {upload.round_id})]
    links = [link for link in all_links if not is_in_rounds(link.entry, {upload.round_id})]
    replaced_round_ids = _find_replaced_rounds(destination.entries, upload)
    predecessor_ids = {entry.id for entry in entries if is_in_rounds(entry, replaced_round_ids)}
    active_links = [link for link in links if destination.is_active(link.entry)]
    replaced = [link for link in active_links if link.entry.id in predecessor_ids]

    drawn, known = separate_known_patients(
        patients, [link for link in active_links if link.entry.id not in predecessor_ids]
    )
    if known.has_different_patients():
        raise privacy_errors.make_reassigned_ids_error(len(known.current))
    current = [link for link in versions if destination.is_active(link.entry)]
    uncharged = drawn & ~find_linked_patients(versions, len(patients))
    aliases = _link_versions_without_ids(versions, current, id_scheme, uncharged)
    if not request.update:
        _require_whole_contribution(current, aliases, id_scheme)
        if replaced and not versions:  # Even an empty upload takes their patients out of the study.
            raise privacy_errors.make_replacement_round_error(upload.round_name)

    late_links = _find_late_links(links, versions, id_scheme, drawn & ~uncharged)
    comparable_ids = _select_ids_in_id_space(replaced, id_scheme)
    links = link_without_ids(links, id_scheme, uncharged, comparable_ids) if uncharged.any() else []
    links = [link for link in links if link.includes_any(uncharged)] + late_links
    for link in links:
        if link.entry.id in predecessor_ids:
            if not request.update:
                raise privacy_errors.make_replacement_round_error(upload.round_name)
        elif destination.is_active(link.entry):
            require_counted_once(link, id_scheme, request)

    lost_alpha = destination.compute_lost_round_alpha(upload.round_id)
    original_id_scheme = get_original_id_scheme(all_links, id_scheme)
    replaced_ids = tuple(link.entry.id for link in replaced)
    entry = create_draft_entry(destination, request, original_id_scheme, lost_alpha, replaced_ids)
    draft = Release(entry, patients[drawn]).replace_entry(upload=upload)
    late_alpha = record_links(releases, draft, late_links).entry.presumed.get(entry.study_id, 0)
    undercharged = {
        link.entry.id: link.entry.presumed | {entry.study_id: late_alpha}
        for link in versions
        if link.entry.presumed.get(entry.study_id, 0) < late_alpha
    }
    draft = record_links(releases, draft, links)
    # A version is the same draw, so it joins the budget's component and adds no presumed α.
    presumed_ids = (*draft.entry.presumed_releases, *(link.entry.id for link in aliases))
    draft = draft.replace_entry(presumed_releases=tuple(dict.fromkeys(presumed_ids)))
    charged_releases = [
        r.replace_entry(presumed=undercharged[r.entry.id]) if r.entry.id in undercharged else r
        for r in releases
    ]
    prior_alphas = Budget([*charged_releases, draft]).get_totals(entry.id) - request.alpha
    unchecked = drawn if late_links or undercharged else uncharged
    if unchecked.any():
        prior_alpha = float(prior_alphas[unchecked[drawn]].max())
        require_consent_and_budget(
            draft.entry,
            entries,
            [link for link in links if link.entry.id not in predecessor_ids],
            unchecked,
            destination,
            request,
            privacy_errors.DrawCost(prior_alpha, request.alpha, None, request.max_alpha),
            lost_alpha,
        )
    return UploadDecision(
        drawn,
        known_count=len(known.current),
        changed_count=int(known.find_changed_records().sum()),
        waiting_count=0,
        late_alpha=late_alpha,
        entry=draft.entry,
        dropped_count=sum(int(link.missing.sum()) for link in current or replaced),
        prior_alpha=float(prior_alphas.max(initial=0)),
        corrected_count=int((drawn & ~uncharged).sum()),
    )


def _find_replaced_rounds(entries: list[ReleaseMetadata], upload: UploadMetadata) -> set[UUID]:
    """Follow only the replacements that an upload was bound to, which a server cannot misstate."""
    round_ids = set(upload.replaced_round_ids)
    for entry in reversed(entries):
        if entry.upload and entry.upload.round_id in round_ids:
            round_ids.update(entry.upload.replaced_round_ids)
    return round_ids


def _select_ids_in_id_space(links: list[Link], id_scheme: IdScheme) -> tuple[UUID, ...]:
    return tuple(
        link.entry.id for link in links if link.entry.numbering.id_space == id_scheme.id_space
    )


def _link_versions_without_ids(
    versions: list[Link], current: list[Link], id_scheme: IdScheme, uncharged: Bools
) -> list[Link]:
    """Return the versions that are presumed to hold `uncharged` patients under other keys.

    Links are transitive, so a version that a later one is linked to needs no link of its own.
    """
    if not uncharged.any():
        return []
    linked_ids = {id_ for link in versions for id_ in link.entry.presumed_releases}
    linked_ids -= {link.entry.id for link in current}
    candidates = [v for v in versions if v.missing.any() and v.entry.id not in linked_ids]
    replaced_ids = _select_ids_in_id_space(current, id_scheme)
    links = link_without_ids(candidates, id_scheme, uncharged, replaced_ids)
    return [link for link in links if link.is_presumed]


def _find_late_links(
    links: list[Link], versions: list[Link], id_scheme: IdScheme, corrected: Bools
) -> list[Link]:
    """Return the releases whose rows match the `corrected` patients' only since the correction."""
    if not corrected.any():
        return []
    version_ids = {link.entry.id for link in versions}
    linked_ids = {id_ for link in versions for id_ in link.entry.presumed_releases}
    candidates = [
        link
        for link in links
        if link.entry.id not in linked_ids and version_ids.isdisjoint(link.entry.presumed_releases)
    ]
    return [
        link for link in link_without_ids(candidates, id_scheme, corrected, ()) if link.rows_match
    ]


def _require_whole_contribution(
    current: list[Link], aliases: list[Link], id_scheme: IdScheme
) -> None:
    """An upload replaces the site's earlier one, so a second department's would erase the first.

    Without ids, one changed time changes every key. A stop would show the server the day of that
    change, so a file with matching rows, and at least as many, counts as the same patients.
    """
    matching_ids = {link.entry.id for link in aliases if link.rows_match}
    for link in current:
        has_other_id_space = link.entry.numbering.id_space != id_scheme.id_space
        is_correction_without_ids = (
            not (id_scheme.id_column or link.entry.numbering.id_column)
            and link.entry.id in matching_ids
            and len(link.patients) >= len(link.release.patients)
        )
        if has_other_id_space or (link.missing.any() and not is_correction_without_ids):
            raise privacy_errors.make_partial_upload_error(
                int(link.missing.sum()), has_other_id_space=has_other_id_space
            )
