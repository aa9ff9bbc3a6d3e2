"""Scores for regression, and the intervals that they give at a threshold.

An interval score takes a model's outputs, of shape (rows, columns). A larger score is stranger.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from fedcredal.conformal.grid import Domain
from fedcredal.conformal.rows import in_blocks
from fedcredal.conformal.score import Score
from fedcredal.types import Bools, Floats

# The most points in a shape.
MOST_POINTS = 64
# Rows at a time: few enough for the cache, and enough for threads to pay.
_SHAPE_BLOCK_ROWS = 2**16

# Work on this many rows at a time stays in the processor's cache.
_BLOCK_ROWS = 2**14
FAR = 1e100
"""Stands in for infinity. It is beyond any label, and sums of it do not overflow."""

# Below this the factor of `Ratio` would round towards 0, and make a bound too narrow.
_LEAST_THRESHOLD = -700.0


@dataclass(frozen=True)
class Shape:
    """An interval's centre and its two half-widths, as broken lines in the prediction.

    At a threshold t, the interval runs from centre - t * below to centre + t * above.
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
            lines = pieces.take(passed, axis=0, mode="clip").T
            np.multiply(lines[:2], block, out=ends[:, rows])
            ends[:, rows] += lines[2:]

        in_blocks(fill, len(predictions), _SHAPE_BLOCK_ROWS)
        return ends.T


class Band(NamedTuple):
    """At a threshold t, the interval runs from low - t * below to high + t * above."""

    low: Floats
    high: Floats
    below: Floats | None = None
    above: Floats | None = None


