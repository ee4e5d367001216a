"""The server's half of each mechanism: validating, aggregating and exporting its releases."""

from privsurv_server.mechanisms.base import ServerMechanism
from privsurv_server.mechanisms.pooled import PooledServerMechanism
from privsurv_server.mechanisms.records import RecordServerMechanism
from privsurv_server.mechanisms.table import TableServerMechanism
from privsurv_shared.mechanisms import MechanismName
from privsurv_shared.study import StudyDefinition

SERVER_MECHANISMS: dict[MechanismName, type[ServerMechanism]] = {
    "records": RecordServerMechanism,
    "table": TableServerMechanism,
    "pooled": PooledServerMechanism,
}


def create_server_mechanism(study: StudyDefinition) -> ServerMechanism:
    """There is no default: an unregistered mechanism raises KeyError, so nothing is stored."""
    return SERVER_MECHANISMS[study.mechanism](study)
