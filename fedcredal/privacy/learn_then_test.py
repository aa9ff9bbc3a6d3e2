"""Which cut-offs keep a promise about wrong answers, judged from noisy counts.

This is Learn then Test (Angelopoulos et al. 2021). Proof: docs/proofs/decisions.md.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import ceil, floor, sqrt
from typing import Self

import numpy as np
import scipy

from fedcredal.conformal.contour import StepContour
from fedcredal.privacy.pool_noise import POINTS, SAFETY, PoolNoise
from fedcredal.types import Floats, Ints


@dataclass(frozen=True, eq=False)
class Tested(StepContour):
    """A threshold that passed, with the p-values of all the candidates that it was chosen from.

    Candidates are tested from the strictest down. Each has a `stake` of the chance of error, and
    one that passes hands its own, with all that it was handed, to the next.
    """

    candidates: Floats
    stakes: Floats
    p_values: Floats

    @classmethod
    def of(cls, alpha: float, candidates: Floats, stakes: Floats, p_values: Floats) -> Self:
        threshold, held = np.inf, 0.0
        for candidate, stake, p_value in zip(candidates, stakes, p_values, strict=True):
            held += stake
            if p_value <= held:
                threshold = candidate
            else:
                held = 0.0
        return cls(np.array([alpha]), np.array([threshold]), candidates, stakes, p_values)

    @classmethod
    def highest(cls, contours: Sequence[Self]) -> Self:
        """A candidate passes for the hull only as far as it does at every member."""
        first, p_values = contours[0], np.max([each.p_values for each in contours], axis=0)
        return cls.of(first.levels[0], first.candidates, first.stakes, p_values)


def p_value(
    wrong: int, right: int, alpha: float, noise: PoolNoise, bands: int, doubt: float
) -> float:
    """The p-value for the claim that answers are wrong more often than `alpha`.

    Each count holds the noise of so many `bands`. The true number of answers is not known, so the
    worst is taken among all that are credible. `doubt` is the chance that it is not among them.
    """
    excess = (1 - alpha) * wrong - alpha * right
    if excess >= 0:
        return 1.0
    if not noise.draws:
        return float(scipy.special.bdtr(wrong, wrong + right, alpha))
    points, below, reach = _noise_law(noise, bands, alpha, doubt)
    fewest, most = max(wrong + right - reach, 0), max(wrong + right + reach, 0)
    sampling = sqrt(alpha * (1 - alpha) * most)
    step = max(sampling / POINTS, points[1] - points[0])
    # Each number of answers stands for those up to `gap` more, which have no fewer wrong ones.
    gap = floor(step / alpha)
    answers = np.arange(fewest, most + 1, gap + 1)[:, None]
    spread = ceil(8 * sampling) + 8
    wrongs = np.floor(alpha * answers) + np.arange(-spread, spread + 1, ceil(step))
    at_least = _chance_of_at_least(wrongs, answers, alpha)
    room = excess - wrongs + alpha * (answers + gap)
    chances = np.append(SAFETY, below)[np.searchsorted(points, room + 1e-6, "right")]
    within = -np.diff(at_least, append=0.0, axis=1) * chances
    return min(float((1 - at_least[:, 0] + within.sum(axis=1)).max()) + doubt, 1.0)


def _chance_of_at_least(wrongs: Floats, answers: Floats, alpha: float) -> Floats:
    possible = np.clip(wrongs, 1, np.maximum(answers, 1))
    chances = scipy.special.betainc(possible, np.maximum(answers - possible + 1, 1), alpha)
    return np.where(wrongs <= 0, 1.0, np.where(wrongs > answers, 0.0, chances))


@lru_cache(maxsize=256)
def _noise_law(
    noise: PoolNoise, bands: int, alpha: float, doubt: float
) -> tuple[Floats, Floats, int]:
    """The law of the noise in the excess, and how far the noise in the total can credibly reach.

    The law is given as points, and a bound on the chance of lying below the next one. It is rounded
    against passing.
    """
    values, masses = noise.sum_over(bands)
    step = max(sqrt(bands * noise.cell_variance), 1.0) / POINTS
    parts = [np.floor(factor * values / step).astype(np.int64) for factor in (1 - alpha, -alpha)]
    law = _law_of_sum(*(np.bincount(part - part.min(), masses) for part in parts))
    points = (np.arange(len(law)) + sum(part.min() for part in parts)) * step
    below = np.minimum(np.maximum.accumulate(np.cumsum(law)) + SAFETY, 1.0)
    total = np.cumsum(_law_of_sum(masses, masses)) + SAFETY
    return points, below, int(-2 * values[0] - np.argmax(total > doubt / 2))


def _law_of_sum(first: Floats | Ints, second: Floats | Ints) -> Floats:
    """A convolution. Importing `scipy.signal` for it would add half a second to every command."""
    size = len(first) + len(second) - 1
    period = scipy.fft.next_fast_len(size)
    product = scipy.fft.rfft(first, period) * scipy.fft.rfft(second, period)
    return scipy.fft.irfft(product, period)[:size]
