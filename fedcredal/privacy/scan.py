"""One level of a ladder: the random offsets of its target, and its scan.

A scan walks down the knots until their weights use up a random allowance.
"""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from math import ceil, exp, expm1, log

import numpy as np

from fedcredal.privacy.noise import Noise, geometric
from fedcredal.types import Floats, Ints

# A tail that has decayed by this many factors of e is far below the rounding of a float.
NEGLIGIBLE = 60.0
_PROPOSALS = 8

# Weights grow this much more slowly than the allowance does. That is far more than the rounding
# in `_integer_exp` at any rate from LEAST_RATE up, so the inequalities in the proof hold exactly
# for the integers used.
SLACK = 1e-6
LEAST_RATE = 2e-6
_PRECISION = 60


@dataclass(frozen=True)
class Offsets:
    """The law of i, which the first level uses, and j, which the later levels share.

    P(i, j) ∝ exp(-rise * max(i, j) - coupling * j - fall * max(-i, 0)), for i <= a and
    0 <= j <= b. A bound of None is no bound. With one level, b = 0.
    """

    rise: float
    fall: float
    coupling: float = 0.0
    a: int | None = None
    b: int | None = 0

    def draw(self, noise: Noise) -> tuple[int, int]:
        while True:
            up, test = geometric(noise, self.rise, 2 * _PROPOSALS).reshape(2, -1)
            i = up - geometric(noise, self.fall, _PROPOSALS)
            j = np.zeros_like(i) if self.b == 0 else geometric(noise, self.coupling, _PROPOSALS)
            if self.b is not None:
                j %= self.b + 1
            accepted = test >= j - np.maximum(i, 0)
            if self.a is not None:
                accepted &= i <= self.a
            if accepted.any():
                return int(i[accepted][0]), int(j[accepted][0])

    @property
    def highest(self) -> tuple[int, int]:
        """The bounds, or where there are none, values that are exceeded only negligibly."""
        reach = ceil(NEGLIGIBLE / self.rise)
        return reach if self.a is None else self.a, reach if self.b is None else self.b

    @cached_property
    def first(self) -> Floats:
        """P(i = 0), P(i = 1), and so on. Below 0, each step divides by exp(fall)."""
        a, b = self.highest
        i, j = np.arange(a + 1), np.arange(b + 1)
        up_to = np.cumsum(np.exp(-self.coupling * j))
        beyond = _sums_beyond(np.exp(-(self.rise + self.coupling) * j))
        split = np.minimum(i, b)
        weights = np.exp(-self.rise * i) * up_to[split] + beyond[split]
        return weights / (weights.sum() + weights[0] / expm1(self.fall))

    @cached_property
    def first_law(self) -> tuple[Ints, Floats]:
        """The values of i and their chances. The lowest value stands for all those below it too."""
        below = np.arange(-ceil(20 / self.fall), 0)
        chances = np.append(self.first[0] * np.exp(self.fall * below), self.first)
        chances[0] = self.chance_up_to(int(below[0]))
        return np.arange(below[0], len(self.first)), chances

    def chance_up_to(self, value: int) -> float:
        """P(i <= value), for a value of at most 0."""
        return float(self.first[0]) * exp(self.fall * value) / -expm1(-self.fall)

    @cached_property
    def mean(self) -> float:
        """E[i]."""
        return self.excess(0) - self.chance_up_to(-1) / -expm1(-self.fall)

    def excess(self, value: int) -> float:
        """E[max(i - value, 0)]."""
        if value < 0:
            return self.mean - value + self.chance_up_to(value - 1) / -expm1(-self.fall)
        return float(np.arange(len(self.first) - value) @ self.first[value:])

    @cached_property
    def later(self) -> Floats:
        """P(j = 0), P(j = 1), and so on."""
        a, b = self.highest
        j = np.arange(b + 1)
        split = np.minimum(j, a)
        up_to = split + 1 + 1 / np.expm1(self.fall)
        beyond = _sums_beyond(np.exp(-self.rise * np.arange(a + 1)))[split]
        weights = np.exp(-self.coupling * j) * (np.exp(-self.rise * j) * up_to + beyond)
        return weights / weights.sum()

    def delta(self, unit: int = 1) -> float:
        """A bound on the chance that adding `unit` to i, or 1 to j, leaves the support."""
        if self.a is not None and self.a < unit:
            return 1.0
        first = 0.0 if self.a is None else self.first[-unit:].sum()
        return float(first + (self.later[-1] if self.b else 0.0))


def _sums_beyond(terms: Floats) -> Floats:
    return np.append(np.cumsum(terms[:0:-1])[::-1], 0.0)


@dataclass(frozen=True)
class Scan:
    """A knot's height is `unit` times the count of scores above it, less `base`.

    It weighs exp(rate * height), with heights below `floor` counted as `floor`. The allowance
    lies below exp(rate * bar), so no knot as high as the bar is passed (for bars up to
    `ceiling`). Every `stride`-th knot is visited. Proof: docs/proofs/ladder.md.
    """

    rate: float
    floor: int
    ceiling: int
    stride: int = 1
    unit: int = 1

    @cached_property
    def weight(self) -> Callable[[int], int]:
        """A knot's weight from its height. Heights recur, in gaps and across simulated draws."""
        rate, floor = self.rate * (1 - SLACK), self.floor
        return lru_cache(4096)(lambda height: _integer_exp(rate * max(height - floor, 0)))

    def edge(self, bar: int) -> int:
        """Where the allowances for `bar` end and those for `bar + 1` begin."""
        return _integer_exp(
            self.rate * (bar - self.floor - SLACK * (self.ceiling + 1 - self.floor))
        )

    def allowance(self, bar: int, noise: Noise, *, narrow: bool) -> int:
        """Uniform below the bar's edge; if `narrow`, not below the edge before it."""
        if bar <= self.floor:
            return 0
        low = self.edge(bar - 1) if narrow else 0
        return low + noise.below(self.edge(bar) - low)

    def descend(
        self, scores: Floats, knots: Floats, start: int, allowance: int, base: int = 0
    ) -> int:
        """The index of the last knot passed below index `start`, or `start` if none is.

        `scores` and `knots` are ascending. Knots at the floor, or above every score, all weigh the
        same. They are counted and not visited, so the time does not grow with the grid.
        """
        steps = start // self.stride

        def steps_within(height: int) -> int:
            count = (height + base) // self.unit
            if not 0 <= count < len(scores):
                return 0 if count < 0 else steps
            return max(start - int(np.searchsorted(knots, scores[-1 - count])), 0) // self.stride

        lowest = max(self.floor, -base)
        flat, lightest = steps_within(lowest), self.weight(lowest)
        if allowance < flat * lightest:
            return start - allowance // lightest * self.stride
        too_high = lowest + int((log(allowance + 1) - log(lightest)) / self.rate * 1.001) + 1
        visited = start - self.stride * np.arange(flat + 1, steps_within(too_high) + 1)
        counts = len(scores) - np.searchsorted(scores, knots[visited], side="right")
        totals = list(accumulate(map(self.weight, (self.unit * counts - base).tolist())))
        return start - (flat + bisect_right(totals, allowance - flat * lightest)) * self.stride


def _integer_exp(exponent: float) -> int:
    """2**_PRECISION * exp(exponent) as an integer of any size, to a float's relative accuracy."""
    whole, fraction = divmod(exponent / log(2), 1)
    return int(2 ** (fraction + _PRECISION - 1)) << int(whole + 1)
