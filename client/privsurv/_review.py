"""The last checks before a draw, and the report that the hospital consents to."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from privsurv._accounting import exposure
from privsurv._accounting.decision import Decision, ReleaseRequest
from privsurv._accounting.destination import Destination
from privsurv._accounting.ledger import Ledger
from privsurv._accounting.patients import Patients
from privsurv._accounting.privacy_errors import DrawCost
from privsurv._cohort import Cohort
from privsurv._delivery import SyncResult, require_open_study
from privsurv._errors import InputError, PrivacyStop
from privsurv._mechanisms import ClientMechanism
from privsurv._options import format_option
from privsurv._results.receipt import Receipt
from privsurv_shared.mechanisms import MAX_ALPHA, MIN_ALPHA
from privsurv_shared.study import StudyInfo


@dataclass(frozen=True)
class SubmissionOptions:
    """The options of a submission that do not describe its file, before validation."""

    alpha: float | None
    max_alpha: float
    spend_again: bool
    id_space: str
    accept_exposure: bool
    update: bool
    dry_run: bool
    confirm: Callable[[Receipt], bool] | None
    round: str | None = None
    trustee: str | Iterable[str] | None = None


def validate_options(
    study: StudyInfo, options: SubmissionOptions, round_alpha: float | None = None
) -> ReleaseRequest:
    if round_alpha is None and (options.round is not None or options.trustee):
        raise InputError(
            f"Only a pooled study takes {format_option('round')} and {format_option('trustee')},"
            f" and {study.name} is a {study.get_mechanism().noun} study. Check the study's name."
        )
    if round_alpha is not None and options.alpha not in (None, round_alpha):
        raise InputError(
            f"The trustees add one noise for all sites, at the round's α of {round_alpha:g}. Leave"
            f" out {format_option('alpha')}, or ask the admin for a round with a smaller α."
        )
    alpha = (round_alpha or study.alpha) if options.alpha is None else options.alpha
    cap, min_alpha = options.max_alpha, None if round_alpha else study.min_alpha
    if not (isinstance(cap, int | float) and 0 < cap < math.inf):
        raise InputError(f"{format_option('max_alpha')} must be a finite number above zero.")
    if not (isinstance(alpha, int | float) and MIN_ALPHA <= alpha <= MAX_ALPHA):
        raise InputError(
            f"{format_option('alpha')} must be a number from {MIN_ALPHA:g} to {MAX_ALPHA:g}."
        )
    if round_alpha is not None and round_alpha > study.alpha:
        raise PrivacyStop(
            f"The round's α of {round_alpha:g} is above the study's, {study.alpha:g}. Nothing was"
            " sent: tell the server's operator."
        )
    if round_alpha is None and not study.min_alpha <= alpha <= study.alpha:
        raise InputError(
            f"The study takes an {format_option('alpha')} from {study.min_alpha:g} to "
            f"{study.alpha:g}."
        )
    if alpha > cap:
        remedy = DrawCost(0, alpha, min_alpha, cap).describe_cap_remedy()
        raise PrivacyStop(f"α = {alpha:g} is above this hospital's cap of {cap:g}. {remedy}")
    consents = {
        name: getattr(options, name) for name in ("spend_again", "accept_exposure", "update")
    }
    for name, value in consents.items():
        if value not in (True, False, None):  # The text "no" would count as consent.
            raise InputError(f"{format_option(name)} must be True or False.")
    if options.update and not study.get_capabilities().release_updates:
        raise InputError(
            f"Only a table study takes {format_option('update', True)}. In a record study a changed"
            " time would show who was alive. Leave the option out to add the new patients."
        )
    return ReleaseRequest(
        float(alpha), cap, **{name: bool(value) for name, value in consents.items()}
    )


def require_consent(options: SubmissionOptions, receipt: Receipt) -> None:
    if options.confirm and not options.confirm(receipt):
        raise PrivacyStop("You did not agree, so nothing was drawn.")


def review_submission(
    cohort: Cohort,
    patients: Patients,
    decision: Decision,
    mechanism: ClientMechanism,
    request: ReleaseRequest,
    sync: SyncResult[Destination],
    ledger: Ledger,
    *,
    dry_run: bool,
    min_batch_size: int = 0,
) -> Receipt:
    """Apply the remaining checks, and describe what a draw would release."""
    destination, study, alpha = sync.destination, mechanism.study, request.alpha
    drawn_count = int(decision.drawn.sum())
    precision: list[str] = []
    if drawn_count:
        require_open_study(destination.study)
        is_whole_file = drawn_count == len(patients)
        mechanism.validate_batch(patients if is_whole_file else patients[decision.drawn], alpha)
        precision = study.get_mechanism().describe_release_precision(study, alpha, drawn_count)
    elif request.update and len(patients) < study.min_release:
        raise InputError(
            f"An update needs at least the study's min_release of {study.min_release:,} patients."
            " Submit the whole of the later data cut."
        )
    exposed = None
    if mechanism.clear_fields and (drawn_count or dry_run):
        exposed = exposure.assess_exposure(
            cohort, decision.drawn, decision.follow_up_gain, study, alpha
        )
        if drawn_count and exposed.exceeds_limit and not request.accept_exposure:
            raise exposed.create_error()

    reading, (_, *events) = cohort.read_report, exposure.count_statuses(cohort, study)
    return Receipt(
        server=destination.server,
        study=study.name,
        site=destination.site,
        mechanism=study.mechanism,
        sends_records=bool(mechanism.clear_fields),
        accepts_updates=study.get_capabilities().release_updates,
        ledger=str(ledger.path),
        new_ledger=not ledger.releases,
        dry_run=dry_run,
        rows=reading.rows,
        usable=len(cohort),
        events=sum(events),
        events_by_cause=dict(zip(study.causes or (), events, strict=False)),
        skipped=reading.skipped,
        skipped_events=reading.skipped_events,
        lost_patients=reading.lost_patients,
        lost_events=reading.lost_events,
        merged=reading.merged,
        new=drawn_count,
        waiting=decision.waiting_count,
        min_batch_size=min_batch_size,
        already_released=decision.known_count,
        changed=decision.changed_count,
        resent=sync.uploaded_patient_count,
        repeated_withdrawals=sync.withdrawal_count,
        resumed=request.update and sync.uploaded_patient_count > 0,
        unchanged=decision.is_unchanged_update,
        replaces=tuple(map(str, decision.entry.replaces)) if decision.entry else (),
        dropped=decision.dropped_count,
        alpha=alpha,
        alpha_total=decision.prior_alpha + alpha,
        noise=study.create_noise_model(alpha).describe(),
        coding=reading.coding,
        time_columns=reading.time_columns,
        entry_column=reading.entry_column,
        time_unit=study.time_unit,
        time_step=study.time_step,
        median_time=float(np.median(cohort.time)),
        longest_time=float(cohort.time.max()),
        intervals=tuple(study.intervals or ()),
        covariate_columns=reading.covariate_columns,
        covariate_values=reading.covariate_values,
        notes=reading.notes,
        exposure=exposed,
        precision=tuple(precision),
    )
