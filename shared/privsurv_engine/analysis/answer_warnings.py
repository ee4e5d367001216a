"""The warnings of an answer, each with its advice. A function returns a list of at most one."""

from collections.abc import Callable, Iterable
from typing import Any

from privsurv_shared.analyses.advice import Advice, RefusalError, create_advice, join_advice
from privsurv_shared.analyses.common import Query, disambiguate_terms
from privsurv_shared.wording import format_count

Json = dict[str, Any]

MIN_EFFECTIVE_EVENTS = 20  # Below this, the intervals' normal approximation is poor.


def warn_few_events(
    effective: float, remedy: Advice | str, min_events: int = MIN_EFFECTIVE_EVENTS
) -> list[Json]:
    if effective >= min_events:
        return []
    events = format_count(int(effective), "event")
    return create_warning(
        "few_events",
        f"After the privacy noise, the data are equivalent to {events}, so"
        " confidence intervals may undercover and p-values are approximate.",
        remedy,
    )


def warn_low_information(events: float, *advice: Advice | str) -> list[Json]:
    if events >= MIN_EFFECTIVE_EVENTS:
        return []
    return create_warning(
        "few_events",
        f"After the privacy noise, the data are equivalent to fewer than {MIN_EFFECTIVE_EVENTS}"
        " events, so confidence intervals may undercover.",
        *advice,
    )


def warn_ends_early(end: float, unit: str) -> list[Json]:
    return create_warning(
        "ends_early",
        f"The curve ends at {end:g} {unit}: too few patients remain at risk for the privacy noise.",
        Advice(
            code="set",
            parameter="monotone",
            value=False,
            text="Use `monotone: false` for the raw, unbiased curve.",
        ),
    )


def warn_quantile_within_noise(share: float) -> list[Json]:
    name = "median" if share == 0.5 else f"{share:g} quantile"
    return create_warning(
        "quantile_within_noise",
        f"The curve reaches {1 - share:g} by the end of follow-up, but the privacy noise alone"
        f" could explain that, so no {name} is given.",
        "Quote its lower bound, or survival at a fixed time.",
    )


def warn_late_start(start: float, unit: str) -> list[Json]:
    return create_warning(
        "late_start",
        f"Too few patients are at risk before {start:g} {unit}, so each curve is for those who"
        " reached that time.",
        Advice(code="set", parameter="from_time", text="Choose the start with `from_time`."),
    )


def warn_beyond_end(horizon: float, end: float, unit: str) -> list[Json]:
    return create_warning(
        "beyond_end",
        f"The curve ends at {end:g} {unit}, so it has no restricted mean to {horizon:g}.",
        Advice(
            code="decrease",
            parameter="restricted_mean_to",
            text="Choose an earlier `restricted_mean_to`.",
        ),
    )


def warn_boundary(name: str, low: float, high: float) -> list[Json]:
    return create_warning(
        "edge",
        f"The point is at the edge of the data, where {name} runs from {low:g} to {high:g}. The"
        " estimate is biased toward the interior.",
        "Use the interval, or choose an interior point.",
    )


def warn_bandwidth_at_limit(widest: bool) -> list[Json]:
    if widest:
        return create_warning(
            "bandwidth_at_limit",
            "The widest bandwidth tried was best, so the data show little effect of the covariate.",
            "Consider the curve without it, or Cox regression.",
        )
    return create_warning(
        "bandwidth_at_limit",
        "The narrowest bandwidth tried was best, so survival may change abruptly with the"
        " covariate.",
        Advice(
            code="decrease",
            parameter="bandwidth",
            text="Compare the curve at a smaller `bandwidth`.",
        ),
    )


def warn_no_patients(limitation: str, *advice: Advice | str) -> list[Json]:
    return create_warning("no_patients", limitation, *advice)


def warn_empty_levels(name: str, levels: list[str]) -> list[Json]:
    if not levels:
        return []
    return create_warning(
        "empty_levels",
        f"No patient has {name} = {', '.join(levels)}, so only the other levels are compared.",
        Advice(code="loosen", parameter="where", text="Check the filters if that is unexpected."),
    )


def warn_missing_covariate(excluded: int) -> list[Json]:
    if not excluded:
        return []
    return create_warning(
        "missing_covariate",
        "Patients left out because a needed covariate is missing, or they are in no group:"
        f" {excluded:,}.",
        "Check that they do not differ from the rest.",
    )


def create_warning(code: str, limitation: str, *remedies: Advice | str) -> list[Json]:
    """`limitation` goes on saved figures, so it names no parameter and gives no advice."""
    limitation, advice = disambiguate_terms(limitation), create_advice(remedies)
    return [
        {
            "code": code,
            "message": join_advice(limitation, advice),
            "limitation": limitation,
            "advice": [item.model_dump() for item in advice],
        }
    ]


def get_advice(warning: Json) -> list[Advice]:
    return [Advice(**item) for item in warning["advice"]]


def run_with_applicable_advice[Q: Query](analyze: Callable[[Q], Json], query: Q) -> Json:
    """Return `analyze(query)`, without advice to loosen or omit a field that `query` lacks."""

    def select_applicable(advice: Iterable[Advice]) -> list[Advice]:
        return [
            item
            for item in advice
            if item.code not in ("loosen", "omit")
            or getattr(query, str(item.parameter), None) not in (None, {}, [])
        ]

    try:
        answer = analyze(query)
    except RefusalError as error:
        error.advice = select_applicable(error.advice)
        raise
    for part in (answer, *answer.get("curves", ())):
        if "warnings" in part:
            part["warnings"] = [
                warning
                for w in part["warnings"]
                for warning in create_warning(
                    w["code"], w["limitation"], *select_applicable(get_advice(w))
                )
            ]
    return answer
