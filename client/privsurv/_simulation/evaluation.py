"""Repeats a query on bootstrap samples with new noise, and summarizes each estimate's errors."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from tqdm import tqdm

from privsurv._errors import InputError
from privsurv._results.evaluation import EvaluationRow
from privsurv._simulation.estimates import (
    EVENT_COUNT,
    LOGRANK_P_VALUE,
    Estimate,
    EstimateKey,
    extract_estimates,
)
from privsurv._simulation.experiment import Experiment, RawAnswer
from privsurv_engine import EstimationError
from privsurv_shared import Bools, Floats
from privsurv_shared.analyses.common import Query
from privsurv_shared.analyses.cox import CoxQuery
from privsurv_shared.analyses.curves import CurveQuery
from privsurv_shared.mechanisms import MECHANISMS, MechanismName

_DEFAULT_TIME_QUANTILES = (0.25, 0.5, 0.75)  # Of the follow-up times.
_PROGRESS_DELAY_SECONDS = 0.5
_UNAVAILABLE = Estimate(None)


def evaluate_query(
    experiment: Experiment,
    query: Query,
    mechanisms: Sequence[MechanismName],
    draws: int,
    show_progress: bool,
) -> tuple[list[EvaluationRow], list[str]]:
    """Return a row for each estimate and mechanism, and a note for each mechanism that refuses."""
    query = _add_default_times(experiment, experiment.fix_curve_start(query))
    estimates = extract_estimates(experiment.run_reference_query(query), query)
    keys = [key for key, e in estimates.items() if e.value is not None and np.isfinite(e.value)]
    if not keys:
        raise InputError("The exact data give no estimate for this query. Choose earlier times.")

    def collect_estimates(run_query: Callable[[Query], RawAnswer], errors: list[str]) -> Floats:
        try:
            found = extract_estimates(run_query(query), query)
        except EstimationError as error:
            found = {}
            errors.append(str(error))
        return np.array([found.get(key, _UNAVAILABLE) for key in keys], float)

    def run_draw(draw: Experiment) -> list[Floats]:
        noisy = (
            collect_estimates(partial(draw.run_noisy_query, mechanism=name), errors[name])
            for name in mechanisms
        )
        return [collect_estimates(draw.run_reference_query, []), *noisy]

    errors: dict[MechanismName, list[str]] = {name: [] for name in mechanisms}
    truth, *examples = run_draw(experiment)
    indices = tqdm(
        range(draws),
        "Simulating",
        unit="draw",
        leave=False,
        delay=_PROGRESS_DELAY_SECONDS,
        disable=not show_progress,
    )
    # The axes are the reference and then each mechanism, estimates, their fields, and draws.
    reference, *noisy = np.stack([run_draw(experiment.resample(i)) for i in indices], axis=-1)

    refusals = {name: texts[0] for name, texts in errors.items() if len(texts) > draws}
    if len(refusals) == len(mechanisms):
        raise EstimationError(refusals[mechanisms[0]])
    significance = 1 - getattr(query, "confidence", 0.95)
    rows = [
        _summarize_draws(key, name, truth[i], example[i], reference[i], values[i], significance)
        for i, key in enumerate(keys)
        for name, example, values in zip(mechanisms, examples, noisy, strict=True)
        if name not in refusals
    ]
    return rows, [
        f"A {MECHANISMS[name].noun} study gave no answer. {text}" for name, text in refusals.items()
    ]


def _add_default_times(experiment: Experiment, query: Query) -> Query:
    """A curve's own times differ between draws, so use a table's edges or three round times."""
    has_curves = isinstance(query, CurveQuery) or (
        isinstance(query, CoxQuery) and (query.predict or query.standardize)
    )
    if not isinstance(query, CurveQuery | CoxQuery) or not has_curves or query.times:
        return query
    start, time = query.from_time or 0, experiment.data.cohort.time
    times = [end for end in experiment.study.intervals or () if end > start]
    if not times and (time > start).any():
        quantiles = np.quantile(time[time > start], _DEFAULT_TIME_QUANTILES)
        times = sorted({float(f"{quantile:.2g}") for quantile in quantiles})
    return query.model_copy(update={"times": times or None})


def _summarize_draws(
    key: EstimateKey,
    mechanism: MechanismName,
    truth: Floats,
    example: Floats,
    reference: Floats,
    noisy: Floats,
    significance: float,
) -> EvaluationRow:
    """Each array has the fields of `Estimate`. `reference` and `noisy` have a column per draw."""
    value, lower, upper, p_value = noisy
    reference_value, reference_lower, reference_upper, reference_p_value = reference
    is_answered = np.isfinite(value)
    # Errors are compared on the same samples. A p-value has no error.
    is_paired = is_answered & np.isfinite(reference_value) & (key.quantity != LOGRANK_P_VALUE)
    has_interval = np.isfinite(lower) | np.isfinite(upper)
    squared_error = _compute_mean((value - truth[0]) ** 2, is_paired)
    reference_squared_error = _compute_mean((reference_value - truth[0]) ** 2, is_paired)
    target = reference_value if key.quantity == EVENT_COUNT else truth[0]
    is_test = np.full(len(value), np.isfinite(truth[3]))
    return EvaluationRow(
        mechanism=mechanism,
        **key._asdict(),
        **_format_interval("reference", truth),
        **_format_interval("estimate", example),
        bias=_compute_mean(value - reference_value, is_paired),
        inflation=(squared_error or 0) / reference_squared_error
        if reference_squared_error
        else None,
        interval_width=_compute_mean(upper - lower, has_interval),
        reference_interval_width=_compute_mean(reference_upper - reference_lower, has_interval),
        # A withheld bound is unbounded, as a median's upper bound often is.
        coverage=_compute_mean(1.0 * ~((target < lower) | (target > upper)), has_interval),
        power=_compute_mean(1.0 * (p_value < significance), is_test),
        reference_power=_compute_mean(1.0 * (reference_p_value < significance), is_test),
        answered=float(is_answered.mean()),
    )


def _format_interval(name: str, estimate: Floats) -> dict[str, float | None]:
    fields = zip((name, f"{name}_lower", f"{name}_upper"), estimate.tolist(), strict=False)
    return {field: value if np.isfinite(value) else None for field, value in fields}


def _compute_mean(values: Floats, is_included: Bools) -> float | None:
    included = values[is_included & np.isfinite(values)]
    return float(included.mean()) if len(included) else None
