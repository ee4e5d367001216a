"""Formats a study's definition, or its state after a restore, for the admin to review."""

from privsurv_reports.document import TextTable, render_text
from privsurv_reports.formatting import format_exact
from privsurv_shared.access import TokenInfo
from privsurv_shared.mechanism_comparison import compare_mechanisms
from privsurv_shared.mechanisms.table_design import DEFAULT_SITE_COUNT
from privsurv_shared.release import ReleaseInfo
from privsurv_shared.rounds import RoundInfo
from privsurv_shared.study import Covariate, StudyDefinition, StudyInfo
from privsurv_shared.wording import format_count


def describe_study(
    study: StudyDefinition, sites: int = DEFAULT_SITE_COUNT, updates: int = 0
) -> str:
    if study.intervals:
        times = f"in intervals that end at {', '.join(map(format_exact, study.intervals))}"
    else:
        times = f"rounded up to {format_exact(study.time_step)}"
    sentences = [
        f"{study.name} is a {study.get_mechanism().noun} study.",
        f"Times are in {study.time_unit}, {times}.",
        *([f"The causes are {'; '.join(study.causes)}."] if study.causes else []),
        *(["Patients may enter late."] if study.late_entry else []),
    ]
    rows = [[covariate.name, _describe_domain(covariate)] for covariate in study.covariates]
    covariates = TextTable(["covariate", "values"], rows, 2) if rows else "It has no covariates."
    review = study.describe_design(), compare_mechanisms(study, sites, updates)
    return render_text([" ".join(sentences), covariates, *map(" ".join, review)])


def describe_restored_state(
    study: StudyInfo, tokens: list[TokenInfo], releases: list[ReleaseInfo], rounds: list[RoundInfo]
) -> str:
    """List what takes effect on resuming, since the backup may predate a privacy decision."""
    rows = [
        *([f"{t.role} token", t.name, str(t.id)] for t in tokens if not t.revoked_at),
        *(["release", r.site, str(r.id)] for r in releases if not r.withdrawn_at),
        *([f"{r.state} round", r.name, str(r.id)] for r in rounds if r.state != "withdrawn"),
    ]
    return render_text(
        [
            f"{study.name} is {'closed' if study.closed else 'open'} to new releases.",
            TextTable(["in effect", "holder", "id"], rows, 3)
            if rows
            else "It has no tokens or releases.",
            "The restore undid any revocation, withdrawal or closing made after the backup.",
        ]
    )


def _describe_domain(covariate: Covariate) -> str:
    if levels := covariate.categories:
        return f"{format_count(len(levels), 'level')}: {' | '.join(levels)}"
    limits = {"from": covariate.min, "up to": covariate.max, "in steps of": covariate.step}
    return " ".join(
        ["a number", *(f"{k} {format_exact(v)}" for k, v in limits.items() if v is not None)]
    )
