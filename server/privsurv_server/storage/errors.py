"""Storage errors. Their messages are safe to show to the client."""


class NotFoundError(Exception):
    pass


class ConflictError(Exception):
    pass


class WithdrawnError(Exception):
    pass


class PreconditionFailedError(Exception):
    pass


class DamagedDataError(Exception):
    """Stored data fail their checksum."""


class DatabaseWriteError(Exception):
    """The database responds, but its disk is full or it is read-only."""


class UnusableDatabaseError(Exception):
    """The database is missing, damaged or of the wrong kind. Only an operator sees this."""
