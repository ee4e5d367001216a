"""The errors that the accounting raises. Each message gives the cause and the remedy."""

import math
from typing import NamedTuple

from privsurv._accounting.release import IdScheme, ReleaseMetadata
from privsurv._errors import PrivacyStop
from privsurv._options import format_option
from privsurv_shared.wording import format_count

_MAX_LISTED_RELEASES = 5
_ALPHA_TOLERANCE = 1e-9


class DrawCost(NamedTuple):
    prior_alpha: float
    alpha: float
    min_alpha: float | None  # The study's, or None if a round fixes α.
    max_alpha: float  # The hospital's cap.

    @property
    def total_alpha(self) -> float:
        return self.prior_alpha + self.alpha

    @property
    def exceeds_cap(self) -> bool:
        return self.total_alpha > self.max_alpha + _ALPHA_TOLERANCE

    def describe_cap_remedy(self) -> str:
        """Suggest a smaller α only if the study accepts one that fits under the cap."""
        remaining = math.floor((self.max_alpha - self.prior_alpha + _ALPHA_TOLERANCE) * 1e4) / 1e4
        raise_cap = f"raise {format_option('max_alpha')} if your privacy officer agrees."
        if self.min_alpha is None:
            return f"Ask the admin for a round with a smaller α, or {raise_cap}"
        if remaining >= self.min_alpha:
            return f"Use {format_option('alpha', remaining)}, or {raise_cap}"
        return (
            f"The study's min_alpha of {self.min_alpha:g} does not fit under the cap either. Leave"
            f" these patients out, or {raise_cap}"
        )


class PriorRelease(NamedTuple):
    """A release that holds some of the patients, and the rule that links it if ids do not."""

    description: str
    ids_incomparable: bool
    rows_match: bool

    def __str__(self) -> str:
        if self.rows_match:
            return f"{self.description}, under other ids or none, as their rows match"
        if self.ids_incomparable:
            return f"{self.description}, presumably, as its ids cannot be compared with these"
        return self.description


def make_repeat_draw_error(
    patient_count: int, releases: list[PriorRelease], cost: DrawCost
) -> PrivacyStop:
    listed = "; ".join(list(dict.fromkeys(map(str, releases)))[:_MAX_LISTED_RELEASES])
    alternative = f"If they are other patients with the same ids, use {format_option('id_space')}."
    if any(release.rows_match for release in releases):
        alternative = (
            "Export the same ids every time, so that the ledger can identify new patients."
        )
    elif any(release.ids_incomparable for release in releases):
        alternative = (
            f"If they are other patients, use {format_option('id_space')}. If the ids are the same "
            "as before, give their column the same name as before."
        )
    return PrivacyStop(
        f"Up to {patient_count:,} of these patients were released before, in {listed}."
        f" {_describe_second_draw(cost)} {alternative}"
    )


def make_lost_release_error(cost: DrawCost) -> PrivacyStop:
    return PrivacyStop(
        "These patients may have been in a withdrawn release or a round that this ledger has no"
        f" record of. {_describe_second_draw(cost)}"
    )


def make_cap_error(cost: DrawCost, *, is_presumed: bool, is_update: bool) -> PrivacyStop:
    verb = "are presumed to have spent" if is_presumed else "have already spent"
    message = (
        f"Some of these patients {verb} α = {cost.prior_alpha:g}. With {cost.alpha:g} more they"
        f" would reach {cost.total_alpha:g}, above the cap of {cost.max_alpha:g}."
        f" {cost.describe_cap_remedy()}"
    )
    if is_update:
        message += (
            f" The current tables stay in use. Without {format_option('update', True)}, the same "
            "file adds only its new patients."
        )
    return PrivacyStop(message)


def make_replacement_round_error(round_name: str) -> PrivacyStop:
    return PrivacyStop(
        f"The round {round_name} replaces one that holds this site's patients. Those in this file"
        " would spend α again, and the others would leave the study. To submit this later data"
        f" cut, use {format_option('update', True)}."
    )


