"""The ladder: a private step contour, found in one walk down a public grid."""

from dataclasses import dataclass

import numpy as np

from fedcredal.conformal.contour import StepContour
from fedcredal.privacy.confidence import chance_short
from fedcredal.privacy.noise import Noise
from fedcredal.privacy.scan import SLACK, Offsets, Scan
from fedcredal.types import Floats

# Targets are multiples of 1 / FRACTIONS, which floats hold exactly.
FRACTIONS = 64


@dataclass(frozen=True)
class Rung:
    """A level, and the count of scores at which its scan aims to stop."""

    level: float
    target: float
    scan: Scan

    def bar(self, offset: int, noise: Noise) -> int:
        """The target plus the offset. A target between two counts is rounded at random."""
        whole, part = divmod(self.target, 1)
        return int(whole) + offset + bool(part and noise.below(FRACTIONS) < part * FRACTIONS)


@dataclass(frozen=True, eq=False)
class Ladder:
    """Releases a step contour with a threshold for each rung.

    (epsilon, delta)-private when one row is replaced. The targets decide whether it is a certain
    superset or covers on average. Proof: docs/proofs/ladder.md.
    """

    knots: Floats
    offsets: Offsets
    rungs: tuple[Rung, ...]

    @property
    def epsilon(self) -> float:
        first, *others = (rung.scan.rate for rung in self.rungs)
        rise, later = self.offsets.rise, sum(others)
        return (1 + SLACK) * max(
            rise + first,
            rise + self.offsets.coupling + later,
            max(self.offsets.fall, first) + later,
        )

    @property
    def delta(self) -> float:
        return self.offsets.delta()

    def chance_short(self, alpha: float, rows: int) -> float:
        """A bound on the chance that the region at `alpha` misses more than that share."""
        first, *later = (rung for rung in self.rungs if rung.level <= alpha)
        chance = chance_short(alpha, rows, first.target, self.offsets.first_law)
        if later:
            law = np.arange(len(self.offsets.later)), self.offsets.later
            chance += chance_short(alpha, rows, later[-1].target, law)
        return min(chance, 1.0)

    def __call__(self, scores: Floats, noise: Noise) -> StepContour:
        return self.walk(np.sort(scores), noise)

    def walk(self, scores: Floats, noise: Noise, up_to: float = 1.0) -> StepContour:
        """The contour of ascending scores, as far as the level `up_to`."""
        rungs = [rung for rung in self.rungs if rung.level <= up_to]
        i, j = self.offsets.draw(noise)
        position = len(self.knots)
        thresholds: list[float] = []
        for rung in rungs:
            first = not thresholds
            allowance = rung.scan.allowance(rung.bar(i if first else j, noise), noise, narrow=first)
            position = rung.scan.descend(scores, self.knots, position, allowance)
            thresholds.append(self.knots[position] if position < len(self.knots) else np.inf)
        return StepContour(np.array([rung.level for rung in rungs]), np.array(thresholds))
