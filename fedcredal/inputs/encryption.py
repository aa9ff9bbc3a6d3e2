"""Rows of bytes as AES ciphertext, to serve as a model's features.

This is no privacy guarantee. A model can learn from fixed-key ciphertext only because it leaks
which rows begin with the same bytes. See docs/papers/encrypted.md.
"""

import secrets
from functools import partial

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import ArrayLike, NDArray

from fedcredal.errors import InputError

BLOCK = 16
Bytes = NDArray[np.uint8]


def encrypt(rows: ArrayLike, *, key: bytes, iv: bytes) -> Bytes:
    """Each row's AES-CBC ciphertext under one key and IV, with no padding: (rows, bytes).

    NOT private: anyone who sees the result can tell equal rows, and how many leading blocks any
    two rows share. Draw `key` and `iv` with `secrets.token_bytes(16)`.
    """
    if not isinstance(key, bytes) or len(key) not in (16, 24, 32):
        raise InputError("the key must be 16, 24 or 32 bytes, such as secrets.token_bytes(16)")
    if not isinstance(iv, bytes) or len(iv) != BLOCK:
        raise InputError("the IV must be 16 bytes, such as secrets.token_bytes(16)")
    return np.array([_ciphertext(row, key, iv) for row in _checked_bytes(rows)])


def encrypt_with_fresh_keys(rows: ArrayLike) -> Bytes:
    """The control: each row under a key and IV of its own, which are thrown away."""
    fresh = partial(secrets.token_bytes, BLOCK)
    return np.array([_ciphertext(row, fresh(), fresh()) for row in _checked_bytes(rows)])


def _ciphertext(row: Bytes, key: bytes, iv: bytes) -> Bytes:
    encryptor = Cipher(algorithms.AES(key), modes.CBC(iv)).encryptor()
    return np.frombuffer(encryptor.update(row.tobytes()), np.uint8)


def _checked_bytes(rows: ArrayLike) -> Bytes:
    try:
        array = np.asarray(rows)
    except ValueError:
        raise InputError("the rows must all have the same number of bytes") from None
    if array.ndim < 2 or not array.size:
        raise InputError(f"expected one or more rows of bytes, not shape {array.shape}")
    in_range = array.dtype.kind in "iuf" and array.min() >= 0 and array.max() <= 255
    if not in_range or ((plain := array.astype(np.uint8, copy=False)) != array).any():
        raise InputError("the rows must hold whole numbers from 0 to 255. Scale after encrypting")
    if plain[0].size % BLOCK:
        raise InputError(
            f"a row has {plain[0].size} bytes, and AES takes a multiple of {BLOCK}: pad with zeros"
        )
    return plain.reshape(len(plain), -1)
