"""Scores for classification: class probabilities (rows, classes) in, larger is stranger."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from fedcredal.conformal import rows
from fedcredal.conformal.grid import Domain
from fedcredal.types import Bools, Floats, Ints


class ClassScore(ABC):
    """A score for every class. Subclasses may override the rest with equal, faster forms."""

    @property
    @abstractmethod
    def domain(self) -> Domain:
        """Where the scores lie."""

    @abstractmethod
    def every(self, outputs: Floats) -> Floats:
        """The score of each class at each row."""

    def of(self, outputs: Floats, labels: Ints) -> Floats:
        """The score of each row's own label."""
        return self.every(outputs)[np.arange(len(labels)), labels]

    def region(self, outputs: Floats, threshold: float | Floats) -> Bools:
        """The classes that score at most the threshold (one, or one a class), or least."""
        scores = self.every(outputs)
        return scores <= np.maximum(threshold, rows.least(scores))


class Lac(ClassScore):
    """One minus the class's probability."""

    domain: Domain = "unit"

    def every(self, outputs: Floats) -> Floats:
        return 1 - outputs

    def of(self, outputs: Floats, labels: Ints) -> Floats:
        return 1 - outputs[np.arange(len(labels)), labels]

    def region(self, outputs: Floats, threshold: float | Floats) -> Bools:
        if isinstance(threshold, np.ndarray):
            return super().region(outputs, threshold)
        sets = 1 - outputs <= threshold
        if len(empty := np.flatnonzero(rows.count(sets) == 0)):
            sets[empty] = super().region(outputs.take(empty, axis=0), threshold)
        return sets


@dataclass(frozen=True)
class Adaptive(ClassScore):
    """`aps` and `raps`: the probability of the likelier classes, plus a penalty on the rank.

    With r = 1 + the number of strictly likelier classes, the score is their total probability
    (at most 1) + penalty * max(0, r - free_ranks). A region therefore takes classes until their
    total passes the threshold, tied classes stay together, and the top class scores 0.

    >>> Adaptive().every(np.array([[0.25, 0.5, 0.25]])).tolist()
    [[0.5, 0.0, 0.5]]
    """

    penalty: float = 0.0
    free_ranks: int = 1

    @property
    def domain(self) -> Domain:
        return "penalised" if self.penalty else "unit"

    def _by_rank(self, falling: Floats) -> Floats:
        scores = rows.sums_before(falling)
        np.minimum(scores, 1.0, out=scores)
        if self.penalty:
            ranks = np.arange(1, falling.shape[1] + 1)
            scores += self.penalty * np.maximum(ranks - self.free_ranks, 0)
        return scores

    def every(self, outputs: Floats) -> Floats:
        order = np.argsort(-outputs, axis=1)
        falling = np.take_along_axis(outputs, order, axis=1)
        by_rank = self._by_rank(falling)
        by_rank[:, 1:][falling[:, 1:] == falling[:, :-1]] = 0
        scores = np.empty(outputs.shape)
        np.put_along_axis(scores, order, np.maximum.accumulate(by_rank, axis=1), axis=1)
        return scores

    def of(self, outputs: Floats, labels: Ints) -> Floats:
        each = np.arange(len(labels))
        likelier = rows.count(outputs > outputs[each, labels][:, None])
        return self._by_rank(np.sort(outputs, axis=1)[:, ::-1])[each, likelier]

    def region(self, outputs: Floats, threshold: float | Floats) -> Bools:
        if isinstance(threshold, np.ndarray):
            return super().region(outputs, threshold)
        falling = np.sort(outputs, axis=1)[:, ::-1]
        scores = self._by_rank(falling)
        last = rows.count(scores <= max(threshold, scores[:, 0].max(initial=0))) - 1
        return outputs >= falling[np.arange(len(last)), last][:, None]
