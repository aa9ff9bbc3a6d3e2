"""The ledger knows a row again under each task."""

import numpy as np
import pytest

import fedcredal as fc
from fedcredal.site.frames import checked_rows
from fedcredal.site.table_keys import TableKeys

GENERATOR = np.random.default_rng(0)
OUTPUTS, TRUTH = GENERATOR.random((60, 4, 3)), GENERATOR.random((60, 4, 3)) < 0.5


def keys_of(outputs, labels, censored=None, **keys):
    study = fc.Study(epsilon=1, **keys)
    return TableKeys(b"secret", study, checked_rows(study, outputs, labels, censored=censored))


@pytest.mark.parametrize(
    "keys",
    [
        lambda names: {"score": "recall", "classes": list(names)},
        lambda names: {"score": "absolute", "targets": dict.fromkeys(names, 1.0)},
    ],
)
def test_rows_are_known_whatever_the_order_of_their_columns(keys):
    outputs, labels = OUTPUTS[:, 0], 1.0 * TRUTH[:, 0]
    first = keys_of(outputs, labels, **keys("abc")).row_keys
    assert (first == keys_of(outputs[:, ::-1], labels[:, ::-1], **keys("cba")).row_keys).all()
    assert (first != keys_of(outputs, 1 - labels, **keys("abc")).row_keys).all()


def test_a_time_that_was_seen_is_known_with_a_horizon_or_without():
    predictions, times, censored = OUTPUTS[:, 0, 0], OUTPUTS[:, 0, 1], TRUTH[:, 0, 0]
    plain = keys_of(predictions, times, score="absolute").row_keys
    cut = keys_of(predictions, times, censored, score="absolute", horizon=2).row_keys
    assert ((plain == cut) == ~censored).all()
