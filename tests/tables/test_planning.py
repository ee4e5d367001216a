"""The planner, and the descriptions of a study definition's precision."""

import math

import pytest
from pytest import approx

import privsurv
from privsurv_shared.mechanism_comparison import compare_mechanisms
from privsurv_shared.study import StudyDefinition
from testing.snapshots import define_table_study


def test_table_inflation_matches_manual_calculation():
    # One interval, in which half have the event: H = ln 2. The three counts' residuals are
    # 1 − H/2, 0 and H, and each count of 2 sites × 5 cells has the noise 7.8354.
    squares = (1 - math.log(2) / 2) ** 2 + math.log(2) ** 2
    design = {"alpha": 1, "event_fraction": 0.5, "sites": 2, "cells": 5, "intervals": 1}
    _, table, pooled = privsurv.plan(patients=1000, trustees=3, **design).mechanisms
    assert table.inflation == approx(1 + 10 * 7.8354 * squares / 500, rel=1e-5)
    assert pooled.inflation == approx(1 + 15 * 7.8354 * squares / 500, rel=1e-5)

    needed = privsurv.plan(hazard_ratio=0.7, **design).mechanisms
    for position, mechanism in enumerate(needed):
        given = privsurv.plan(hazard_ratio=0.7, patients=mechanism.patients, **design)
        assert given.mechanisms[position].power == approx(0.8, abs=0.002)
        assert given.mechanisms[position].detectable_hazard_ratio == approx(0.7, abs=0.001)


@pytest.mark.parametrize(
    ("design", "mechanism", "expected_message"),
    [
        ({"patients": 20_000}, "table", "more precise"),
        ({"patients": 3000, "sites": 20}, "pooled", "does not grow with the sites"),
        ({"patients": 500, "cells": 24}, "records", "about as precise from"),
        ({"patients": 10**9, "cells": 20_000}, "records", "the limit is 200,000"),
    ],
)
def test_plan_recommends_mechanism_with_reason(design, mechanism, expected_message):
    plan = privsurv.plan(alpha=1, event_fraction=0.3, **design)
    assert plan.recommended == mechanism and expected_message in plan.reason
    assert f"Recommended: a {mechanism.rstrip('s')} study" in str(plan)
    assert len(plan.to_pandas()) == 6


@pytest.mark.parametrize(
    ("design", "expected_message"),
    [
        ({}, "Give `hazard_ratio`, `patients`, or both"),
        ({"patients": 0}, "`patients` must be a whole number"),
        ({"patients": 100, "cells": 2.5, "causes": 9}, "`cells` must .* `causes` must"),
        ({"patients": 100, "trustees": 6, "updates": -1}, "`trustees` must .* `updates` must"),
        ({"hazard_ratio": math.nan}, "`hazard_ratio` must"),
    ],
)
def test_invalid_design_raises_input_error(design, expected_message):
    with pytest.raises(privsurv.InputError, match=expected_message):
        privsurv.plan(alpha=1, event_fraction=0.3, **design)


@pytest.mark.parametrize(("updates", "alpha_per_cut"), [(2, 1), (5, 0.5)])
def test_updates_share_the_cap(updates, alpha_per_cut):
    design = {"event_fraction": 0.3, "hazard_ratio": 1.5}
    plan = privsurv.plan(alpha=1, updates=updates, **design)
    assert plan.alpha_per_cut == alpha_per_cut
    assert plan.mechanisms == privsurv.plan(alpha=alpha_per_cut, **design).mechanisms
    assert ("above the cap" in str(plan)) == (alpha_per_cut < 1)


def test_review_compares_three_kinds_as_the_planner_does():
    study = define_table_study({"arm": 2, "sex": 2}, range(1, 9))
    _, *sentences = compare_mechanisms(study, sites=20, updates=5)
    plan = privsurv.plan(alpha=1, event_fraction=0.4, patients=1000, sites=20, updates=5)
    for sentence, mechanism in zip(sentences, plan.mechanisms, strict=True):
        assert f"by {mechanism.inflation:.1f}" in sentence


def test_definition_description_states_precision():
    table = define_table_study({"arm": 2, "sex": 2}, range(1, 9))
    description = " ".join(table.describe_design())
    plan = privsurv.plan(alpha=1, event_fraction=0.3, patients=1800)
    assert "68 counts" in description and "1,800 if 30% do" in description
    assert plan.mechanisms[1].inflation == approx(2, abs=0.05)
    # 1.96 × √(0.7 × 0.3 / 300) = 5.2%
    assert (
        "against 5.2 without noise"
        in table.get_mechanism().describe_release_precision(table, 1, 300)[0]
    )

    records = StudyDefinition(name="s", alpha=4.0, time_unit="days")
    assert "unless the hospital raises its cap" in " ".join(records.describe_design())
    # 1 + e / (e − 1)² / 0.3 = 4.07
    assert "4.1 if 30% do" in records.get_mechanism().describe_release_precision(records, 1, 300)[0]
