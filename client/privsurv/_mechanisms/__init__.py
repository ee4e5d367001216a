"""The client's half of each mechanism: its sampler, its proof and its checks.

This is the only code that draws noise.
"""

from privsurv._errors import PrivacyStop
from privsurv._mechanisms.base import ClientMechanism, Contribution
from privsurv._mechanisms.pooled import PooledClientMechanism
from privsurv._mechanisms.records import RecordClientMechanism
from privsurv._mechanisms.table import TableClientMechanism
from privsurv_shared.study import StudyDefinition

__all__ = ["ClientMechanism", "Contribution", "create_mechanism"]

_MECHANISMS: dict[str, type[ClientMechanism]] = {
    "records": RecordClientMechanism,
    "table": TableClientMechanism,
    "pooled": PooledClientMechanism,
}


def create_mechanism(study: StudyDefinition) -> ClientMechanism:
    """Raise PrivacyStop for a mechanism that this client does not implement."""
    if study.mechanism not in _MECHANISMS:
        raise PrivacyStop(
            f"This privsurv cannot submit to a study with the mechanism {study.mechanism!a:.50}."
            " Upgrade the client."
        )
    return _MECHANISMS[study.mechanism](study)
