"""An upper bound on the α that each patient in the ledger has spent."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from uuid import UUID

import numpy as np

from privsurv._accounting.patients import Patients
from privsurv._accounting.release import Release, ReleaseMetadata
from privsurv_shared import Bools, Floats, Ints

_UNASSIGNED = -1


class _SparseAlphas:
    """The α of each key in one study. Only `keys` can be charged, and any other has 0."""

    def __init__(self, key_indices: list[Ints]) -> None:
        keys = np.sort(np.concatenate(key_indices))
        self.keys = keys[np.diff(keys, prepend=-1) > 0]
        self.values: Floats = np.zeros(len(self.keys))

    def __getitem__(self, keys: Ints) -> Floats:
        if not len(self.keys):
            return np.zeros(len(keys))
        indices = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[indices] == keys, self.values[indices], 0.0)

    def __setitem__(self, keys: Ints, values: Floats) -> None:
        self.values[self.keys.searchsorted(keys)] = values


class Budget:
    """The α of each key in each study, from a replay of the releases in the order of their draws.

    One patient can have several keys, and a presumed link does not say which. So the keys of linked
    releases form a *component*, and in each study every key is charged its component's maximum.
    That holds in both directions and transitively, for earlier and for later releases.

    Keys in one *partition* are distinct patients. A draw adds α to the maximum of the component's
    other partitions only, so disjoint batches of one cohort do not accumulate.

    Trustees open at most one version of an upload to a round, so all versions are one draw.
    """

    def __init__(self, releases: Sequence[Release]) -> None:
        self._row_key_indices, self._key_indices, key_count = _index_keys(releases)
        self._entries = {release.entry.id: release.entry for release in releases}
        charged_keys: dict[UUID, dict[Patients, Ints]] = defaultdict(dict)
        for release in releases:
            for study_id in (*release.entry.presumed, release.entry.study_id):
                charged_keys[study_id][release.patients] = self._key_indices[release.entry.id]
        self._alpha_by_study = {
            study_id: _SparseAlphas(list(keys.values())) for study_id, keys in charged_keys.items()
        }
        self._components = np.full(key_count, _UNASSIGNED, np.int32)
        self._members: dict[int, Ints] = {}  # Each component's key indices.
        self._partitions = np.full(key_count, _UNASSIGNED, np.int32)
        self._is_charged_by_round: dict[tuple[UUID, UUID], Bools] = defaultdict(
            lambda: np.zeros(key_count, bool)
        )
        self._labels: dict[Hashable, int] = {}
        for entry in self._entries.values():
            self._assign_partitions(entry)
            self._merge_components(entry)
            self._charge_release(entry)

        self.totals: Floats = np.zeros(key_count)  # For each key, summed over the studies.
        component_totals = np.zeros(len(self._labels))
        for alphas in self._alpha_by_study.values():
            self.totals[alphas.keys] += alphas.values
            components, maxima = self._components[alphas.keys], np.zeros(len(self._labels))
            is_linked = components != _UNASSIGNED
            np.maximum.at(maxima, components[is_linked], alphas.values[is_linked])
            component_totals += maxima
        for component, members in self._members.items():
            self.totals[members] = component_totals[component]

    def get_totals(self, release_id: UUID) -> Floats:
        """Return the most that each patient of the release can have spent in all studies."""
        return self.totals[self._row_key_indices[release_id]]

    def get_max_alpha_by_study(self, release_ids: Sequence[UUID]) -> dict[UUID, float]:
        """Return the largest α that is charged directly to a key of the releases, by study."""
        is_selected = np.zeros(len(self.totals), bool)
        for release_id in release_ids:
            is_selected[self._key_indices[release_id]] = True
        return {
            study_id: alpha
            for study_id, alphas in self._alpha_by_study.items()
            if (alpha := float(alphas.values[is_selected[alphas.keys]].max(initial=0)))
        }

    def _get_label(self, identity: Hashable) -> int:
        return self._labels.setdefault(identity, len(self._labels))

    def _assign_partitions(self, entry: ReleaseMetadata) -> None:
        """New keys join their id scheme's partition, unless a link shows that the ids changed."""
        indices, scheme = self._key_indices[entry.id], entry.numbering.identity
        linked_schemes = {self._entries[id_].numbering.identity for id_ in entry.presumed_releases}
        partition: Hashable = scheme
        if linked_schemes and entry.replaces:
            partition = entry.id
        elif scheme in linked_schemes:
            partition = scheme, entry.study_id
        partitions = self._partitions
        partitions[indices[partitions[indices] == _UNASSIGNED]] = self._get_label(partition)
        if entry.presumed_releases:
            linked = np.concatenate([self._key_indices[id_] for id_ in entry.presumed_releases])
            if np.isin(partitions[linked], partitions[indices]).any():
                partitions[indices] = self._get_label(entry.id)

    def _merge_components(self, entry: ReleaseMetadata) -> None:
        if entry.presumed_releases:
            label, parts = self._get_label(entry.id), []
            for release_id in (entry.id, *entry.presumed_releases):
                indices = self._key_indices[release_id]
                components = self._components[indices]
                merged = set(np.unique(components).tolist()) - {label, _UNASSIGNED}
                for part in (indices[components == _UNASSIGNED], *map(self._members.pop, merged)):
                    self._components[part] = label
                    parts.append(part)
            self._members[label] = np.concatenate(parts)

    def _charge_release(self, entry: ReleaseMetadata) -> None:
        indices = self._key_indices[entry.id]
        is_charged = None  # By an earlier version of this upload.
        if entry.upload:
            is_charged = self._is_charged_by_round[entry.study_id, entry.upload.round_id]
            indices = indices[~is_charged[indices]]
        for study_id, alpha in entry.presumed.items():
            alphas = self._alpha_by_study[study_id]
            alphas[indices] = np.maximum(alphas[indices], alpha)

        alphas = self._alpha_by_study[entry.study_id]
        prior = alphas[indices]
        components, partitions = self._components[indices], self._partitions[indices]
        for component in np.unique(components[components != _UNASSIGNED]).tolist():
            members = self._members[component]
            member_alphas, member_partitions = alphas[members], self._partitions[members]
            if is_charged is not None:
                member_alphas -= entry.alpha * is_charged[members]
            for partition in np.unique(partitions[components == component]):
                selected = (components == component) & (partitions == partition)
                alias_alpha = member_alphas[member_partitions != partition].max(initial=0)
                prior[selected] = np.maximum(prior[selected], alias_alpha)
        alphas[indices] = prior + entry.alpha
        if is_charged is not None:
            is_charged[indices] = True


