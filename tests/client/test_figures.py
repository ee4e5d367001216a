"""A figure is self-contained, clips no text, and plots its answer's values."""

from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.text import Text
from pytest import approx

import privsurv
import privsurv_reports as reports
from testing.cohorts import AGE_AND_SEX
from tests.client.studies import LONG_NAME, REGIMEN, SPECIAL_CHARACTER_LEVEL, create_patients

FILTERS = {
    "age": {"min": 45, "max": 85},
    "sex": "M",
    "arm": ["a", SPECIAL_CHARACTER_LEVEL],
    "platelets": {"min": 9e4},
}
MODEL = f"sex + ns(age, df = 3) + platelets + arm + `{LONG_NAME}`"


def get_figure_text(figure):
    return " ".join(" ".join(text.get_text() for text in figure.findobj(Text)).split())


def collect_text_boxes(figure, monkeypatch):
    """Return each rendered text with its bounding box."""
    boxes, draw = [], Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text():
            boxes.append((text.get_text(), text.get_window_extent(renderer).padded(-1.5)))

    monkeypatch.setattr(Text, "draw", record)
    figure.draw_without_rendering()
    return boxes


FIGURES = {
    "long names": lambda s: s.curves(by=LONG_NAME, where=FILTERS).plot(p_value=True),
    "many groups": lambda s: s.curves(by="ward").plot("hazard"),
    "markup": lambda s: s.curves(by="arm", differences=True).plot("differences"),
    "points": lambda s: s.curves(at={"age": [50, 70]}, by="arm", times=[7, 14, 900]).plot(),
    "surface": lambda s: s.curves(at={"age": [50, 60, 70]}, by=LONG_NAME).plot("surface"),
    "bandwidth": lambda s: s.curves(at={"age": 60}, by="arm").plot("bandwidth"),
    "dependence": lambda s: s.curves(by="arm", dependence=[-0.3, 0, 0.3, 0.6]).plot("rising"),
    "forest": lambda s: s.cox(formula=f"{MODEL} + sex:arm").plot(),
    "spline": lambda s: s.cox(formula="ns(age, df = 3) * arm").plot("spline"),
    "subgroups": lambda s: s.cox(subgroups={"effect": "arm", "by": ["sex", LONG_NAME]}).plot(),
    "standardized": lambda s: s.cox(formula=MODEL, standardize=LONG_NAME).plot(),
}


@pytest.mark.parametrize("name", FIGURES)
def test_no_text_is_clipped_or_overlaps(trial, name, monkeypatch):
    figure = FIGURES[name](trial.analyst)
    boxes = collect_text_boxes(figure, monkeypatch)
    assert len(boxes) > 10
    clipped = [
        text for text, box in boxes if not all(figure.bbox.contains(*c) for c in box.corners())
    ]
    assert clipped == []
    assert [(a, b) for (a, one), (b, other) in combinations(boxes, 2) if one.overlaps(other)] == []


def test_figure_states_groups_filters_method_and_warnings(trial):
    curves = trial.analyst.curves(
        at={"age": 84}, by=LONG_NAME, where=FILTERS, bandwidth={"age": 7}, confidence=0.9
    )
    figure_text = get_figure_text(curves.plot())
    assert curves.warnings
    for fact in [
        *(f"{level} (n = {curve.patients})" for level, curve in zip(REGIMEN, curves, strict=True)),
        f"age 45 to 85; sex = M; arm = a or {SPECIAL_CHARACTER_LEVEL}; platelets ≥ 90000",
        f"Survival by {LONG_NAME} at age = 84",
        f"Study {trial.name}",
        "α = 2",
        "Epanechnikov kernel, with bandwidth age ± 7.",
        "pointwise 90% confidence",
        *(warning.limitation for warning in curves.warnings),
    ]:
        assert fact in figure_text
    uncaptioned = get_figure_text(curves.plot(caption=False, title=""))
    assert "α = 2" not in uncaptioned and curves.warnings[0].limitation in uncaptioned
    assert "Warning" not in get_figure_text(curves.plot(warnings=False))
    assert "at age = 84." in get_figure_text(curves.plot(title="Figure 2"))


def test_filtered_cohort_is_not_labelled_all_patients(trial):
    assert "all patients" not in get_figure_text(trial.analyst.curves(where={"sex": "F"}).plot())


def test_caption_omits_bounds_that_are_not_drawn(trial):
    assert "confidence" not in get_figure_text(trial.analyst.curves(by="ward").plot())


@pytest.mark.parametrize("times", [None, [730, 365, 1095], range(7, 1500, 7)])
def test_plot_shows_curve_and_numbers_at_risk(trial, times):
    [curve] = curves = trial.analyst.curves(times=times)
    axes, table = curves.plot().axes
    expected = [value for _, value in sorted(zip(curve.time, curve.survival, strict=True))]
    assert list(axes.lines[0].get_ydata()[-len(expected) :]) == approx(expected)
    counts = [
        f"{(create_patients()['days'] >= text.get_position()[0]).sum():,}" for text in table.texts
    ]
    assert len(counts) > 3 and [text.get_text() for text in table.texts] == counts


