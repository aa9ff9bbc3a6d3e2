"""An interval's centre and its two half-widths, as broken lines in the prediction."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedcredal.types import Floats

MOST_POINTS = 64
# Work on this many rows at a time stays in the processor's cache.
_BLOCK_ROWS = 2**14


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

    def ends(self, predictions: Floats, threshold: float) -> Floats:
        """(rows, 2), for one finite threshold. This is `at`, several times as fast.

        A broken line is a weighted sum of ramps, so both ends are one matrix product. They are
        moved out by far more than its rounding.
        """
        shift, below, above = self._lines
        lines = np.array([shift - threshold * below, shift + threshold * above])
        points = np.array(self.prediction, dtype=float)
        slopes = np.diff(lines) / np.diff(points)
        padding = 1e-13 * (np.abs(lines).max() + np.abs(slopes).sum() * np.abs(points).max())
        start = lines[:, :1] - slopes @ points[:-1, None] + [[-padding], [padding]]
        ends = np.empty((2, len(predictions)))
        for first in range(0, len(predictions), _BLOCK_ROWS):
            block = predictions[first : first + _BLOCK_ROWS]
            own = ends[:, first : first + _BLOCK_ROWS]
            np.add(slopes @ block.clip(points[:-1, None], points[1:, None]), start, out=own)
            own += block
        return ends.T
