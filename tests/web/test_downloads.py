"""A download matches the current controls, and is self-contained."""

import io

import pandas as pd
import pytest

from tests.web.clinic import ARM, ARMS, MARKER
from tests.web.support import extract_svg_text


def download_csv(tab):
    return pd.read_csv(io.BytesIO(tab.download("CSV")[1]))


def test_download_right_after_typing_saves_new_answer(tab, trial):
    tab.open(trial.analyst_token, {"view": "curves", "filter.age": ""})
    tab.get_field("From").fill("70")
    saved, curve = download_csv(tab), trial.get_curve(where={"age": {"min": 70}})
    for column in "time", "at_risk", "survival", "survival_lower":
        assert saved[column].tolist() == pytest.approx(curve[column], rel=1e-12)
    assert '"min":70' in saved["query"][0]


def test_differences_csv_has_difference_columns(tab, trial):
    tab.open(trial.analyst_token, {"view": "curves", "by": "sex", "show": "difference"})
    saved = download_csv(tab)
    [expected] = trial.run_query("curves", by="sex", differences=True)["differences"]
    assert saved.survival_difference.tolist() == pytest.approx(expected["survival"])
    assert "survival" not in saved
    assert saved.reference.str.endswith("F").all()


def test_downloaded_figure_has_full_labels_filters_and_method(tab, clinic):
    filters = {"where.sex": "F", "min.age": 45, f"max.{MARKER}": 98.5, "min.platelets": 123_000}
    address = {"view": "curves", "by": ARM, "at.age": 89, "bandwidth.age": 12.5, "confidence": 0.9}
    tab.open(clinic.analyst_token, address | filters)
    name, content = tab.download("SVG")
    assert name == f"{clinic.name}-curves-survival.svg"
    text = extract_svg_text(content)
    for expected in ARM, *ARMS[:2], MARKER, "45", "98.5", "123", "90%", "α = 4", "ernel", "± 12.5":
        assert expected in text
    warnings = clinic.run_query("curves", **tab.get_queries("curves")[-1])["warnings"]
    assert any(warning["advice"] for warning in warnings)
    for warning in warnings:
        assert warning["limitation"] in text
        assert warning["limitation"] in tab.get_text()
        assert not any(advice["text"][:20] in text for advice in warning["advice"])


def test_downloaded_figure_has_p_value_and_all_formats(tab, trial):
    tab.open(trial.analyst_token, {"view": "curves", "by": "sex", "p_value": "true"})
    assert trial.run_query("logrank", by="sex")["p_value"] < 0.0001
    assert "Log-rank test p < 0.0001" in extract_svg_text(tab.download("SVG")[1])
    assert tab.download("PNG")[1].startswith(b"\x89PNG")
    assert tab.download("PDF")[1].startswith(b"%PDF")
