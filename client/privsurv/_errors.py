"""The SDK's exceptions. Each message gives the cause and the remedy, and is safe to display."""


class PrivsurvError(Exception):
    """The base class of all privsurv exceptions."""


class InputError(PrivsurvError, ValueError):
    """The data or the options are invalid. No noise was drawn."""


class PrivacyStop(PrivsurvError):
    """Continuing could violate the privacy guarantee. No noise was drawn."""


class LedgerError(PrivsurvError):
    """The ledger cannot be read or written."""


class ServerError(PrivsurvError):
    """The server rejected a request, or was unreachable (then `status` is None)."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
