"""Three sites release a real cohort at α = 1, as records and as tables, beside the true curves.

The data are from the serum free light chain study of Dispenzieri and colleagues (Mayo Clinic,
2012), as scikit-survival ships them: 7,874 residents of Olmsted County aged 50 or more.
"""

import argparse
import secrets
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
from matplotlib.legend import Legend
from sksurv.datasets import load_flchain
from statsmodels.duration.survfunc import SurvfuncRight
from tabulate import tabulate

import privsurv
from privsurv_server.running import serve_in_background
from privsurv_server.settings import Settings

AGES = [60, 70, 80]
YEARS = np.linspace(0, 12, 241)
CAUSES = ["circulatory", "cancer", "other"]
CATEGORIES = [
    {"name": "sex", "levels": ["F", "M"]},
    {"name": "light_chains", "levels": ["normal", "high"]},  # High is the top tenth.
]


def load_cohort():
    features, outcome = load_flchain()
    chapter = features["chapter"].astype(object)
    cause = chapter.map({"Circulatory": "circulatory", "Neoplasms": "cancer"}).fillna("other")
    return features[["age", "sex", "creatinine"]].assign(
        id=range(len(outcome)),
        light_chains=np.where(features["flc.grp"] == "10", "high", "normal"),
        days=outcome["futime"],
        died=outcome["death"],
        outcome=np.where(outcome["death"], cause, "alive"),
    )


def submit_cohort(url, study, cohort, directory, **status):
    """Submit a third of the cohort from each site. Each study costs its patients α again."""
    for index, name in enumerate(["north", "central", "south"]):
        site = privsurv.Client(url, study.create_token("site", name), home=Path(directory, name))
        receipt = site.study(study.name).submit(
            cohort[index::3], id="id", time="days", time_unit="days", spend_again=True, **status
        )
        print(f"{name} released {receipt.released:,} patients to {study.name}.")


def estimate_true_survival(cohort, years, weights):
    """Return the weighted Kaplan-Meier estimate on the true statuses."""
    weighted = cohort[weights > 0]
    fit = SurvfuncRight(
        weighted["days"] / 365.25, weighted["died"], freq_weights=weights[weights > 0]
    )
    return np.append(1, fit.surv_prob)[np.searchsorted(fit.surv_times, years, side="right")]


def compare_at_ages(study, cohort, plot):
    curves = study.curves(at={"age": AGES}, times=YEARS)
    figure = curves.plot()
    axes, rows = figure.axes[0], []
    for age, curve in zip(AGES, curves, strict=True):
        private = np.array(curve.survival, dtype=float)
        kernel = 1 - ((cohort["age"] - age) / curve.bandwidth["age"]) ** 2
        true = estimate_true_survival(cohort, YEARS, kernel)
        distance, year_10_index = np.abs(private - true), np.searchsorted(YEARS, 10)
        rows.append(
            [
                age,
                private[year_10_index],
                true[year_10_index],
                np.nanmean(distance),
                np.nanmax(distance),
            ]
        )
        [reference_line] = axes.step(YEARS, true, "--", color="black", linewidth=1, where="post")
    header = ["age", "10-year survival", "non-private", "mean distance", "largest distance"]
    print(f"\n{tabulate(rows, header, floatfmt='.3f')}")
    legend = Legend(
        axes, [reference_line], ["without privacy"], loc="lower left", frameon=False, fontsize=9
    )
    axes.add_artist(legend)
    figure.savefig(plot)
    print(f"\nSaved {plot}.")


def compare_studies(records, tables, cohort):
    rows = []
    for level in ["normal", "high"]:
        row = [level, estimate_true_survival(cohort, 10, 1.0 * (cohort["light_chains"] == level))]
        for study in (records, tables):
            [curve] = study.curves(where={"light_chains": level}, times=[10])
            row += [curve.survival[0], curve.survival_se[0]]
        rows.append(row)
    header = ["light chains", "10-year survival", "from records", "se", "from tables", "se"]
    print(f"\n{tabulate(rows, header, floatfmt='.3f')}")


def main():
    sys.stdout.reconfigure(encoding="utf-8")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="flchain.png")
    parser.add_argument(
        "--serve", action="store_true", help="keep the server running for further queries"
    )
    options = parser.parse_args()
    cohort, token = load_cohort(), secrets.token_urlsafe()
    with tempfile.TemporaryDirectory() as directory:
        settings = Settings(database_url=f"sqlite:///{directory}/server.db", admin_token=token)
        with serve_in_background(settings) as url:
            admin, common = privsurv.Client(url, token), {"alpha": 1, "time_unit": "years"}
            covariates = ["age", *CATEGORIES, "creatinine"]
            records = admin.create_study("flchain", covariates=covariates, **common)
            tables = admin.create_study(
                "flchain-table",
                mechanism="table",
                intervals=[1, 2, 4, 6, 8, 10, 12],
                covariates=[{"name": "age", "edges": [50, 65, 80, 110]}, *CATEGORIES],
                **common,
            )
            for study in (records, tables):
                submit_cohort(url, study, cohort, directory, event="died")
            compare_at_ages(records, cohort, options.plot)
            compare_studies(records, tables, cohort)
            if options.serve:
                print()
                causes = admin.create_study(
                    "flchain-causes", causes=CAUSES, covariates=covariates, **common
                )
                codes = {"cause": {cause: cause for cause in CAUSES}, "censored_value": "alive"}
                submit_cohort(url, causes, cohort, directory, event="outcome", **codes)
                print(f"\nexport PRIVSURV_URL={url} PRIVSURV_TOKEN={token}", flush=True)
                with suppress(KeyboardInterrupt):
                    threading.Event().wait()


if __name__ == "__main__":
    main()
