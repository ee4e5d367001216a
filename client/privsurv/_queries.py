"""The analyst's queries, which a study on a server and a simulation share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping

from privsurv._requests import validate_arguments
from privsurv._results.answers import Cox, Curves, Logrank, QueryResult, Summary
from privsurv_shared.analyses.common import Query
from privsurv_shared.analyses.cox import CoxQuery, Weighting
from privsurv_shared.analyses.curves import CurveQuery, Kernel, Method, SurvivalForm
from privsurv_shared.analyses.logrank import Hazard, LogrankQuery
from privsurv_shared.analyses.summary import SummaryQuery

Names = str | Iterable[str]
Numbers = float | Iterable[float]
Value = str | float  # A covariate value.
Where = Mapping[str, Value | Iterable[Value] | Mapping[str, float]]


class Queries(ABC):
    """The queries of a `Study`, a `Simulation` and a simulation's `reference`."""

    def summary(self, *, by: str | None = None, where: Where | None = None) -> Summary:
        """Summarize patients, events, follow-up, covariates and the precision lost to noise.

        Args:
            by: One column for each group: a categorical or discrete covariate, `"_site"`,
                `"_round"`, or a formula term such as `"I(age >= 65)"`.
            where: Filter patients by a level, a list of levels or an inclusive range:
                `{"sex": "F", "stage": ["I", "II"], "age": {"min": 50}}`.
        """
        return self._run_query(Summary, "summary", validate_arguments(SummaryQuery, locals()))

    def curves(
        self,
        *,
        at: Mapping[str, Value | Iterable[Value]] | None = None,
        by: str | None = None,
        where: Where | None = None,
        times: Numbers | None = None,
        cause: Names | None = None,
        from_time: float | None = None,
        dependence: Numbers | None = None,
        confidence: float = 0.95,
        bands: bool = False,
        quantiles: Numbers | None = None,
        restricted_mean_to: float | None = None,
        differences: bool = False,
        method: Method = "kernel",
        bandwidth: Mapping[str, float] | None = None,
        kernel: Kernel = "epanechnikov",
        monotone: bool = True,
        survival_form: SurvivalForm = "product",
        max_times: int | None = None,
    ) -> Curves:
        """Estimate survival, cumulative hazard and incidence: overall, by group or by covariate.

        Args:
            at: Values of covariates. Lists give a curve for each combination: `{"age": [60, 70]}`.
            by: As for `summary`: one curve for each group.
            where: As for `summary`.
            times: The evaluation times. The default is every observed time.
            cause: The causes whose cumulative incidence is estimated. The default is any cause.
            from_time: A landmark time: estimate survival conditional on reaching it.
            dependence: Kendall's τ between event and censoring times, from −0.5 to 0.8, or
                several. At 0, the default, censoring is independent.
            confidence: The confidence level.
            bands: Return simultaneous confidence bands instead of pointwise intervals.
            quantiles: Event probabilities whose times are estimated. The median is always included.
            restricted_mean_to: The horizon of the restricted mean.
            differences: Also give each level of `by` minus the first.
            method: The estimator for a curve at a value of a numeric covariate.
            bandwidth: The kernel's half-widths: `{"age": 5}`. The default is cross-validated
                in a record study. A table or pooled study smooths over ranges only if it is given.
            kernel: The kernel's shape.
            monotone: False gives the raw curve, which is unbiased but can increase.
            survival_form: `"exponential"` gives exp(−cumulative hazard).
            max_times: If there are more observed times than this, a regular grid is used. The
                default is the maximum, 10,000.
        """
        curves = self._run_query(Curves, "curves", validate_arguments(CurveQuery, locals()))
        return curves._attach_server(self._run_figure_query)

    def logrank(
        self,
        by: str,
        *,
        strata: Names | None = None,
        where: Where | None = None,
        cause: str | None = None,
        hazard: Hazard = "cause-specific",
    ) -> Logrank:
        """Test whether the hazard differs between groups.

        Args:
            by: As for `summary`.
            strata: The covariates by which the test is stratified.
            where: As for `summary`.
            cause: The cause of interest. The default is any cause.
            hazard: `"subdistribution"` compares the cause's incidence, after Fine and Gray.
        """
        return self._run_query(Logrank, "logrank", validate_arguments(LogrankQuery, locals()))

    def cox(
        self,
        covariates: Names | None = None,
        *,
        formula: str | None = None,
        where: Where | None = None,
        cause: str | None = None,
        hazard: Hazard = "cause-specific",
        from_time: float | None = None,
        split_at: Numbers | None = None,
        subgroups: Mapping[str, Names] | None = None,
        concordance: bool = False,
        predict: Mapping[str, Value] | Iterable[Mapping[str, Value]] | None = None,
        standardize: str | None = None,
        times: Numbers | None = None,
        weighting: Weighting = "none",
        confidence: float = 0.95,
    ) -> Cox:
        """Fit a Cox model, with a joint test and a proportional hazards test for each term.

        Args:
            covariates: The short form of a formula that only adds covariates.
            formula: A right-hand side in R's notation: `"rx * sex + ns(age, df = 3)"`.
            where: As for `summary`.
            cause: The cause of interest. The default is any cause.
            hazard: `"subdistribution"` fits Fine and Gray's model.
            from_time: A landmark time: fit and predict for the patients who reached it.
            split_at: Increasing times. Each period between them has its own hazard ratios.
            subgroups: An effect within each level of some categories:
                `{"effect": "rx", "by": ["sex"]}`.
            concordance: Also give Harrell's C.
            predict: Covariate profiles to predict a curve for: `[{"age": 60, "sex": "F"}]`.
            standardize: A category: a curve for each level, averaged over the other covariates.
            times: The evaluation times of those curves. The default is a regular grid.
            weighting: `"efficient"` narrows the intervals, if hazards are proportional.
            confidence: The confidence level.
        """
        return self._run_query(Cox, "cox", validate_arguments(CoxQuery, locals()))._attach_server(
            self._run_figure_query
        )

    @abstractmethod
    def _run_query[R: QueryResult](self, result_type: type[R], route: str, query: Query) -> R:
        """Answer `query`. `route` is the name of its method and of its REST route."""

    def _run_figure_query(self, query: Query) -> Curves | Logrank | Cox:
        """Run an additional query that a figure needs."""
        if isinstance(query, CurveQuery):
            return self._run_query(Curves, "curves", query)
        if isinstance(query, CoxQuery):
            return self._run_query(Cox, "cox", query)
        return self._run_query(Logrank, "logrank", query)
