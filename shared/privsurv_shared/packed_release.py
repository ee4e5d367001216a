"""A release as it is stored: a .npy file of its records or counts, and nothing else."""

import hashlib
import io
from collections.abc import Iterable
from compression import zstd
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privsurv_shared import Ints
from privsurv_shared.records import RecordArray, encode_npy_header

# A database driver copies a value several times, and records can be four times their JSON's size.
_MIN_COMPRESSED_BYTES = 4 * 2**20
# A worker thread, if libzstd supports one, compresses a block while the next is validated.
_ZSTD_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.nb_workers: min(1, zstd.CompressionParameter.nb_workers.bounds()[1]),
}


@dataclass(frozen=True)
class PackedRelease:
    site: str  # For a round's sum, the round's name.
    alpha: float
    count: int  # The patient count. For a table, an estimate from its noisy counts.
    data: bytes
    created_at: datetime | None = None  # None until it is stored.
    cutoff: date | None = None  # A round's.

    def read_records(self, dtype: np.dtype[Any]) -> RecordArray:
        # The study fixes the dtype, and parsing each header would dominate for small releases.
        data = self._open_content().read()
        return np.frombuffer(data, dtype, offset=len(data) - self.count * dtype.itemsize)

    def read_counts(self) -> Ints:
        counts: Ints = np.load(io.BytesIO(self._open_content().read()), allow_pickle=False)
        return counts

    def compute_digest(self) -> str:
        """Return the SHA-256 of the uncompressed content."""
        return hashlib.file_digest(self._open_content(), "sha256").hexdigest()

    def _open_content(self) -> io.BytesIO | zstd.ZstdFile:
        file = io.BytesIO(self.data)
        return file if self.data.startswith(np.lib.format.MAGIC_PREFIX) else zstd.ZstdFile(file)


def pack_blocks(dtype: np.dtype[Any], length: int, blocks: Iterable[NDArray[Any]]) -> bytes:
    """Pack `length` values from `blocks`, holding only one uncompressed block in memory."""
    file = io.BytesIO()
    is_large = length * dtype.itemsize >= _MIN_COMPRESSED_BYTES
    with zstd.ZstdFile(file, "w", options=_ZSTD_OPTIONS) if is_large else nullcontext(file) as sink:
        sink.write(encode_npy_header(dtype, length))
        for block in blocks:
            sink.write(block.tobytes())
    return file.getvalue()
