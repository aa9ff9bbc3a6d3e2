"""Scores for regression: a model's outputs (rows, columns) in, larger is stranger."""

from abc import ABC, abstractmethod

import numpy as np

from fedcredal.conformal.grid import Domain
from fedcredal.types import Floats

# Work on this many rows at a time stays in the processor's cache.
_BLOCK_ROWS = 2**14


class IntervalScore(ABC):
    """A score whose regions are intervals."""

    columns: tuple[str, ...]
    domain: Domain = "positive"

    @abstractmethod
    def of(self, outputs: Floats, labels: Floats) -> Floats:
        """The score of each row's label."""

    @abstractmethod
    def region(self, outputs: Floats, threshold: float | Floats) -> Floats:
        """(rows, 2): the ends of each row's interval, which always holds its centre."""

    def centre(self, outputs: Floats) -> Floats:
        """The label with the least score."""
        return outputs[:, 0]

    def settled(self, outputs: Floats, labels: Floats) -> Floats:
        """The scores, raised where rounding leaves a label outside its own score's interval.

        0.2 + (0.9 - 0.2) < 0.9 in floats. A threshold can equal a score, so without this every
        row tied with it could be missed.
        """
        scores = self.of(outputs, labels)
        for start in range(0, len(scores), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            low, high = self.region(outputs[block], scores[block]).T
            rows = start + np.flatnonzero((labels[block] < low) | (labels[block] > high))
            # A score is at most three roundings from its true value, and this outweighs them.
            scores[rows] += 8 * np.abs(np.spacing(scores[rows]))
        return scores


def _widened(low: Floats, high: Floats, margin: float | Floats) -> Floats:
    ends = np.empty((2, len(low)))
    np.subtract(low, margin, out=ends[0])
    np.add(high, margin, out=ends[1])
    return ends.T


class Absolute(IntervalScore):
    """|label - prediction|."""

    columns = ("prediction",)

    def of(self, outputs: Floats, labels: Floats) -> Floats:
        residuals = labels - outputs[:, 0]
        return np.abs(residuals, out=residuals)

    def region(self, outputs: Floats, threshold: float | Floats) -> Floats:
        return _widened(outputs[:, 0], outputs[:, 0], np.maximum(threshold, 0))


class Normalized(IntervalScore):
    """|label - prediction| / scale."""

    columns = ("prediction", "scale")

    def of(self, outputs: Floats, labels: Floats) -> Floats:
        return np.abs(labels - outputs[:, 0]) / outputs[:, 1]

    def region(self, outputs: Floats, threshold: float | Floats) -> Floats:
        return _widened(outputs[:, 0], outputs[:, 0], np.maximum(threshold, 0) * outputs[:, 1])


class Cqr(IntervalScore):
    """max(lower - label, label - upper). An interval that would be empty is its midpoint."""

    columns = ("lower", "upper")
    domain = "signed"

    def of(self, outputs: Floats, labels: Floats) -> Floats:
        return np.maximum(outputs[:, 0] - labels, labels - outputs[:, 1])

    def centre(self, outputs: Floats) -> Floats:
        return outputs[:, 0] / 2 + outputs[:, 1] / 2

    def region(self, outputs: Floats, threshold: float | Floats) -> Floats:
        ends = _widened(outputs[:, 0], outputs[:, 1], threshold)
        centre = self.centre(outputs)
        np.minimum(ends[:, 0], centre, out=ends[:, 0])
        np.maximum(ends[:, 1], centre, out=ends[:, 1])
        return ends
