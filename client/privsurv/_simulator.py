"""The SDK's simulation. It imports the estimators on first use, as they need an extra."""

# String annotations let `inspect.signature` work without the lazily imported types.
from __future__ import annotations

import secrets
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, override

import numpy as np

from privsurv._errors import InputError, PrivsurvError
from privsurv._options import format_option
from privsurv._queries import Queries
from privsurv._requests import validate_arguments
from privsurv._results.answers import PlottableResult, QueryResult
from privsurv._results.evaluation import PRIVACY_NOTICE, Evaluation
from privsurv_reports.document import render_text
from privsurv_shared.analyses.common import Query
from privsurv_shared.analyses.cox import CoxQuery
from privsurv_shared.analyses.curves import CurveQuery
from privsurv_shared.analyses.logrank import LogrankQuery
from privsurv_shared.analyses.summary import SummaryQuery
from privsurv_shared.mechanisms import MECHANISMS
from privsurv_shared.mechanisms.table_design import DEFAULT_SITE_COUNT
from privsurv_shared.packed_answer import decode_answer, encode_answer
from privsurv_shared.wording import format_count

if TYPE_CHECKING:
    from privsurv._simulation.experiment import Experiment

_QUERY_TYPES: dict[str, type[Query]] = {
    "curves": CurveQuery,
    "logrank": LogrankQuery,
    "cox": CoxQuery,
    "summary": SummaryQuery,
}
_MAX_DRAWS = 100_000


def simulate(
    data: object,
    *,
    study: Mapping[str, Any],
    sites: int | str = DEFAULT_SITE_COUNT,
    seed: int | None = None,
    **read_options: object,
) -> Simulation:
    """Simulate a study on true data, with no server, token or ledger. The output is not private.

    It needs the extra `privsurv[simulation]`.

    Args:
        data: A path, a pandas or polars frame, or a dict of columns.
        study: The keywords of `create_study`. `name` is optional, and `trustees` may be a count.
        sites: The number of equal sites, or the column that names each patient's site.
        seed: Makes the noise and the resampling reproducible.
        read_options: The keywords of `submit` that describe the data, such as `time` and `event`.
    """
    try:
        from privsurv._simulation.definition import define_study
        from privsurv._simulation.evaluation import evaluate_query  # noqa: F401
        from privsurv._simulation.experiment import Experiment
        from privsurv._simulation.reading import read_true_data
    except ModuleNotFoundError as error:
        raise PrivsurvError(
            f"A simulation needs the package {(error.name or '').partition('.')[0]}."
            ' Run pip install "privsurv[simulation]".'
        ) from None
    if seed is not None and not (hasattr(seed, "__index__") and seed >= 0):
        raise InputError(f"{format_option('seed')} must be a whole number from 0.")
    definition = define_study(study)
    options = {name: v for name, v in read_options.items() if v is not None and v is not False}
    true_data = read_true_data(data, definition, options, sites)
    seed = secrets.randbits(32) if seed is None else int(seed)
    return Simulation(Experiment(definition, true_data, (seed,)))


class _Reference(Queries):
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment

    def __repr__(self) -> str:
        return "The ordinary estimators on the exact data. Their results are not private."

    @override
    def _run_query[R: QueryResult](self, result_type: type[R], route: str, query: Query) -> R:
        from privsurv._simulation.experiment import translate_estimation_errors

        with translate_estimation_errors():
            return _parse_answer(result_type, self._experiment.run_reference_query(query))


class Simulation(Queries):
    """One draw of a study's noise, from `simulate`. It answers the queries of a `Study`."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self.reference: Queries = _Reference(experiment)

    def __repr__(self) -> str:
        return render_text([self._describe_design(False), *self._list_notes(), PRIVACY_NOTICE])

    def evaluate(
        self,
        analysis: Literal["curves", "logrank", "cox", "summary"],
        *,
        draws: int = 200,
        compare: bool = False,
        progress: bool = True,
        **query: object,
    ) -> Evaluation:
        """Resample the patients and the noise, and report bias, inflation, coverage and power.

        Args:
            analysis: The query's method.
            draws: The number of bootstrap samples, each with new noise.
            compare: Evaluate all three kinds of study. The simulated one needs `intervals`.
            progress: False hides the progress bar.
            query: The keywords of that method. Curves default to a table's interval ends, or to
                the quartiles of follow-up.
        """
        from privsurv._simulation.evaluation import evaluate_query
        from privsurv._simulation.experiment import translate_estimation_errors

        study = self._experiment.study
        if analysis not in _QUERY_TYPES:
            raise InputError(f"`analysis` must be one of {', '.join(_QUERY_TYPES)}.")
        if not (hasattr(draws, "__index__") and 2 <= draws <= _MAX_DRAWS):
            raise InputError(
                f"{format_option('draws')} must be a whole number from 2 to {_MAX_DRAWS:,}."
            )
        if compare and not study.intervals:
            raise InputError("`compare` needs `intervals`. Simulate a table or pooled study.")
        parsed_query = validate_arguments(_QUERY_TYPES[analysis], query)
        mechanisms = list(MECHANISMS) if compare else [study.mechanism]
        with translate_estimation_errors():
            rows, notes = evaluate_query(
                self._experiment, parsed_query, mechanisms, draws, progress
            )
        design = self._describe_design(compare)
        return Evaluation(design=design, draws=draws, rows=rows, notes=notes + self._list_notes())

    @override
    def _run_query[R: QueryResult](self, result_type: type[R], route: str, query: Query) -> R:
        from privsurv._simulation.experiment import translate_estimation_errors

        with translate_estimation_errors():
            result = _parse_answer(result_type, self._experiment.run_noisy_query(query))
        if isinstance(result, PlottableResult):
            result._attach_reference(
                lambda q: self.reference._run_figure_query(self._experiment.fix_curve_start(q))
            )
        return result

    def _describe_design(self, compare: bool) -> str:
        from privsurv._simulation.definition import convert_study

        study, data = self._experiment.study, self._experiment.data
        trustees = (convert_study(study, "pooled") if compare else study).trustees
        kind = "Three kinds of study" if compare else f"A {study.get_mechanism().noun} study"
        return (
            f"{kind}: {format_count(len(data.cohort), 'patient')} at"
            f" {format_count(len(np.unique(data.site_indices)), 'site')}, α = {study.alpha:g}"
            + (f" and {format_count(len(trustees), 'trustee')}" if trustees else "")
            + f". Times are in {study.time_unit}, and the seed is {self._experiment.seed[0]}."
        )

    def _list_notes(self) -> list[str]:
        study, data = self._experiment.study, self._experiment.data
        notes = [f"{data.read_report.coding.rstrip('.')}.", *data.read_report.notes]
        site_sizes = np.unique_counts(data.site_indices).counts
        if small_count := int((site_sizes < study.min_release).sum()):
            notes.append(
                f"The simulation includes {format_count(small_count, 'site')} with fewer than"
                f" {study.min_release} patients, which could submit only to a pooled study."
            )
        return notes


def _parse_answer[R: QueryResult](result_type: type[R], answer: dict[str, Any]) -> R:
    """The round trip converts NumPy values and NaN exactly as a server's response does."""
    return result_type.model_validate(decode_answer(encode_answer(answer)))
