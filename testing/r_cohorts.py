"""Real cohorts from R's `survival` package (Therneau), read from R when they are needed.

The package's help pages credit each study. Its licence is not ours, so no copy is kept here.
"""

import io
import subprocess
from functools import cache

import pandas as pd

# For each cohort, the rows to take and its columns. Rows with a missing value are left out.
_COHORTS = {
    "colon": (
        "subset(colon, etype == 2)",
        "days = time, died = status, rx, sex, age, node4, extent, obstruct",
    ),
    "flchain": ("flchain", "days = futime, died = death, age, sex, kappa, mgus"),
    "gbsg": ("gbsg", "days = rfstime, recurred = status, hormon, nodes, meno"),
    "lung": ("lung", "days = time, died = status - 1, age, sex, ecog = ph.ecog"),
    "mgus2": (
        "mgus2",
        "months = futime, died = death, first_months = ifelse(pstat == 1, ptime, futime),"
        " first_event = ifelse(pstat == 1, 'progression', ifelse(death == 1, 'death', 'none')),"
        " age, sex",
    ),
    "myeloid": ("myeloid", "days = futime, died = death, trt, sex"),
    "nwtco": ("nwtco", "days = edrel, relapsed = rel, histol, stage, age"),
    "pbc": ("pbc", "days = time, died = as.integer(status == 2), bili, edema"),
    "retinopathy": ("retinopathy", "months = futime, blind = status, trt"),
    "rotterdam": (
        "rotterdam",
        "days = dtime, died = death, recurrence_days = rtime, recurred = recur, year, age, size,"
        " grade, nodes, er, hormon, chemo",
    ),
    "transplant": ("transplant", "days = futime, outcome = event, age, sex, abo, year"),
    "veteran": ("veteran", "days = time, died = status, trt, karno"),
}


def load_r_cohort(name):
    """Return a data frame with `id` and the columns that `_COHORTS` lists for `name`."""
    return pd.read_csv(io.StringIO(_export_csv(name)), keep_default_na=False)


@cache
def _export_csv(name):
    rows, columns = _COHORTS[name]
    script = (
        f"data(list = c('cancer', 'flchain', 'nwtco', 'pbc', 'retinopathy', 'transplant'),"
        " package = 'survival');"
        f" d <- na.omit(with({rows}, data.frame({columns})));"
        " write.csv(cbind(id = seq_len(nrow(d)), d), row.names = FALSE)"
    )
    process = subprocess.run(["Rscript", "-e", script], capture_output=True, text=True, check=True)
    return process.stdout
