"""Bias and coverage of a record study's default curve on real cohorts, whole and by group."""

from dataclasses import dataclass

import pandas as pd

from benchmarks.rates import ALPHAS
from benchmarks.reporting import create_command
from testing.curve_bias import CurveExperiment
from testing.r_cohorts import load_r_cohort

MIN_GROUP_SIZE = 10


@dataclass(frozen=True)
class Endpoint:
    name: str  # The cohort's name, then any qualifier after a comma.
    time_column: str
    status_column: str
    event_values: tuple  # Several values are competing causes.
    group_columns: str

    def iter_groups(self):
        """Yield the times and statuses of the whole cohort, then of each group."""
        rows = load_r_cohort(self.name.partition(",")[0])
        statuses = enumerate(self.event_values, 1)
        rows["status"] = sum((rows[self.status_column] == value) * k for k, value in statuses)
        groups = [group for by in self.group_columns.split() for _, group in rows.groupby(by)]
        for group in rows, *groups:
            if len(group) >= MIN_GROUP_SIZE:
                yield group[self.time_column].to_numpy(float), group["status"].to_numpy()


# The isotonic weights were chosen on colon, lung, myeloid, nwtco and transplant's deaths.
ENDPOINTS = [
    Endpoint("flchain", "days", "died", (1,), "mgus"),
    Endpoint("gbsg", "days", "recurred", (1,), "hormon"),
    Endpoint("mgus2", "months", "died", (1,), "sex"),
    Endpoint("pbc", "days", "died", (1,), "edema"),
    Endpoint("retinopathy", "months", "blind", (1,), "trt"),
    Endpoint("rotterdam, recurrence", "recurrence_days", "recurred", (1,), "size"),
    Endpoint("veteran", "days", "died", (1,), "trt"),
    Endpoint("mgus2, causes", "first_months", "first_event", ("progression", "death"), "sex"),
]


def measure_endpoints(seeds):
    for endpoint in ENDPOINTS:
        experiments = [
            CurveExperiment(time, status, alpha, seeds.start)
            for time, status in endpoint.iter_groups()
            for alpha in ALPHAS
        ]
        results = pd.DataFrame(
            each.measure_bias(len(seeds)) | each.measure_coverage(len(seeds))
            for each in experiments
        )
        yield {
            "cohort": endpoint.name,
            "most at risk unreported": f"{results['most at risk unreported'].max():.0f}",
            "bias / limit": f"{results['bias ratio'].max():.2f}",
            "false medians": f"{results['false medians'].max():.1f}",
            **{
                header: f"{results[column].mean():.1f} ({results[column].min():.1f})"
                for header, column in (("coverage", "coverage"), ("at last time", "at the end"))
            },
        }


if __name__ == "__main__":
    create_command(measure_endpoints, default_draws=400)()
