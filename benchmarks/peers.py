"""The timed tasks: each one's privsurv query, and its equivalent in non-private libraries."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

import numpy as np
import survival
from lifelines import KaplanMeierFitter
from lifelines.statistics import multivariate_logrank_test
from patsy import dmatrix
from sksurv.nonparametric import cumulative_incidence_competing_risks, kaplan_meier_estimator
from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight, survdiff

from benchmarks.workload import COVARIATE_NAMES

BANDWIDTH = 5.5  # 22% of the patients have weight.
MIN_AGE = 50  # 80% of the patients are older.
_query_counter = count()
TIMES = np.linspace(18, 3600, 200).round().tolist()
FORMULA = "ns(age, df = 3) + marker + bmi + strata(sex)"


@dataclass(frozen=True)
class Task:
    study: str  # A key of `workload.DEFINITIONS`.
    route: str
    query: dict | Callable  # A function returns a new query for each run.
    peers: Callable  # Maps a data frame to a function for each library, the fastest two first.
    max_patients: int = 10_000_000  # The largest cohort that the peers can process.

    def create_query(self):
        return self.query() if callable(self.query) else self.query


def _get_arrays(frame, *names):
    return [frame[name].to_numpy() for name in names]


def _get_float_columns(frame):
    return {name: frame[name].to_numpy(dtype=float) for name in frame}


def _prepare_overall_curve(frame):
    (time, died), columns = _get_arrays(frame, "time", "died"), _get_float_columns(frame)
    return {
        "statsmodels": lambda: SurvfuncRight(time, died),
        "lifelines": lambda: KaplanMeierFitter().fit(time, died),
        "scikit-survival": lambda: kaplan_meier_estimator(died, time, conf_type="log-log"),
        "survival": lambda: survival.survfit("Surv(time, died) ~ 1", columns),
    }


def prepare_curve_at_age(frame):
    time, died, age = _get_arrays(frame, "time", "died", "age")

    def fit_weighted(fit):
        weights = 1 - ((age - 60) / BANDWIDTH) ** 2
        rows = np.flatnonzero(weights > 0)
        return fit(time[rows], died[rows], weights[rows])

    return {
        "statsmodels": lambda: fit_weighted(lambda t, d, w: SurvfuncRight(t, d, freq_weights=w)),
        "lifelines": lambda: fit_weighted(lambda t, d, w: KaplanMeierFitter().fit(t, d, weights=w)),
    }


def _create_new_filter_query():
    """A different bound in each query prevents reuse of the group's cached risk table."""
    return {"times": TIMES, "where": {"age": {"min": MIN_AGE + next(_query_counter) * 1e-6}}}


def _prepare_filtered_curve(frame):
    time, died, age = _get_arrays(frame, "time", "died", "age")

    def fit():
        rows = np.flatnonzero(age >= MIN_AGE)
        return SurvfuncRight(time[rows], died[rows])

    return {"statsmodels": fit}


def _prepare_incidence(frame):
    time, status = _get_arrays(frame, "time", "status")
    return {
        "statsmodels": lambda: CumIncidenceRight(time, status),
        "scikit-survival": lambda: cumulative_incidence_competing_risks(status, time),
    }


def _prepare_late_entry(frame):
    entry, time, died = _get_arrays(frame, "entry", "time", "died")
    columns = _get_float_columns(frame)
    return {
        "statsmodels": lambda: SurvfuncRight(time, died, entry=entry),
        "lifelines": lambda: KaplanMeierFitter().fit(time, died, entry=entry),
        "survival": lambda: survival.survfit("Surv(entry, time, died) ~ 1", columns),
    }


def _prepare_logrank(frame):
    time, died, sex = _get_arrays(frame, "time", "died", "sex")
    columns = _get_float_columns(frame)
    return {
        "statsmodels": lambda: survdiff(time, died, sex),
        "lifelines": lambda: multivariate_logrank_test(time, sex, died),
        "survival": lambda: survival.survdiff("Surv(time, died) ~ sex", columns),
    }


def _fit_coxph(terms, columns):
    return survival.coxph(f"Surv(time, died) ~ {terms}", columns, ties="breslow", robust=True)


def _prepare_cox(frame):
    columns = _get_float_columns(frame)
    return {"survival": lambda: _fit_coxph(" + ".join(COVARIATE_NAMES), columns)}


def _prepare_cox_with_test(frame):
    columns = _get_float_columns(frame)
    spline = np.asarray(dmatrix("cr(age, df=3, constraints='center') - 1", columns))  # Not timed.
    columns |= dict(zip("abc", spline.T.copy(), strict=True))
    terms = FORMULA.replace("ns(age, df = 3)", "a + b + c")
    return {"survival": lambda: survival.cox_zph(_fit_coxph(terms, columns))}


def _prepare_cox_with_subgroups(frame):
    columns = _get_float_columns(frame)

    def fit():
        _fit_coxph("age + factor(dose) + factor(dose):sex", columns)
        return _fit_coxph("sex + age", columns).concordance  # The fit computes it.

    return {"survival": fit}


def _prepare_fine_gray(frame):
    columns = _get_float_columns(frame[["time", "status", "age", "sex"]])

    def fit():
        rows = survival.finegray("Surv(time, factor(status)) ~ age + sex", columns)
        model = "Surv(fgstart, fgstop, fgstatus) ~ age + sex"
        return survival.coxph(model, rows, weights="fgwt", ties="breslow")

    return {"survival": fit}


ONE_AGE = {"at": {"age": 60}, "bandwidth": {"age": BANDWIDTH}}
FINE_GRAY = {"formula": "age + sex", "cause": "relapse", "hazard": "subdistribution"}
SUBGROUPS = {
    "formula": "sex + age",
    "concordance": True,
    "subgroups": {"effect": "sex", "by": "dose"},
}
TASKS = {
    "overall curve": Task("plain", "curves", {}, _prepare_overall_curve),
    "all times distinct, at 200 times": Task(
        "distinct", "curves", {"times": TIMES}, _prepare_overall_curve, 10**6
    ),
    "all times distinct, at one age": Task(
        "distinct", "curves", ONE_AGE | {"times": TIMES}, prepare_curve_at_age, 10**6
    ),
    "all times distinct, new filter": Task(
        "distinct", "curves", _create_new_filter_query, _prepare_filtered_curve, 10**6
    ),
    "curve at one age": Task("plain", "curves", ONE_AGE, prepare_curve_at_age),
    "cumulative incidence": Task(
        "causes", "curves", {"cause": "relapse"}, _prepare_incidence, 10**6
    ),
    "late-entry curve": Task("late entry", "curves", {}, _prepare_late_entry, 10**6),
    "curve on a table of 100 cells": Task("table", "curves", {}, _prepare_overall_curve, 10**6),
    "log-rank": Task("plain", "logrank", {"by": "sex"}, _prepare_logrank),
    "Cox, 5 covariates": Task("plain", "cox", {"covariates": COVARIATE_NAMES}, _prepare_cox, 10**6),
    "Cox with strata, a spline and its test": Task(
        "plain", "cox", {"formula": FORMULA}, _prepare_cox_with_test, 10**6
    ),
    "Cox with concordance and subgroups": Task(
        "plain", "cox", SUBGROUPS, _prepare_cox_with_subgroups, 10**6
    ),
    "Fine and Gray": Task("causes", "cox", FINE_GRAY, _prepare_fine_gray, 10_000),
}
