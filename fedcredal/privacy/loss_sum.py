"""A private, certain upper bound on a sum of losses: all that an e-value contour needs."""

from dataclasses import dataclass

import numpy as np

from fedcredal.conformal.evalues import clipped_losses
from fedcredal.privacy.bounded import BoundedLaplace
from fedcredal.privacy.noise import Noise
from fedcredal.types import Floats

UNITS_IN_A_CAP = 2**24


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
