"""From a pool's noisy counts to levels that keep coverage. Proofs: docs/proofs/pools.md."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import scipy

from fedcredal.privacy.confidence import slope_at
from fedcredal.privacy.pool_noise import PoolNoise
from fedcredal.types import Bools, Floats, Ints

# A stratum's margin is set for the size at which its bar is this many deviations of the noise.
GATE = 0.75
# Its highest knot is let off this many of its own deviations: to fail there is to flag everyone.
BONUS = 1.7
# Rounding in a sum of counts is far below this many rows.
_ROUNDING = 1e-6
# The tilts that a Chernoff bound tries, as parts of the highest that the noise allows.
_TILTS = np.geomspace(1e-4, 0.99, 80)
_MOST_TILT = 4.0


@dataclass(frozen=True)
class PoolRule:
    """Decides which knots a pool's threshold may pass, given the law of its noise.

    Counts have the cells on their last axis, from the highest scores down.
    """

    noise: PoolNoise

    @cached_property
    def margins(self) -> Floats:
        """Rows added at each knot. Quiet knots take more, so that they add little to `misses`."""
        deviations = self.noise.deviations
        return self.noise.step * np.floor((deviations.max() - deviations) / self.noise.step)

    @cached_property
    def _integral(self) -> Floats:
        noise = self.noise
        worst = np.zeros(len(noise.points))
        shifts = np.rint(self.margins / noise.step).astype(int)
        for shift, chances in zip(shifts, noise.chances, strict=True):
            np.maximum(worst[shift:], chances[: len(worst) - shift], out=worst[shift:])
        return noise.step * np.append(0.0, np.cumsum(worst[:-1]))

    def misses(self, bar: Floats | float) -> Floats:
        """A bound on the rows missed on average, if knots are passed up to a height of `bar`."""
        points = self.noise.points
        return np.interp(bar, points, self._integral) + np.maximum(bar - points[-1], 0) + _ROUNDING

    def estimates(self, counts: Ints, rows: int) -> Floats:
        """The count above each knot, using the public total."""
        surplus = counts.sum(axis=-1, keepdims=True) - rows
        return np.cumsum(counts, axis=-1)[..., :-1] - self.noise.weights * surplus

    def levels(self, counts: Ints, rows: int) -> Floats:
        """The contour just above each knot."""
        heights = 1 + self.estimates(counts, rows) + self.margins
        misses = self.misses(heights) if self.noise.draws else heights
        return np.maximum.accumulate(misses, axis=-1) / rows

    @cached_property
    def bonuses(self) -> Floats:
        """For a stratum: the rows by which each knot is easier to pass than the others."""
        bonuses = np.zeros(self.noise.cells - 1)
        bonuses[0] = self.noise.step * np.floor(BONUS * self.noise.deviations[0] / self.noise.step)
        return bonuses

    def most_misses(self, bar: float) -> float:
        """For a stratum: the most rows missed on average, wherever its rows lie among the knots."""
        noise = self.noise
        bars = np.ceil((bar + self.bonuses) / noise.step - 1e-9).astype(int) - 1
        bars += len(noise.points) // 2
        # Counts in steps, rounded up. They are far apart only where a knot is almost never passed.
        counts = np.unique(np.ceil(128 * np.sinh(np.arange(0, np.arcsinh(bars[0] / 64), 1 / 128))))
        least = np.append(0, counts[:-1]).astype(int)
        gained = counts[:, None] - counts
        ordered = np.where(gained >= 0, 0.0, -np.inf)
        most = ordered[0]  # For each count above the knot so far, the most that are missed.
        for knot_bar, chances in zip(bars, noise.chances, strict=True):
            passing = np.where(least <= knot_bar, chances[np.maximum(knot_bar - least, 0)], 0.0)
            most = (most + gained * passing[:, None] + ordered).max(axis=1)
        return noise.step * float(most.max()) + _ROUNDING

    @cached_property
    def gate(self) -> tuple[float, float]:
        """For a stratum: the least noisy size that gets a threshold, and the margin it needs."""
        noise, share = self.noise, self.noise.share or 0.0
        if not noise.draws:
            return 0.0, -2 * _ROUNDING
        bar = GATE * float(noise.deviations.max())
        expected = self.most_misses(bar)
        values, masses = noise.sum_over(noise.cells)
        seldom = values[np.searchsorted(np.cumsum(masses), 1 - share + 1e-9)]
        return expected / share + seldom + 1, expected - bar

    def passed(self, counts: Ints) -> Bools:
        """For a stratum, whose size is private: the knots that its threshold may pass."""
        size = counts.sum(axis=-1, keepdims=True)
        least, margin = self.gate
        heights = 1 + np.cumsum(counts, axis=-1)[..., :-1] - self.bonuses + margin + _ROUNDING
        within = heights <= self.noise.weights * size
        return np.logical_and.accumulate(within, axis=-1) & (size >= least)

    def confident(self, counts: Ints, rows: int, alpha: float, confidence: float) -> Bools:
        """The knots that may be passed, if the chance of missing over `alpha` must be small."""
        within = self.estimates(counts, rows) <= _bars(self, rows, alpha, confidence)
        return np.logical_and.accumulate(within, axis=-1)

    def confident_in_stratum(self, counts: Ints, expected: int, confidence: float) -> Bools:
        """As `confident`, for a stratum of any size. It is tightest near the `expected` size."""
        slopes, drops = stratum_lines(self.noise, expected, confidence)
        size = counts.sum(axis=-1, keepdims=True)
        within = np.cumsum(counts, axis=-1)[..., :-1] <= slopes * size - drops
        return np.logical_and.accumulate(within, axis=-1)


@lru_cache(maxsize=1024)
def usual_margin(cells: int, draws: int, alpha: float) -> float:
    """For forecasts: about a stratum's margin, as a part of the largest deviation of its noise.

    That part hardly depends on epsilon, or on further cells and draws, which are slow to tabulate.
    """
    rule = PoolRule(PoolNoise(min(cells, 64), ((0.5, min(draws, 2)),), alpha))
    return rule.gate[1] / float(rule.noise.deviations.max())


@lru_cache(maxsize=256)
def stratum_lines(noise: PoolNoise, expected: int, confidence: float) -> tuple[Floats, Floats]:
    """For each knot, the slope and the drop of a line in a stratum's noisy size.

    If too much of the stratum lies above the knot, its noisy count is seldom below the line. Every
    tilt gives such a line, and the one chosen is the highest at the `expected` size.
    """
    assert noise.share
    tilts = _TILTS * min([_MOST_TILT, *(rate for rate, _ in noise.draws)])
    slopes, above = slope_at(noise.share, tilts), np.arange(1, noise.cells)[:, None]
    of_noise = above * noise.log_mgf(tilts * (1 - slopes))
    of_noise += (noise.cells - above) * noise.log_mgf(tilts * slopes)
    drops = (of_noise - np.log1p(-confidence)) / tilts + _ROUNDING
    best = np.argmax(slopes * expected - drops, axis=1)
    return slopes[best], drops[np.arange(len(best)), best]


@lru_cache(maxsize=32)
def _bars(rule: PoolRule, rows: int, alpha: float, confidence: float) -> Floats:
    """For each knot, an estimate that is seldom as low if over `alpha` of the pool lies above."""
    noise = rule.noise
    masses = np.diff(noise.chances, axis=1, prepend=0.0)
    low = np.full(noise.cells - 1, noise.points[0] - 1)
    high = np.full(len(low), alpha * rows)
    while (high - low).max() > 0.1:
        middle = (low + high) / 2
        counts = np.floor(middle[:, None] - noise.points + _ROUNDING).astype(np.int64)
        safe = (masses * _few_above(counts, alpha, rows)).sum(axis=1) <= 1 - confidence
        low, high = np.where(safe, middle, low), np.where(safe, high, middle)
    return low


def _few_above(counts: Ints, alpha: float, rows: int) -> Floats:
    """A bound on the chance of at most `counts` successes in `rows` independent trials whose
    chances average `alpha` or more (Hoeffding 1956)."""
    values = np.arange(counts.min(), counts.max() + 1)
    chances = np.where(
        values > alpha * rows - 1, 1.0, scipy.special.bdtr(np.clip(values, 0, rows), rows, alpha)
    )
    return np.where(values < 0, 0.0, chances)[counts - values[0]]


@lru_cache(maxsize=32)
def pool_rule(noise: PoolNoise) -> PoolRule:
    """The rule for this noise. It is shared, so that its tables are built once."""
    return PoolRule(noise)
