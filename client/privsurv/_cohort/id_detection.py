"""Detection of a patient id column that `id` does not name.

Without it, each visit row would be released as a patient, and would spend α again.
"""

import re

from privsurv._cohort.ids import read_ids
from privsurv._options import format_option
from privsurv._sources import SourceColumn
from privsurv._sources.header import normalize_column_name
from privsurv._sources.suggestions import OptionError

_ID_SUFFIX = r"(id|uuid|identifier|no|nr|num|number|nummer|code|key|barcode|#)"
_PATIENT_ID_NAME = re.compile(
    r"(unique|anon|pseudo|bcr)?(patient(en)?|paciente|pat|pt|person|participant|subj(ect)?|usubj"
    rf"|record|case|member|individual|proband|recipient){_ID_SUFFIX}?"
    rf"|(fall|akten?|dossier|paziente|beneficiary|bene|resident){_ID_SUFFIX}|ipp|nhc"
    r"|id(patient|paciente|subject)?|[pe]id|mrn|ssn|pseudonym"
    rf"|(medicalrecord|nhs|chi|chart){_ID_SUFFIX}|hospital(no|number)"
)
_ROW_ID_NAME = re.compile(
    r"(row|line|obs(ervation)?|visit(occurrence)?|encounter|h?adm(ission)?|(icu)?stay|episode"
    rf"|sample|specimen){_ID_SUFFIX}"
)
_OTHER_ID_NAME = re.compile(r"(.*([\W_]|[a-z](?=I))(?i:id)|(?i:id)[\W_].*|(?i:studyid))")
_GROUP_NAME = re.compile(
    r"site|cent(er|re)|hosp|clinic|inst|facility|provider|physician|doctor|surgeon|practice|ward"
    r"|region|country|arm|group|strat|cluster|family|household|pair|match|batch|concept|type|diag"
    r"|drug|treat|location"
)
_MIN_DISTINCT_IDS = 10
_MAX_MEAN_ROW_COUNT = 50


def is_candidate_id_column(name: str, id_option: str | None) -> bool:
    """Whether to check the column `name`, given the column that `id` names."""
    if id_option and not _ROW_ID_NAME.fullmatch(normalize_column_name(id_option)):
        return False
    if _PATIENT_ID_NAME.fullmatch(normalize_column_name(name)):
        return True
    is_excluded = _GROUP_NAME.search(normalize_column_name(name)) or _ROW_ID_NAME.fullmatch(
        normalize_column_name(name)
    )
    return not is_excluded and bool(_OTHER_ID_NAME.fullmatch(name))


def require_no_repeated_ids(columns: list[SourceColumn], id_option: str | None) -> None:
    """Raise if one of `columns` looks like a patient id, and has a value in several rows."""
    for column in columns:
        if not is_candidate_id_column(column.name, id_option):
            continue
        ids = list(filter(None, read_ids(column)))
        distinct_count = len(set(ids))
        # An unknown name, such as study_id, may also label a few large groups.
        has_id_cardinality = distinct_count >= max(
            _MIN_DISTINCT_IDS, len(ids) / _MAX_MEAN_ROW_COUNT
        )
        is_id = _PATIENT_ID_NAME.fullmatch(normalize_column_name(column.name)) or has_id_cardinality
        if is_id and distinct_count < len(ids):
            raise OptionError(
                f"{column.name!r} looks like a patient id, and has {distinct_count:,} distinct "
                f"values in {len(ids):,} rows. Each row would be released as a patient, and spend "
                f"α again. Give {format_option('id', column.name)}, with "
                f"{format_option('repeats', 'longest')} if the rows are visits. If it does not "
                f"identify patients, name the column that does with {format_option('id')}, or "
                "remove it from the export.",
                {"id": column.name},
            )
