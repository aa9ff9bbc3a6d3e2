"""An interval's centre and its two half-widths, as broken lines in the prediction."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedcredal.conformal.rows import in_blocks
from fedcredal.types import Floats

MOST_POINTS = 64
# Rows at a time: few enough for the cache, and enough for threads to pay.
_BLOCK_ROWS = 2**16


@dataclass(frozen=True)
class Shape:
    """At a threshold t, the interval runs from centre - t * below to centre + t * above.

    Values are given at a few predictions, and joined by straight lines. Beyond the first and the
    last, the half-widths stay as they are and the centre moves with the prediction.

    >>> Shape((0, 10), centre=(1, 9), below=(1, 2), above=(2, 6)).ends(np.array([5.0]), 1).round(9)
    array([[3.5, 9. ]])
    """

    prediction: tuple[float, ...]
    centre: tuple[float, ...]
    below: tuple[float, ...]
    above: tuple[float, ...]

    def __post_init__(self) -> None:
        for name, values in vars(self).items():
            object.__setattr__(self, name, tuple(values))
        lists = (self.prediction, self.centre, self.below, self.above)
        if len({len(values) for values in lists}) > 1 or not 0 < len(lists[0]) <= MOST_POINTS:
            raise ValueError(f"its four lists must be equally long, with 1 to {MOST_POINTS} values")
        if np.abs(lists).max() > 1e50 or min(self.below + self.above) < 1e-50:
            raise ValueError("`below` and `above` must be positive, and no value beyond 1e50")
        if (np.diff(self.prediction) <= 1e-9 * np.abs(self.prediction).max()).any():
            raise ValueError("`prediction` must rise")

    @cached_property
    def _lines(self) -> Floats:
        """(3, points): the centre less the prediction, `below` and `above`."""
        return np.array([np.subtract(self.centre, self.prediction), self.below, self.above])

    def at(self, predictions: Floats) -> tuple[Floats, Floats, Floats]:
        """Each row's centre, `below` and `above`."""
        shift, below, above = (np.interp(predictions, self.prediction, v) for v in self._lines)
        return predictions + shift, below, above

    def pieces(self, threshold: float) -> Floats:
        """(points + 1, 4): the slopes of the two ends between the points, and their values at 0.

        They are moved out by far more than their rounding.
        """
        shift, below, above = self._lines
        lines = np.array([shift - threshold * below, shift + threshold * above])
        points = np.array(self.prediction, dtype=float)
        slopes = np.pad(np.diff(lines) / np.diff(points), [(0, 0), (1, 1)])
        reach = (1 + np.abs(slopes).max()) * np.abs(points).max()
        padding = 1e-13 * (np.abs(lines).max() + reach)
        first = np.arange(-1, len(points)).clip(0)
        starts = lines[:, first] - slopes * points[first] + [[-padding], [padding]]
        return np.vstack([1 + slopes, starts]).T.copy()

    def ends(self, predictions: Floats, threshold: float) -> Floats:
        """(rows, 2), for one finite threshold. This is `at`, several times as fast."""
        points, pieces = np.array(self.prediction, dtype=float), self.pieces(threshold)
        ends = np.empty((2, len(predictions)))

        def fill(rows: slice) -> None:
            block = predictions[rows]
            passed = (block > points[:, None]).view(np.uint8).sum(axis=0, dtype=np.uint8)
            own = pieces.take(passed, axis=0, mode="clip").T
            np.multiply(own[:2], block, out=ends[:, rows])
            ends[:, rows] += own[2:]

        in_blocks(fill, len(predictions), _BLOCK_ROWS)
        return ends.T
