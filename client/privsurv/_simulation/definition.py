"""A simulated study's definition, and the same design under another mechanism."""

import base64
from collections.abc import Collection, Mapping
from typing import Any

from privsurv._errors import InputError
from privsurv._options import format_option
from privsurv._requests import validate_arguments
from privsurv_shared import limits
from privsurv_shared.mechanism_comparison import DEFAULT_TRUSTEE_COUNT
from privsurv_shared.mechanisms import MAX_ALPHA, MECHANISMS, MechanismName
from privsurv_shared.study import PUBLIC_KEY_BYTES, Covariate, StudyDefinition, Trustee

_EXACT_TIME_STEP = 1e-6


def define_study(study: Mapping[str, Any] | StudyDefinition) -> StudyDefinition:
    """Validate the keywords of `create_study`. `name` is optional. `trustees` may be a count."""
    if isinstance(study, StudyDefinition):
        return study
    if not isinstance(study, Mapping):
        raise InputError(
            "`study` must be a dict of the keywords of `create_study`, such as"
            ' {"alpha": 1, "time_unit": "days"}.'
        )
    fields = {"name": "simulation", **study}
    covariates = fields.get("covariates") or []
    covariates = [covariates] if isinstance(covariates, str | Mapping) else covariates
    fields["covariates"] = [{"name": c} if isinstance(c, str) else c for c in covariates]
    if fields.get("trustees") is None and fields.get("mechanism") == "pooled":
        fields["trustees"] = DEFAULT_TRUSTEE_COUNT
    if hasattr(fields.get("trustees"), "__index__"):
        fields["trustees"] = _create_trustees(fields["trustees"])
    return validate_arguments(StudyDefinition, fields)


def convert_study(
    study: StudyDefinition, mechanism: MechanismName, smoothed_names: Collection[str] = ()
) -> StudyDefinition:
    """Return the design of `study`, which must have intervals, under `mechanism`.

    A record study keeps the table's ranges, so that a query estimates the same quantities in
    both. The covariates in `smoothed_names` become continuous there.
    """
    if mechanism == study.mechanism:
        return study
    converted = study.model_copy(update={"mechanism": mechanism, "trustees": None})
    capabilities = converted.get_capabilities()
    if capabilities.rounds:
        converted.trustees = _create_trustees(DEFAULT_TRUSTEE_COUNT)
    if capabilities.patient_records:
        converted.intervals = converted.censoring_rule = None
        converted.time_step = MECHANISMS[mechanism].get_default_time_step(study.time_unit)
        converted.covariates = [
            Covariate(name=c.name) if c.edges and c.name in smoothed_names else c
            for c in study.covariates
        ]
    return converted


def remove_rounding(study: StudyDefinition) -> StudyDefinition:
    """Return `study` with no covariate steps, and a negligible time step that divides its own."""
    time_step = study.time_step / max(round(study.time_step / _EXACT_TIME_STEP), 1)
    covariates = [c.model_copy(update={"step": None}) for c in study.covariates]
    return study.model_copy(
        update={"time_step": float(f"{time_step:.15g}"), "covariates": covariates}
    )


def define_reference(study: StudyDefinition, smoothed_names: Collection[str]) -> StudyDefinition:
    """Return the record study whose estimators are the ordinary ones on the exact data."""
    exact = remove_rounding(convert_study(study, "records", smoothed_names))
    return exact.model_copy(update={"alpha": MAX_ALPHA, "min_at_risk": 1})


def _create_trustees(count: int) -> list[Trustee]:
    """Nothing is encrypted in a simulation, so the keys only need to be distinct."""
    if not 1 <= count <= limits.TRUSTEES:
        raise InputError(
            f"{format_option('trustees')} must be from 1 to {limits.TRUSTEES}; got {count}."
        )
    return [
        Trustee(
            name=f"trustee {number}",
            public_key=base64.b64encode(number.to_bytes(PUBLIC_KEY_BYTES)).decode(),
        )
        for number in range(1, count + 1)
    ]
