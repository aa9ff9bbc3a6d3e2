"""One level of a ladder: walk down the knots until their weights use up a random allowance."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from math import log

import numpy as np

from fedcredal.privacy.noise import Noise
from fedcredal.types import Floats

# Weights grow this much more slowly than the allowance does. That is far more than the rounding
# in `_integer_exp` at any rate from LEAST_RATE up, so the inequalities in the proof hold exactly
# for the integers used.
SLACK = 1e-6
LEAST_RATE = 2e-6
_PRECISION = 60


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
