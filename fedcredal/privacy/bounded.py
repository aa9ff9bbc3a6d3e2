"""Noise with a certain bound, and the private sum of losses that an e-value contour needs.

See docs/papers/evalues.md and docs/papers/prototypes.md.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from math import exp, isqrt, log, sqrt

import numpy as np
import scipy

from fedcredal.conformal.contour import clipped_losses
from fedcredal.privacy.noise import Noise, geometric
from fedcredal.types import Floats, Ints

# Rates are this much lower than epsilon allows: far more than their floating-point rounding.
_SLACK = 1e-9
# Rényi orders, less one. Each gives a valid bound, and the least is taken.
_ORDERS = np.geomspace(1e-2, 1e6, 400)
# √dimension is rounded up to a multiple of 1 / _FINE, so that acceptance is a test on integers.
_FINE = 64

# Losses are rounded up to whole units, so that their sum can take integer noise.
UNITS_IN_A_CAP = 2**24


@dataclass(frozen=True)
class BoundedLaplace:
    """An integer vector with P(k) ∝ exp(-rate ⌈|k|⌉) for Euclidean length |k| <= bound.

    Added to an integer vector that a row moves by a length of at most `sensitivity`, it is
    (epsilon, delta)-private. It is for few dimensions: beyond 12, drawing it gets slow.
    """

    dimension: int
    sensitivity: int
    epsilon: float
    bound: int

    @classmethod
    def calibrated(
        cls, dimension: int, sensitivity: int, epsilon: float, delta: float
    ) -> "BoundedLaplace":
        """The law with the least bound that keeps within `delta`."""
        bound = _least(lambda bound: cls(dimension, sensitivity, epsilon, bound).delta <= delta)
        return cls(dimension, sensitivity, epsilon, bound)

    @property
    def rate(self) -> float:
        return self.epsilon / self.sensitivity * (1 - _SLACK)

    @property
    def delta(self) -> float:
        """A bound on the chance of the outer shell, which a neighbour may not reach."""
        cell = sqrt(self.dimension) / 2
        lengths = self.bound + np.array([-self.sensitivity - cell, cell, -cell])
        inner, outer, whole = scipy.special.gammaincc(
            self.dimension, self.rate * np.maximum(lengths, 0)
        )
        if whole > 0.5 or self.bound < self.sensitivity:
            return 1.0
        shell = (1 + _SLACK) * exp(self.rate * (2 * cell + 1)) * (inner - outer) / (1 - whole)
        return float(shell / 2 if self.dimension == 1 else shell)  # On a line, only one end counts.

    def draw(self, noise: Noise) -> Ints:
        """Independent coordinates, at a rate about √dimension times lower, thinned to this law."""
        slower = isqrt(self.dimension * _FINE**2 - 1) + 1
        while True:
            draw = noise.laplace(self.rate * _FINE / slower, self.dimension)
            squared = sum(k * k for k in draw.tolist())
            length = isqrt(squared - 1) + 1 if squared else 0
            excess = slower * length - _FINE * int(np.abs(draw).sum())
            if length <= self.bound and (
                not excess or geometric(noise, self.rate / slower, 1)[0] >= excess
            ):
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

        scale = _least(lambda scale: allowed(scale, 2**70, 0.5))
        bound = _least(lambda bound: allowed(scale, bound, 1.0))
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
            draws = noise.gaussian(self.scale, self.dimension).tolist()
            if sum(k * k for k in draws) <= self.bound**2:
                return np.array(draws, dtype=np.int64)


def _least(allowed: Callable[[int], bool]) -> int:
    sizes = range(1, 2**50)
    return sizes[bisect_left(sizes, True, key=allowed)]


@dataclass(frozen=True)
class LossSum:
    """Releases a number that is never below the sum of the losses, each clipped to [0, cap].

    (epsilon, delta)-private when one row is replaced. Proof: docs/papers/evalues.md.
    """

    cap: float
    law: BoundedLaplace

    @classmethod
    def calibrated(cls, cap: float, epsilon: float, delta: float) -> "LossSum":
        return cls(cap, BoundedLaplace.calibrated(1, UNITS_IN_A_CAP, epsilon, delta))

    @property
    def epsilon(self) -> float:
        return self.law.epsilon

    @property
    def delta(self) -> float:
        return self.law.delta

    @property
    def overshoot(self) -> float:
        """What the noise adds on average, in caps. It adds at most twice that."""
        return self.law.bound / self.law.sensitivity

    def __call__(self, losses: Floats, noise: Noise) -> float:
        units = self.law.sensitivity
        counted = np.ceil(clipped_losses(losses, self.cap) / self.cap * units).astype(np.int64)
        total = int(counted.sum()) + self.law.bound + int(self.law.draw(noise)[0])
        # The last factor outweighs the rounding in the divisions by the cap.
        return min(total / units, len(losses)) * self.cap * (1 + 1e-12)
