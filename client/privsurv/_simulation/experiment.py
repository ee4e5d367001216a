"""A study's design and true data, which answer a query with simulated noise or with none."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from privsurv._errors import InputError
from privsurv._options import format_option
from privsurv._simulation.definition import convert_study, define_reference
from privsurv._simulation.reading import TrueData
from privsurv._simulation.study import simulate_study
from privsurv_engine import EstimationError, Snapshot, run_query
from privsurv_reports import rewrite_parameters
from privsurv_shared.analyses.common import Query
from privsurv_shared.analyses.curves import CurveQuery
from privsurv_shared.mechanisms import MechanismName
from privsurv_shared.study import StudyDefinition

type RawAnswer = dict[str, Any]


@dataclass(frozen=True, repr=False)
class Experiment:
    """One draw of the noise. Snapshots are built on first use, and depend only on `seed`."""

    study: StudyDefinition
    data: TrueData
    seed: tuple[int, ...]
    _snapshots: dict[object, Snapshot] = field(default_factory=dict, init=False)

    def resample(self, draw_index: int) -> Self:
        """Return a bootstrap sample of the patients, with new noise."""
        seed, data = (*self.seed, draw_index + 1), self.data
        rows = np.random.default_rng([*seed, 1]).integers(len(data.cohort), size=len(data.cohort))
        sample = replace(
            data, cohort=data.cohort.select_rows(rows), site_indices=data.site_indices[rows]
        )
        return replace(self, data=sample, seed=seed)

    def run_noisy_query(self, query: Query, mechanism: MechanismName | None = None) -> RawAnswer:
        mechanism = mechanism or self.study.mechanism
        names = () if mechanism == self.study.mechanism else self._list_smoothed_ranges(query)
        study = convert_study(self.study, mechanism, names)
        answer = run_query(self._get_snapshot((mechanism, names), study), query, raw=True)
        answer["study"]["simulation"] = "noisy"
        return answer

    def run_reference_query(self, query: Query) -> RawAnswer:
        names = self._list_smoothed_ranges(query)
        snapshot = self._get_snapshot(names, define_reference(self.study, names))
        answer = run_query(snapshot, query, raw=True)
        answer["study"]["simulation"] = "reference"
        if "privacy" in answer:
            answer["privacy"] = "there is no noise"
        return answer

    def fix_curve_start(self, query: Query) -> Query:
        """With late entry, noise delays a curve's start. A comparison needs the same start."""
        if not (self.study.late_entry and isinstance(query, CurveQuery)) or query.from_time:
            return query
        start = self.run_noisy_query(query)["curves"][0]["from_time"]
        return query.model_copy(update={"from_time": float(start)}) if start else query

    def _list_smoothed_ranges(self, query: Query) -> tuple[str, ...]:
        bandwidth = getattr(query, "bandwidth", {})
        return tuple(c.name for c in self.study.covariates if c.edges and c.name in bandwidth)

    def _get_snapshot(self, key: object, study: StudyDefinition) -> Snapshot:
        if key not in self._snapshots:
            data, rng = self.data, np.random.default_rng([*self.seed, 0, 1])
            self._snapshots[key] = simulate_study(
                study, data.cohort, rng, data.site_indices, data.site_names
            )
        return self._snapshots[key]


@contextmanager
def translate_estimation_errors() -> Iterator[None]:
    try:
        yield
    except EstimationError as error:
        raise InputError(rewrite_parameters(str(error), format_option)) from None
