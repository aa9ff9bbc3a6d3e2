"""Scores for classification, and scores that a user's own function gives.

A class score takes probabilities of shape (rows, classes). A larger score is stranger.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fedcredal.conformal import rows
from fedcredal.conformal.contour import least_float
from fedcredal.conformal.grid import Domain
from fedcredal.conformal.score import Score
from fedcredal.errors import InputError, RowError
from fedcredal.types import Bools, Floats, Ints

# From this many classes, it is quicker to sort only the likeliest quarter of them.
_MANY = 256

ScoreFunction: TypeAlias = Callable[[Floats, Any], ArrayLike]
"""(outputs, labels) -> one score a row. Labels are class positions, or numbers."""


@dataclass(frozen=True, kw_only=True)
class ClassScore(Score):
    """A score for every class. Subclasses may override the rest with equal, faster forms."""

    classes: tuple[object, ...]
    outputs: Literal["logits"] | None = None
    probabilities = True
    by_own_probability: ClassVar[bool] = False
    """Whether a class's score depends on its own probability alone, so that it has a cut-off."""

    @property
    def columns(self) -> tuple[object, ...]:
        return self.classes

    @property
    def logits(self) -> bool:
        return self.outputs == "logits"

    @abstractmethod
    def every(self, outputs: Floats) -> Floats:
        """The score of each class at each row."""

    def of(self, outputs: Floats, labels: Ints) -> Floats:
        """The score of each row's own label."""
        return self.every(outputs)[np.arange(len(labels)), labels]

    def calibration(self, outputs: Floats, labels: Ints) -> Floats:
        return self.of(outputs, labels)

    def region(self, outputs: Floats, threshold: float | Floats) -> Bools:
        """Each row's set, for one threshold or an array that broadcasts against the scores."""
        return within(self.every(outputs), threshold)

    def at(self, probability: float) -> float:
        """The score of a class with this probability, if one other class has all the rest."""
        return float(self.every(np.array([[probability, 1 - probability]]))[0, 0])

    @lru_cache(maxsize=256)  # noqa: B019
    def cutoff(self, threshold: float) -> float:
        """The least probability that passes the threshold, if scores are `by_own_probability`."""
        return least_float(lambda probability: self.at(probability) <= threshold, below=1.0)


def within(scores: Floats, threshold: float | Floats) -> Bools:
    """Sets that hold the classes up to the threshold, and always those of least score."""
    return scores <= np.maximum(threshold, rows.least(scores))


def passing(scores: Floats, thresholds: Floats, listed: Bools) -> Bools:
    """Sets in which each `listed` class must pass its own threshold.

    A set that would be empty gets the likeliest class that is not listed, or if all are listed,
    the likeliest of all.
    """
    sets = (scores <= thresholds) & listed
    spare = listed.all() | ~listed
    rivals = scores[:, spare]
    sets[:, spare] |= (rivals == rows.least(rivals)) & (rows.count(sets) == 0)[:, None]
    return sets


class Lac(ClassScore):
    """One minus the class's probability."""

    domain: ClassVar[Domain] = "unit"
    by_own_probability = True
    in_words = "A class's score is 1 minus its probability."

    def every(self, outputs: Floats) -> Floats:
        return 1 - outputs

    def of(self, outputs: Floats, labels: Ints) -> Floats:
        return 1 - outputs[np.arange(len(labels)), labels]

    def region(self, outputs: Floats, threshold: float | Floats) -> Bools:
        if isinstance(threshold, np.ndarray):
            return super().region(outputs, threshold)
        sets = outputs >= self.cutoff(threshold) if threshold >= 0 else 1 - outputs <= threshold
        if len(empty := np.flatnonzero(rows.count(sets) == 0)):
            sets[empty] = super().region(outputs.take(empty, axis=0), threshold)
        return sets


