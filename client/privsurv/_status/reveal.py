"""The one way to read true statuses. Only the samplers and the exposure check may import it."""

from privsurv._status import TrueStatus
from privsurv_shared import Ints


def reveal(status: TrueStatus) -> Ints:
    return status._codes
