"""A user's own score, or a loss that falls as a threshold rises.

Proof: docs/proofs/tasks.md.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fedcredal.conformal.class_scores import CustomScore, ScoreFunction
from fedcredal.conformal.grid import Domain
from fedcredal.conformal.prototype import Embedding
from fedcredal.conformal.score import Score
from fedcredal.data import arrays
from fedcredal.errors import InputError, RowError
from fedcredal.privacy.noise import Noise, uniform
from fedcredal.study.tasks.strata import in_groups
from fedcredal.study.tasks.task import Cut, Outcomes, Task, Words, checked
from fedcredal.types import Floats

LossFunction: TypeAlias = Callable[[Floats, Floats, Floats], ArrayLike]
"""(outputs, labels, one threshold a row) -> one loss a row, from 0 to 1."""
Scorer: TypeAlias = ScoreFunction | LossFunction | Embedding
"""The function behind a custom score, a loss, or a prototype's embedding."""

_FARTHEST = 1e20
_HALVINGS = 48
# Later thresholds come so near a jump in the loss that rounding could decide its side.
_CHECKED_HALVINGS = 16
_TRIED = (-_FARTHEST, -1e3, -1.0, 0.0, 0.01, 0.1, 0.5, 0.9, 0.99, 1.0, 10.0, 1e3, _FARTHEST)


class ThresholdOnly(Task):
    """Its regions have no size that is known, so a rule's cost is its threshold."""

    cost_name = "threshold"

    def cost(self, outcomes: Outcomes, cut: Cut) -> Floats:
        return np.broadcast_to(self._row_thresholds(cut), len(outcomes.size))


@dataclass(frozen=True, kw_only=True)
class OwnScores(ThresholdOnly):
    """A number a row, with any score. Its region is the labels that score at most the threshold.

    The regions need not be intervals, so they are known only through `plausibilities`.
    """

    score: CustomScore
    steps = ("The region holds every label whose score is at most t.",)

    def prepared(self, outputs: Floats, scores: Floats) -> Floats:
        return scores

    def outcomes(
        self, outputs: Floats, labels: Floats, cut: Cut, prepared: Floats | None = None
    ) -> Outcomes:
        scores = self.score.calibration(outputs, labels) if prepared is None else prepared
        return Outcomes(scores <= self._row_thresholds(cut), np.full(len(scores), np.nan))

    def plausibilities(self, outputs: Floats, candidates: Any, cut: Cut) -> Floats:
        score = self.score
        labels = checked_candidates(candidates, len(checked(score, outputs)))
        scores = np.column_stack([score.of(outputs, label) for label in labels.T])
        return in_groups(cut.contours, scores, cut.groups)


def checked_candidates(candidates: Any, rows: int) -> Floats:
    """The labels to ask about, as (rows, candidates)."""
    if candidates is None:
        raise InputError("give `candidates`, the labels to ask about, for regression only")
    labels = np.atleast_2d(arrays.finite(arrays.numbers(candidates, "labels"), "labels"))
    if labels.ndim != 2 or len(labels) not in (1, rows) or not labels.size:
        raise InputError("candidates must have shape (candidates,) or (rows, candidates)")
    return np.broadcast_to(labels, (rows, labels.shape[1]))


@dataclass(frozen=True, kw_only=True)
class Loss(Score):
    """A row's score is the least threshold at which its loss is at most a uniform draw."""

    scorer: LossFunction | None = None
    domain: ClassVar[Domain] = "signed"
    in_words = "The loss is given by the consortium's own function, which no file holds."
    needs_scorer = True

    def at(self, outputs: Floats, labels: Floats, thresholds: float | Floats) -> Floats:
        assert self.scorer
        with np.errstate(all="ignore"):
            given = self.scorer(outputs, labels, np.full(len(labels), thresholds))
        if (losses := np.array(given, dtype=float)).shape != (len(labels),):
            raise InputError(
                f"the loss function must return one number a row, shape ({len(labels)},), but "
                f"returned shape {losses.shape}"
            )
        return losses

    def calibration(self, outputs: Floats, labels: Floats) -> Floats:
        raise NotImplementedError("a loss needs a draw for each row")


@dataclass(frozen=True, kw_only=True)
class Losses(ThresholdOnly):
    """The predictor gives a threshold, at which the user makes regions of any kind."""

    score: Loss

    words = Words(
        "The rule's loss is at most {alpha:g}, on average.",
        meaning="1 less the mean loss",
        share_of="(that is, 1 less the mean loss)",
    )
    drawn = True
    steps = ("Make each region at the threshold t.",)

    def labels(self, labels: Any) -> Floats:
        return arrays.finite(arrays.numbers(labels, "labels"), "labels")

    def check_function(self, outputs: Floats, labels: Floats) -> None:
        before = np.ones(len(labels))
        for threshold in _TRIED:
            losses = self.score.at(outputs, labels, threshold)
            if not (sound := (losses >= -1e-9) & (losses <= before + 1e-9)).all():
                problem = f"the loss at the threshold {threshold:g} is {losses[sound.argmin()]:g}"
                advice = "A loss is from 0 to 1, and never rises with the threshold"
                raise RowError(int(sound.argmin()), f"{problem}. {advice}")
            before = losses

    def scores(self, outputs: Floats, labels: Floats, noise: Noise) -> Floats:
        """Each row's score, found by bisection on a scale that is even in orders of magnitude."""
        bars, unit = uniform(noise, len(labels)), 1 / _FARTHEST
        high = np.full(len(labels), np.arcsinh(_FARTHEST / unit))
        low, found = -high, np.full(len(labels), np.inf)
        for step in range(_HALVINGS):
            tried = unit * np.sinh(middle := (low + high) / 2)
            losses = self.score.at(outputs, labels, tried)
            if step < _CHECKED_HALVINGS:
                self._check_each_is_alone(outputs, labels, tried, losses)
            passes = losses <= bars
            low, high = np.where(passes, low, middle), np.where(passes, middle, high)
            found = np.where(passes, tried, found)
        return found

    def outcomes(
        self, outputs: Floats, labels: Floats, cut: Cut, prepared: Floats | None = None
    ) -> Outcomes:
        thresholds = np.clip(self._row_thresholds(cut), -_FARTHEST, _FARTHEST)
        losses = np.nan_to_num(self.score.at(outputs, labels, thresholds), nan=1.0)
        return Outcomes(1 - losses.clip(0, 1), np.full(len(labels), np.nan))

    def plausibilities(self, *arguments: Any, **options: Any) -> Floats:
        raise InputError("a loss has no contour: make the regions at the predictor's `threshold`")

    def _check_each_is_alone(
        self, outputs: Floats, labels: Floats, thresholds: Floats, losses: Floats
    ) -> None:
        half = slice(len(labels) // 2, None)
        again = self.score.at(outputs[half], labels[half], thresholds[half])
        if not np.allclose(again, losses[half], atol=1e-6, equal_nan=True):
            raise InputError(
                "the loss function gave a row another loss when called on fewer rows. Privacy "
                "and coverage need each loss to depend on its own row alone, with its threshold"
            )
