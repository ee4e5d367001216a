"""Captions, warnings and advice state what was computed, in each interface's own words."""

import csv
import io
import pickle
import tracemalloc
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import partial
from itertools import product

import numpy as np
import pytest
from matplotlib.figure import Figure

import privsurv
import privsurv_reports as reports
from privsurv._simulation.encoding import encode_records
from privsurv_engine import Aggregate, EstimationError, create_snapshot, run_query
from privsurv_engine.analysis.provenance import Provenance
from privsurv_reports.drawing.figure_builder import format_ticks, set_log_ticks
from privsurv_server.api.formats import negotiate_media_type
from privsurv_shared.analyses.cox import CoxQuery
from privsurv_shared.analyses.curves import CurveQuery
from privsurv_shared.analyses.summary import SummaryQuery
from testing.snapshots import create_record_snapshot, define_study
from tests.client import simulated_studies
from tests.client.simulated_studies import get_answer, get_report, render
from tests.client.studies import create_patients
from tests.client.test_figures import get_figure_text


def create_small_snapshot(covariates, alpha=3, **columns):
    patient_count = len(next(iter(columns.values())))
    rng = np.random.default_rng(0)
    time, status = rng.integers(1, 900, patient_count), rng.integers(2, size=patient_count)
    return create_record_snapshot(define_study(alpha, covariates=covariates), time, status, columns)


def get_caption(snapshot, query):
    return " ".join(reports.build_report(run_query(snapshot, query)).caption)


def draw(snapshot, query, reference=None, **options):
    runner, options = partial(run_query, snapshot), reports.FigureOptions(**options)
    return reports.draw_figure(runner(query), options, runner, reference=reference)


def test_restricted_mean_difference_names_its_event():
    query = {"by": "sex", "cause": "relapse", "differences": True, "restricted_mean_to": 24}
    text = get_report("causes", "curves", query)["blocks"][-1]["text"]
    assert text.startswith("Months to any event: difference in restricted mean to 24")


def test_missing_difference_gives_answers_reason():
    snapshot = create_small_snapshot(
        [{"name": "arm", "levels": ["a", "b"]}], arm=[0] * 97 + [1] * 3
    )
    with pytest.raises(reports.PresentationError, match="For arm = b: Too few patients"):
        draw(snapshot, CurveQuery(by="arm", differences=True), kind="differences")


def test_report_caption_describes_figure_on_screen():
    caption = " ".join(get_report("records", "curves", {}, kind="hazard")["caption"])
    assert "Nelson-Aalen" in caption and "Kaplan-Meier" not in caption


def test_caption_distinguishes_exact_match_from_smoothing():
    snapshot = create_small_snapshot([{"name": "grade"}], grade=[1, 2, 3] * 100)
    exact, smoothed = (get_caption(snapshot, CurveQuery(at={"grade": x})) for x in (2, 2.5))
    assert "grade = 2 are matched exactly" in exact and "cross-validated" not in exact
    assert "cross-validated" in smoothed and "exactly" not in smoothed


def test_alpha_and_dates_are_those_of_selected_sites():
    study, time = define_study(3, min_alpha=1), np.arange(1, 201)
    snapshot = create_snapshot(
        study,
        [
            replace(
                encode_records(study, site, time, time % 2, {}, None),
                alpha=alpha,
                created_at=datetime(year, 3, 4, tzinfo=UTC),
            )
            for site, alpha, year in [("north", 1, 2019), ("south", 3, 2021)]
        ],
    )
    assert "α = 1 to 3. Data released 2019-03-04 to 2021-03-04." in get_caption(
        snapshot, CurveQuery()
    )
    for query in (CurveQuery(at={"_site": "north"}), SummaryQuery(where={"_site": "north"})):
        assert "α = 1. Data released 2019-03-04." in get_caption(snapshot, query)
        assert run_query(snapshot, query).study.last_release_date == date(2019, 3, 4)


def test_served_answer_has_release_date(trial):
    [release] = trial.admin.releases()
    expected = release.created_at.date().isoformat()
    assert trial.run_query("summary")["study"]["last_release_date"] == expected
    assert f"Data released {expected}." in get_figure_text(trial.analyst.curves().plot())


