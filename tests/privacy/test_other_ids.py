"""The same patients are linked under other ids or none, and other patients are not."""

import numpy as np
import pandas as pd
import pytest

from privsurv import PrivacyStop
from testing import submission_histories
from testing.cohorts import AGE_AND_SEX, create_cohort
from tests.privacy.support import (
    NO_ID,
    TABLE,
    assign_new_ids,
    count_patients_by_alpha,
    extend_follow_up,
)
from tests.support import COLUMNS

ROWS_MATCH = "as their rows match"


def test_alpha_adds_up_over_files_without_ids_that_each_drop_a_row(another, draws):
    studies = [another() for _ in range(4)]
    studies[0].site.submit(create_cohort(), **NO_ID)
    for dropped in 1, 2:
        with pytest.raises(PrivacyStop, match="spend_again"):
            studies[dropped].site.submit(create_cohort()[dropped:], **NO_ID)
        studies[dropped].site.submit(create_cohort()[dropped:], **NO_ID, spend_again=True)
    with pytest.raises(PrivacyStop, match="would reach 4, above the cap"):
        studies[3].site.submit(create_cohort()[3:], **NO_ID, spend_again=True)
    assert (draws, max(count_patients_by_alpha(studies[0]))) == ([200, 199, 198], 3)


@pytest.mark.parametrize(
    ("first", "then"), [(None, None), ("mrn", None), (None, "mrn"), ("mrn", "code")]
)
def test_incomparable_ids_are_presumed_same_without_id_space(trial, second, first, then):
    """No row recurs here, as when a second study takes other fields of the same patients."""
    trial.site.submit(create_cohort(), id=first, **NO_ID)
    others = create_cohort(seed=1, first_id=500).assign(code=range(7000, 7200))
    with pytest.raises(PrivacyStop, match=r"ids cannot be compared.*id_space"):
        second.site.submit(others, id=then, **NO_ID)
    assert second.site.submit(others, id=then, **NO_ID, id_space="renal").alpha_total == 1


@pytest.mark.parametrize("covariates", [AGE_AND_SEX, []], ids=["covariates", "time alone"])
def test_later_cut_under_new_ids_is_detected(server, draws, covariates):
    trial, first = (
        server.create_study(covariates),
        create_cohort(1000).assign(died=np.arange(1000) < 110),
    )
    trial.site.submit(first, **COLUMNS)
    again = assign_new_ids(extend_follow_up(first, 90))
    for options in {}, {"spend_again": True, "accept_exposure": True}, {"id_space": "x"}:
        with pytest.raises(PrivacyStop, match=f"{ROWS_MATCH}, and would count twice"):
            trial.site.submit(again, **COLUMNS, **options)
    with pytest.raises(PrivacyStop, match="other times"):
        trial.site.submit(again, **COLUMNS, spend_again=True, id_space="x")
    assert draws == [1000]


def test_small_cohort_under_new_ids_is_detected():
    for size in range(10, 20):
        hospital, to = (
            submission_histories.Hospital(),
            submission_histories.create_study_info([submission_histories.AGE]),
        )
        frame = pd.DataFrame({"days": 100 + 37 * np.arange(size), "age": 40 + np.arange(size)})
        for first in 0, 100:
            hospital.submit(frame.assign(id=first + frame.index, died=frame.index % 2), to)
        assert hospital.outcomes["passed"] == 1


@pytest.mark.parametrize("covariates", [AGE_AND_SEX, []], ids=["covariates", "time alone"])
def test_reordered_row_numbers_are_detected_in_another_id_space(server, draws, covariates):
    trial = server.create_study(covariates)
    trial.site.submit(create_cohort(), **COLUMNS)
    resorted = create_cohort()[1:].sort_values("age").assign(mrn=range(1, 200))
    with pytest.raises(PrivacyStop, match="row numbers"):
        trial.site.submit(resorted, **COLUMNS)
    with pytest.raises(PrivacyStop, match=ROWS_MATCH):
        trial.site.submit(resorted, **COLUMNS, id_space="again")
    assert draws == [200]


@pytest.mark.parametrize(
    ("before", "now"),
    [
        ({}, {}),
        ({"covariates": []}, None),
        ({"covariates": [], "time_step": 30}, None),
        ({}, {"covariates": []}),
        ({}, {"time_unit": "years"}),
        ({"time_unit": "months"}, {"time_unit": "years", "covariates": []}),
        ({}, {"time_unit": "months", "time_step": 1}),
        (
            {},
            {
                "covariates": [
                    {"name": "Sex", "levels": ["X", "m", "f"]},
                    {"name": "age", "step": 5},
                ]
            },
        ),
        (TABLE, {}),
        ({}, TABLE),
        (TABLE, None),
    ],
)
def test_new_ids_are_detected_across_study_definitions(another, draws, before, now):
    """`now` is a second study's definition, or None for the same study."""
    first = another(**before)
    first.site.submit(create_cohort(500)[1:], **COLUMNS, time_unit="days")
    study = first if now is None else another(**now)
    with pytest.raises(PrivacyStop, match=ROWS_MATCH):
        study.site.submit(assign_new_ids(create_cohort(500)), **COLUMNS, time_unit="days")
    assert draws == [499]


