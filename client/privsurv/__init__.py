"""Survival analysis across hospitals that may not share who died. Start with `Client`."""

from importlib import import_module
from typing import TYPE_CHECKING

from privsurv._errors import InputError, LedgerError, PrivacyStop, PrivsurvError, ServerError

__all__ = [
    "Advice",
    "AuditEntry",
    "BandwidthSearch",
    "Capabilities",
    "Client",
    "Covariate",
    "CovariateSummary",
    "Cox",
    "CoxTerm",
    "Curve",
    "Curves",
    "Difference",
    "Evaluation",
    "EvaluationRow",
    "Exposure",
    "GroupSummary",
    "InputError",
    "Interval",
    "LedgerError",
    "Logrank",
    "LogrankGroup",
    "MechanismPlan",
    "ModelCurve",
    "Period",
    "Plan",
    "PlanRow",
    "PrivacyStop",
    "PrivsurvError",
    "Quantile",
    "Queries",
    "Receipt",
    "ReleaseInfo",
    "RestrictedMean",
    "ResultWarning",
    "RoundCheck",
    "RoundInfo",
    "RoundReport",
    "ServerError",
    "ShareReceipt",
    "Simulation",
    "SiteNoise",
    "SplineCurve",
    "Spread",
    "Study",
    "StudyFacts",
    "StudyInfo",
    "SubgroupEffect",
    "Summary",
    "TermPart",
    "TermTest",
    "TokenInfo",
    "Trustee",
    "UploadInfo",
    "UploadReference",
    "__version__",
    "back_up_trustee",
    "init_trustee",
    "plan",
    "restore_trustee",
    "simulate",
]

# Public names are imported lazily to keep startup fast. The slowest modules are searched last.
_MODULES = [
    "privsurv._client",
    "privsurv._study",
    "privsurv._results.answers",
    "privsurv_shared.access",
    "privsurv_shared.mechanisms.base",
    "privsurv_shared.release",
    "privsurv_shared.rounds",
    "privsurv_shared.study",
    "privsurv._results.round_report",
    "privsurv._results.trustee",
    "privsurv_shared.analyses.advice",
    "privsurv_shared.analyses.common",
    "privsurv_shared.analyses.cox",
    "privsurv_shared.analyses.curves",
    "privsurv_shared.analyses.logrank",
    "privsurv_shared.analyses.summary",
    "privsurv._planning",
    "privsurv._results.receipt",
    "privsurv._accounting.exposure",
    "privsurv._trustee.identity",
    "privsurv._results.evaluation",
    "privsurv._simulator",
]

if TYPE_CHECKING:
    from privsurv._accounting.exposure import Exposure
    from privsurv._client import Client
    from privsurv._planning import MechanismPlan, Plan, PlanRow, plan
    from privsurv._queries import Queries
    from privsurv._results.answers import Cox, Curves, Logrank, Summary
    from privsurv._results.evaluation import Evaluation, EvaluationRow
    from privsurv._results.receipt import Receipt
    from privsurv._results.round_report import RoundReport
    from privsurv._results.trustee import RoundCheck, ShareReceipt
    from privsurv._simulator import Simulation, simulate
    from privsurv._study import Study
    from privsurv._trustee.identity import back_up_trustee, init_trustee, restore_trustee
    from privsurv_shared.access import AuditEntry, TokenInfo
    from privsurv_shared.analyses.advice import Advice
    from privsurv_shared.analyses.common import Interval, ResultWarning, StudyFacts
    from privsurv_shared.analyses.cox import (
        CoxTerm,
        ModelCurve,
        Period,
        SplineCurve,
        SubgroupEffect,
        TermPart,
        TermTest,
    )
    from privsurv_shared.analyses.curves import (
        BandwidthSearch,
        Curve,
        Difference,
        Quantile,
        RestrictedMean,
    )
    from privsurv_shared.analyses.logrank import LogrankGroup
    from privsurv_shared.analyses.summary import CovariateSummary, GroupSummary, SiteNoise, Spread
    from privsurv_shared.mechanisms.base import Capabilities
    from privsurv_shared.release import ReleaseInfo
    from privsurv_shared.rounds import RoundInfo, UploadInfo, UploadReference
    from privsurv_shared.study import Covariate, StudyInfo, Trustee

    __version__: str
else:

    def __getattr__(name):
        if name == "__version__":
            return import_module("importlib.metadata").version("privsurv")
        if name not in __all__:
            raise AttributeError(f"module 'privsurv' has no attribute {name!r}")
        return next(getattr(m, name) for m in map(import_module, _MODULES) if hasattr(m, name))

    def __dir__():
        return __all__
