"""Likely meanings of status values. They are only suggested in errors, and never applied."""

import re
from collections.abc import Mapping

from privsurv._sources.header import normalize_column_name

_CENSORED_LABEL = re.compile(r"\b(alive|living|censored|lost)\b|free\b")
_EVENT_LABEL = re.compile(
    r"\b(dead|died|deceased|death|expired|event|relapsed?|recurred|recurrence|progress(ed|ion))\b"
)
_NEGATION = re.compile(r"\b(no|non|not|never|without)\b")
# In `vital_status` and `censor`, either value is the event in common conventions.
_STATUS_NAME = re.compile(r"(overall|os|[pdre]fs|dss|fu|f|event)?(surv(ival)?)?(status|stat)|os")


def guess_event_keys(column_name: str, labels: Mapping[str, str]) -> set[str]:
    """Return the keys of `labels` that probably mean the event, or none if any is doubtful."""
    name, values = normalize_column_name(column_name), set(labels.values())
    if name == "cnsr" and all(map(str.isdecimal, values)):  # CDISC ADaM.
        events = {"0"}
    elif _STATUS_NAME.fullmatch(name) and values in ({"0", "1"}, {"1", "2"}):  # R's survival.
        events = {max(values)}
    else:
        events = {value for value in values if not _CENSORED_LABEL.search(value)}
        if not all(map(_EVENT_LABEL.search, events)) or any(map(_NEGATION.search, values)):
            return set()
    return {key for key, label in labels.items() if label in events}
