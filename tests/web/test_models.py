"""The Overview and Regression views."""

import pytest
from playwright.sync_api import expect

from tests.web.clinic import ARM, ARMS
from tests.web.support import run_displayed_command, run_displayed_python


def get_hazard_ratios(answer):
    return [term["hazard_ratio"] for term in answer["terms"]]


def test_overview_shows_summary_by_group(tab, trial, tmp_path, capsys):
    tab.open(trial.analyst_token)
    tab.select_option("Split by", "sex")
    for group in trial.run_query("summary", by="sex")["groups"]:
        assert f"{group['patients']:,}" in tab.get_text()
    assert run_displayed_python(tab, trial, tmp_path)["by"] == "sex"
    assert "2,000" in capsys.readouterr().out


def test_regression_from_checkboxes_then_formula(tab, trial, tmp_path):
    tab.open(trial.analyst_token, {"view": "cox"})
    tab.get_field("site").check()
    tab.wait_until_idle()
    expected = trial.run_query("cox", covariates=["age", "sex", "_site"])
    assert get_hazard_ratios(run_displayed_python(tab, trial, tmp_path)) == get_hazard_ratios(
        expected
    )
    assert f"{get_hazard_ratios(expected)[1]:.2f}" in tab.get_figure_text()

    formula = "sex + ns(age, df = 3) + strata(_site)"
    tab.fill_field("Formula", formula)
    tab.page.get_by_text("More options").click()
    tab.get_field("Concordance").check()
    tab.wait_until_idle()
    expected = trial.run_query("cox", formula=formula, concordance=True)
    assert f"{expected['concordance']['estimate']:.3f}" in tab.get_text()
    assert "GLOBAL" in tab.get_text()
    tab.select_option("Figure", "Hazard ratio by age")
    assert "Hazard ratio" in tab.get_figure_text()
    assert run_displayed_command(tab, trial, tmp_path)["splines"] == expected["splines"]
    assert (tmp_path / "spline.png").exists()

    tab.get_field("Formula").fill("sex +")
    tab.page.keyboard.press("Enter")
    assert "formula" in tab.get_field_error("Formula")
    expect(tab.page.locator("img.figure")).to_be_hidden()
    for formula, cause in {"sex + weight": "weight", "age + I(2 * age)": "collinear"}.items():
        tab.fill_field("Formula", formula)
        assert cause in tab.get_field_error("Formula")
    tab.fill_field("Formula", "age")
    expect(tab.get_field("Formula")).not_to_have_attribute("aria-invalid", "true")
    tab.expect_error("422")


@pytest.mark.parametrize(
    ("address", "query", "field"),
    [
        ({"split_at": "300, 900"}, {"split_at": [300, 900]}, "terms"),
        (
            {"extra": "subgroups", "effect": "sex", "subgroup": "_site"}
            | {"subgroup_terms": "cut(age, c(0, 65, 99))"},
            {"subgroups": {"effect": "sex", "by": ["_site", "cut(age, c(0, 65, 99))"]}},
            "subgroups",
        ),
        (
            {"extra": "standardize", "standardize": "sex", "times": "365 730"},
            {"standardize": "sex", "times": [365, 730]},
            "curves",
        ),
    ],
    ids=["periods", "subgroups", "standardized"],
)
def test_periods_subgroups_and_standardized_curves_match_api(
    tab, trial, tmp_path, address, query, field
):
    tab.open(trial.analyst_token, {"view": "cox"} | address)
    expected = trial.run_query("cox", covariates=["age", "sex"], **query)[field]
    assert tab.get_queries("cox")[-1] == {"covariates": ["age", "sex"]} | query
    assert tab.get_figure_text()
    assert run_displayed_command(tab, trial, tmp_path)[field] == expected


def test_fine_gray_model_predicts_for_given_patients(tab, causes_trial, tmp_path):
    tab.open(causes_trial.analyst_token, {"view": "cox", "cause": "relapse"})
    tab.select_option("Hazard", "Subdistribution (Fine and Gray)")
    tab.select_option("Estimate", "Curves for given patients")
    tab.get_button("Add a patient").click()
    patients = [{"age": 50, "sex": "F"}, {"age": 80, "sex": "M"}]
    for k, patient in enumerate(patients, 1):
        row = tab.page.get_by_role("group", name=f"Patient {k}")
        row.get_by_label("age").fill(str(patient["age"]))
        row.get_by_label("age").blur()
        row.get_by_label("sex").select_option(patient["sex"])
    tab.wait_until_idle()
    query = {"cause": "relapse", "hazard": "subdistribution", "predict": patients}
    expected = causes_trial.run_query("cox", covariates=["age", "sex"], **query)
    assert run_displayed_command(tab, causes_trial, tmp_path)["curves"] == expected["curves"]
    assert "incidence" in tab.get_figure_text()


def test_unsupported_controls_are_absent(tab, trial):
    tab.open(trial.analyst_token, {"view": "cox"})
    assert "Cause" not in tab.get_text()
    assert tab.page.get_by_label("Weighting").count() == 1
    tab.open_view("Curves")
    assert "Stacked incidence" not in tab.get_field("Show").inner_text()


def test_forest_rescales_large_covariate_and_flags_rare_level(tab, clinic):
    tab.open(clinic.analyst_token, {"view": "cox", "covariate": ["platelets", ARM]})
    for shown in tab.get_text(), tab.get_figure_text():
        assert "per 10000" in shown.replace(",", "")
        assert "1.00 (1.00" not in shown
        assert ARMS[2] in shown
    assert "too few" in tab.get_figure_text()
