"""A mechanism cannot skip a privacy check, or release more than its report states."""

from dataclasses import replace
from typing import get_args

import pytest

from privsurv import PrivacyStop, _mechanisms
from privsurv._mechanisms.table import TableClientMechanism
from privsurv_shared.mechanisms import MechanismName
from testing.cohorts import create_cohort
from tests.privacy.support import list_release_states
from tests.support import COLUMNS


def test_client_implements_every_mechanism_of_the_protocol():
    assert set(_mechanisms._MECHANISMS) == set(get_args(MechanismName))


def test_unimplemented_mechanism_draws_nothing(tabled, draws, monkeypatch):
    monkeypatch.delitem(_mechanisms._MECHANISMS, "table")
    with pytest.raises(PrivacyStop, match="Upgrade the client"):
        tabled.site.submit(create_cohort(), **COLUMNS)
    assert (draws, tabled.admin.releases()) == ([], [])


@pytest.mark.parametrize("declared", [{"alpha": 2.0}, {"clear_fields": ("time",)}])
def test_contribution_that_exceeds_report_is_discarded(tabled, monkeypatch, declared):
    encode = TableClientMechanism.encode
    monkeypatch.setattr(
        TableClientMechanism, "encode", lambda *arguments: replace(encode(*arguments), **declared)
    )
    with pytest.raises(PrivacyStop, match="differ from those in the report"):
        tabled.site.submit(create_cohort(), **COLUMNS)
    assert (list_release_states(tabled), tabled.admin.releases()) == ([], [])