class Aps(ClassScore):
    """The total probability of the strictly likelier classes, at most 1.

    A region therefore takes classes until their total passes the threshold, tied classes stay
    together, and the top class scores 0. A subclass may score each rank in another rising way.

    >>> Aps(classes=("a", "b", "c")).every(np.array([[0.25, 0.5, 0.25]])).tolist()
    [[0.5, 0.0, 0.5]]
    """

    domain: ClassVar[Domain] = "unit"

    @property
    def in_words(self) -> str:
        return "A class's score is the total probability of the classes that are strictly likelier."

    def by_rank(self, falling: Floats) -> Floats:
        """The scores of each row's largest probabilities, which are sorted in falling order."""
        scores = rows.sums_before(falling)
        return np.minimum(scores, 1.0, out=scores)

    def every(self, outputs: Floats) -> Floats:
        order = np.argsort(-outputs, axis=1)
        falling = np.take_along_axis(outputs, order, axis=1)
        by_rank = self.by_rank(falling)
        by_rank[:, 1:][falling[:, 1:] == falling[:, :-1]] = 0
        scores = np.empty(outputs.shape)
        np.put_along_axis(scores, order, np.maximum.accumulate(by_rank, axis=1), axis=1)
        return scores

    def of(self, outputs: Floats, labels: Ints) -> Floats:
        each = np.arange(len(labels))
        likelier = rows.count(outputs > outputs[each, labels][:, None])
        return self.by_rank(np.sort(outputs, axis=1)[:, ::-1])[each, likelier]

    def region(self, outputs: Floats, threshold: float | Floats) -> Bools:
        if isinstance(threshold, np.ndarray):
            return super().region(outputs, threshold)
        classes = outputs.shape[1]
        least = self._least_taken(outputs, threshold, classes // 4 if classes >= _MANY else classes)
        return outputs >= least[:, None]

    def _least_taken(self, outputs: Floats, threshold: float, ranks: int) -> Floats:
        """The least probability in each row's set. Most sets end within the first `ranks`."""
        classes = outputs.shape[1]
        likeliest = (
            np.partition(outputs, -ranks, axis=1)[:, -ranks:] if ranks < classes else outputs
        )
        falling = np.sort(likeliest, axis=1)[:, ::-1]
        taken = np.maximum(rows.count(self.by_rank(falling) <= threshold), 1)
        least = falling[np.arange(len(taken)), taken - 1]
        if ranks < classes and (longer := taken == ranks).any():
            least[longer] = self._least_taken(outputs[longer], threshold, classes)
        return least


@dataclass(frozen=True, kw_only=True)
class Raps(Aps):
    """`aps`, plus `penalty` for each rank past the first `free_ranks`."""

    penalty: float = 0.01
    free_ranks: int = 1
    domain: ClassVar[Domain] = "penalised"

    @property
    def in_words(self) -> str:
        added = f"Add {self.penalty:g} for each rank past the first {self.free_ranks}."
        return f"{super().in_words} {added}"

    def by_rank(self, falling: Floats) -> Floats:
        scores, ranks = super().by_rank(falling), np.arange(1, falling.shape[1] + 1)
        scores += self.penalty * np.maximum(ranks - self.free_ranks, 0)
        return scores


class LogLoss(ClassScore):
    """Minus the logarithm of the class's probability. A probability of 0 scores about 708."""

    domain: ClassVar[Domain] = "positive"
    by_own_probability = True
    in_words = "A class's score is minus the natural logarithm of its probability."

    def every(self, outputs: Floats) -> Floats:
        return 0.0 - np.log(np.clip(outputs, np.finfo(float).tiny, 1.0))

    def of(self, outputs: Floats, labels: Ints) -> Floats:
        return self.every(outputs[np.arange(len(labels)), labels])


@dataclass(frozen=True, kw_only=True)
class Saps(Aps):
    """Sorted adaptive prediction sets (Huang et al. 2024), with no randomisation.

    The score trusts the largest probability and the order of the classes, and nothing else.

    >>> Saps(classes=("a", "b", "c"), penalty=0.25).every(np.array([[0.2, 0.5, 0.3]])).tolist()
    [[0.75, 0.0, 0.5]]
    """

    penalty: float = 0.2
    domain: ClassVar[Domain] = "positive"

    @property
    def in_words(self) -> str:
        return (
            "The likeliest class scores 0. Any other scores the largest probability, plus "
            f"{self.penalty:g} for each likelier class after the first."
        )

    def by_rank(self, falling: Floats) -> Floats:
        scores = falling[:, :1] + self.penalty * np.arange(-1, falling.shape[1] - 1)
        scores[:, 0] = 0
        return scores


@dataclass(frozen=True, kw_only=True)
class CustomScore(Score):
    """A score function whose results are checked."""

    scorer: ScoreFunction | None = None
    domain: ClassVar[Domain] = "signed"
    needs_scorer = True
    in_words = "A label's score is given by the consortium's own function, which no file holds."

    def of(self, outputs: Floats, labels: Floats | Ints) -> Floats:
        assert self.scorer
        scores = np.array(self.scorer(outputs, labels), dtype=float)
        if scores.shape != labels.shape:
            raise InputError(
                f"the score function must return one number a row, shape {labels.shape}, "
                f"but returned shape {scores.shape}"
            )
        if np.isnan(scores).any():
            raise RowError(int(np.isnan(scores).argmax()), "the score function returned NaN")
        return scores

    def calibration(self, outputs: Floats, labels: Floats | Ints) -> Floats:
        """The scores, after a check that they do not depend on the other rows."""
        scores = self.of(outputs, labels)
        scale = np.abs(scores[np.isfinite(scores)]).mean() if np.isfinite(scores).any() else 0
        for part in (slice(1), slice(len(labels) // 2, None)):
            again = self.of(outputs[part], labels[part])
            if not np.allclose(again, scores[part], rtol=1e-5, atol=1e-6 * scale):
                raise InputError(
                    "the score function gave a row another score when called on fewer rows. "
                    "Privacy and coverage need each score to depend on its own row alone"
                )
        return scores


@dataclass(frozen=True, kw_only=True)
class CustomClassScore(CustomScore, ClassScore):
    """A user's score, asked about each class in turn."""

    probabilities = False

    def __post_init__(self) -> None:
        if self.outputs:
            raise InputError("a custom score gets the outputs as they are, and takes no `outputs`")

    def every(self, outputs: Floats) -> Floats:
        labels = (np.full(len(outputs), label) for label in range(len(self.classes)))
        return np.column_stack([self.of(outputs, label) for label in labels])
