"""What client and server must agree on: studies, mechanisms, queries and wire schemas."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Bools", "Floats", "Ints"]

if TYPE_CHECKING:
    from privsurv_shared._arrays import Bools, Floats, Ints
else:

    def __getattr__(name: str) -> object:
        """NumPy is imported on first use, so that the commands start quickly."""
        if name not in __all__:
            raise AttributeError(name)
        return getattr(import_module("privsurv_shared._arrays"), name)
