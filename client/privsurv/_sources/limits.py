"""Size limits on the input."""

from privsurv._errors import InputError

MAX_FILE_BYTES = 8 * 2**30
MAX_WORKBOOK_BYTES = 2 * 2**30  # Uncompressed, since a whole sheet is held in memory.
MAX_SPARSE_CELLS = 5_000_000  # The bounding area of a nearly empty sheet.
MAX_ROWS = 5_000_000
MAX_ROWS_ABOVE_HEADER = 200


def require_within(size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise InputError(
            f"The input has more than {limit:,} {unit}, which is the limit. "
            "Export only the rows and columns that the study needs."
        )
