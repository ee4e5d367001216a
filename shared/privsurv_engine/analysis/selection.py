"""Row selection: a query's names and values become conditions, and conditions select rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import reduce
from typing import Self

import numpy as np

from privsurv_engine.analysis.snapshot import Column, Rows, Snapshot, is_missing
from privsurv_engine.stats.estimate import EstimationError
from privsurv_engine.stats.strata import group_indices_by_code
from privsurv_shared import Bools, Floats, Ints
from privsurv_shared.analyses.advice import LOOSEN_FILTERS, WAIT_FOR_PATIENTS, Advice
from privsurv_shared.analyses.common import Query, Range
from privsurv_shared.analyses.curves import MAX_GROUP_VALUES
from privsurv_shared.cancellation import check_cancellation
from privsurv_shared.limits import MAGNITUDE
from privsurv_shared.study import SITE, Covariate, normalize_name


@dataclass(frozen=True)
class Condition:
    """`low` ≤ column ≤ `high`, or membership in `among` if that is given."""

    name: str
    low: float
    high: float
    among: tuple[float, ...] | None = None

    def evaluate(self, column: Column) -> Bools:
        if self.among is not None:
            return np.isin(column, self.among)
        return (column >= self.low) & (column <= self.high)


@dataclass(frozen=True)
class Selection:
    """A subset of a snapshot's rows."""

    snapshot: Snapshot
    rows: Rows

    def __len__(self) -> int:
        return len(self.snapshot) if isinstance(self.rows, slice) else len(self.rows)

    @property
    def patients(self) -> float:
        return self.snapshot.count_patients(self.rows)

    def get_column(self, name: str) -> Column:
        return self.snapshot.columns[name][self.rows]

    def get_group_codes(self, name: str) -> Ints:
        """Return each row's index in `get_group_labels(name)`, or −1 if it is missing."""
        column = self.get_column(name)
        if name in self.snapshot.levels:
            return column
        codes = np.searchsorted(get_group_values(self.snapshot, name), column)
        return np.where(is_missing(column), -1, codes)

    def iter_groups(self, name: str) -> Iterator[tuple[int, Self]]:
        """Yield the code and rows of each non-empty group of `name`, which must not be missing."""
        rows = np.arange(len(self)) if isinstance(self.rows, slice) else self.rows
        for code, indices in group_indices_by_code(self.get_group_codes(name)):
            check_cancellation()
            yield code, replace(self, rows=rows[indices])

    def filter_by_conditions(self, conditions: Sequence[Condition]) -> Self:
        selection = self
        for condition in conditions:
            mask = condition.evaluate(selection.get_column(condition.name))
            selection = selection.filter_by_mask(mask)
        return selection

    def filter_by_mask(self, mask: Bools) -> Self:
        kept = np.flatnonzero(mask)
        return replace(self, rows=kept if isinstance(self.rows, slice) else self.rows[kept])


def select_rows(snapshot: Snapshot, conditions: Sequence[Condition] = ()) -> Selection:
    """Select the rows that meet all `conditions`, in the snapshot's row order."""
    return snapshot.select_all().filter_by_conditions(conditions)


@dataclass(frozen=True)
class QueryScope:
    """A query's filters, plus conditions that its required covariates are not missing."""

    conditions: tuple[Condition, ...]
    excluded: int  # Patients whom no filter rejects, but who lack a required covariate.
    mask: Bools | None = None  # Over all rows: a further condition, which is not on one column.

    def select_rows(self, snapshot: Snapshot) -> Selection:
        selection = select_rows(snapshot, self.conditions)
        if self.mask is None:
            return selection
        return selection.filter_by_mask(self.mask[selection.rows])


def resolve_scope(snapshot: Snapshot, query: Query, required_names: Iterable[str]) -> QueryScope:
    if not len(snapshot):
        raise EstimationError(
            "The study has no complete round yet. Ask again once a round has been closed and every"
            " trustee has answered."
            if snapshot.facts.capabilities.rounds
            else "The study has no records yet. Ask again once a site has submitted."
        )
    filters = [_create_filter(snapshot, name, criterion) for name, criterion in query.where.items()]
    for name in (required_names := list(required_names)):
        require_covariate(snapshot, name)
    incomplete_names = [
        name
        for name in dict.fromkeys([*required_names, *query.where])
        if name in snapshot.incomplete
    ]
    if not incomplete_names:
        return QueryScope(tuple(filters), 0)
    missing = {name: is_missing(snapshot.columns[name]) for name in incomplete_names}
    excluded = reduce(np.logical_or, missing.values())
    for condition in filters:
        meets = condition.evaluate(snapshot.columns[condition.name])
        excluded = excluded & (meets | missing.get(condition.name, False))
    return QueryScope(
        (*filters, *(create_non_missing_condition(snapshot, name) for name in incomplete_names)),
        max(round(snapshot.count_patients(np.flatnonzero(excluded))), 0),
    )


def create_non_missing_condition(snapshot: Snapshot, name: str) -> Condition:
    if name in snapshot.levels:
        return Condition(name, 0, len(snapshot.levels[name]))
    return Condition(name, -MAGNITUDE, MAGNITUDE)


class TooFewPatientsError(EstimationError):
    """A selection is a small cell. Other parts of the query may still have an answer."""


def is_small_cell(snapshot: Snapshot, patients: float | Floats | Ints) -> Bools:
    """Return whether `patients` is below `min_at_risk`, in which case nothing is reported."""
    return np.asarray(patients) < snapshot.study.min_at_risk