@pytest.mark.parametrize(
    "again",
    [
        create_cohort(1000)[:15],
        pd.concat([create_cohort(1000)[:80], create_cohort(1000, seed=1)]),
        create_cohort(1000)[1:].assign(age=create_cohort(1000)["age"] + 100),
    ],
    ids=["a few", "among many others", "other ages"],
)
def test_partial_overlap_is_detected(trial, second, again):
    trial.site.submit(create_cohort(1000), **COLUMNS)
    with pytest.raises(PrivacyStop, match=ROWS_MATCH):
        second.site.submit(assign_new_ids(again), **COLUMNS)


def test_match_without_times_needs_three_covariates(another):
    def submit_with_other_times(covariates):
        first = create_cohort(1000).assign(nodes=np.arange(1000) % 7)
        home = another(covariates)
        home.home = home.home / str(len(covariates))
        home.site.submit(first, **COLUMNS)
        return home.site.submit(
            assign_new_ids(first.assign(days=create_cohort(1000, 1)["days"])), **COLUMNS
        )

    assert submit_with_other_times(AGE_AND_SEX).released == 1000
    with pytest.raises(PrivacyStop, match=ROWS_MATCH):
        submit_with_other_times([*AGE_AND_SEX, {"name": "nodes"}])


def test_partly_shifted_row_numbers_are_detected(server):
    trial, first = server.create_study(), create_cohort(1000)
    trial.site.submit(first, **COLUMNS)
    shifted = pd.concat([first[:850], create_cohort(40, 1), first[850:]]).assign(mrn=range(1, 1041))
    with pytest.raises(PrivacyStop, match=ROWS_MATCH):
        trial.site.submit(shifted, **COLUMNS)


def test_id_space_separates_study_from_later_file_without_ids(trial, second, draws):
    trial.site.submit(create_cohort()[:100], **COLUMNS)
    second.site.submit(create_cohort(50, 1), **NO_ID, spend_again=True, accept_exposure=True)
    with pytest.raises(PrivacyStop, match="cannot be compared"):
        trial.site.submit(create_cohort()[:110], **COLUMNS)
    for size in 110, 120:
        trial.site.submit(
            extend_follow_up(create_cohort(), size)[:size], **COLUMNS, id_space="renal"
        )
    assert trial.site.submit(create_cohort()[:120], **COLUMNS).already_released == 120
    assert draws == [100, 50, 10, 10]


def test_patients_in_two_id_spaces_are_charged_for_both(trial, second, another):
    agreed = {"id_space": "renal", "spend_again": True, "accept_exposure": True}
    trial.site.submit(create_cohort()[:100], **COLUMNS)
    second.site.submit(create_cohort(50, 1), **NO_ID, spend_again=True, accept_exposure=True)
    trial.site.submit(create_cohort()[100:], **COLUMNS, id_space="renal")
    another().site.submit(create_cohort(), **COLUMNS, **agreed)
    assert another().site.submit(create_cohort()[100:], **COLUMNS, **agreed).alpha_total == 3


def test_file_with_patients_under_old_and_new_ids_stops(trial):
    trial.site.submit(create_cohort(), **COLUMNS)
    with pytest.raises(PrivacyStop, match=ROWS_MATCH):
        trial.site.submit(pd.concat([create_cohort(), assign_new_ids(create_cohort())]), **COLUMNS)


def test_small_releases_are_matched_together(another):
    first = another([], min_release=5)
    for size in range(7, 71, 7):
        first.site.submit(create_cohort()[:size], **COLUMNS)
    with pytest.raises(PrivacyStop, match=ROWS_MATCH):
        another([]).site.submit(assign_new_ids(create_cohort()[:71]), **COLUMNS)


def test_fingerprint_links_same_file_despite_coarse_time_step(another):
    another([], time_step=5000).site.submit(create_cohort(), **COLUMNS, time_unit="days")
    with pytest.raises(PrivacyStop, match=ROWS_MATCH):
        another([]).site.submit(assign_new_ids(create_cohort()), **COLUMNS)


def test_chance_matches_do_not_stop_submission(server):
    trial = server.create_study(AGE_AND_SEX[1:])
    for seed in range(3):  # Two or three patients share each time and sex.
        assert trial.site.submit(create_cohort(8000, seed, 8000 * seed), **COLUMNS).released == 8000


def test_false_stop_rate_is_below_one_percent():
    outcomes = [
        submission_histories.count_outcomes(scenario, history_count=15, seed=1)
        for scenario in submission_histories.VALID_HISTORIES
    ]
    submissions = sum(outcome.total() for outcome in outcomes)
    assert submissions > 400
    assert sum(outcome["passed"] for outcome in outcomes) > 0.99 * submissions, outcomes