def test_rising_curve_in_years(trial):
    [curve] = curves = trial.analyst.curves()
    axes, table = curves.plot("rising", time_unit="years", until=4).axes
    visible_count = (
        sum(time <= 4 * 365.25 for time in curve.time) + 1
    )  # The last step leaves the axis.
    years, probabilities = axes.lines[0].get_data()
    days = np.array(curve.time[: visible_count - 1])
    indices = np.searchsorted(years, days / 365.25 + 1e-9) - 1
    assert years[indices] == approx(days / 365.25)
    assert probabilities[indices] == approx(1 - np.array(curve.survival[: visible_count - 1]))
    assert years[-2] <= 4
    assert (axes.get_xlabel(), axes.get_xlim()[1]) == ("Time (years)", approx(4, abs=0.15))
    at_two = next(text for text in table.texts if text.get_position()[0] == 2)
    assert at_two.get_text() == f"{(create_patients()['days'] >= 730.5).sum():,}"


def test_late_entry_number_at_risk_excludes_later_entrants(server):
    trial, frame = server.create_study(AGE_AND_SEX, alpha=3, late_entry=True), create_patients()
    frame["entry"] = np.where(frame["mrn"] % 2, 0, 300)
    frame["days"] += frame["entry"]
    trial.site.submit(frame, id="mrn", time="days", event="died", entry="entry")
    for times in (None, [100, 600]):
        texts = trial.analyst.curves(times=times).plot().axes[1].texts
        assert texts[0].get_text() == "1,000"
        time = texts[1].get_position()[0]
        assert (
            texts[1].get_text() == f"{((frame['entry'] < time) & (frame['days'] >= time)).sum():,}"
        )


def test_p_value_tests_plotted_patients(trial):
    curves = trial.analyst.curves(at={"sex": "F"}, by="arm", where={"age": {"min": 60}})
    test = trial.run_query("logrank", by="arm", where={"sex": "F", "age": {"min": 60}})
    assert f"Log-rank test p = {test['p_value']:.4f}" in get_figure_text(curves.plot(p_value=True))


def test_incidence_plot_uses_grays_test(causes):
    figure = causes.analyst.curves(by="sex", cause="relapse").plot(p_value=True)
    assert "Gray's test p" in get_figure_text(figure)


@pytest.mark.parametrize(
    "query", [{}, {"at": {"age": 60}, "by": "sex"}, {"by": "sex", "from_time": 100}]
)
def test_p_value_is_refused_unless_it_tests_plotted_groups(trial, query):
    with pytest.raises(privsurv.InputError, match="log-rank"):
        trial.analyst.curves(**query).plot(p_value=True)


def test_forest_plot_shows_rescaled_ratios_and_p_values(trial):
    fit = trial.analyst.cox(["age", "platelets"])
    figure = fit.plot()
    age, platelets = fit.terms
    ten_years = np.exp(10 * (age.coefficient + 1.959964 * age.se * np.array([0, -1, 1])))
    assert "age, per 10 " in get_figure_text(figure)
    assert "{:.2f} ({:.2f} to {:.2f})".format(*ten_years) in get_figure_text(figure)
    assert platelets.per >= 10_000 and f"{platelets.p_value:.4f}" in get_figure_text(figure)
    [square, _] = [line for line in figure.axes[0].lines if line.get_marker() == "s"]
    assert square.get_xdata()[0] == approx(ten_years[0])


def test_forest_plot_flags_rare_level(server):
    trial = server.create_study([{"name": "stage", "levels": ["I", "II", "IV"]}], alpha=30)
    frame = create_patients()[:300].assign(stage=["IV"] * 6 + ["I", "II"] * 147)
    trial.put(frame["days"], frame["died"], alpha=30, stage=frame["stage"])
    figure = trial.analyst.cox("stage").plot()
    fills = [
        line.get_markerfacecolor() for line in figure.axes[0].lines if line.get_marker() == "s"
    ]
    assert "IV too few" in get_figure_text(figure)
    assert fills[0] != "white" and set(fills[1:]) <= {"white"}
    assert {"<", ">"} <= {line.get_marker() for line in figure.axes[0].lines}


def test_stacked_plot_sums_to_probability_of_any_event(causes):
    curves = causes.analyst.curves(cause=["relapse", "toxicity"], by="sex", monotone=False)
    women, _ = reports.build_report(curves, reports.FigureOptions(kind="stacked")).charts
    relapse, toxicity, other = women.lines
    assert (women.title, other.label) == ("sex = F", "other")
    assert toxicity.lower == relapse.upper == approx([0, *curves[0].incidence])
    assert other.upper[-50] == approx(curves[0].distribution[-50])
    assert len(curves.plot("stacked").axes) == 4


