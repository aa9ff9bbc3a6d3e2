"""The default scheme: a site releases a threshold for each of a few levels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from fedcredal.conformal.contour import Contour, StepContour, exact_contour, meant, rank
from fedcredal.data.values import Level, Value
from fedcredal.errors import InputError
from fedcredal.privacy.confidence import chance_short, confident_rank
from fedcredal.privacy.ladder import Ladder
from fedcredal.privacy.noise import Noise
from fedcredal.privacy.strata_ladders import StratumLadder
from fedcredal.privacy.tuning import Overshoots, TwoLadders, divided, tuned_ladder
from fedcredal.study.schemes.scheme import (
    Forecast,
    Method,
    Scheme,
    Size,
    Thresholds,
    overshoot_at,
    stated,
    useful_part,
)
from fedcredal.types import Floats

# An exact contour with more steps than this is rounded up to multiples of 1 / MOST_STEPS.
MOST_STEPS = 100_000
# A study names at most 100 levels, and there are at most 102 default ones.
MOST_PRIVATE_LEVELS = 102


class Steps(Value):
    """A step contour: the region at each level is the scores up to its threshold (null: all)."""

    kind: Literal["steps"] = "steps"
    levels: tuple[Level, ...]
    thresholds: tuple[float | None, ...]

    @model_validator(mode="after")
    def _is_a_contour(self) -> Self:
        if len(self.levels) != len(self.thresholds):
            raise ValueError("each level needs one threshold")
        thresholds = self.contour().thresholds
        if (thresholds[1:] > thresholds[:-1]).any() or (np.diff(self.levels) <= 0).any():
            raise ValueError("levels must rise, and thresholds must not")
        return self

    @classmethod
    def of(cls, contour: StepContour) -> "Steps":
        thresholds = np.maximum(contour.thresholds, np.finfo(float).min).tolist()
        return cls(
            levels=contour.levels.tolist(),
            thresholds=tuple(None if value == np.inf else value for value in thresholds),
        )

    def contour(self) -> StepContour:
        thresholds = [np.inf if value is None else value for value in self.thresholds]
        return StepContour(meant(self.levels), np.array(thresholds, dtype=float))

    def contours(self, size: Size) -> tuple[Contour, ...]:
        return (self.contour(),)


def exact_steps(scores: Floats, alpha: float, levels: tuple[float, ...] | None) -> StepContour:
    """The contour with no privacy: at `levels`, or else with a step for each distinct score."""
    if levels is not None:
        return exact_contour(scores, levels)
    if len(scores) > MOST_STEPS:
        levels = tuple(np.union1d(np.arange(1, MOST_STEPS) / MOST_STEPS, alpha))
    contour = exact_contour(scores, levels)
    new = contour.thresholds < np.append(np.inf, contour.thresholds[:-1])
    return StepContour(contour.levels[new], contour.thresholds[new])


def confident_steps(
    scores: Floats, alpha: float, levels: tuple[float, ...] | None, confidence: float | None
) -> StepContour:
    """`exact_steps`, with the threshold at `alpha` raised as far as a `confidence` needs.

    With a confidence, `alpha` is the lowest level.
    """
    contour = exact_steps(scores, alpha, levels)
    if not confidence:
        return contour
    k = confident_rank(alpha, len(scores), confidence)
    threshold = np.sort(scores)[-k] if k else np.inf
    later = contour.levels > alpha
    return StepContour(
        np.append(alpha, contour.levels[later]),
        np.append(threshold, contour.thresholds[later]),
    )


@dataclass(frozen=True, kw_only=True)
class LadderScheme(Scheme):
    levels: tuple[float, ...] | None = None
    confidence: float | None = None

    title = "the default contour"
    content = "noisy score thresholds"
    poolable = True

    def __post_init__(self) -> None:
        if self.confidence and self.levels and self.levels[0] < self.alpha:
            raise InputError("`confidence` does not go with `levels` below `alpha`")

    def method(self, site: Size, member: Size) -> Method | None:
        if site.epsilon is None:
            return Method(None, None, self._exact)
        tuning = self.tuning(site, levels=self.levels, confidence=self.confidence)
        ladders = [tuned_ladder(part) for part in divided(tuning) if part]
        if not (tuned := [each[0] for each in ladders if each]):
            return None
        mechanism = TwoLadders(*tuned) if tuned[1:] else tuned[0]
        return Method(
            stated(mechanism.epsilon, tuning.epsilon),
            stated(mechanism.delta, tuning.delta),
            lambda scores, noise: Steps.of(mechanism(scores, noise)),
        )

    def forecast(self, member: Size) -> Forecast | None:
        if member.epsilon is None:
            return exact_forecast(self.alpha, member.rows, self.confidence)
        tuned = self._first_rungs(member)
        return tuned and ladder_forecast(*tuned, self.alpha, member.rows, bool(self.confidence))

    def thresholds(self, size: Size, levels: Sequence[float]) -> Thresholds:
        if size.epsilon and (tuned := self._first_rungs(size)):
            walk = partial(tuned[0].walk, up_to=self.alpha)
            return lambda scores, noise: [walk(np.sort(scores), noise).threshold(self.alpha)]
        k = _exact_rank(self.alpha, size.rows, self.confidence)
        return lambda scores, _: [np.partition(scores, -k)[-k] if k else np.inf]

    def fits(self, body: Any) -> bool:
        return isinstance(body, Steps) and (
            not self.private or len(body.levels) <= MOST_PRIVATE_LEVELS
        )

    def _first_rungs(self, size: Size) -> tuple[Ladder, Overshoots] | None:
        tuning = self.tuning(size, levels=self.levels, confidence=self.confidence)
        return tuned_ladder(divided(tuning)[0], finest=False)

    def _exact(self, scores: Floats, _: Noise) -> Steps:
        return Steps.of(confident_steps(scores, self.alpha, self.levels, self.confidence))


def _exact_rank(alpha: float, rows: int, confidence: float | None) -> int:
    return confident_rank(alpha, rows, confidence) if confidence else rank(alpha, rows)


def exact_forecast(alpha: float, rows: int, confidence: float | None = None) -> Forecast | None:
    if not (k := _exact_rank(alpha, rows, confidence)):
        return None
    short = partial(chance_short, alpha, rows, k)
    return Forecast(alpha, rows, rank(alpha, rows) - k, 0.0, True, short)


def ladder_forecast(
    ladder: Ladder | StratumLadder,
    overshoots: Overshoots,
    alpha: float,
    rows: int,
    lenient: bool = False,
) -> Forecast:
    overshoot = overshoot_at(overshoots, alpha, rows)
    useful = overshoot <= useful_part(lenient=lenient) * alpha * (rows + 1)
    short = partial(ladder.chance_short, alpha, rows)
    return Forecast(alpha, rows, overshoot, overshoots.spread, useful, short)
