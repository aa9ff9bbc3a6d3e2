"""A private centre, and a ladder on the distances to it. Proofs: docs/papers/prototypes.md."""

from dataclasses import dataclass, replace
from math import ceil, sqrt

import numpy as np

from fedcredal.conformal.contour import StepContour
from fedcredal.conformal.prototype import ROUNDING, distances, projected, widened
from fedcredal.privacy.bounded import BoundedGaussian, BoundedLaplace
from fedcredal.privacy.ladder import Ladder
from fedcredal.privacy.noise import Noise
from fedcredal.privacy.tuning import MOST_EPSILON, Overshoots, Tuning, tuned_ladder
from fedcredal.types import Floats, Ints

UNITS_IN_A_RADIUS = 2**14
# The centre's share of epsilon, best first. The later ones leave a small site's ladder enough.
_CENTRE_SHARES = (0.65, 0.5, 0.35)
# Up to here Laplace noise has the smaller bound, and needs no more than half of epsilon.
_FEW_DIMENSIONS = 12
# Under `coverage`, the centre takes a quarter of the rows, or half if that leaves it noisier than
# this share of the ball's radius.
_NOISY = 0.15


@dataclass(frozen=True)
class Lattice:
    """Points of a ball, rounded to integer coordinates so that their sum can take exact noise."""

    radius: float
    dimension: int
    units: int = UNITS_IN_A_RADIUS

    @property
    def rounding(self) -> float:
        """The farthest that rounding moves a point, in units."""
        return sqrt(self.dimension) / 2

    @property
    def sensitivity(self) -> int:
        """The farthest that replacing a point moves the sum, in units."""
        return ceil(2 * (self.units + self.rounding) * (1 + ROUNDING))

    def total(self, points: Floats) -> Ints:
        scaled = projected(points, self.radius) * (self.units / self.radius)
        return np.rint(scaled).astype(np.int64).sum(axis=0)

    def mean(self, total: Ints, rows: int) -> Floats:
        return projected(
            total[None].astype(float) * (self.radius / self.units / rows), self.radius
        )[0]


@dataclass(frozen=True)
class PrototypeSuperset:
    """Releases a centre and a contour of the distance to it, never below the full conformal one.

    (epsilon, delta)-private when one row is replaced. The points must lie in the lattice's ball.
    """

    lattice: Lattice
    law: BoundedLaplace | BoundedGaussian
    ladder: Ladder

    @property
    def epsilon(self) -> float:
        return self.law.epsilon + self.ladder.epsilon

    @property
    def delta(self) -> float:
        return self.law.delta + self.ladder.delta

    def error(self, rows: int) -> float:
        """The centre is certainly this close to the mean of the points."""
        lattice = self.lattice
        units = self.law.bound / rows + lattice.rounding
        return lattice.radius * (units / lattice.units + ROUNDING)

    def __call__(self, points: Floats, noise: Noise) -> tuple[Floats, StepContour]:
        points, rows = points.reshape(len(points), -1), len(points)
        centre = self.lattice.mean(self.lattice.total(points) + self.law.draw(noise), rows)
        contour = self.ladder(distances(points, centre), noise)
        return centre, widened(contour, rows, self.error(rows))


@dataclass(frozen=True)
class PrototypeSplit:
    """Releases a centre from some rows, and a contour of the distance to it from the others.

    Each row is used once, so both parts spend the whole budget. Purely epsilon-private.
    """

    lattice: Lattice
    centre_rows: int
    centre_epsilon: float
    ladder: Ladder

    @property
    def epsilon(self) -> float:
        return max(self.centre_epsilon, self.ladder.epsilon)

    @property
    def delta(self) -> float:
        return self.ladder.delta

    @property
    def rate(self) -> float:
        """The sum's coordinates move by at most √dimension times its length, all together."""
        reach = self.lattice.sensitivity * sqrt(self.lattice.dimension)
        return self.centre_epsilon / reach * (1 - ROUNDING)

    def __call__(self, points: Floats, noise: Noise) -> tuple[Floats, StepContour]:
        shuffled = points.reshape(len(points), -1)[noise.permutation(len(points))]
        first, others = shuffled[: self.centre_rows], shuffled[self.centre_rows :]
        total = self.lattice.total(first) + noise.laplace(self.rate, self.lattice.dimension)
        centre = self.lattice.mean(total, len(first))
        return centre, self.ladder(distances(others, centre), noise)


def tuned_superset(tuning: Tuning, lattice: Lattice) -> tuple[PrototypeSuperset, Overshoots] | None:
    """The mechanism, or None if its ladder is uninformative or its margin would fill the ball."""
    epsilon, delta = min(tuning.epsilon, MOST_EPSILON), (tuning.delta or 0.0) / 2
    few = lattice.dimension <= _FEW_DIMENSIONS
    for share in _CENTRE_SHARES[1:] if few else _CENTRE_SHARES:
        rest = (1 - share) * epsilon * (1 - 1e-12)
        if not (tuned := tuned_ladder(replace(tuning, epsilon=rest, delta=delta))):
            continue
        family = BoundedLaplace if few else BoundedGaussian
        law = family.calibrated(lattice.dimension, lattice.sensitivity, share * epsilon, delta)
        mechanism = PrototypeSuperset(lattice, law, tuned[0])
        return (mechanism, tuned[1]) if 2 * mechanism.error(tuning.rows) < lattice.radius else None
    return None


def tuned_split(tuning: Tuning, lattice: Lattice) -> tuple[PrototypeSplit, Overshoots] | None:
    """The mechanism, or None if its ladder is uninformative or its noise would fill the ball."""
    epsilon = min(tuning.epsilon, MOST_EPSILON)
    noise_of_the_sum = 2 * sqrt(2) * lattice.dimension / epsilon  # Typically, in radii.
    quarter, half = tuning.rows // 4, tuning.rows // 2
    for first in (half, quarter) if noise_of_the_sum > _NOISY * quarter else (quarter,):
        rest = replace(tuning, rows=tuning.rows - first)
        if noise_of_the_sum < first and (tuned := tuned_ladder(rest)):
            return PrototypeSplit(lattice, first, epsilon, tuned[0]), tuned[1]
    return None
