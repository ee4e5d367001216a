"""The registry of mechanisms, and their noise models."""

from typing import Literal

from privsurv_shared.mechanisms.base import Capabilities, Mechanism
from privsurv_shared.mechanisms.geometric_noise import GeometricNoise
from privsurv_shared.mechanisms.noise import MAX_ALPHA, MIN_ALPHA, NoiseModel
from privsurv_shared.mechanisms.pooled import PooledMechanism
from privsurv_shared.mechanisms.randomized_response import RandomizedResponse
from privsurv_shared.mechanisms.records import RecordMechanism
from privsurv_shared.mechanisms.table import TableMechanism

__all__ = [
    "MAX_ALPHA",
    "MECHANISMS",
    "MIN_ALPHA",
    "Capabilities",
    "GeometricNoise",
    "Mechanism",
    "MechanismName",
    "NoiseModel",
    "RandomizedResponse",
]

MechanismName = Literal["records", "table", "pooled"]

MECHANISMS: dict[MechanismName, Mechanism] = {
    "records": RecordMechanism(),
    "table": TableMechanism(),
    "pooled": PooledMechanism(),
}