def test_pooled_caption_names_trustees_and_cutoff(monkeypatch):
    snapshot = simulated_studies.create_snapshot("pooled")
    [name] = snapshot.levels["_round"]
    aggregate = Aggregate(name, np.zeros(0), 3, cutoff=date(2024, 12, 31))
    monkeypatch.setattr(snapshot, "provenance", Provenance([aggregate]))
    assert get_answer("pooled", "curves", {})["study"]["cutoffs"] == ["2024-12-31"]
    assert "trustees' noise at α = 3. Follow-up cutoff: 2024-12-31." in get_caption(
        snapshot, CurveQuery()
    )
    summary = run_query(snapshot, SummaryQuery())
    assert ["Round", ""] in reports.build_report(summary).blocks[0].rows
    assert reports.build_tidy_table(summary)["variable"][0] == "_round"


def test_advice_is_worded_by_each_interface_and_omitted_from_figures():
    snapshot, query = simulated_studies.create_snapshot("late entry"), CurveQuery(by="stage")
    query = query.model_copy(update={"restricted_mean_to": 5000.0})
    answer = run_query(snapshot, query)
    warning = next(w for w in answer.warnings if w.code == "beyond_end")
    assert [(a.code, a.parameter) for a in warning.advice] == [("decrease", "restricted_mean_to")]
    report = reports.build_report(answer, format_parameter=lambda name, _: f"<{name}>")
    assert f"{warning.limitation} Choose an earlier <restricted_mean_to>." in report.warnings
    text = get_figure_text(draw(snapshot, query))
    assert warning.limitation in text and "Choose" not in text and "`" not in text


def test_rewriting_passes_values_and_keeps_other_names():
    text = "Use `monotone: false` or `split_at`, as for `tumour size` and `age`."
    assert reports.rewrite_parameters(text, lambda name, value: f"{name}={value}") == (
        "Use monotone=False or split_at=None, as for `tumour size` and `age`."
    )


@pytest.mark.parametrize("where", [{}, {"x": {"min": 0}}])
def test_loosening_filters_is_advised_only_with_filters(where):
    answer = run_query(create_small_snapshot([{"name": "x"}], x=range(15)), CurveQuery(where=where))
    with pytest.raises(EstimationError) as refusal:
        run_query(create_small_snapshot([{"name": "x"}], x=range(3)), CurveQuery(where=where))
    [warning] = [w for w in answer.warnings if w.code == "few_events"]
    for message in (warning.message, answer.curves[0].warnings[0].message, str(refusal.value)):
        assert ("Loosen the filters" in message) == bool(where)


@pytest.mark.parametrize(
    ("route", "query", "kind", "column"),
    [
        ("cox", {"formula": "ns(age, df = 3) + sex", "standardize": "sex"}, "spline", "value"),
        ("cox", {"formula": "sex", "standardize": "sex"}, "forest", "coefficient"),
        ("curves", {"at": {"age": 60}}, "bandwidth", "error"),
    ],
)
def test_csv_for_figure_is_that_figures_table(route, query, kind, column):
    text = render("records", route, query, "text/csv", kind=kind).decode()
    assert column in next(csv.reader(io.StringIO(text)))


def test_forest_table_and_caption_share_time_unit():
    report = get_report("records", "cox", {"formula": "sex", "split_at": 24}, time_unit="years")
    assert report["charts"][0]["rows"][1]["label"] == "M, years 0 to 2"
    assert report["blocks"][0]["rows"][0][0].endswith(", years 0 to 2")
    assert "Time is split at 2 years." in report["caption"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([2019, 2019.25, 2019.5], ["2019", "2019.25", "2019.5"]),
        ([-0.30000000000000004, 0, 0.3], ["−0.3", "0", "0.3"]),
        ([12345.5, 12346, 250000], ["12,345.5", "12,346", "250,000"]),
        ([0.123456, 5.6789], ["0.1235", "5.679"]),
    ],
)
def test_tick_labels_keep_distinguishing_digits(values, expected):
    assert format_ticks(values) == expected


def test_narrow_ratio_axis_has_several_ticks():
    axes = Figure().add_subplot(xscale="log")
    for limits in product([0.02, 0.15, 0.4, 0.55, 0.8, 0.98], [1.02, 1.3, 1.9, 2.9, 8, 50]):
        axes.set_xlim(limits)
        set_log_ticks(axes.xaxis, 5.9)
        assert 1 in axes.get_xticks() and len(axes.get_xticks()) >= 3, limits


