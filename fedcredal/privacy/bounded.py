"""Integer noise with a certain bound, for sums. Proofs: docs/evalues.md, docs/prototypes.md."""

from bisect import bisect_left
from dataclasses import dataclass
from math import ceil, exp, expm1, log, sqrt

import numpy as np

from fedcredal.privacy.noise import Noise, geometric
from fedcredal.types import Ints

# Rates are this much lower than epsilon allows: far more than their floating-point rounding.
_SLACK = 1e-9
# Rényi orders, less one. Any order gives a valid bound, so a coarse search loses nothing sure.
_ORDERS = np.geomspace(1e-2, 1e6, 400)


@dataclass(frozen=True)
class BoundedLaplace:
    """One integer with P(k) ∝ exp(-rate |k|) for |k| <= bound.

    Added to an integer that a row moves by at most `sensitivity`, it is (epsilon, delta)-private.
    """

    sensitivity: int
    epsilon: float
    bound: int

    @classmethod
    def calibrated(cls, sensitivity: int, epsilon: float, delta: float) -> "BoundedLaplace":
        """The one with the least bound."""
        bounds = range(sensitivity, ceil(sensitivity * (3 - log(delta) / epsilon)))
        least = bisect_left(bounds, True, key=lambda b: cls(sensitivity, epsilon, b).delta <= delta)
        return cls(sensitivity, epsilon, bounds[least])

    @property
    def rate(self) -> float:
        return self.epsilon / self.sensitivity * (1 - _SLACK)

    @property
    def delta(self) -> float:
        """The chance of the `sensitivity` values at one end, which a neighbour cannot reach."""
        rate, beyond = self.rate, self.bound + 1
        end = exp(-rate * (beyond - self.sensitivity)) * -expm1(-rate * self.sensitivity)
        return (1 + _SLACK) * end / (1 + exp(-rate) - 2 * exp(-rate * beyond))

    def draw(self, noise: Noise) -> Ints:
        while True:
            if abs((draw := noise.laplace(self.rate, 1))[0]) <= self.bound:
                return draw


@dataclass(frozen=True)
class BoundedGaussian:
    """An integer vector with P(k) ∝ exp(-|k|² / 2 scale²) for Euclidean length |k| <= bound.

    Added to an integer vector that a row moves by a length of at most `sensitivity`, it is
    (epsilon, delta)-private.
    """

    dimension: int
    sensitivity: int
    epsilon: float
    scale: int
    bound: int

    @classmethod
    def calibrated(
        cls, dimension: int, sensitivity: int, epsilon: float, delta: float
    ) -> "BoundedGaussian":
        """Half of delta buys the least scale, and the rest the least bound."""

        def allowed(scale: int, bound: int, share: float) -> bool:
            return cls(dimension, sensitivity, epsilon, scale, bound).delta <= share * delta

        sizes = range(1, 2**50)
        scale = sizes[bisect_left(sizes, True, key=lambda scale: allowed(scale, 2**70, 0.5))]
        bound = sizes[bisect_left(sizes, True, key=lambda bound: allowed(scale, bound, 1.0))]
        return cls(dimension, sensitivity, epsilon, scale, bound)

    @property
    def delta(self) -> float:
        rho, orders = (self.sensitivity / self.scale) ** 2 / 2, _ORDERS
        exponents = orders * ((orders + 1) * rho - self.epsilon * (1 - _SLACK))
        exponents -= np.log1p(orders) + orders * np.log1p(1 / orders)
        unbounded = exp(min(exponents.min(), 0))
        excess = (self.bound / (self.scale * sqrt(self.dimension))) ** 2
        outside = exp(self.dimension / 2 * (1 + log(excess) - excess)) if excess > 1 else 1.0
        if outside > 0.5:
            return 1.0
        return (1 + _SLACK) * (unbounded + exp(self.epsilon) * outside) / (1 - outside)

    def draw(self, noise: Noise) -> Ints:
        while True:
            draws = _gaussian(noise, self.scale, self.dimension)
            if sum(k * k for k in draws) <= self.bound**2:
                return np.array(draws, dtype=np.int64)


def _gaussian(noise: Noise, scale: int, size: int) -> list[int]:
    """Discrete Gaussians: a Laplace draw k is kept with chance exp(-(|k| - scale)² / 2 scale²)."""
    kept: list[int] = []
    while len(kept) < size:
        draws = noise.laplace(1 / scale, size).tolist()
        tests = geometric(noise, 1 / (2 * scale**2), size).tolist()
        kept += [k for k, test in zip(draws, tests, strict=True) if test >= (abs(k) - scale) ** 2]
    return kept[:size]