@pytest.mark.parametrize("assumed", [[0, 0.5], 0.5])
def test_dependence_plot_includes_independent_curve(trial, assumed):
    figure = trial.analyst.curves(dependence=assumed).plot()
    ordinary, assumed = figure.axes[0].lines
    assert list(ordinary.get_ydata()[1:]) == approx(trial.get_curve()["survival"])
    assert assumed.get_ydata()[300] < ordinary.get_ydata()[300]
    assert "τ = 0.5" in get_figure_text(figure) and "Frank copula" in get_figure_text(figure)


def test_table_study_plot_has_no_steps_or_exact_counts(tabled):
    figure = tabled.analyst.curves(by="sex").plot(p_value=True)
    assert figure.axes[0].lines[0].get_drawstyle() == "default"
    assert set(figure.axes[0].get_xticks()) <= {0, 200, 400, 730, 1095}
    assert "n ≈" in get_figure_text(figure) and "noisy life tables" in get_figure_text(figure)


def test_svg_keeps_text_as_text(trial):
    svg = reports.render_image(trial.analyst.curves(by="arm"), reports.FigureOptions(), "svg")
    assert f"arm = {SPECIAL_CHARACTER_LEVEL}" in ElementTree.fromstring(svg).itertext()


def test_unavailable_figure_is_refused_with_remedy(trial):
    with pytest.raises(privsurv.InputError, match=r"Add a spline to `formula`.*It has: forest"):
        trial.analyst.cox("age").plot("spline")
    with pytest.raises(privsurv.InputError, match="`time_unit`"):
        trial.analyst.curves().plot(time_unit="eons")


def test_converted_interval_edges_give_rounded_ticks(tabled):
    axes = tabled.analyst.curves().plot(time_unit="years").axes[0]
    assert list(axes.get_xticks()) == [0, 0.55, 1.1, 2, 3]


def test_thinned_curve_has_exact_numbers_at_risk(trial):
    figure = trial.analyst.curves(max_times=300).plot(until=45)
    for text in figure.axes[1].texts:
        assert text.get_text() == f"{(create_patients()['days'] >= text.get_position()[0]).sum():,}"


def test_until_before_curve_start_is_refused(trial):
    with pytest.raises(privsurv.InputError, match="start at 900 days"):
        trial.analyst.curves(from_time=900).plot(until=2)


def test_incidence_falls_back_to_cause_specific_test_with_late_entry(server):
    trial = server.create_study(AGE_AND_SEX, alpha=3, late_entry=True, causes=["relapse", "other"])
    rows = create_patients()
    trial.put(
        rows["days"] + 100, rows["died"], 3, entry=[100] * len(rows), age=rows.age, sex=rows.sex
    ).raise_for_status()
    shown = get_figure_text(trial.analyst.curves(by="sex", cause="relapse").plot(p_value=True))
    assert "Cause-specific log-rank test p" in shown and "uses the full follow-up" in shown


def test_model_legend_lists_only_varying_covariates(trial):
    pair = [{"age": age, "sex": "F"} for age in (50, 70)]
    figure = trial.analyst.cox(["age", "sex"], predict=pair, from_time=100, split_at=400).plot()
    axes = figure.axes[0]
    assert [text.get_text() for text in axes.get_legend().texts] == ["age = 50", "age = 70"]
    assert "By age, at sex = F" in get_figure_text(
        figure
    ) and "split at 400 days" in get_figure_text(figure)
    assert axes.lines[0].get_xydata()[0].tolist() == [100, 1]


def test_patients_are_not_at_risk_before_entry(server):
    trial, exits = server.create_study(alpha=3, late_entry=True), np.arange(351, 751, 4)
    entries = np.where(np.arange(100) % 2, 0, 250)
    trial.put(exits, np.ones(100), 3, entry=entries).raise_for_status()
    curves = trial.analyst.curves()
    shown = {text.get_position()[0]: text.get_text() for text in curves.plot().axes[1].texts}
    assert (shown[200], shown[300], shown[400]) == ("50", "100", "87")
    for time, count, *_ in reports.build_report(curves).blocks[0].rows:
        assert int(count) == ((entries < int(time)) & (exits >= int(time))).sum()


def test_spline_axis_clips_extreme_intervals(trial):
    fit = trial.analyst.cox(formula="ns(age, df = 3)")
    fit.splines[0].hazard_ratio_upper[0] = 1e8
    assert fit.plot("spline").axes[0].get_ylim()[1] < 100


def test_y_axis_fits_visible_time_range(trial):
    assert trial.analyst.curves().plot("rising", until=100).axes[0].get_ylim()[1] < 0.3


def test_caption_names_plotted_estimator(causes):
    curves = causes.analyst.curves(cause="relapse")
    assert "Aalen-Johansen" in get_figure_text(curves.plot("incidence"))
    assert "Nelson-Aalen" in get_figure_text(curves.plot("hazard"))
    assert "Kaplan-Meier" in get_figure_text(curves.plot("survival"))