def make_partial_upload_error(missing_count: int, *, has_other_id_space: bool) -> PrivacyStop:
    difference = (
        f"has another {format_option('id_space')} than"
        if has_other_id_space
        else f"lacks {format_count(missing_count, 'patient')} of"
    )
    return PrivacyStop(
        f"This file {difference} the site's upload to this round, which it would replace. An upload"
        " is the site's whole contribution, so put all its patients in one file, with"
        f" {format_option('id')}. To replace the upload with this file, use"
        f" {format_option('update', True)}."
    )


def make_unverifiable_update_error() -> PrivacyStop:
    return PrivacyStop(
        "The ids, times and covariates equal those of the tables in use. An older privsurv released"
        " those without a cohort digest, so the statuses cannot be compared. If this is the same"
        " file, the study is up to date and no action is needed. If statuses were corrected, use"
        f" {format_option('spend_again', True)}."
    )


def make_incomparable_ids_error(released: IdScheme, current: IdScheme) -> PrivacyStop:
    had, has = (f"ids in {s.id_column}" if s.id_column else "no ids" for s in (released, current))
    return PrivacyStop(
        f"This file has {has}, and the site's earlier release to the study had {had}. Their"
        " patients cannot be told apart, so some could be drawn twice. Use the same"
        f" {format_option('id')} every time, or {format_option('id_space')} if these are all other "
        f"patients. {_describe_replacement()}"
    )


def make_duplicate_patients_error() -> PrivacyStop:
    return PrivacyStop(
        "Some of these patients are in this study under other ids or none, as their rows match, and"
        " would count twice. To add only the new patients, export the same ids every time."
        f" {_describe_replacement()} If they are other patients, and your privacy officer agrees,"
        f" use both {format_option('id_space')} and {format_option('spend_again', True)}."
    )


def make_wrong_id_space_error(entry: ReleaseMetadata) -> PrivacyStop:
    id_space = entry.numbering.id_space
    used = format_option("id_space", id_space) if id_space else f"no {format_option('id_space')}"
    return PrivacyStop(
        f"These ids and times were released to the study {entry.study.name} with {used}, so"
        f" these are the same patients. Submit them with {used} again."
    )


def make_reassigned_ids_error(known_count: int) -> PrivacyStop:
    return PrivacyStop(
        f"Many of the {known_count:,} ids that the ledger knows have other times and covariates,"
        " as if they now identified other patients. If these are another department's ids, name"
        f" them with {format_option('id_space')}. If the ids are row numbers, export a stable "
        "patient id. If the rows are corrections, leave them out: their first release is final."
    )


def make_changed_times_error(entry: ReleaseMetadata, patient_count: int | None) -> PrivacyStop:
    subject = format_count(patient_count, "patient") if patient_count else "some of these patients"
    return PrivacyStop(
        f"The study {entry.study.name} was sent other times for {subject} than this file has. A"
        " comparison of the two shows whose time changed, and so who was alive, at any α."
        f" {describe_exposure_remedy()}"
    )


def describe_exposure_remedy() -> str:
    return (
        "The safe remedy is a table study, which sends no times: ask the study's admin for one."
        " If your privacy officer accepts the exposure, use "
        f"{format_option('accept_exposure', True)}."
    )


def _describe_replacement() -> str:
    return (
        "To replace the earlier release, which spends α again, use "
        f"{format_option('update', True)} with its {format_option('id_space')} in a table study, "
        f"or withdraw it and use {format_option('spend_again', True)}."
    )


def _describe_second_draw(cost: DrawCost) -> str:
    message = (
        f"A second draw reveals more: their α would add up to {cost.total_alpha:g}. Only if they"
        f" must be released again, and your privacy officer agrees, use"
        f" {format_option('spend_again', True)}."
    )
    if cost.exceeds_cap:
        message += f" That also exceeds the cap of {cost.max_alpha:g}. {cost.describe_cap_remedy()}"
    return message
