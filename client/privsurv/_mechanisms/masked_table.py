"""A pooled study's cryptography: masked uploads and aggregate shares. The proof is beside it."""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from uuid import UUID

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

from privsurv._mechanisms import noisy_table
from privsurv._mechanisms.trustee_keys import encrypt_seed
from privsurv_shared import Ints
from privsurv_shared.study import StudyDefinition

SEED_BYTES = 32
_INFO_PREFIX = b"privsurv pooled upload v1\0"


@dataclass(frozen=True)
class RoundContext:
    """All that a site and a trustee must agree on. Both take α and the layout from here only."""

    study_id: UUID
    study: StudyDefinition
    round_id: UUID
    round_name: str
    alpha: float
    cutoff: date | None
    replaced_round_ids: tuple[UUID, ...]

    @cached_property
    def digest(self) -> bytes:
        """The SHA-256 of a canonical encoding. It is a wire format, versioned by `_INFO_PREFIX`."""
        fields = {
            "study_id": str(self.study_id),
            "study": self.study.model_dump(mode="json", exclude_none=True),
            "round_id": str(self.round_id),
            "round_name": self.round_name,
            "alpha": self.alpha,
            "cutoff": self.cutoff and self.cutoff.isoformat(),
            "replaces": sorted(map(str, self.replaced_round_ids)),
        }
        encoding = json.dumps(fields, sort_keys=True, separators=(",", ":"), allow_nan=False)
        return hashlib.sha256(encoding.encode("ascii")).digest()

    def build_info(self, site: str) -> bytes:
        """Return HPKE's `info`. Only its last part varies in length, so it is unambiguous."""
        return _INFO_PREFIX + self.digest + site.encode()


def expand_mask(seed: bytes, length: int) -> Ints:
    """Return ChaCha20's keystream as 64-bit words. A seed is used once, so the nonce is zero."""
    encryptor = Cipher(algorithms.ChaCha20(seed, bytes(16)), mode=None).encryptor()
    return np.frombuffer(encryptor.update(bytes(8 * length)), "<i8")


def mask_counts(
    counts: Ints, public_keys: Sequence[bytes], info: bytes
) -> tuple[Ints, list[bytes]]:
    """Return `counts` plus a fresh mask for each key, modulo 2⁶⁴, and the encrypted seeds."""
    if not public_keys:
        raise ValueError("`public_keys` is empty, so the counts would not be masked.")
    seeds = [os.urandom(SEED_BYTES) for _ in public_keys]
    encrypted_seeds = [
        encrypt_seed(seed, key, info) for seed, key in zip(seeds, public_keys, strict=True)
    ]
    return counts + _sum_masks(seeds, len(counts)), encrypted_seeds


def draw_share(context: RoundContext, seeds: Iterable[bytes]) -> Ints:
    """Return a whole noise vector minus the seeds' masks. Publishing it spends the round's α."""
    length = context.study.table_length
    return noisy_table.sample_noise(length, context.alpha) - _sum_masks(seeds, length)


def _sum_masks(seeds: Iterable[bytes], length: int) -> Ints:
    total = np.zeros(length, np.int64)  # NumPy's array arithmetic wraps modulo 2⁶⁴.
    for seed in seeds:
        total += expand_mask(seed, length)
    return total
