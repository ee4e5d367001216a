"""The ledger stays an upper bound when a correction changes an upload's ids or rows."""

import numpy as np
import pandas as pd
import pytest

from privsurv import PrivacyStop
from tests.privacy.consortium import Consortium, create_patients


def create_distinct_patients(seed=0, first_id=0):
    """Times are nearly distinct, so rows match only between files with the same `seed`."""
    days = np.random.default_rng(seed).integers(1, 5000, 60)
    return create_patients(first_id=0).assign(days=days, mrn=range(first_id, first_id + 60))


def join_other_study(site, server, directory):
    """Return the same hospital as a site of a new pooled study."""
    other = Consortium(server, directory).site
    other.home = site.home
    return other


def test_correction_under_new_ids_keeps_the_alpha_of_the_old_ids(consortium, server, tmp_path):
    site = consortium.site
    earlier, later = (join_other_study(site, server, tmp_path / name) for name in "ab")
    earlier.submit(create_distinct_patients(seed=1))
    site.submit(create_distinct_patients(), spend_again=True)
    site.submit(create_distinct_patients(first_id=500), update=True, max_alpha=2)
    assert set(site.count_patients_by_alpha()) == {2}
    with pytest.raises(PrivacyStop, match="would reach 3, above the cap"):
        later.submit(create_distinct_patients(2, first_id=500), spend_again=True, max_alpha=2)


@pytest.mark.parametrize("earlier_release", ["other study", "withdrawn round"])
def test_corrected_rows_that_match_an_earlier_release_need_consent(
    consortium, server, tmp_path, earlier_release
):
    site = consortium.site
    if earlier_release == "other study":
        join_other_study(site, server, tmp_path / "other").submit(create_distinct_patients())
    else:
        site.submit(create_distinct_patients())
        consortium.admin.withdraw_round("first")
        consortium.admin.create_round("second")
    site.submit(create_distinct_patients(seed=1, first_id=500))  # The wrong time column.
    corrected = create_distinct_patients(first_id=500)
    with pytest.raises(PrivacyStop, match="rows match"):
        site.submit(corrected)
    with pytest.raises(PrivacyStop, match="above the cap"):
        site.submit(corrected, spend_again=True, max_alpha=1.5)
    site.submit(corrected, spend_again=True)
    site.submit(corrected, max_alpha=1)
    assert set(site.count_patients_by_alpha()) == {2}


def test_job_without_ids_uploads_on_the_day_that_a_time_changes(consortium):
    site, patients = consortium.site, create_distinct_patients().drop(columns="mrn")
    for index in range(4):
        patients.loc[index, "days"] += 1
        assert site.submit(patients, id=None, max_alpha=1).released == 60
    assert set(site.count_patients_by_alpha()) == {1}
    for partial in patients[1:], create_distinct_patients(seed=1).drop(columns="mrn"):
        with pytest.raises(PrivacyStop, match="whole contribution"):
            site.submit(partial, id=None)


def test_replacement_without_the_earlier_patients_needs_update(consortium):
    """An empty upload would count as the site's presence, so the admin would not be asked."""
    site, admin = consortium.site, consortium.admin
    old, new = create_patients(), create_patients(first_id=500)
    site.submit(old)
    consortium.complete_round()
    admin.create_round("second")
    site.submit(pd.concat([old, new]))
    consortium.complete_round("second")
    admin.create_round("later", replaces="first")
    with pytest.raises(PrivacyStop, match="update=True"):
        site.submit(new)
    assert admin.rounds()[-1].sites == []
