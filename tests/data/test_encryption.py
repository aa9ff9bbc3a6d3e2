import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fedcredal import InputError
from fedcredal.inputs.encryption import encrypt, encrypt_with_fresh_keys

KEY, IV = bytes(range(16)), bytes(range(16, 32))


def test_each_row_decrypts_on_its_own():
    images = np.random.default_rng(0).integers(0, 256, (3, 28, 28))
    for image, row in zip(images, encrypt(images, key=KEY, iv=IV), strict=True):
        plain = Cipher(algorithms.AES(KEY), modes.CBC(IV)).decryptor().update(row.tobytes())
        assert list(plain) == image.ravel().tolist()


def test_a_fixed_key_leaks_the_shared_prefix_and_fresh_keys_do_not():
    rows = np.zeros((2, 64), dtype=np.uint8)
    rows[1, 40] = 1

    def shared_blocks(pair):
        return (pair[0] == pair[1]).reshape(-1, 16).all(axis=1).tolist()

    assert shared_blocks(encrypt(rows, key=KEY, iv=IV)) == [True, True, False, False]
    assert shared_blocks(encrypt_with_fresh_keys(rows)) == [False] * 4


@pytest.mark.parametrize(
    ("rows", "key", "iv", "message"),
    [
        (np.zeros((1, 16)), "a sixteen-letter", IV, "key must be"),
        (np.zeros((1, 16)), KEY, b"short", "IV must be"),
        (np.zeros((1, 15)), KEY, IV, "multiple of 16"),
        (np.zeros(16), KEY, IV, "rows of bytes"),
        (np.full((1, 16), 0.5), KEY, IV, "whole numbers"),
        (np.full((1, 16), 256), KEY, IV, "whole numbers"),
        (np.full((1, 16), np.nan), KEY, IV, "whole numbers"),
    ],
)
def test_bad_input_is_refused_with_its_cause(rows, key, iv, message):
    with pytest.raises(InputError, match=message):
        encrypt(rows, key=key, iv=iv)
