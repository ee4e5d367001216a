"""Which patients of a file were released before. There are three rules.

1. The same id, in the same id space, is the same patient.
2. If ids cannot be compared with a release's, the patients are presumed to be the same, unless the
   hospital assigns them to another id space.
3. Whatever the ids, rows that match a release far more often than chance are the same patients.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from uuid import UUID

import numpy as np

from privsurv._accounting import privacy_errors
from privsurv._accounting.candidates import Candidates
from privsurv._accounting.pairs import RecordPairs
from privsurv._accounting.patients import Patients, concatenate_patients
from privsurv._accounting.release import IdScheme, Release, ReleaseMetadata
from privsurv_shared import Bools, Ints
from privsurv_shared.study import normalize_name

_MIN_FINGERPRINT_TIMES = 20  # With this many distinct times, equal fingerprints mean equal files.


@dataclass(frozen=True, repr=False)
class Link:
    """The relation between a file's patients and one release."""

    release: Release
    patients: Patients
    file_indices: Ints  # By rule 1, the patients whose id is in the release, in ascending order.
    release_indices: Ints  # Their indices in the release.
    ids_incomparable: bool = False  # Rule 2 applies to the other patients.
    rows_match: bool = False  # Rule 3 applies to them.

    @property
    def entry(self) -> ReleaseMetadata:
        return self.release.entry

    @property
    def is_presumed(self) -> bool:
        return self.ids_incomparable or self.rows_match

    @property
    def has_shared_ids(self) -> bool:
        return len(self.file_indices) > 0

    def includes_any(self, selected: Bools) -> bool:
        """Return whether the release has the id of a `selected` patient, or is presumed to."""
        return self.is_presumed or bool(selected[self.file_indices].any())

    @cached_property
    def missing(self) -> Bools:
        """A mask of the release's patients whose id is not in the file."""
        missing = np.ones(len(self.release.patients), bool)
        missing[self.release_indices] = False
        return missing

    def find_missing_or_changed(self) -> Bools:
        mask = self.missing.copy()
        mask[self.release_indices] = self.get_pairs().find_changed_records()
        return mask

    def get_pairs(self) -> RecordPairs:
        return RecordPairs(
            self.patients[self.file_indices], self.release.patients[self.release_indices]
        )

    def filter_ids(self, selected: Bools) -> Link:
        """Return a copy that links only the `selected` patients of the file by id."""
        is_kept = selected[self.file_indices]
        return replace(
            self,
            file_indices=self.file_indices[is_kept],
            release_indices=self.release_indices[is_kept],
        )


def find_linked_patients(links: Iterable[Link], patient_count: int) -> Bools:
    """Return a mask of the file's patients whose id is in any of the releases."""
    mask = np.zeros(patient_count, bool)
    for link in links:
        mask[link.file_indices] = True
    return mask


def link_by_id(releases: Sequence[Release], patients: Patients, id_scheme: IdScheme) -> list[Link]:
    """Rule 1. Patients whose ids and times both agree are linked across id spaces too."""
    links = _match_keys(releases, patients)
    id_spaces = {id_scheme.id_space}
    for link in links:
        id_space = link.entry.numbering.id_space
        if id_space not in id_spaces and link.get_pairs().has_agreeing_times():
            # The new name is needed if the old id space also has a release with incomparable ids.
            schemes = [
                other.entry.numbering
                for other in links
                if other.entry.numbering.id_space == id_space
            ]
            if not id_scheme.id_space or all(_has_same_column(id_scheme, s) for s in schemes):
                raise privacy_errors.make_wrong_id_space_error(link.entry)
            id_spaces.add(id_space)
    return _restrict_to_id_spaces(links, id_spaces)


def link_stored_release(earlier: Sequence[Release], stored: Release) -> list[Link]:
    """Apply rules 1 and 3 to a stored release, and rule 2 in the studies it was charged for."""
    patients, entry = stored.patients, stored.entry
    links = _restrict_to_id_spaces(_match_keys(earlier, patients), {entry.numbering.id_space})
    links = link_without_ids(links, entry.numbering, np.ones(len(patients), bool), entry.replaces)
    return [
        link if link.entry.study_id in entry.presumed else replace(link, ids_incomparable=False)
        for link in links
    ]


