"""Scores for classification: class probabilities (rows, classes) in, larger is stranger."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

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
        return scores <= np.maximum(threshold, scores.min(axis=1, keepdims=True))


class Lac(ClassScore):
    """One minus the class's probability."""

    domain: Domain = "unit"

    def every(self, outputs: Floats) -> Floats:
        return 1 - outputs

    def of(self, outputs: Floats, labels: Ints) -> Floats:
        return 1 - outputs[np.arange(len(labels)), labels]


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
        scores = np.zeros(falling.shape)
        np.cumsum(falling[:, :-1], axis=1, out=scores[:, 1:])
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
