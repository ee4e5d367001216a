"""The client tests' cohort, with names that are long or need escaping."""

import numpy as np

from testing.cohorts import create_cohort

SPECIAL_CHARACTER_LEVEL = "=1+1 <b>$x^$</b>, [red]"
ARM = {"name": "arm", "levels": ["a", SPECIAL_CHARACTER_LEVEL]}
LONG_NAME = "Neoadjuvant chemotherapy regimen received before definitive surgery"
REGIMEN = [
    f"Doxorubicin and cyclophosphamide followed by weekly paclitaxel {variant} trastuzumab"
    for variant in ("with", "without")
]


def create_patients():
    frame, rng = create_cohort(2000), np.random.default_rng(1)
    return frame.assign(
        arm=ARM["levels"] * 1000,
        ward=[f"w{index}" for index in rng.integers(20, size=2000)],
        platelets=rng.normal(250_000, 60_000, 2000).round(),
        outcome=frame["died"] * rng.integers(1, 4, 2000),
        **{LONG_NAME: rng.choice(REGIMEN, 2000)},
    )