def get_original_id_scheme(links: list[Link], id_scheme: IdScheme) -> IdScheme:
    """Ids keep the id space and the column name under which they were first released."""
    for link in links:
        original = link.entry.numbering
        is_other_id_space = original.id_space != id_scheme.id_space and link.has_shared_ids
        if is_other_id_space or not link.missing.any():
            return original.model_copy(update={"fingerprint": id_scheme.fingerprint})
    return id_scheme


def link_without_ids(
    links: list[Link], id_scheme: IdScheme, selected: Bools, replaced_ids: tuple[UUID, ...]
) -> list[Link]:
    """Apply rules 2 and 3 to the `selected` patients that are not linked by id."""
    if not links:
        return []
    candidates = Candidates(links[0].patients, selected)
    links_by_study = defaultdict(list)
    for link in links:
        if link.entry.is_live:
            links_by_study[link.entry.study_id].append(link)
    # A small release is weak evidence alone, so a study's releases are also matched together.
    groups = [[link] for link in links] + [g for g in links_by_study.values() if len(g) > 1]
    matched_ids: set[UUID] = set()
    groups.sort(key=lambda group: hash(candidates.get_projection(group[0].release.patients)))
    for group in groups:
        if _has_matching_rows(group, id_scheme, candidates):
            matched_ids.update(link.entry.id for link in group)
    return [
        replace(
            link,
            ids_incomparable=_has_incomparable_ids(link, id_scheme, candidates, replaced_ids),
            rows_match=link.entry.id in matched_ids,
        )
        for link in links
    ]


def _match_keys(releases: Sequence[Release], patients: Patients) -> list[Link]:
    releases = [release for release in releases if len(release.patients)]  # An upload can be empty.
    if not releases:
        return []
    order = np.argsort(patients.keys)
    sorted_keys = patients.keys[order]

    def match_indices(released: Patients) -> tuple[Ints, Ints]:
        release_order = np.argsort(released.keys)  # Sorted queries are much faster.
        keys = released.keys[release_order]
        nearest = np.searchsorted(sorted_keys, keys).clip(max=len(patients) - 1)
        is_found = sorted_keys[nearest] == keys
        # One sort orders both indices, each of which is below 2³¹, by the file's.
        pairs = np.sort(order[nearest[is_found]] << 32 | release_order[is_found])
        return (pairs >> 32).astype(np.int32), pairs.astype(np.int32)

    matches = {cohort: match_indices(cohort) for cohort in {r.patients for r in releases}}
    return [Link(release, patients, *matches[release.patients]) for release in releases]


def _restrict_to_id_spaces(links: list[Link], id_spaces: set[str]) -> list[Link]:
    no_indices = np.empty(0, np.int32)
    return [
        link
        if link.entry.numbering.id_space in id_spaces
        else replace(link, file_indices=no_indices, release_indices=no_indices)
        for link in links
    ]


def _has_incomparable_ids(
    link: Link, id_scheme: IdScheme, candidates: Candidates, replaced_ids: tuple[UUID, ...]
) -> bool:
    """Ids are comparable if both files had them, in a column of the same name."""
    if link.entry.id in replaced_ids and link.missing.mean() > 0.5:
        return True  # An update is of the same patients, so their ids must have changed.
    released = link.entry.numbering
    if _has_same_column(id_scheme, released) or id_scheme.id_space != released.id_space:
        return False
    return bool(candidates.count_unlinked(link.file_indices) and link.missing.any())


def _has_same_column(first: IdScheme, second: IdScheme) -> bool:
    if not (first.id_column and second.id_column):
        return False
    return normalize_name(first.id_column) == normalize_name(second.id_column)


def _has_matching_rows(group: list[Link], id_scheme: IdScheme, candidates: Candidates) -> bool:
    linked = np.concatenate([link.file_indices for link in group])
    linked = np.unique(linked[candidates.mask[linked]])
    if not candidates.count_unlinked(linked):
        return False
    released = concatenate_patients([link.release.patients for link in group])
    missing = np.concatenate([link.missing for link in group])
    if not missing.all():
        # Patients found by id would dilute a match. But an id that is a row number may now be
        # another patient's, and the file may also hold its patients a second time.
        uncertain = np.concatenate([link.find_missing_or_changed() for link in group])
        subsets = released[missing], released[uncertain], released
        return any(candidates.has_recurring_rows(linked, subset) for subset in subsets)
    is_same_file = (
        all(link.entry.numbering.fingerprint == id_scheme.fingerprint for link in group)
        and candidates.distinct_time_count >= _MIN_FINGERPRINT_TIMES
    )
    return is_same_file or candidates.has_recurring_rows(linked, released)
