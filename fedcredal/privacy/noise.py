"""Exact integer noise from OpenDP, and the histogram that adds it to counts in public cells."""

from dataclasses import dataclass
from functools import cache, lru_cache
from hashlib import shake_256
from math import sinh
from typing import Any, Protocol

import numpy as np

from fedcredal.types import Floats, Ints, Keys


class Noise(Protocol):
    """All the randomness that a site uses. Simulations supply a seeded one of the same law."""

    @property
    def simulated(self) -> bool:
        """Whether the draws can be reproduced, and so protect nobody."""

    def laplace(self, rate: float, size: int) -> Ints:
        """Independent integers with P(k) proportional to exp(-rate |k|)."""

    def gaussian(self, scale: int, size: int) -> Ints:
        """Independent integers with P(k) proportional to exp(-k² / 2 scale²)."""

    def below(self, bound: int) -> int:
        """A uniform integer from 0 to bound - 1, however large."""

    def permutation(self, size: int) -> Ints:
        """A uniform order of `size` rows. Privacy needs it to be secret."""


def geometric(noise: Noise, rate: float, size: int) -> Ints:
    """Independent integers k >= 0 with P(k) proportional to exp(-rate k)."""
    draws = noise.laplace(rate, size)
    return np.where(draws >= 0, draws, -draws - 1)


def uniform(noise: Noise, size: int) -> Floats:
    """Independent multiples of 2**-53 from 0 up to, but not including, 1."""
    return (_words(noise, size) >> np.uint64(11)) / 2**53


def _words(noise: Noise, size: int) -> Keys:
    return np.frombuffer(shake_256(noise.below(2**256).to_bytes(32)).digest(8 * size), dtype="<u8")


class OpenDPNoise:
    """Cryptographically secure, and impossible to seed."""

    simulated = False

    def laplace(self, rate: float, size: int) -> Ints:
        return np.array(_laplace(rate)(np.zeros(size, dtype=np.int64)), dtype=np.int64)

    def gaussian(self, scale: int, size: int) -> Ints:
        return np.array(_gaussian(scale)(np.zeros(size, dtype=np.int64)), dtype=np.int64)

    def below(self, bound: int) -> int:
        bits = bound.bit_length()
        while True:
            draw = int.from_bytes(_fair_bits()(bytes(bits // 8 + 1))) % 2**bits
            if draw < bound:
                return draw

    def permutation(self, size: int) -> Ints:
        return np.argsort(_words(self, size))


@lru_cache(maxsize=256)
def _laplace(rate: float) -> Any:
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    integers = domains.vector_domain(domains.atom_domain(T="i64"))
    scale = float(np.nextafter(1 / rate, np.inf))
    return measurements.make_laplace(integers, metrics.l1_distance(T="i64"), scale)


@lru_cache(maxsize=256)
def _gaussian(scale: int) -> Any:
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    integers = domains.vector_domain(domains.atom_domain(T="i64"))
    return measurements.make_gaussian(integers, metrics.l2_distance(T="i64"), float(scale))


@cache
def _fair_bits() -> Any:
    """Randomised response that replaces every bit with a fair coin."""
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    return measurements.make_randomized_response_bitvec(
        domains.bitvector_domain(max_weight=1), metrics.discrete_distance(), f=1.0
    )


def rate_of(epsilon: float, cells: int = 2) -> float:
    """The rate of each count's noise. A replaced row changes two counts, which divide epsilon."""
    return epsilon / min(cells, 2) * (1 - 1e-12)


def noise_variance(epsilon: float | None, cells: int = 2) -> float:
    """The variance of the noise in each count."""
    return 0.5 / sinh(min(rate_of(epsilon, cells), 100) / 2) ** 2 if epsilon else 0.0


@dataclass(frozen=True)
class Histogram:
    """Releases how many rows fall in each cell. A row whose cell is negative is not counted.

    Purely epsilon-private when one row is replaced. With no epsilon, the counts are exact.
    """

    cells: int
    epsilon: float | None
    delta = 0.0

    def __call__(self, cell_of_row: Ints, noise: Noise) -> Ints:
        counts = np.bincount(cell_of_row[cell_of_row >= 0], minlength=self.cells)
        if self.epsilon is None:
            return counts
        return counts + noise.laplace(rate_of(self.epsilon, self.cells), self.cells)
