"""The count index of each patient. The layout is a stored format, so it must not change."""

import numpy as np
import pytest

from privsurv_shared.life_table import TableLayout
from privsurv_shared.study import StudyDefinition


def make_layout(**fields):
    common = {"name": "s", "alpha": 1.0, "time_unit": "years", "mechanism": "table"}
    return TableLayout(StudyDefinition(**{"intervals": [0.3, 1.0, 3.0], **common, **fields}))


@pytest.mark.parametrize(
    ("time", "status", "position"),
    [
        (0, 1, 0),
        (0.1 + 0.2, 1, 0),
        (0.301, 1, 1),
        (3, 1, 2),
        (3.001, 1, 6),
        (0, 0, 3),
        (0.15, 0, 3),
        (0.151, 0, 4),
        (0.65, 0, 4),
        (2, 0, 5),
        (2.001, 0, 6),
        (50, 0, 6),
    ],
)
def test_events_map_to_interval_and_censorings_to_nearest_edge(time, status, position):
    assert make_layout(censoring_rule="nearest").find_count_indices(
        np.array([float(time)]), np.array([status]), [], np.array([0.5])
    ) == [position]


@pytest.mark.parametrize(
    ("time", "shares"),
    [(0, [1, 0, 0, 0]), (0.1 + 0.2, [0, 1, 0, 0]), (1.5, [0, 0, 0.75, 0.25]), (9, [0, 0, 0, 1])],
)
def test_new_study_rounds_censorings_in_proportion(time, shares):
    times, statuses = np.full(1000, float(time)), np.zeros(1000, int)
    counts = make_layout().count_patients(times, statuses, [], np.arange(1000) / 1000)
    assert counts.tolist() == [0, 0, 0, *np.multiply(shares, 1000)]
    # The operating system's draws are within six standard deviations.
    assert make_layout().count_patients(times, statuses, []) == pytest.approx(counts, abs=83)


def test_cells_and_causes_have_fixed_indices_and_labels():
    table = make_layout(
        causes=["relapse", "death"],
        covariates=[
            {"name": "sex", "levels": ["F", "M"]},
            {"name": "age", "edges": [18, 60, 110], "missing": True},
        ],
    )
    sex, age = np.array([0, 0, 1, 1.0]), np.array([18, 60, 110, np.nan])
    time, status = np.array([0.5, 0.5, 2.5, 9]), np.array([1, 2, 0, 2], np.uint8)
    positions = table.find_count_indices(time, status, [sex, age], np.zeros(4))
    assert positions.tolist() == [1, 14, 49, 59]
    labels = list(table.iter_labels())
    assert len(labels) == len(table.count_patients(time, status, [sex, age])) == 60
    assert [labels[position] for position in positions] == [
        (("F", "18 to <60"), "relapse", 0.3, 1),
        (("F", "60 to 110"), "death", 0.3, 1),
        (("M", "60 to 110"), "censored", 3, 3),
        (("M", "missing"), "censored", 3, 3),
    ]
    assert table.get_cell_categories().tolist() == [[0, 0, 0, 1, 1, 1], [0, 1, 2, 0, 1, 2]]
    assert make_layout().get_cell_categories().shape == (0, 1)
