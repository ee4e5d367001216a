"""One draw of a study: split a cohort among sites, add each site's noise and build a snapshot."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from privsurv._simulation.encoding import encode_records, round_covariates
from privsurv._simulation.noise import sample_noisy_counts, sample_noisy_status
from privsurv_engine import Aggregate, Snapshot, create_snapshot
from privsurv_shared import Floats, Ints
from privsurv_shared.life_table import TableLayout
from privsurv_shared.mechanisms import MechanismName
from privsurv_shared.study import Covariate, StudyDefinition

type _SiteRows = Mapping[str, Ints | slice]


@dataclass(frozen=True, repr=False)
class SimulatedCohort:
    """True data, with one element of each array for each patient."""

    time: Floats  # In the study's unit, before rounding.
    status: Ints  # 0 for censored, or a cause from 1.
    covariates: Mapping[str, Floats] = field(default_factory=dict)  # Level indices; NaN is missing.
    entry: Floats | None = None

    def __len__(self) -> int:
        return len(self.time)

    def select_rows(self, rows: Ints | slice) -> Self:
        covariates = {name: values[rows] for name, values in self.covariates.items()}
        entry = None if self.entry is None else self.entry[rows]
        return type(self)(self.time[rows], self.status[rows], covariates, entry)

    def resample_rows(self, rng: np.random.Generator) -> Self:
        """Draw a bootstrap sample of the same size."""
        return self.select_rows(rng.integers(len(self), size=len(self)))


def simulate_study(
    study: StudyDefinition,
    cohort: SimulatedCohort,
    rng: np.random.Generator,
    sites: int | Ints = 1,
    site_names: Sequence[str] | None = None,
) -> Snapshot:
    """Return the snapshot that a server would hold after each site submitted its patients.

    `sites` is a site count, for round-robin assignment, or each patient's site index. By default
    the sites are named "site 0", "site 1" and so on. A site without patients submits nothing.
    """
    site_rows = {
        site_names[index] if site_names else f"site {index}": rows
        for index, rows in _assign_sites(len(cohort), sites).items()
    }
    return _SIMULATORS[study.mechanism](study, cohort, site_rows, rng)


def _assign_sites(patient_count: int, sites: int | Ints) -> dict[int, Ints | slice]:
    if isinstance(sites, np.ndarray):
        if len(sites) != patient_count:
            raise ValueError(f"`sites` has {len(sites):,} indices for {patient_count:,} patients.")
        return {index: np.flatnonzero(sites == index) for index in np.unique(sites).tolist()}
    if sites < 1:
        raise ValueError(f"`sites` must be at least 1; got {sites}.")
    return {index: slice(index, None, sites) for index in range(min(sites, patient_count))}


def _simulate_records(
    study: StudyDefinition, cohort: SimulatedCohort, site_rows: _SiteRows, rng: np.random.Generator
) -> Snapshot:
    """For a comparison with a table, a covariate may have `edges` or a level for missing values."""
    covariates, stored_covariates = dict(cohort.covariates), list(study.covariates)
    for index, c in enumerate(study.covariates):
        if c.edges or c.missing:
            covariates[c.name] = c.find_category_indices(covariates[c.name]).astype(float)
            stored_covariates[index] = Covariate.model_construct(name=c.name, levels=c.categories)
    stored_study = study.model_copy(update={"covariates": stored_covariates})
    records = encode_records(
        stored_study, "", cohort.time, cohort.status, covariates, cohort.entry
    ).values
    aggregates = []
    for site, rows in site_rows.items():
        values = records[rows]
        values["noisy_event"] = sample_noisy_status(
            cohort.status[rows], study.alpha, rng, study.cause_count
        )
        aggregates.append(Aggregate(site, values, study.alpha))
    snapshot = create_snapshot(stored_study, aggregates)
    snapshot.study = study  # Queries resolve a number to its range through `edges`.
    return snapshot


def _simulate_tables(
    study: StudyDefinition, cohort: SimulatedCohort, site_rows: _SiteRows, rng: np.random.Generator
) -> Snapshot:
    aggregates = []
    for site, rows in site_rows.items():
        counts = _count_patients(study, cohort.select_rows(rows), rng)
        aggregates.append(
            Aggregate(site, sample_noisy_counts(counts, study.alpha, rng), study.alpha)
        )
    return create_snapshot(study, aggregates)


def _simulate_round(
    study: StudyDefinition, cohort: SimulatedCohort, _: _SiteRows, rng: np.random.Generator
) -> Snapshot:
    """The masks cancel exactly, so the sum does not depend on the split among sites."""
    counts, trustee_count = _count_patients(study, cohort, rng), len(study.trustees or ())
    for _trustee in range(trustee_count):
        counts = sample_noisy_counts(counts, study.alpha, rng)
    return create_snapshot(study, [Aggregate("round 1", counts, study.alpha, trustee_count)])


def _count_patients(
    study: StudyDefinition, cohort: SimulatedCohort, rng: np.random.Generator
) -> Ints:
    covariates = round_covariates(study, cohort.covariates)
    return TableLayout(study).count_patients(
        cohort.time, cohort.status, covariates, rng.random(len(cohort))
    )


_SIMULATORS: dict[
    MechanismName,
    Callable[[StudyDefinition, SimulatedCohort, _SiteRows, np.random.Generator], Snapshot],
] = {"records": _simulate_records, "table": _simulate_tables, "pooled": _simulate_round}
