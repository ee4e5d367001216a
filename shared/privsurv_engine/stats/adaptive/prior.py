"""A prior that is a mixture of Gaussians, each with independent coefficients."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from privsurv_shared import Floats, Ints

TERM_SCALES = np.r_[0, np.geomspace(0.01, 4, 14)]  # A term's standard deviation, in log hazard.
_LOG_SCALE_SD = 1.2  # The prior on a term's scale is log-normal.
_MAX_SMOOTH_FORMS = 10  # A term with more forms is a step, with one form per location.


@dataclass(frozen=True)
class MixtureTerm:
    """A log hazard component that is inactive, or has one of several equally probable forms."""

    columns: Ints  # (forms, coefficients)
    forms: Floats  # (forms, coefficients): prior variances at scale 1.
    log_probabilities: Floats  # For each of `TERM_SCALES`.
    typical_variance: float

    @classmethod
    def from_forms(
        cls, columns: Ints, forms: Floats, probability: float, scale: float
    ) -> MixtureTerm:
        """Each row of `forms` has a variance per column. All rows must have equally many zeros."""
        used = np.nonzero(forms)[1].reshape(len(forms), -1)
        weights = np.exp(-0.5 * (np.log(TERM_SCALES[1:] / scale) / _LOG_SCALE_SD) ** 2)
        probabilities = np.r_[1 - probability, probability * weights / weights.sum()]
        forms = np.take_along_axis(forms, used, 1)
        return cls(columns[used], forms, np.log(probabilities), probability * scale**2)

    @cached_property
    def distinct_columns(self) -> Ints:
        """`columns`, or its one row if every form has the same."""
        return self.columns[:1] if (self.columns == self.columns[0]).all() else self.columns


@dataclass(frozen=True)
class MixturePrior:
    fixed: Floats  # The variances of the coefficients that are always present.
    terms: list[MixtureTerm]
    initial: Floats  # The starting point of the search for the mode.

    @cached_property
    def smooth_variances(self) -> Floats:
        """The variances of one Gaussian prior with a typical amount of every non-step term."""
        variances = np.zeros_like(self.fixed)
        for term in self.terms:
            if len(term.forms) <= _MAX_SMOOTH_FORMS:
                form_variance = term.typical_variance / len(term.forms)
                np.add.at(variances, term.columns, form_variance * term.forms)
        return variances