def _group_linked_id_spaces(releases: Sequence[Release]) -> list[set[str]]:
    """Return disjoint sets of id spaces, within each of which equal keys are one patient."""
    groups: list[set[str]] = []
    for entry in (release.entry for release in releases):
        linked = {entry.numbering.id_space, *entry.linked_id_spaces}
        merged = linked.union(*(group for group in groups if group & linked))
        groups = [*(group for group in groups if not group & linked), merged]
    return groups


def _index_keys(releases: Sequence[Release]) -> tuple[dict[UUID, Ints], dict[UUID, Ints], int]:
    """Number the distinct (id space, key) pairs.

    Return each release's indices in the order of its rows, the same sorted, and their count.
    """
    row_indices: dict[UUID, Ints] = {}
    sorted_indices: dict[UUID, Ints] = {}
    key_count = 0
    for id_spaces in _group_linked_id_spaces(releases):
        group = [r for r in releases if r.entry.numbering.id_space in id_spaces]
        cohorts = list(dict.fromkeys(release.patients for release in group))
        keys = np.concatenate([cohort.keys for cohort in cohorts])
        distinct, indices = np.unique(keys, return_inverse=True)
        parts = np.split(key_count + indices, np.cumsum(list(map(len, cohorts)))[:-1])
        by_cohort = {c: (part, np.sort(part)) for c, part in zip(cohorts, parts, strict=True)}
        for release in group:
            row_indices[release.entry.id], sorted_indices[release.entry.id] = by_cohort[
                release.patients
            ]
        key_count += len(distinct)
    return row_indices, sorted_indices, key_count
