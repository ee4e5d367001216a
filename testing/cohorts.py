"""A simulated hospital export, and the study covariates that match it."""

import numpy as np
import pandas as pd

AGE_AND_SEX = [{"name": "age"}, {"name": "sex", "levels": ["F", "M"]}]


def create_cohort(size=200, seed=0, first_id=1):
    """Return a hospital export in which no unprotected field predicts the status well."""
    rng = np.random.default_rng(seed)
    age, sex = rng.integers(40, 90, size), rng.choice(["F", "M"], size)
    event_time = rng.exponential(1000 * np.exp(-0.02 * (age - 65) - 0.4 * (sex == "M")))
    censoring_time = rng.exponential(1200, size)
    return pd.DataFrame(
        {
            "mrn": np.arange(first_id, first_id + size),
            "age": age,
            "sex": sex,
            "days": np.ceil(np.minimum(event_time, censoring_time)).astype(int),
            "died": (event_time <= censoring_time).astype(int),
        }
    )
