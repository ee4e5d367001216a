"""The keyed hash of patient ids. It is a stored format: if it changes, patients are drawn again.

hashlib holds the GIL for short inputs, so a long list is hashed in a subinterpreter, which has its
own GIL, while the caller does other work.
"""

import concurrent.futures
from collections.abc import Callable
from functools import partial

_BATCH_SIZE = 50_000
_MIN_BACKGROUND_ID_COUNT = 200_000  # These take about twice as long as starting a subinterpreter.


def start_hashing_ids(secret: bytes, ids: list[str]) -> Callable[[], bytes]:
    """Return a function that returns the concatenated 8-byte digests of the canonical `ids`."""
    if len(ids) < _MIN_BACKGROUND_ID_COUNT:
        return partial(_hash_batch, secret, ids)
    batches = [ids[start : start + _BATCH_SIZE] for start in range(0, len(ids), _BATCH_SIZE)]
    pool = concurrent.futures.InterpreterPoolExecutor(1)
    futures = [pool.submit(_hash_batch, secret, "\x01".join(batch)) for batch in batches]
    pool.shutdown(wait=False)

    def collect_digests() -> bytes:
        # The caller takes over the batches that have not started, from the last.
        digests = [
            _hash_batch(secret, batch) if future.cancel() else future.result()
            for batch, future in zip(reversed(batches), reversed(futures), strict=True)
        ]
        return b"".join(reversed(digests))

    return collect_digests


def _hash_batch(secret: bytes, ids: list[str] | str) -> bytes:
    """A string holds ids joined by U+0001, which no canonical id contains.

    The function uses no global, so a subinterpreter runs it without importing privsurv.
    """
    import hashlib

    hasher, digests = hashlib.blake2s(key=secret, digest_size=8), bytearray()
    for text in ids.split("\x01") if isinstance(ids, str) else ids:
        digest = hasher.copy()
        digest.update(text.encode())
        digests += digest.digest()
    return bytes(digests)
