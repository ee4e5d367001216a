"""The sentences of a caption that state where the data came from, and when."""

from collections.abc import Iterable

from privsurv_shared.analyses.common import StudyFacts

SIMULATION_NOTICE = "NOT PRIVATE: simulated from true data. Treat it as patient data."


def describe_noise(study: StudyFacts) -> str:
    if study.simulation == "reference":
        return "true data, without noise"
    if study.capabilities.rounds:
        source = "pooled life tables with the trustees' noise"
    elif study.capabilities.patient_records:
        source = "records with noisy statuses"
    else:
        source = "noisy life tables"
    return f"{source} at α = {_format_span(f'{a:g}' for a in (study.lowest_alpha, study.alpha))}"


def describe_dates(study: StudyFacts) -> list[str]:
    if cutoffs := [cutoff.isoformat() for cutoff in study.cutoffs]:
        label = "cutoff" if len(cutoffs) == 1 else "cutoffs"
        return [f"Follow-up {label}: {_format_span([cutoffs[0], cutoffs[-1]])}."]
    dates = [day.isoformat() for day in (study.first_release_date, study.last_release_date) if day]
    return [f"Data released {_format_span(dates)}."] if dates else []


def _format_span(ends: Iterable[str]) -> str:
    return " to ".join(dict.fromkeys(ends))
