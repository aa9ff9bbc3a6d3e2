"""The scheme for the score `precision`, which tests cut-offs on noisy counts.

A site counts its rows in bands of the model's probability, by what happened.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import cycle
from math import log, sqrt
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
import scipy
from pydantic import model_validator

from fedcredal.conformal.contour import Contour
from fedcredal.data.values import Level, NoisyCount
from fedcredal.errors import InputError
from fedcredal.privacy.learn_then_test import Tested, p_value
from fedcredal.privacy.noise import Histogram, Noise, noise_variance, rate_of
from fedcredal.privacy.pool_noise import PoolNoise
from fedcredal.study.schemes.pool import MOST_DEVIATION, MOST_STRATA
from fedcredal.study.schemes.scheme import (
    CountedBody,
    Forecast,
    Method,
    Scheme,
    SealedBody,
    Size,
    Stratum,
    spendable,
    worst,
)
from fedcredal.types import Bools, Floats, Ints

Tail: TypeAlias = Literal["low", "high"]

# A candidate cut-off is placed by the log odds of error that the model claims there, less those
# that are allowed. The first ones have stakes, as parts of the chance of error. A start far below
# 0 serves over-confident models, but its band adds noise to every later test.
_STARTS_TO_ABSTAIN = {-5.4: 0.33, -3.8: 0.0, -0.33: 0.67, 0.25: 0.0, 0.6: 0.0}
_STARTS_FOR_A_CLASS = {-4.0: 0.12, -0.4: 0.88, 0.2: 0.0, 0.55: 0.0}
# Below this miss rate, the errors in a class's answers are too few to bear that noise.
_RARE_ERRORS = 0.02
_STARTS_FOR_RARE_ERRORS = {-0.4: 0.85, 0.15: 0.15, 0.55: 0.0}
# Close together where most models' cut-offs are, and then far enough to trace an ROC curve.
_LATER = (0.85, 1.1, 1.35, 1.65, 2.0, 2.5, 3.2, 4.2, 5.5)
# The part of the chance of error that is spent on not knowing the number of answers.
_DOUBT = 0.02
# A forecast is for a calibrated model with an AUC of about 0.9. At the main start, it answers this
# part of a class's rows rightly, and its odds of error are this part of those that are allowed.
_ANSWERED, _ODDS_OF_ERROR = 0.45, 0.4
# A release is useful if such a model would decide nothing no more often than this.
_CHANCE_OF_NOTHING = 0.1


class BandCounts(CountedBody):
    """Noisy counts of rows in the bands between `edges`. A band holds its upper edge.

    Each group has two lists. With two classes, the bands are of the second one's probability, and
    the lists are of the first class's rows and the second's. With more, the bands are of the top
    probability, and the lists are of the rows where the top class is wrong and where it is right.
    """

    kind: Literal["bands"] = "bands"
    edges: tuple[Level, ...]
    counts: tuple[tuple[NoisyCount, ...], ...]

    @model_validator(mode="after")
    def _has_a_count_for_each_band(self) -> Self:
        if {*map(len, self.counts)} != {len(self.edges) + 1}:
            raise ValueError("each list of `counts` must have one for each band")
        return self

    @property
    def table(self) -> Ints:
        return np.array(self.counts)

    def without_counts(self) -> "SealedBands":
        return SealedBands(edges=self.edges, blocks=len(self.counts))

    def contours(self, size: Size) -> tuple[Contour, ...]:
        raise InputError("a release for the score 'precision' has counts in place of a contour")


class SealedBands(SealedBody):
    kind: Literal["sealed-bands"] = "sealed-bands"
    edges: tuple[Level, ...]
    blocks: int

    @property
    def layout(self) -> str:
        return f"{self.blocks} blocks of the bands {self.edges}"

    def takes(self, shape: tuple[int, int]) -> bool:
        return shape == (self.blocks, len(self.edges) + 1)

    def filled(self, counts: Ints) -> BandCounts:
        return BandCounts(edges=self.edges, counts=counts.tolist())


class Promise(NamedTuple):
    """Answers come from these `tails` of the bands, and at most `alpha` of them may be wrong."""

    tails: tuple[Tail, ...]
    alpha: float
    candidates: Floats
    stakes: Floats


@dataclass(frozen=True, kw_only=True)
class BandScheme(Scheme):
    """Counts in bands. `tails` holds the ends at which each promise within a group answers."""

    tails: tuple[tuple[Tail, ...], ...]
    strata: tuple[Stratum, ...]
    confidence: float

    title = "the score 'precision'"
    content = "noisy counts of rows, by band of the model's probability and by what happened"
    poolable = adds_up = True
    useless_because = "the model is not sure and right often enough there"

    def __post_init__(self) -> None:
        if self.guarantee == "superset":
            raise InputError(
                f"{self.title} has no `superset`: its promise holds with the study's `confidence`. "
                "Leave out `guarantee`"
            )
        if len(self.strata) > MOST_STRATA:
            raise InputError(f"{self.title} takes at most {MOST_STRATA} promises in all its groups")
        if len(self.tails) == 2 and self.strata[0].alpha + self.strata[1].alpha >= 1:
            raise InputError("the rates in `per_class` must add up to less than 1")

    @cached_property
    def promises(self) -> tuple[Promise, ...]:
        """The promises within a group. They depend on the study alone, as all members need."""
        promises = []
        for tails, stratum in zip(self.tails, self.strata, strict=False):
            wanted, parts = _candidates(stratum.alpha, abstains=stratum.prevalence is None)
            wanted = np.maximum(_off_round_numbers(wanted), self._least(tails))
            wanted[-1] = self._least(tails) if len(self.tails) == 1 else wanted[-1]
            rising, places = np.unique(wanted, return_inverse=True)
            stakes = np.bincount(places, parts) * self._chance_of_error
            promises.append(Promise(tails, stratum.alpha, rising[::-1], stakes[::-1].astype(float)))
        return tuple(promises)

    @cached_property
    def edges(self) -> tuple[float, ...]:
        cuts = [
            promise.candidates if tail == "high" else 1 - promise.candidates
            for promise in self.promises
            for tail in promise.tails
        ]
        return tuple(edge for edge in np.unique(np.concatenate(cuts)).tolist() if 0 < edge < 1)

    def method(self, site: Size, member: Size) -> Method | None:
        if site.epsilon is None:
            return Method(None, None, partial(self._draw, None))
        epsilon = spendable(site.epsilon)
        return Method(epsilon, 0.0, partial(self._draw, epsilon)) if self.forecast(member) else None

    def forecast(self, member: Size) -> Forecast | None:
        each = zip(self.strata, cycle(self.promises))
        return worst([self._forecast(member, stratum, promise) for stratum, promise in each])

    def fits(self, body: Any) -> bool:
        sealed = body.without_counts() if isinstance(body, BandCounts) else body
        return sealed == self._blank and (self.private or sealed is not body)

    def combine(self, parts: Sequence[tuple[Any, Size]]) -> tuple[Tested, ...]:
        counts, noise = summed(parts)
        return tuple(
            self._tested(promise, table, noise)
            for table in counts.reshape(-1, 2, noise.cells)
            for promise in self.promises
        )

    @property
    def _blank(self) -> SealedBands:
        return SealedBands(edges=self.edges, blocks=2 * len(self.strata) // len(self.tails))

    @property
    def _chance_of_error(self) -> float:
        return (1 - self.confidence) / len(self.strata)

    def _least(self, tails: tuple[Tail, ...]) -> float:
        """The lowest cut-off that a promise may have, so that no row gets two answers."""
        if len(self.tails) == 1:
            return 0.5 if len(tails) == 2 else 0.0
        first, second = (scipy.special.logit(stratum.alpha) for stratum in self.strata[:2])
        low, high = (first, -second) if self.tails[0] == ("low",) else (second, -first)
        between = float(_off_round_numbers(scipy.special.expit((low + high) / 2)))
        return between if tails == ("high",) else 1 - between

    def _draw(self, epsilon: float | None, rows: Floats, noise: Noise) -> BandCounts:
        """Each row is (probability, block). One that has no finite probability is not counted."""
        (values, blocks), bands = rows.T, len(self.edges) + 1
        places = blocks.astype(np.int64) * bands + np.searchsorted(self.edges, values)
        places[(blocks < 0) | ~np.isfinite(values)] = -1
        counts = Histogram(self._blank.blocks * bands, epsilon)(places, noise)
        return self._blank.filled(counts.reshape(-1, bands))

    def _tested(self, promise: Promise, table: Ints, noise: PoolNoise) -> Tested:
        p_values, doubt = list[float](), _DOUBT * self._chance_of_error
        for candidate, stake in zip(promise.candidates, promise.stakes, strict=True):
            if not stake and p_values[-1] > self._chance_of_error:  # Nothing is handed on to it.
                p_values.append(1.0)
                continue
            right = self._right_answers(promise.tails, candidate)
            counted = int(table[right[::-1]].sum()), int(table[right].sum())
            p_values.append(p_value(*counted, promise.alpha, noise, int(right.sum()), doubt))
        return Tested.of(promise.alpha, promise.candidates, promise.stakes, np.array(p_values))

    def _right_answers(self, tails: tuple[Tail, ...], threshold: float) -> Bools:
        """(2, bands): the cells whose rows are answered, and rightly."""
        low = np.array([*self.edges, 1]) <= 1 - threshold
        high = np.array([0, *self.edges]) >= threshold
        return np.array([low & ("low" in tails), high & ("high" in tails)])

    def _forecast(self, member: Size, stratum: Stratum, promise: Promise) -> Forecast | None:
        """A stratum's forecast, or None if a good model would mostly fail at the main start.

        The margin and the room for it are in wrong answers. No guarantee rests on them.
        """
        alpha, start = stratum.alpha, promise.stakes.argmax()
        error = _ODDS_OF_ERROR * alpha / (1 - alpha + _ODDS_OF_ERROR * alpha)
        answers = round(min(_ANSWERED * stratum.share / (1 - error), 1) * member.rows)
        bands = self._right_answers(promise.tails, promise.candidates[start]).sum()
        variance = bands * noise_variance(member.epsilon) * ((1 - alpha) ** 2 + alpha**2)
        margin = -scipy.special.ndtri(promise.stakes[start]) * sqrt(
            alpha * (1 - alpha) * answers + variance
        )
        room = (alpha - error) * answers - margin
        if not answers or room < 0 or variance > MOST_DEVIATION**2 / 100:
            return None
        useful = room >= -scipy.special.ndtri(_CHANCE_OF_NOTHING) * sqrt(
            error * (1 - error) * answers + variance
        )
        name = stratum.name or None
        return Forecast(alpha, answers, float(margin), sqrt(variance), bool(useful), None, name)


def _candidates(alpha: float, *, abstains: bool) -> tuple[Floats, list[float]]:
    """The cut-offs to test, from the strictest down, and each one's part of the chance of error."""
    for_a_class = _STARTS_FOR_RARE_ERRORS if alpha < _RARE_ERRORS else _STARTS_FOR_A_CLASS
    parts = (_STARTS_TO_ABSTAIN if abstains else for_a_class) | dict.fromkeys(_LATER, 0.0)
    places = np.array([*parts])
    # The places suit a miss rate of 5%. Higher rates come with weaker models, whose rows crowd near
    # the target, so the near places draw together.
    places *= sqrt(log(alpha) / log(0.05)) ** (1 - np.abs(places) / _LATER[-1])
    return scipy.special.expit(-scipy.special.logit(alpha) - places), [*parts.values()]


def summed(parts: Sequence[tuple[BandCounts, Size]]) -> tuple[Ints, PoolNoise]:
    """A member's counts, and the law of the noise in each."""
    counts = np.sum([body.table for body, _ in parts], axis=0)
    draws = Counter(rate_of(epsilon) for _, size in parts for epsilon in size.drawn_at)
    return counts, PoolNoise(counts.shape[1], tuple(sorted(draws.items())))


def _off_round_numbers(values: Floats) -> Floats:
    """Close values that no rounded probability equals, and whose distance from 1 is exact."""
    return (np.floor(values * 2**30) + 0.5) / 2**30