@dataclass(frozen=True, kw_only=True)
class IntervalScore(Score):
    """How far a label lies outside a band, in units of that side's scale.

    With a `side`, only that side counts, and the other end is open. Intervals are cut to
    `label_range`, which loses no label that lies in it.
    """

    side: Literal["upper", "lower"] | None = None
    label_range: tuple[float, float] | None = None
    horizon: float | None = None
    two_sided_domain: ClassVar[Domain] = "positive"
    positive: ClassVar[bool] = False
    """Whether it is defined for positive labels only."""

    @property
    def domain(self) -> Domain:  # type: ignore[override]
        return "signed" if self.side else self.two_sided_domain

    @abstractmethod
    def band(self, outputs: Floats) -> Band:
        """Each row's interval at a threshold of 0, and how fast each end moves with it."""

    def bounded(self, outputs: Floats) -> Floats:
        """A bound may be open, and with a horizon an event may be predicted never to happen."""
        names = self.columns or ()
        if not (self.horizon or "upper" in names) or not np.isinf(outputs).any():
            return outputs
        # With a side, one bound may have been given for both columns.
        ends = [{name, self.side} if "upper" in names else {name} for name in names]
        rises = ["upper" in end or bool(self.horizon and "scale" not in end) for end in ends]
        falls = ["lower" in end for end in ends]
        sensible = np.isinf(outputs) & np.where(outputs > 0, rises, falls)
        return np.where(sensible, np.copysign(FAR, outputs), outputs)

    def centre(self, outputs: Floats) -> Floats:
        """The label with the least two-sided score."""
        return self.band(outputs).low

    def of(self, outputs: Floats, labels: Floats) -> Floats:
        """The score of each row's label."""
        low, high, below, above = self.band(outputs)
        under = low - labels if below is None else (low - labels) / below
        over = labels - high if above is None else (labels - high) / above
        if self.side:
            return over if self.side == "upper" else under
        return np.maximum(under, over, out=over)

    def region(self, outputs: Floats, threshold: float | Floats) -> Floats:
        """(rows, 2): the ends of each row's interval. With two sides it holds the centre."""
        if self.domain == "positive":
            threshold = np.maximum(threshold, 0)
        ends = self._ends(outputs, threshold)
        if self.side:
            ends[:, int(self.side == "lower")] = np.inf if self.side == "lower" else -np.inf
        elif self.domain == "signed":
            centre = self.centre(outputs)
            np.minimum(ends[:, 0], centre, out=ends[:, 0])
            np.maximum(ends[:, 1], centre, out=ends[:, 1])
        return ends.clip(*self.label_range, out=ends) if self.label_range else ends

    def _ends(self, outputs: Floats, threshold: float | Floats) -> Floats:
        low, high, below, above = self.band(outputs)
        ends = np.empty((2, len(low)))
        np.subtract(low, threshold if below is None else threshold * below, out=ends[0])
        np.add(high, threshold if above is None else threshold * above, out=ends[1])
        return ends.T

    def calibration(self, outputs: Floats, labels: Floats) -> Floats:
        """The scores, raised where rounding leaves a label outside its own score's interval.

        0.2 + (0.9 - 0.2) < 0.9 in floats. A threshold can equal a score, so without this every
        row tied with it could be missed.
        """
        scores = np.empty(len(labels))
        for start in range(0, len(scores), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            scores[block] = self.of(outputs[block], labels[block])
            low, high = self.region(outputs[block], scores[block]).T
            rows = start + np.flatnonzero((labels[block] < low) | (labels[block] > high))
            # A score is at most three roundings from its true value, and this outweighs them.
            scores[rows] += 8 * np.abs(np.spacing(scores[rows]))
        return scores


@dataclass(frozen=True, kw_only=True)
class Absolute(IntervalScore):
    """|label - prediction|; or with a `shape`, the distance from its centre in half-widths."""

    shape: Shape | None = None
    prediction_range: tuple[float, float] | None = None
    columns = ("prediction",)

    @property
    def in_words(self) -> str:
        if self.shape is None:
            return "The interval runs from prediction − t to prediction + t."
        return (
            "Read the centre, below and above for the prediction from the study's shape, along "
            "straight lines between its points. Beyond its ends, keep below, above, and the "
            "centre's distance from the prediction. The interval runs from centre − t × below to "
            "centre + t × above."
        )

    def band(self, outputs: Floats) -> Band:
        if self.shape is None:
            return Band(outputs[:, 0], outputs[:, 0])
        centre, below, above = self.shape.at(outputs[:, 0])
        return Band(centre, centre, below, above)

    def _ends(self, outputs: Floats, threshold: float | Floats) -> Floats:
        if self.shape and isinstance(threshold, float) and abs(threshold) < 1e50:
            return self.shape.ends(outputs[:, 0], float(threshold))
        return super()._ends(outputs, threshold)


class Normalized(IntervalScore):
    """|label - prediction| / scale."""

    columns = ("prediction", "scale")
    requirement = "the scale must be positive"
    in_words = "The interval runs from prediction − t × scale to prediction + t × scale."

    def band(self, outputs: Floats) -> Band:
        return Band(outputs[:, 0], outputs[:, 0], outputs[:, 1], outputs[:, 1])

    def accepts(self, outputs: Floats) -> Bools:
        return outputs[:, 1] > 0


class Cqr(IntervalScore):
    """max(lower - label, label - upper). An interval that would be empty is its midpoint."""

    columns = ("lower", "upper")
    two_sided_domain = "signed"
    in_words = "The interval runs from lower − t to upper + t, and always holds their midpoint."

    def band(self, outputs: Floats) -> Band:
        return Band(outputs[:, 0], outputs[:, 1])

    def centre(self, outputs: Floats) -> Floats:
        return outputs[:, 0] / 2 + outputs[:, 1] / 2


class Ratio(IntervalScore):
    """|log(label / prediction)|, so that an interval is the prediction times or over a factor.

    >>> Ratio().region(np.array([[10.0]]), np.log(2)).round(9)
    array([[ 5., 20.]])
    """

    columns = ("prediction",)
    positive = True
    requirement = "the score 'ratio' needs a positive prediction"
    in_words = "The interval runs from prediction ÷ exp(t) to prediction × exp(t)."

    def accepts(self, outputs: Floats) -> Bools:
        return outputs[:, 0] > 0

    def band(self, outputs: Floats) -> Band:
        logarithm = np.log(outputs[:, 0])
        return Band(logarithm, logarithm)

    def centre(self, outputs: Floats) -> Floats:
        return outputs[:, 0]

    def of(self, outputs: Floats, labels: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return super().of(outputs, np.log(np.maximum(labels, 0)))

    def region(self, outputs: Floats, threshold: float | Floats) -> Floats:
        ends = super().region(outputs, threshold)
        return np.maximum(ends, 0, out=ends) if self.side == "upper" else ends

    def calibration(self, outputs: Floats, labels: Floats) -> Floats:
        """The scores, raised by more than the logarithms and the exponential can round."""
        sizes = 1 + np.abs(np.log(outputs[:, 0])) + np.abs(np.log(labels))
        return self.of(outputs, labels) + 1e-15 * sizes

    def _ends(self, outputs: Floats, threshold: float | Floats) -> Floats:
        ends = np.empty((2, len(outputs)))
        with np.errstate(over="ignore"):
            factor = np.exp(np.maximum(threshold, _LEAST_THRESHOLD))
            np.divide(outputs[:, 0], factor, out=ends[0])
            np.multiply(outputs[:, 0], factor, out=ends[1])
        return ends.T
