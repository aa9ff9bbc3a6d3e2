"""A one-level ladder for each class, which never needs the classes' sizes in public."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from fedcredal.conformal.contour import StepContour
from fedcredal.privacy.ladder import Rung
from fedcredal.privacy.noise import Noise
from fedcredal.privacy.offsets import Offsets
from fedcredal.privacy.scan import SLACK
from fedcredal.types import Floats


def class_cost(share: Fraction, rise: float, fall: float, rate: float) -> float:
    """Epsilon for one level, when a row is replaced within a class or moves between two."""
    low, high = float(share), float(1 - share)
    gains_a_row = max(high * rise, low * max(fall, rate))
    loses_a_row = max(low * rise + rate, high * fall)
    return max(gains_a_row + loses_a_row, rise + rate, fall)


@dataclass(frozen=True)
class ClassRung:
    """Aims at `share` of a class's size plus one. Heights count in units of 1/denominator."""

    share: Fraction
    offsets: Offsets
    rung: Rung

    @property
    def epsilon(self) -> float:
        per_unit = class_cost(self.share, self.offsets.rise, self.offsets.fall, self.rung.scan.rate)
        return (1 + SLACK) * self.share.denominator * per_unit

    def __call__(self, scores: Floats, knots: Floats, noise: Noise) -> float:
        i, _ = self.offsets.draw(noise)
        scan = self.rung.scan
        allowance = scan.allowance(self.rung.bar(i, noise), noise, narrow=True)
        base = self.share.numerator * (len(scores) + 1)
        position = scan.descend(scores, knots, len(knots), allowance, base)
        return knots[position] if position < len(knots) else np.inf


@dataclass(frozen=True, eq=False)
class ClassLadders:
    """Releases a step contour for each class, from rows of (score, class position).

    (epsilon, delta)-private when one row is replaced, whatever its class. Every class and level
    has an offset of its own. Proof: docs/guarantees.md.
    """

    classes: int
    knots: Floats
    rungs: tuple[ClassRung, ...]

    @property
    def epsilon(self) -> float:
        return sum(rung.epsilon for rung in self.rungs)

    @property
    def delta(self) -> float:
        return sum(rung.offsets.delta(rung.share.denominator) for rung in self.rungs)

    def __call__(self, rows: Floats, noise: Noise) -> list[StepContour]:
        levels = np.array([rung.rung.level for rung in self.rungs])
        contours = []
        for scores in by_class(rows, self.classes):
            scores.sort()
            thresholds = np.array([rung(scores, self.knots, noise) for rung in self.rungs])
            # Raising a threshold keeps either guarantee; lowering one would not keep coverage.
            contours.append(StepContour(levels, np.maximum.accumulate(thresholds[::-1])[::-1]))
        return contours


def by_class(rows: Floats, classes: int) -> list[Floats]:
    """Each class's scores, from rows of (score, class position)."""
    labels = rows[:, 1].astype(np.int64)
    ends = np.cumsum(np.bincount(labels, minlength=classes))
    return np.split(rows[np.argsort(labels, kind="stable"), 0], ends[:-1])