def require_min_patient_count(
    snapshot: Snapshot,
    patients: float,
    predicate: str = "match",
    remedy: Advice | str = LOOSEN_FILTERS,
) -> None:
    if is_small_cell(snapshot, patients):
        raise TooFewPatientsError(
            f"Too few patients {predicate}: the study reports on {snapshot.study.min_at_risk}"
            " or more.",
            advice=[remedy, WAIT_FOR_PATIENTS],
        )


def require_reportable[S: Selection](selection: S) -> S:
    require_min_patient_count(selection.snapshot, selection.patients)
    return selection


def get_cause_status(snapshot: Snapshot, cause: str | None) -> int | None:
    """Return the status code of `cause`. None, for an event of any cause, stays None."""
    if cause is None:
        return None
    if not (causes := snapshot.study.causes):
        raise EstimationError("This study has one kind of event, and no causes. Leave out `cause`.")
    return 1 + _find_name_index(cause, causes, "Unknown cause.", "The study's causes are")


def require_covariate(snapshot: Snapshot, name: str) -> None:
    if name == SITE != snapshot.source_column:
        raise EstimationError(
            "A pooled study keeps only the sum of its sites' tables, so `_site` cannot be used."
            " Use `_round`, or add a covariate such as region to a new study."
        )
    if name not in snapshot.columns:
        raise EstimationError(
            f"Unknown covariate {name!r}.{_suggest_name(name, snapshot.columns)}"
            f" The study has: {', '.join(snapshot.columns)}."
        )


def get_group_values(snapshot: Snapshot, name: str) -> list[float]:
    """Return the column values that define groups: level indices, or a few distinct numbers."""
    require_covariate(snapshot, name)
    if name in snapshot.levels:
        return list(range(len(snapshot.levels[name])))
    if (values := snapshot.get_few_values(name)) is None:
        raise EstimationError(
            f"{name} is numeric, with more than {MAX_GROUP_VALUES} values, so it has no groups. "
            f"Use one of the categories ({', '.join(snapshot.levels)}), a term such as "
            f"cut({name}, c(…)), curves `at` its values, or Cox."
        )
    return [float(value) for value in values]


def get_group_labels(snapshot: Snapshot, name: str) -> list[str]:
    """Return one label for each of `get_group_values`."""
    values = get_group_values(snapshot, name)
    return snapshot.levels[name] if name in snapshot.levels else [*map(_format_level, values)]


def encode_value(snapshot: Snapshot, name: str, value: float | str) -> float:
    """Convert a query's value to the column's encoding: a number, or a level index."""
    number = _parse_number(value)
    if name not in snapshot.levels:
        if number is None:
            raise EstimationError(f"{name} is numeric, so its value must be a finite number.")
        return number
    if number is not None and (covariate := find_binned_covariate(snapshot, name)):
        if not covariate.lower_bound <= number <= covariate.upper_bound:
            raise EstimationError(
                f"{name} runs from {covariate.lower_bound:g} to {covariate.upper_bound:g}."
                " Choose a value in that range."
            )
        return int(covariate.find_category_indices(np.array(number)))
    return find_level_index(name, snapshot.levels[name], value)


def find_level_index(name: str, levels: Sequence[str], value: float | str) -> int:
    return _find_name_index(
        _format_level(value), levels, f"Unknown level of {name}.", "Its levels are"
    )


def _create_filter(
    snapshot: Snapshot, name: str, criterion: float | str | Sequence[float | str] | Range
) -> Condition:
    require_covariate(snapshot, name)
    if isinstance(criterion, Range):
        if name in snapshot.levels:
            return _create_range_filter(snapshot, name, criterion)
        low = -MAGNITUDE if criterion.min is None else criterion.min
        return Condition(name, low, MAGNITUDE if criterion.max is None else criterion.max)
    values = sorted({encode_value(snapshot, name, value) for value in as_list(criterion)})
    return Condition(name, values[0], values[-1], tuple(values) if len(values) > 1 else None)


def _create_range_filter(snapshot: Snapshot, name: str, criterion: Range) -> Condition:
    """Create a filter on a binned covariate. It must select whole ranges."""
    if not (covariate := find_binned_covariate(snapshot, name)) or not (edges := covariate.edges):
        raise EstimationError(f"{name} is a category. Filter it by its levels, not by a range.")
    low = edges[0] if criterion.min is None else max(criterion.min, edges[0])
    if low not in edges[:-1] or (criterion.max is not None and criterion.max < edges[-1]):
        raise EstimationError(
            f"{name} is known only by its ranges, and this filter would split one (`max` includes"
            f" its own value). List the ranges to keep, from: {', '.join(snapshot.levels[name])}."
        )
    return Condition(name, edges.index(low), len(edges) - 2)


def find_binned_covariate(snapshot: Snapshot, name: str) -> Covariate | None:
    return next((c for c in snapshot.study.covariates if c.name == name and c.edges), None)


def _parse_number(value: float | str) -> float | None:
    try:
        return number if abs(number := float(value)) <= MAGNITUDE else None
    except ValueError:
        return None


def _format_level(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.15g}"


def _find_name_index(text: str, names: Sequence[str], unknown: str, known: str) -> int:
    """Return the index of `text` in `names`, ignoring case and extra whitespace."""
    if text in names:
        return names.index(text)
    if normalize_name(text) in (normalized := [normalize_name(name) for name in names]):
        return normalized.index(normalize_name(text))
    raise EstimationError(f"{unknown}{_suggest_name(text, names)} {known}: {', '.join(names)}.")


def as_list(values: float | str | Sequence[float | str]) -> Sequence[float | str]:
    return [values] if isinstance(values, float | int | str) else values


def _suggest_name(given: str, known: Iterable[str]) -> str:
    return "".join(f" Did you mean {match!r}?" for match in get_close_matches(given, known, n=1))
