"""The state that the field parsers share."""

from dataclasses import dataclass

from privsurv._cohort.invalid import InvalidRows
from privsurv._cohort.options import ParsedOptions
from privsurv._cohort.patients import PatientIndex
from privsurv._cohort.redaction import Redactor
from privsurv._sources import SourceTable
from privsurv_shared.study import StudyDefinition


@dataclass(frozen=True, repr=False)
class ReadContext:
    table: SourceTable
    options: ParsedOptions
    study: StudyDefinition
    patients: PatientIndex
    redactor: Redactor
    invalid: InvalidRows
