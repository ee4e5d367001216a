"""The precision of a released time must not reveal its status."""

import numpy as np
import pytest

from privsurv import PrivacyStop

COLUMNS = {"time": "time", "event": "died"}


def create_patients(scale, censoring_decimals, event_decimals):
    rng = np.random.default_rng(4)
    time, died = scale * rng.uniform(1, 60, 400), rng.random(400) < 0.3
    time = np.where(died, time.round(event_decimals), time.round(censoring_decimals))
    return {"time": time, "died": died.astype(int)}


@pytest.mark.parametrize(
    ("time_unit", "scale", "decimals"),
    [("days", 30, (0, 2)), ("days", 30, (2, 0)), ("months", 1, (1, 2))],
)
def test_unequal_precision_stops_before_the_draw(server, draws, time_unit, scale, decimals):
    site = server.create_study(time_unit="months").site
    patients = create_patients(scale, *decimals)
    with pytest.raises(PrivacyStop, match="different precision"):
        site.submit(patients, **COLUMNS, time_unit=time_unit)
    assert draws == []
    assert (
        site.submit(patients, **COLUMNS, time_unit=time_unit, accept_exposure=True).released == 400
    )


@pytest.mark.parametrize(
    ("study_unit", "decimals"), [("months", (0, 0)), ("months", (2, 2)), ("days", (0, 2))]
)
def test_precision_that_is_equal_after_rounding_is_accepted(server, study_unit, decimals):
    site = server.create_study(time_unit=study_unit).site
    assert site.submit(create_patients(30, *decimals), **COLUMNS, time_unit="days").released == 400
