"""Counts split into shares, which keepers add up with noise.

Each share is sealed with HPKE (RFC 9180), so that only its keeper can open it. The proof is in
docs/proofs/keepers.md.
"""

import hashlib
import re
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np

from fedcredal.errors import InputError
from fedcredal.privacy.noise import Noise, rate_of
from fedcredal.types import Ints, Keys

_PREFIX = "keeper-"
_FIELD_SIZE = 2**255 - 19


def checked_public_key(text: str) -> str:
    """A public key whose checksum holds, so that nobody spends on shares that cannot be opened."""
    if not re.fullmatch(f"{_PREFIX}[0-9a-f]{{72}}", text) or _spelled(_raw(text)) != text:
        raise ValueError("is not a keeper's public key, or was not copied whole")
    # X25519 reads a larger number as another key, whose keeper could then be named twice.
    if int.from_bytes(_raw(text), "little") >= _FIELD_SIZE:
        raise ValueError("is not a public key as a keeper writes it")
    return text


def seal(content: bytes, public_key: str, context: bytes) -> bytes:
    """The content, encrypted so that it opens only with this key and the same `context`."""
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

    suite, key = hpke(), X25519PublicKey.from_public_bytes(_raw(public_key))
    try:
        return suite.encrypt(content, key, info=context)
    except ValueError:
        raise InputError(f"nothing can be sealed to {public_key}. Nothing was spent") from None


@dataclass(frozen=True)
class PrivateKey:
    """A keeper's key, which opens what was sealed to its `public_key`."""

    secret: bytes = field(repr=False)

    @property
    def public_key(self) -> str:
        return _spelled(self._key.public_key().public_bytes_raw())

    def open(self, sealed: bytes, context: bytes) -> bytes | None:
        """The content, or None if it was changed or is for another key or context."""
        from cryptography.exceptions import InvalidTag

        suite = hpke()
        try:
            return suite.decrypt(sealed, self._key, info=context)
        except (InvalidTag, ValueError):
            return None

    @cached_property
    def _key(self) -> Any:
        from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

        return X25519PrivateKey.from_private_bytes(self.secret)


@cache
def hpke() -> Any:
    """The one cipher suite. Everything but keepers works without it."""
    try:
        from cryptography.hazmat.primitives.hpke import AEAD, KDF, KEM, Suite
    except ImportError:
        raise InputError(
            "keepers need `cryptography` 47 or later, which an older Flower holds back. Upgrade "
            "both. Nothing was spent"
        ) from None
    return Suite(KEM.X25519, KDF.HKDF_SHA256, AEAD.AES_256_GCM)


def _raw(public_key: str) -> bytes:
    return bytes.fromhex(public_key.removeprefix(_PREFIX))[:32]


def _spelled(raw: bytes) -> str:
    return _PREFIX + (raw + hashlib.sha256(raw).digest()[:4]).hex()


@dataclass(frozen=True)
class Sharing:
    """Arithmetic modulo 2**bits, on tables of counts. A table's last axis holds its cells."""

    bits: int = 64

    def split(
        self, counts: Ints, keepers: int, uniform: Callable[[int], bytes] = secrets.token_bytes
    ) -> Keys:
        """A share for each keeper. They add up to the counts, and any but one are uniform."""
        drawn = np.frombuffer(uniform(8 * (keepers - 1) * counts.size), dtype="<u8")
        masks = drawn.reshape(-1, *counts.shape)
        return self._reduced(np.concatenate([masks, [counts.astype(np.uint64) - masks.sum(0)]]))

    def noisy_sum(self, shares: Iterable[Keys], cells: int, epsilon: float, noise: Noise) -> Keys:
        """One keeper's sum in so many cells, with all the noise that epsilon-privacy takes."""
        total = self.added(shares, cells)
        draws = noise.laplace(rate_of(epsilon, total.size), total.size)
        return self._reduced(total + draws.reshape(total.shape).astype(np.uint64))

    def added(self, tables: Iterable[Keys], cells: int) -> Keys:
        """Their sum. A table that has more cells has its neighbouring ones merged."""
        total = np.zeros((), dtype=np.uint64)
        for table in tables:
            if table.shape[1] != cells:
                table = table.reshape(len(table), cells, -1).sum(axis=2)
            total = total + table
        return self._reduced(total)

    def signed(self, table: Keys) -> Ints:
        """The numbers nearest to 0 that it stands for."""
        spare = 64 - self.bits
        return (table << np.uint64(spare)).view(np.int64) >> spare

    def _reduced(self, table: Keys) -> Keys:
        return table & np.uint64(2**self.bits - 1)


@dataclass(frozen=True)
class LeftToKeepers:
    """A site's randomness, less the noise in its counts. They may leave it only as shares."""

    source: Noise

    @property
    def simulated(self) -> bool:
        return self.source.simulated

    def laplace(self, rate: float, size: int) -> Ints:
        return np.zeros(size, dtype=np.int64)

    def gaussian(self, scale: int, size: int) -> Ints:
        return self.source.gaussian(scale, size)

    def below(self, bound: int) -> int:
        return self.source.below(bound)

    def permutation(self, size: int) -> Ints:
        return self.source.permutation(size)
