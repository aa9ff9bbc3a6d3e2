"""The chances that one calibration falls short, and that a sum of noise is large.

See docs/proofs/confidence.md.
"""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import ceil, log1p

import numpy as np
import scipy

from fedcredal.conformal.contour import rank
from fedcredal.types import Floats, Ints

_NO_OFFSET = np.zeros(1, dtype=np.int64), np.ones(1)

# The tilts that `chance_above` tries, as parts of the highest.
_TILTS = np.linspace(0.005, 0.995, 100)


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


def chance_above(height: float, variance: float, draws: int, other_variance: float) -> float:
    """About the chance that so many Laplace `draws` of this total variance pass a height.

    A normal variable of `other_variance` is added to them. This is the saddle-point approximation,
    on which neither privacy nor coverage rests.
    """
    if height <= 0:
        return 1.0
    if not variance:
        return 0.0
    scale = (variance / (2 * draws)) ** 0.5
    tilts = _TILTS * min(1 / scale, 1.2 * height / (variance + other_variance))
    room = 1 - (scale * tilts) ** 2
    exponents = other_variance * tilts**2 / 2 - draws * np.log(room) - tilts * height
    k = int(exponents.argmin())
    curvature = other_variance + variance * (2 - room[k]) / room[k] ** 2
    return float(np.exp(exponents[k]) / max(tilts[k] * (2 * np.pi * curvature) ** 0.5, 2))


@dataclass(frozen=True)
class LaplaceSum:
    """A sum of independent Laplace variables. `scales` says how many there are of each scale.

    Its tail is an approximation, on which neither privacy nor coverage rests.
    """

    scales: Mapping[float, float]

    @property
    def variance(self) -> float:
        return sum(2 * scale**2 * count for scale, count in self.scales.items())

    def above(self, heights: Floats) -> Floats:
        """The chance that it passes each height, by the formula of Lugannani and Rice."""
        if self.variance < 1e-12:
            return np.where(heights <= 0, 1.0, 0.0)
        tails = np.exp(np.interp(np.abs(heights), *self._tail))
        return np.where(heights >= 0, tails, 1 - tails)

    @cached_property
    def _tail(self) -> tuple[Floats, Floats]:
        """Some heights, and the logarithm of the chance of passing each."""
        scales, counts = np.array(list(self.scales.items())).T
        reach = min(9 * scales.max() / self.variance**0.5, 1.0)
        tilts = (1 - np.geomspace(0.98, 0.01, 150)) * reach / scales.max()
        squares = (scales * tilts[:, None]) ** 2
        heights = 2 * tilts * (scales**2 / (1 - squares) @ counts)
        curvatures = 2 * scales**2 * (1 + squares) / (1 - squares) ** 2 @ counts
        w, u = np.sqrt(2 * (tilts * heights + np.log1p(-squares) @ counts)), tilts * curvatures**0.5
        # Far out the chance itself underflows, so its factor exp(-w² / 2) is kept apart.
        rest = scipy.special.erfcx(w / np.sqrt(2)) / 2 + (1 / u - 1 / w) / np.sqrt(2 * np.pi)
        return np.append(0, heights), np.append(np.log(0.5), np.log(rest) - w**2 / 2)
