"""The chance that one calibration falls short. Proof: docs/proofs/confidence.md."""

from bisect import bisect_right
from math import ceil, log1p

import numpy as np
import scipy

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
    return float(
        offset[1]
        @ np.where(above < 0, 0.0, scipy.special.bdtr(np.clip(above, 0, rows), rows, level))
    )


def confident_rank(level: float, rows: int, confidence: float) -> int:
    """The exact threshold's rank from the top, lowered until `chance_short` is small enough."""
    ranks = range(1, rank(level, rows) + 1)
    return bisect_right(ranks, 1 - confidence, key=lambda k: chance_short(level, rows, k))


def confidence_of_each(confidence: float | None, strata: int) -> float | None:
    """The confidence that each stratum needs, so that all are covered at once: a union bound."""
    return 1 - (1 - confidence) / strata if confidence and strata > 1 else confidence


def slope_at(level: float, tilt: Floats | float) -> Floats:
    """The slope s for which exp(tilt * (s - miss)) has mean 1, if a miss has the chance `level`.

    It falls from `level` to 0 as the tilt grows.
    """
    return -np.log1p(level * np.expm1(-tilt)) / tilt


def tilt_of(level: float, slope: float) -> float:
    """The inverse of `slope_at`, rounded down, for a slope below the level."""
    from scipy.optimize import brentq  # It would add a tenth of a second to every command.

    root = brentq(lambda t: slope_at(level, t) - slope, 1e-12, 1 - log1p(-level) / slope)
    return float(root) * (1 - 1e-6)


def chance_below_line(tilt: float, drops: Floats) -> Floats:
    """For every n at once, a bound on the chance that 1 + the misses of n rows <= s * n - drop.

    The slope s is that of the `tilt`.
    """
    return np.where(drops < 0, 1.0, scipy.special.ndtr(-np.sqrt(2 * tilt * np.maximum(drops, 0))))
