"""The law of the noise in a pool's summed counts. It depends on public values alone."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, sqrt

import numpy as np
import scipy

from fedcredal.types import Floats, Ints

# Laws are tabulated at this many points to a standard deviation.
POINTS = 64
# Outweighs the error of the transforms, and the mass that they wrap around.
SAFETY = 1e-10


@dataclass(frozen=True)
class PoolNoise:
    """Each of `cells` counts holds a sum of discrete Laplace `draws`: (rate, how many) pairs.

    At the knot with k cells above it, the server uses Z = (1 - w) A - w B, where A is the noise
    above the knot and B the noise below. `share` is w. If it is None, w = k / cells, which is
    the least noisy estimate of a count when the total is public.
    """

    cells: int
    draws: tuple[tuple[float, int], ...]
    share: float | None = None

    @cached_property
    def weights(self) -> Floats:
        above = np.arange(1, self.cells)
        return above / self.cells if self.share is None else np.full(len(above), self.share)

    @cached_property
    def cell_variance(self) -> float:
        return sum(times * 2 * np.exp(-rate) / np.expm1(-rate) ** 2 for rate, times in self.draws)

    @cached_property
    def deviations(self) -> Floats:
        """The standard deviation of Z at each knot, from the highest down."""
        above, w = np.arange(1, self.cells), self.weights
        return np.sqrt(self.cell_variance * ((1 - w) ** 2 * above + w**2 * (self.cells - above)))

    @cached_property
    def step(self) -> float:
        return max(float(self.deviations.max()), 1.0) / POINTS

    @cached_property
    def points(self) -> Floats:
        """The values of Z at which `chances` is tabulated."""
        reach = ceil(self._reach(self.deviations.max()) / self.step) + 2
        return np.arange(-reach, reach + 1, dtype=np.float64) * self.step

    @cached_property
    def chances(self) -> Floats:
        """(knots, points): a bound on the chance that Z lies below the next point."""
        if not self.draws:
            return np.broadcast_to(1.0 * (self.points >= 0), (self.cells - 1, len(self.points)))
        middle = len(self.points) // 2
        size = scipy.fft.next_fast_len(2 * len(self.points))
        chances = np.ones((self.cells - 1, len(self.points)))
        for k in range(1, self.cells // 2 + 1):
            laws = self.sum_over(k), self.sum_over(self.cells - k)
            for knot, (above, below) in {k - 1: laws, self.cells - k - 1: laws[::-1]}.items():
                w, transform = self.weights[knot], np.ones(size // 2 + 1, dtype=complex)
                for factor, (values, masses) in ((1 - w, above), (-w, below)):
                    places = np.floor(factor * values / self.step).astype(np.int64) % size
                    transform *= scipy.fft.rfft(np.bincount(places, masses, size))
                law = np.roll(scipy.fft.irfft(transform, size), middle)[: len(self.points)]
                chances[knot] = np.cumsum(law) + SAFETY
        return np.minimum(np.maximum.accumulate(chances, axis=1), 1.0)

    def log_mgf(self, tilts: Floats) -> Floats:
        """The logarithm of E[exp(tilt * one cell's noise)], for tilts below every rate."""
        total = np.zeros_like(tilts)
        for rate, times in self.draws:
            total -= times * np.log1p(-((np.sinh(tilts / 2) / np.sinh(min(rate, 100) / 2)) ** 2))
        return total

    def sum_over(self, cells: int) -> tuple[Ints, Floats]:
        """The values that the noise in so many cells adds up to, and their probabilities."""
        if not self.draws:
            return np.zeros(1, dtype=np.int64), np.ones(1)
        transform, size = self._log_transform
        reach = ceil(self._reach(sqrt(cells * self.cell_variance)))
        values = np.arange(-reach, reach + 1)
        return values, scipy.fft.irfft(np.exp(cells * transform), size)[values]

    @cached_property
    def _log_transform(self) -> tuple[Floats, int]:
        """The logarithm of one cell's characteristic function, and the period that it is for."""
        size = scipy.fft.next_fast_len(
            2 * ceil(self._reach(sqrt(self.cells * self.cell_variance))) + 1
        )
        waves = np.sin(np.pi * np.arange(size // 2 + 1) / size) ** 2
        terms = (
            times * np.log1p(waves / np.sinh(min(rate, 100) / 2) ** 2) for rate, times in self.draws
        )
        return -np.sum(list(terms), axis=0), size

    def _reach(self, deviation: float) -> float:
        """A distance that the noise passes with a chance far below `SAFETY`."""
        return 9 * deviation + max((40 / rate for rate, _ in self.draws), default=0.0)
