"""The interface of a scheme, which is one kind of release, and the public values it uses."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from math import fsum, hypot, sqrt
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

from fedcredal.conformal.contour import Contour, rank
from fedcredal.conformal.score import Score
from fedcredal.data.values import Value
from fedcredal.errors import InputError
from fedcredal.privacy.noise import Noise
from fedcredal.privacy.tuning import Overshoots, Tuning
from fedcredal.types import Floats, Ints

Guarantee: TypeAlias = Literal["superset", "coverage", "pooled"]

Thresholds: TypeAlias = Callable[[Floats, Noise], Sequence[float]]

PROMISES = {
    "superset": "at every site, whatever noise is drawn",
    "coverage": "at every site, on average over the noise",
}


def useful_part(*, lenient: bool) -> float:
    """The part of alpha that a useful release may lose: 92.5% coverage for 90%, or else 95%.

    Strata and confidence are judged leniently. Rare strata are what such studies are for, and
    confidence has a price of its own, which is not privacy's.
    """
    return 0.5 if lenient else 0.25


class Size(NamedTuple):
    """All that is public about a site: its rows or people, and its epsilon if it is private.

    A pool has the epsilon at which one site would add as much noise as all of its `draws` do.
    """

    rows: int
    epsilon: float | None
    draws: int = 1
    epsilons: tuple[float, ...] = ()
    """The epsilon of each draw, if keepers add the noise."""

    @property
    def drawn_at(self) -> tuple[float, ...]:
        """The epsilon of each draw in one body: the keepers', the site's own, or none."""
        return self.epsilons or ((self.epsilon,) if self.epsilon else ())

    @classmethod
    def of_pool(cls, parts: "Collection[Size]") -> "Size":
        noise = fsum(part.epsilon**-2 for part in parts if part.epsilon)
        rows, draws = sum(part.rows for part in parts), sum(part.draws for part in parts)
        return cls(rows, noise**-0.5 if noise else None, max(draws, 1))

    @classmethod
    def of_draws(cls, rows: int, epsilons: Sequence[float]) -> "Size":
        noise = cls.of_pool([cls(0, epsilon) for epsilon in epsilons])
        return cls(rows, noise.epsilon, noise.draws, tuple(epsilons))


class Stratum(NamedTuple):
    """Rows with a promise of their own. `share` is the public guess of their part of all rows.

    If they are of one class, `prevalence` is that class's share, which hints at its threshold.
    Where each person is counted in only one of several classes, `share` is of those who are
    counted, and `full_share` of all who have the class.
    """

    name: str
    alpha: float
    share: float
    prevalence: float | None = None
    full_share: float | None = None


@dataclass(frozen=True)
class Method:
    """How a site's rows become a release's body, and what that spends (None if not private)."""

    epsilon: float | None
    delta: float | None
    draw: Callable[[Floats, Noise], Any]


@dataclass(frozen=True, eq=False)
class Forecast:
    """What to expect of a member's own rule; with strata, of the one that fares worst.

    `rows` stand behind the threshold. Privacy moves it out by `overshoot` rows on average, give
    or take `spread`. `chance_short` bounds the chance that it covers less than 1 - alpha.
    `note` says what these figures leave out.
    """

    alpha: float
    rows: int
    overshoot: float
    spread: float
    useful: bool
    chance_short: Callable[[], float] | None = None
    stratum: str | None = None
    note: str | None = None

    @property
    def coverage(self) -> float:
        return min(1 - (rank(self.alpha, self.rows) - self.overshoot) / (self.rows + 1), 1.0)

    @property
    def deviation(self) -> float:
        """The standard deviation of the coverage, from one calibration to the next."""
        rows = self.rows + 1
        return hypot(sqrt(self.alpha * (1 - self.alpha) / rows), self.spread / rows)


@dataclass(frozen=True, kw_only=True)
class Scheme(ABC):
    """A kind of release. A subclass's own fields are the study keys that it takes."""

    score: Score
    alpha: float
    guarantee: Guarantee
    private: bool
    delta: float
    risk: float

    title: ClassVar[str]
    """Its name in a message."""
    content: ClassVar[str]
    """What leaves the site, in words for a privacy officer."""
    poolable: ClassVar[bool] = False
    """Whether a study of this kind may put small sites in pools."""
    adds_up: ClassVar[bool] = False
    """Whether its bodies add up, so that it serves for the study's pools too."""

    @abstractmethod
    def method(self, site: Size, member: Size) -> Method | None:
        """A site's mechanism, or None if it could say nothing useful.

        `member` is the size of the site's pool, or its own size if it is covered alone.
        """

    @abstractmethod
    def forecast(self, member: Size) -> Forecast | None:
        """What to expect of a member's own rule, or None if its region would be unbounded."""

    @abstractmethod
    def fits(self, body: Any) -> bool:
        """Whether a release's body has the form that this scheme gives."""

    def combine(self, parts: Sequence[tuple[Any, Size]]) -> tuple[Contour, ...]:
        """A member's contour for each stratum, from the bodies of its releases."""
        [(body, size)] = parts
        return body.contours(size)

    def thresholds(self, size: Size, levels: Sequence[float]) -> Thresholds:
        """A function that draws a site's thresholds at its promised levels, as a release has them.

        Simulations and previews use it. A subclass may give the same ones more quickly.
        """
        method = self.method(size, size)
        assert method

        def drawn(rows: Floats, noise: Noise) -> list[float]:
            contours = self.combine([(method.draw(rows, noise), size)])
            return [c.threshold(level) for c, level in zip(contours, levels, strict=True)]

        return drawn

    @property
    def missing_guess(self) -> str | None:
        """A public guess without which nobody can tell whether a release would be useful."""
        return None

    @property
    def tightened_by(self) -> str | None:
        """A public guess that the study can do without, but that would make the region tighter."""
        return None

    @property
    def useless_because(self) -> str:
        """What, besides too few rows, can make a region unbounded."""
        return "extreme scores"

    def tuning(self, size: Size, **keys: Any) -> Tuning:
        """The public values from which a private ladder is tuned. `keys` replace the defaults."""
        assert size.epsilon
        delta = spendable(self.delta) if self.guarantee == "superset" else None
        keys = {"alpha": self.alpha, "epsilon": spendable(size.epsilon), "delta": delta} | keys
        return Tuning(size.rows, self.score.domain, risk=self.risk, **keys)


