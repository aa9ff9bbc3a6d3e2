"""The two random offsets that a ladder adds to its targets."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, exp, expm1

import numpy as np

from fedcredal.privacy.noise import Noise, geometric
from fedcredal.types import Floats, Ints

# A tail that has decayed by this many factors of e is far below the rounding of a float.
NEGLIGIBLE = 60.0
_PROPOSALS = 8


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
