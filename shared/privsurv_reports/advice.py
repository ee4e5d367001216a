"""Words advice with an interface's own option names."""

import re
from collections.abc import Callable

from privsurv_reports.charts import FigureOptions
from privsurv_shared.analyses.common import ResultWarning
from privsurv_shared.analyses.cox import CoxQuery
from privsurv_shared.analyses.curves import CurveQuery
from privsurv_shared.analyses.logrank import LogrankQuery

# Formats a parameter's name and its suggested value, which is None if there is none.
ParameterFormatter = Callable[[str, object], str]

_PARAMETERS = {
    name
    for model in (CurveQuery, CoxQuery, LogrankQuery, FigureOptions)
    for name in model.model_fields
}
_PARAMETER_PATTERN = re.compile(rf"`({'|'.join(sorted(_PARAMETERS))})(?:: ([\w-]+))?`")
_BOOLEANS = {"true": True, "false": False}


def rewrite_parameters(text: str, format_parameter: ParameterFormatter) -> str:
    """Replace each `name` or `name: value` of the REST API in `text`."""
    return _PARAMETER_PATTERN.sub(
        lambda match: format_parameter(match[1], _BOOLEANS.get(match[2], match[2])), text
    )


def format_warning(warning: ResultWarning, format_parameter: ParameterFormatter | None) -> str:
    """Return the limitation and its advice, by default with the REST API's names."""
    if format_parameter is None:
        return warning.message
    advice = (rewrite_parameters(item.text, format_parameter) for item in warning.advice)
    return " ".join([warning.limitation, *advice])
