"""True statuses, in a type that hides them. Only `_status.reveal` reads one."""

from typing import NoReturn

from privsurv_shared import Ints


class TrueStatus:
    """Each patient's status: 0 for censored, and from 1 for the causes.

    It cannot be printed, pickled or copied.
    """

    __slots__ = ("_codes",)

    def __init__(self, codes: Ints) -> None:
        self._codes = codes

    def __repr__(self) -> str:
        return "TrueStatus(hidden)"

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError("True statuses cannot be serialised.")
