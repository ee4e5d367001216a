"""Realistic covariates: long names, a skewed marker, large counts and a rare level."""

import numpy as np

ARM = "Adjuvant treatment received within twelve weeks of surgery"
ARMS = [
    "Fluorouracil, leucovorin and oxaliplatin for three months",
    "Fluorouracil, leucovorin and oxaliplatin for six months",
    "Fluorouracil, leucovorin and irinotecan, off protocol",
]
MARKER = "Prostate-specific antigen at diagnosis (ng/mL)"
COVARIATES = [
    {"name": "age"},
    {"name": "sex", "levels": ["F", "M"]},
    {"name": ARM, "levels": ARMS},
    {"name": MARKER},
    {"name": "platelets"},
]


def generate_clinic_columns(rows):
    """The marker has a median of 4.5 and one value of 4,800. The last arm has 6 patients."""
    rng = np.random.default_rng(1)
    marker = rng.lognormal(np.log(4.5), 1, len(rows)).round(2)
    marker[0] = 4800
    arm = rng.choice(ARMS[:2], len(rows)).astype(object)
    arm[:6] = ARMS[2]
    platelets = rng.normal(250_000, 50_000, len(rows)).round(-3)
    return {"age": rows.age, "sex": rows.sex, ARM: arm, MARKER: marker, "platelets": platelets}
