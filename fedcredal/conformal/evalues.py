"""E-value contours (the BB-predictor). Proofs: docs/papers/evalues.md."""

import struct
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, nextafter

import numpy as np
from numpy.typing import ArrayLike

from fedcredal.types import Floats

# The cap where a study names none. The sum of any allowed number of such losses is finite.
NO_CAP = 1e290


@dataclass(frozen=True)
class EValueContour:
    """π(L) = min(1, (Σ + L) / ((n + 1) L)), for losses clipped to [0, cap] that add up to Σ.

    That is the line Σ/(n + 1) * 1/L + 1/(n + 1) in 1/L. `lines` holds the slope and floor of one
    site's line, or of several whose maximum is taken.

    >>> EValueContour.of(total=8.0, rows=7)([0, 2, 8]).round(3).tolist()
    [1.0, 0.625, 0.25]
    """

    lines: tuple[tuple[float, float], ...]
    cap: float

    @classmethod
    def of(cls, total: float, rows: int, cap: float | None = None) -> "EValueContour":
        # Rounding the floor up makes the region everything when alpha (n + 1) is exactly 1.
        return cls(((total / (rows + 1), nextafter(1 / (rows + 1), 1)),), cap or NO_CAP)

    @classmethod
    def highest(cls, contours: Sequence["EValueContour"]) -> "EValueContour":
        """The pointwise maximum of contours with one cap."""
        kept: list[tuple[float, float]] = []
        for line in sorted((line for contour in contours for line in contour.lines), reverse=True):
            if not kept or line[1] > kept[-1][1]:
                kept.append(line)
        return cls(tuple(kept), contours[0].cap)

    def __call__(self, scores: ArrayLike) -> Floats:
        losses = np.minimum(scores, self.cap)
        values = np.zeros(losses.shape)
        with np.errstate(all="ignore"):
            for slope, floor in self.lines:
                np.maximum(values, slope / losses + floor, out=values)
        return np.where(losses > 0, np.minimum(values, 1.0), 1.0)

    def threshold(self, alpha: float) -> float:
        """The last float below Σ / (alpha (n + 1) - 1); infinite if that is above the cap.

        It is found by bisection on the contour itself, so the two agree to the last bit.
        """

        def outside(bits: int) -> bool:
            return all(slope / _float(bits) + floor <= alpha for slope, floor in self.lines)

        last: int = struct.unpack("q", struct.pack("d", self.cap))[0]
        return _float(bisect_left(range(1, last), True, key=outside)) if outside(last) else inf


def clipped_losses(scores: Floats, cap: float | None) -> Floats:
    return np.clip(scores, 0.0, cap or NO_CAP)


def _float(bits: int) -> float:
    """Positive floats are in the same order as their bit patterns."""
    return struct.unpack("d", struct.pack("q", bits))[0]
