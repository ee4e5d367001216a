"""The conversion of a cohort to the ledger's patients, and of an approved decision to a release."""

from datetime import UTC, datetime
from uuid import uuid4

from privsurv._accounting.decision import Decision
from privsurv._accounting.ledger import Ledger
from privsurv._accounting.patients import Patients, derive_rank_keys, make_records
from privsurv._accounting.release import IdScheme, Release
from privsurv._cohort import Cohort
from privsurv._errors import PrivacyStop
from privsurv._mechanisms import ClientMechanism
from privsurv._mechanisms.pooled import build_masked_upload
from privsurv_shared.study import StudyDefinition, normalize_name


def identify_patients(
    ledger: Ledger, cohort: Cohort, study: StudyDefinition, id_space: str
) -> tuple[Patients, IdScheme]:
    fingerprint = ledger.compute_fingerprint(cohort.source_time)
    records = make_records(study, cohort.time, cohort.entry, list(cohort.covariates.values()))
    ids = cohort.ids
    keys = derive_rank_keys(fingerprint, records) if ids is None else ledger.start_hashing_ids(ids)
    id_scheme = IdScheme(
        id_column=cohort.read_report.id_column,
        id_space=normalize_name(id_space),
        fingerprint=fingerprint,
    )
    return Patients(study, keys, records), id_scheme


def draw_release(
    cohort: Cohort,
    patients: Patients,
    decision: Decision,
    mechanism: ClientMechanism,
    cohort_digest: str | None,
) -> Release:
    """Encode the cohort, and discard a contribution that exceeds what was checked and approved."""
    entry, capabilities = decision.entry, mechanism.study.get_capabilities()
    assert entry is not None
    contribution = mechanism.encode(cohort, patients, decision.drawn, entry.alpha)
    if (
        contribution.alpha != entry.alpha
        or contribution.clear_fields != mechanism.clear_fields
        or bool(contribution.clear_fields) != capabilities.patient_records
    ):
        raise PrivacyStop(
            "The mechanism's privacy cost or clear fields differ from those in the report, so"
            " nothing was stored or sent. This is a defect in privsurv: report it."
        )
    release = Release(entry, contribution.patients, contribution.counts)
    if entry.upload:
        upload = entry.upload.model_copy(update={"sealed_seeds": contribution.sealed_seeds})
        digest = build_masked_upload(release.replace_entry(upload=upload)).digest
        release = release.replace_entry(upload=upload.model_copy(update={"digest": digest}))
    return release.replace_entry(
        id=uuid4(), created_at=datetime.now(UTC), cohort_digest=cohort_digest
    )
