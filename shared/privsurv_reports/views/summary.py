"""The report and tables of a cohort summary, as a table of baseline characteristics."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from privsurv_reports.charts import FigureKind
from privsurv_reports.document import Block, TextTable
from privsurv_reports.formatting import (
    MISSING_VALUE_TEXT,
    format_estimated,
    format_exact,
    format_quantile,
    format_significant,
    format_with_interval,
)
from privsurv_reports.tidy import (
    Columns,
    Row,
    build_columns_from_rows,
    concatenate_blocks,
    flatten_intervals,
)
from privsurv_reports.views.base import View
from privsurv_shared.analyses.common import Interval, format_variable_name
from privsurv_shared.analyses.summary import CohortSummary, CovariateSummary, Spread, SummaryAnswer
from privsurv_shared.cancellation import check_cancellation
from privsurv_shared.study import ROUND, SITE
from privsurv_shared.wording import format_count

_INDENT = "  "
_QUARTILES = "median (quartiles)"

type _Intervals = dict[str, Interval] | None
type _LevelCounts = tuple[dict[str, int], _Intervals, _Intervals]  # With count and share bounds.


class SummaryView(View[SummaryAnswer]):
    route = "summary"

    @property
    def _source_column(self) -> str:
        return ROUND if self.capabilities.rounds else SITE

    def format_title(self) -> str:
        by = f" by {format_variable_name(self.answer.by)}" if self.answer.by else ""
        return f"Summary of the cohort{by}"

    def describe_patients(self) -> str:
        return self.format_patient_count(self.answer.patients, self.answer.patients_interval)

    def describe_method(self, kind: FigureKind | None) -> list[str]:
        note = "Events are estimates."
        if interval_ends := self.answer.study.intervals:
            last = f"{format_exact(interval_ends[-1])} {self.answer.time_unit}"
            note = f"All counts are estimates, with 95% intervals. Events are counted up to {last}."
        return [f"{note} Follow-up is the reverse Kaplan-Meier median."]

    def build_blocks(self) -> list[Block]:
        answer = self.answer
        header = ["", "all", *(group.level for group in answer.groups)]
        privacy_note = f"Privacy: {answer.privacy}."
        if answer.variance_inflation and answer.equivalent_patients is not None:
            privacy_note += (
                f" Comparing groups of similar risk, variances are about"
                f" {answer.variance_inflation:.1f} times as large as without it, as if there were"
                f" {format_count(answer.equivalent_patients, 'patient')}. A regression gives each"
                " term's own cost."
            )
        site_rows = [
            [
                s.site,
                f"{s.alpha:.3g}",
                format_estimated(s.patient_share, s.patient_share_interval, ".0%"),
                f"{s.noise_share:.0%}",
            ]
            for s in answer.site_noise
        ]
        return [
            TextTable(header, list(self._iter_baseline_rows([answer, *answer.groups]))),
            privacy_note,
            TextTable(
                [
                    format_variable_name(self._source_column),
                    "α",
                    "share of patients",
                    "share of noise",
                ],
                site_rows,
            ),
        ]

    def _iter_baseline_rows(self, groups: Sequence[CohortSummary]) -> Iterator[list[str]]:
        answer, unit = self.answer, self.answer.time_unit
        yield ["Patients", *(format_estimated(g.patients, g.patients_interval) for g in groups)]
        yield ["Events (95% interval)", *(format_with_interval(g.events, ",.0f") for g in groups)]
        for cause in answer.events_by_cause:
            yield [
                _INDENT + cause,
                *(format_with_interval(g.events_by_cause[cause], ",.0f") for g in groups),
            ]
        follow_up = (format_quantile(g.follow_up) for g in groups)
        yield [f"Median follow-up, {unit} (95% interval)", *follow_up]
        if answer.entry:
            yield from _iter_spread_rows(f"Entry, {unit}", [g.entry for g in groups])
        if answer.time:
            yield from _iter_spread_rows(
                f"Time to event or censoring, {unit}", [g.time for g in groups]
            )
        for by_group in zip(*(g.covariates for g in groups), strict=True):
            if by_group[0].name != answer.by:
                yield from _iter_covariate_rows(by_group)
        if answer.by != self._source_column:
            name = format_variable_name(self._source_column).capitalize()
            yield from _iter_level_rows(name, [(g.sites, g.site_intervals, None) for g in groups])

    def get_table_builders(self) -> dict[str, Callable[[], Columns | Iterator[Columns]]]:
        answer = self.answer

        def iter_variable_chunks() -> Iterator[Columns]:
            for level, group in [(None, answer), *((g.level, g) for g in answer.groups)]:
                yield concatenate_blocks(
                    ({"group": level, **constants} if answer.by else constants, columns)
                    for constants, columns in _iter_tidy_blocks(group, self._source_column)
                )

        return {
            "variables": iter_variable_chunks,
            "site_noise": lambda: build_columns_from_rows(
                [flatten_intervals(site.model_dump()) for site in answer.site_noise]
            ),
        }


def _count_by_level(covariate: CovariateSummary) -> dict[str, int]:
    """Return the patient count by level, or by value for a number with few distinct values."""
    by_value = zip(map(format_exact, covariate.values or ()), covariate.counts or (), strict=False)
    return covariate.levels or dict(by_value)


def _iter_covariate_rows(by_group: Sequence[CovariateSummary]) -> Iterator[list[str]]:
    overall = by_group[0]
    if _count_by_level(overall):
        yield from _iter_level_rows(
            overall.name,
            [(_count_by_level(c), c.level_intervals, c.share_intervals) for c in by_group],
        )
    else:
        yield from _iter_spread_rows(overall.name, [covariate.spread for covariate in by_group])
        means = (
            f"{format_significant(c.spread.mean)} ({format_significant(c.sd)})"
            if c.spread
            else MISSING_VALUE_TEXT
            for c in by_group
        )
        yield [_INDENT + "mean (sd)", *means]
    if overall.missing:
        yield [_INDENT + "missing", *(f"{covariate.missing:,}" for covariate in by_group)]


def _iter_level_rows(name: str, groups: Sequence[_LevelCounts]) -> Iterator[list[str]]:
    def iter_cells(counts: dict[str, int], bounds: _Intervals, shares: _Intervals) -> Iterator[str]:
        total = sum(counts.values())
        for level in levels:
            count = counts.get(level, 0)
            if shares:
                yield f"{count:,}, {format_with_interval(shares[level], '.0%')}"
            elif bounds:
                yield format_estimated(count, bounds[level])
            else:
                yield f"{count:,} ({count / total:.0%})" if total > 0 else MISSING_VALUE_TEXT

    levels = list(groups[0][0])
    yield [name, *[""] * len(groups)]
    check_cancellation()
    for level, *cells in zip(levels, *(iter_cells(*group) for group in groups), strict=True):
        yield [_INDENT + level, *cells]


def _iter_spread_rows(name: str, spreads: Sequence[Spread | None]) -> Iterator[list[str]]:
    def format_cells(template: str) -> Iterator[str]:
        for spread in spreads:
            yield (
                template.format(**{k: format_significant(v) for k, v in spread})
                if spread
                else MISSING_VALUE_TEXT
            )

    yield [name, *[""] * len(spreads)]
    yield [_INDENT + _QUARTILES, *format_cells("{median} ({q1} to {q3})")]
    yield [_INDENT + "range", *format_cells("{min} to {max}")]


def _get_level_columns(counts: dict[str, int], bounds: _Intervals, shares: _Intervals) -> Columns:
    columns: Columns = {"level": list(counts), "patients": list(counts.values())}
    if shares:
        columns["share"] = [shares[level].estimate for level in counts]
    for stem, intervals in (("patients", bounds), ("share", shares)):
        if intervals:
            columns[f"{stem}_lower"] = [intervals[level].lower for level in counts]
            columns[f"{stem}_upper"] = [intervals[level].upper for level in counts]
    return columns


def _iter_tidy_blocks(cohort: CohortSummary, source_column: str) -> Iterator[tuple[Row, Columns]]:
    """Yield one row for each statistic. A covariate's name cannot start with an underscore."""
    yield {"variable": source_column}, _get_level_columns(cohort.sites, cohort.site_intervals, None)
    patients = flatten_intervals(cohort.model_dump(include={"patients", "patients_interval"}))
    for name, spread in (("time", cohort.time), ("entry", cohort.entry)):
        if spread:
            yield {"variable": name, **patients, **spread.model_dump()}, {}
    for covariate in cohort.covariates:
        keys: dict[str, Any] = {"variable": covariate.name, "missing": covariate.missing}
        if not covariate.levels:
            statistics = covariate.spread.model_dump() if covariate.spread else {}
            observed_count = cohort.patients - covariate.missing
            yield keys | {"patients": observed_count, **statistics, "sd": covariate.sd}, {}
        counts, bounds = _count_by_level(covariate), covariate.level_intervals
        yield keys, _get_level_columns(counts, bounds, covariate.share_intervals)
    yield {"variable": "_follow_up", **patients, **cohort.follow_up.model_dump()}, {}
    for cause, events in [(None, cohort.events), *cohort.events_by_cause.items()]:
        yield {"variable": "_events", "level": cause, **patients, **events.model_dump()}, {}
