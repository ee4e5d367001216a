"""Paths and options that many tests use."""

from pathlib import Path

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
NO_NOISE = {"alpha": 30, "min_at_risk": 1, "min_release": 1}
COLUMNS = {"id": "mrn", "time": "days", "event": "died"}
