"""The chance that one calibration falls short. Proof: docs/proofs/confidence.md."""

from bisect import bisect_right
from math import ceil

import numpy as np
from scipy.special import bdtr

from fedcredal.conformal.contour import rank
from fedcredal.types import Floats, Ints

_NO_OFFSET = np.zeros(1, dtype=np.int64), np.ones(1)


def chance_short(
    level: float, rows: int, bar: float, offset: tuple[Ints, Floats] = _NO_OFFSET
) -> float:
    """A bound on the chance that a threshold misses more than `level` of the population.

    It must have fewer scores above it than `bar` plus an offset, which has the given values and
    chances.
    """
    above = ceil(bar) + offset[0] - 1
    return float(offset[1] @ np.where(above < 0, 0.0, bdtr(np.clip(above, 0, rows), rows, level)))


def confident_rank(level: float, rows: int, confidence: float) -> int:
    """The exact threshold's rank from the top, lowered until `chance_short` is small enough."""
    ranks = range(1, rank(level, rows) + 1)
    return bisect_right(ranks, 1 - confidence, key=lambda k: chance_short(level, rows, k))
