"""A threshold for each listed class or group, at a site that is covered alone."""

from dataclasses import dataclass, replace
from functools import lru_cache
from math import ceil
from typing import Any, Literal

from fedcredal.conformal.contour import Contour
from fedcredal.data.values import Value
from fedcredal.errors import InputError
from fedcredal.privacy.confidence import confidence_of_each
from fedcredal.privacy.noise import Noise
from fedcredal.privacy.strata_ladders import StrataLadders, by_stratum
from fedcredal.privacy.strata_tuning import tuned_strata
from fedcredal.privacy.tuning import Overshoots, Tuning
from fedcredal.study.schemes.ladder import (
    MOST_PRIVATE_LEVELS,
    Steps,
    confident_steps,
    exact_forecast,
    ladder_forecast,
)
from fedcredal.study.schemes.scheme import Forecast, Method, Scheme, Size, Stratum, stated, worst
from fedcredal.types import Floats

_MOST_LEVELS = 10


class StrataSteps(Value):
    """A step contour for each stratum, in the study's order."""

    kind: Literal["class-steps"] = "class-steps"
    classes: tuple[Steps, ...]

    def contours(self, size: Size) -> tuple[Contour, ...]:
        return tuple(steps.contour() for steps in self.classes)


@dataclass(frozen=True, kw_only=True)
class StrataScheme(Scheme):
    strata: tuple[Stratum, ...]
    levels: tuple[float, ...] | None = None
    confidence: float | None = None

    title = "`per_class` or `groups`"
    content = "noisy score thresholds"
    poolable = True

    def __post_init__(self) -> None:
        if self.private and len(self.levels or ()) > _MOST_LEVELS:
            raise InputError(
                f"{self.title} divides the budget between the `levels`, and takes at most "
                f"{_MOST_LEVELS}"
            )
        lowest = min(self.alpha, *(stratum.alpha for stratum in self.strata))
        if self.confidence and self.levels and self.levels[0] < lowest:
            raise InputError("`confidence` does not go with `levels` below the promised miss rates")

    @property
    def each_confidence(self) -> float | None:
        return confidence_of_each(self.confidence, len(self.strata))

    def method(self, site: Size, member: Size) -> Method | None:
        if site.epsilon is None:
            return Method(None, None, self._exact)
        if not (tuned := _tuned(self, site)):
            return None
        ladders, tuning = tuned[0], self.tuning(site)
        return Method(
            stated(ladders.epsilon, tuning.epsilon),
            stated(ladders.delta, tuning.delta),
            lambda rows, noise: StrataSteps(classes=tuple(map(Steps.of, ladders(rows, noise)))),
        )

    def forecast(self, member: Size) -> Forecast | None:
        expected = [expected_rows(stratum, member.rows) for stratum in self.strata]
        found: list[Forecast | None] = []
        if member.epsilon is None:
            for stratum, rows in zip(self.strata, expected, strict=True):
                exact = exact_forecast(stratum.alpha, rows, self.each_confidence)
                found.append(exact and replace(exact, stratum=stratum.name))
        elif tuned := _tuned(self, member):
            each = zip(self.strata, expected, tuned[0].ladders, tuned[1], strict=True)
            for (name, alpha, *_), rows, ladder, overshoots in each:
                forecast = ladder_forecast(ladder, overshoots, alpha, rows, lenient=True)
                found.append(replace(forecast, stratum=name))
        return worst(found) if found else None

    def fits(self, body: Any) -> bool:
        return (
            isinstance(body, StrataSteps)
            and len(body.classes) == len(self.strata)
            and not (
                self.private and any(len(s.levels) > MOST_PRIVATE_LEVELS for s in body.classes)
            )
        )

    def levels_of(self, stratum: Stratum) -> tuple[float, ...] | None:
        """The levels that a stratum releases. With a confidence, its own is the lowest."""
        if not self.levels:
            return None
        levels = sorted({*self.levels, stratum.alpha})
        return tuple(levels[levels.index(stratum.alpha) :] if self.confidence else levels)

    def _exact(self, rows: Floats, _: Noise) -> StrataSteps:
        each = zip(self.strata, by_stratum(rows, len(self.strata)), strict=True)
        contours = (
            confident_steps(scores, s.alpha, self.levels_of(s), self.each_confidence)
            for s, scores in each
        )
        return StrataSteps(classes=tuple(map(Steps.of, contours)))


def expected_rows(stratum: Stratum, rows: int) -> int:
    return ceil(stratum.share * (rows + 1) - 1e-9) - 1


@lru_cache(maxsize=512)
def _tuned(scheme: StrataScheme, size: Size) -> tuple[StrataLadders, list[Overshoots]] | None:
    def tuning(stratum: Stratum) -> Tuning:
        expected = Size(expected_rows(stratum, size.rows), size.epsilon)
        return scheme.tuning(
            expected,
            alpha=stratum.alpha,
            levels=scheme.levels_of(stratum),
            confidence=scheme.each_confidence,
        )

    return tuned_strata([tuning(stratum) for stratum in scheme.strata])