def test_spline_alone_is_default_figure():
    report = get_report("records", "cox", {"formula": "ns(age, df = 3)"})
    assert [figure["kind"] for figure in report["figures"]] == ["spline", "forest"]


def test_covariates_named_like_prefixed_column_are_both_kept():
    names = {"survival": "x", "at_survival": "y"}
    covariates = [{"name": name, "levels": [level]} for name, level in names.items()]
    snapshot = create_small_snapshot(covariates, survival=[0] * 50, at_survival=[0] * 50)
    table = reports.build_tidy_table(run_query(snapshot, CurveQuery(at=names, times=[0])))
    assert [table[n] for n in ("at_at_survival", "at_survival", "survival")] == [["x"], ["y"], [1]]


def test_summary_csv_memory_is_proportional_to_its_size():
    levels, rng = [f"level {index}" for index in range(40)], np.random.default_rng(0)
    columns = {f"c{index}": rng.integers(40, size=1000) for index in range(20)}
    snapshot = create_small_snapshot([{"name": n, "levels": levels} for n in columns], **columns)
    summary = run_query(snapshot, SummaryQuery(by="c0"))
    tracemalloc.start()
    text = reports.build_tidy_csv(summary)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert text.count("\n") > 30_000 and peak_bytes < 2.5 * len(text)


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        ("text/csv;q=0", "application/json"),
        ("text/csv; q=0.000, */*", "application/json"),
        ("text/csv;q=0.0, image/png;q=0.01", "image/png"),
    ],
)
def test_zero_weight_excludes_media_type(accept, expected):
    assert negotiate_media_type(accept) == expected


def test_noisy_tail_is_drawn_lighter():
    answer = run_query(simulated_studies.create_snapshot("records"), CurveQuery())
    answer.curves[0].noisy_from = 60
    figure = reports.draw_figure(answer, reports.FigureOptions(time_unit="years"))
    whole, reliable = figure.axes[0].lines
    assert whole.get_alpha() < 0.5 and whole.get_xdata()[-1] > 10
    assert reliable.get_alpha() is None and reliable.get_xdata()[-1] == pytest.approx(5)
    assert "A curve is lighter" in get_figure_text(figure)


@pytest.mark.parametrize("query", [CurveQuery(by="sex"), CoxQuery(formula="sex")])
def test_simulated_figure_has_reference_and_notice(query, monkeypatch):
    snapshot = simulated_studies.create_snapshot("table")
    monkeypatch.setattr(snapshot.facts, "simulation", "noisy")
    reference = partial(run_query, simulated_studies.create_snapshot("records"))
    text = get_figure_text(draw(snapshot, query, reference, caption=False, title=""))
    assert "NOT PRIVATE" in text and "without noise" in text


def test_copied_or_outdated_result_uses_only_its_own_times(server):
    trial, rows = server.create_study([{"name": "age"}], alpha=3), create_patients()[:600]
    trial.put(rows["days"], rows["died"], 3, age=rows["age"]).raise_for_status()
    outdated = trial.analyst.curves(at={"age": [55, 65]}, bandwidth={"age": 15}, max_times=40)
    trial.put(rows["days"][:300] + 9, rows["died"][:300], 3, age=rows["age"][:300])
    for result in (outdated, pickle.loads(pickle.dumps(outdated))):
        report = reports.build_report(result, run_query=result._server_link.run_query)
        survival_by_time = dict(zip(result[0].time, result[0].survival, strict=True))
        assert len(report.blocks[0].rows) > 3
        for time, _, survival, *_ in report.blocks[0].rows:
            assert survival == f"{survival_by_time[float(time)]:.3f}"
        with pytest.raises(privsurv.InputError, match="Run the query again"):
            result.plot("surface")


def test_command_and_sdk_word_advice_with_their_own_options(trial):
    arguments = "curve", trial.name, "--restricted-mean-to", 90_000
    printed = trial.run(*arguments, token=trial.analyst_token).stdout
    beside_csv = trial.run(*arguments, "--csv", token=trial.analyst_token).stderr
    for text in (printed, beside_csv):
        assert "Choose an earlier --restricted-mean-to." in " ".join(text.split())
    assert "`restricted_mean_to`" in str(trial.analyst.curves(restricted_mean_to=90_000))
    refusal = trial.run("curve", trial.name, "--differences", token=trial.analyst_token).stderr
    assert "--by" in refusal and "`" not in refusal