def spendable(budget: float) -> float:
    """The budget cut to 12 digits, so that seven shares of 5/7 fit into 5."""
    return float(Context(prec=12, rounding=ROUND_FLOOR).create_decimal(repr(budget)))


def stated(spent: float, allowed: float | None) -> float:
    """What was spent, rounded up to two digits so that it reads and adds up cleanly."""
    if spent > (allowed or 0.0):
        raise AssertionError("the mechanism would spend more than the study allows")
    return min(float(Context(prec=2, rounding=ROUND_CEILING).plus(Decimal(spent))), allowed or 0.0)


def overshoot_at(overshoots: Overshoots, alpha: float, rows: int) -> float:
    """A ladder's overshoot at `alpha`, which may get the region of a lower level."""
    reached = max(k for k, level in enumerate(overshoots.levels) if level <= alpha)
    return max(overshoots.rows[reached] + (alpha - overshoots.levels[reached]) * rows, 0.0)


def worst(forecasts: Sequence[Forecast | None]) -> Forecast | None:
    """The forecast of the stratum that privacy costs most; None if any has none."""
    if not all(forecasts):
        return None
    return max(filter(None, forecasts), key=lambda f: f.overshoot / (f.alpha * (f.rows + 1)))


class CountedBody(Value):
    """A body that is a table of counts, which add up over a pool and can be sealed for keepers."""

    @property
    @abstractmethod
    def table(self) -> Ints:
        """The counts, as (blocks, cells)."""

    @abstractmethod
    def without_counts(self) -> "SealedBody": ...


class SealedBody(Value):
    """Stands in for counts that are sealed, and says what they are of."""

    @property
    @abstractmethod
    def layout(self) -> str:
        """What its cells mean. Counts are added only to those of the same layout."""

    @abstractmethod
    def takes(self, shape: tuple[int, int]) -> bool:
        """Whether a table of this shape can fill it."""

    @abstractmethod
    def filled(self, counts: Ints) -> CountedBody: ...

    def contours(self, size: Size) -> tuple[Contour, ...]:
        raise InputError("a sealed release has no contour. Its pool's needs the keepers' tallies")
