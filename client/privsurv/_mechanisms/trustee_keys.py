"""A trustee's key pair and fingerprint, and the HPKE encryption of a seed to that key."""

import hashlib
import os
import re

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric import mlkem, x25519

from privsurv._errors import InputError
from privsurv._options import format_option

# The suite and both key layouts are wire and stored formats.
_SUITE = hpke.Suite(hpke.KEM.MLKEM768_X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)
_MLKEM_SEED_BYTES, _X25519_KEY_BYTES = 64, 32
_FINGERPRINT_DIGITS = 40  # 160 bits.


class PrivateKey:
    """An ML-KEM-768 seed followed by an X25519 private key."""

    def __init__(self, secret: bytes) -> None:
        mlkem_key = mlkem.MLKEM768PrivateKey.from_seed_bytes(secret[:_MLKEM_SEED_BYTES])
        x25519_key = x25519.X25519PrivateKey.from_private_bytes(secret[_MLKEM_SEED_BYTES:])
        self._key = hpke.MLKEM768X25519PrivateKey(mlkem_key, x25519_key)
        self.public_key = (
            mlkem_key.public_key().public_bytes_raw() + x25519_key.public_key().public_bytes_raw()
        )

    def decrypt_seed(self, encrypted_seed: bytes, info: bytes) -> bytes | None:
        """Return None unless the seed was encrypted to this key with exactly this `info`."""
        try:
            return _SUITE.decrypt(encrypted_seed, self._key, info)
        except InvalidTag:
            return None


def generate_secret() -> bytes:
    """Return the bytes of a new `PrivateKey`."""
    return os.urandom(_MLKEM_SEED_BYTES + _X25519_KEY_BYTES)


def encrypt_seed(seed: bytes, public_key: bytes, info: bytes) -> bytes:
    """Raise ValueError if `public_key` is not a valid key."""
    key = hpke.MLKEM768X25519PublicKey(
        mlkem.MLKEM768PublicKey.from_public_bytes(public_key[:-_X25519_KEY_BYTES]),
        x25519.X25519PublicKey.from_public_bytes(public_key[-_X25519_KEY_BYTES:]),
    )
    return _SUITE.encrypt(seed, key, info)


def compute_fingerprint(public_key: bytes) -> str:
    digest = hashlib.sha256(b"privsurv trustee key v1\0" + public_key)
    return digest.hexdigest()[:_FINGERPRINT_DIGITS]


def parse_fingerprint(text: str) -> str:
    """Accept any letter case and separators, but never a prefix."""
    digits = re.sub(r"[\s:-]", "", str(text)).lower()
    if not re.fullmatch(f"[0-9a-f]{{{_FINGERPRINT_DIGITS}}}", digits):
        raise InputError(
            f"{format_option('trustee')} must be a fingerprint of {_FINGERPRINT_DIGITS} hexadecimal"
            " digits. Get it from the trustee, not from the server or its admin."
        )
    return digits
