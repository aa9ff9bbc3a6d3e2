"""A model's logits, as probabilities."""

import numpy as np
import scipy

from fedcredal.conformal import rows
from fedcredal.errors import InputError
from fedcredal.types import Floats

# So many logits are never all from 0 to 1 by chance.
_TELLING_VALUES = 50
# Work on this many values at a time stays in the processor's cache.
_BLOCK_VALUES = 2**16


def from_logits(values: Floats, *, exclusive: bool) -> Floats:
    """By the softmax of each row if the classes are `exclusive`, and else each on its own.

    A row that has no probabilities, such as one with a NaN, gets NaN.
    """
    if not exclusive or values.shape[1] == 1:
        return scipy.special.expit(values)
    chances = np.empty(values.shape)

    def fill(block: slice) -> None:
        with np.errstate(invalid="ignore"):
            weights = np.add(values[block], rows.least(-values[block]), out=chances[block])
            np.exp(weights, out=weights)
            weights /= weights.sum(axis=1, keepdims=True)

    rows.in_blocks(fill, len(values), max(_BLOCK_VALUES // values.shape[1], 1))
    return chances


def check_are_logits(low: float, high: float, count: int) -> None:
    """Refuse so many values from `low` to `high`, if they can only be probabilities."""
    if count >= _TELLING_VALUES and 0 <= low < high <= 1:
        raise InputError(
            'the study says outputs = "logits", but every output is from 0 to 1, as probabilities '
            "are. Give the model's raw logits, or take `outputs` out of the study"
        )
