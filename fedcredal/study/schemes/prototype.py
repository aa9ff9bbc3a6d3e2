"""A prototype: a site releases a centre, and thresholds on the distance to it."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import Field

from fedcredal.conformal.contour import Contour
from fedcredal.conformal.prototype import ROUNDING, PrototypeScore, distances, widened
from fedcredal.data.values import Value
from fedcredal.errors import InputError
from fedcredal.privacy.noise import Noise
from fedcredal.privacy.prototype import (
    Lattice,
    PrototypeSplit,
    PrototypeSuperset,
    tuned_split,
    tuned_superset,
)
from fedcredal.privacy.tuning import Overshoots
from fedcredal.study.schemes.ladder import (
    MOST_PRIVATE_LEVELS,
    Steps,
    exact_forecast,
    exact_steps,
    ladder_forecast,
)
from fedcredal.study.schemes.scheme import Forecast, Method, Scheme, Size, stated
from fedcredal.types import Floats

# The centre's noise may add this part of the `radius` to the region of a useful release.
_USEFUL_WIDENING = 0.1


class Ball(Value):
    """A centre, and a step contour of the distance to it.

    Under `superset`, the centre is certainly within `error` of the mean of the site's points.
    """

    kind: Literal["prototype"] = "prototype"
    centre: tuple[Annotated[float, Field(gt=-1e16, lt=1e16)], ...]
    error: Annotated[float, Field(ge=0)] | None
    steps: Steps

    def contours(self, size: Size) -> tuple[Contour, ...]:
        return (self.steps.contour(),)


@dataclass(frozen=True, kw_only=True)
class PrototypeScheme(Scheme):
    score: PrototypeScore
    levels: tuple[float, ...] | None = None

    title = "the score 'prototype'"
    content = "a noisy mean of the features with noisy thresholds"

    def __post_init__(self) -> None:
        if self.guarantee == "pooled":
            raise InputError(f"{self.title} cannot be `pooled`: each site has its own centre")

    def method(self, site: Size, member: Size) -> Method | None:
        if site.epsilon is None:
            return Method(None, None, self._exact)
        if not (tuned := _tuned(self, site)):
            return None
        mechanism, tuning = tuned[0], self.tuning(site)
        error = mechanism.error(site.rows) if isinstance(mechanism, PrototypeSuperset) else None

        def draw(points: Floats, noise: Noise) -> Ball:
            centre, contour = mechanism(points, noise)
            return Ball(centre=centre.tolist(), error=error, steps=Steps.of(contour))

        epsilon = stated(mechanism.epsilon, tuning.epsilon)
        return Method(epsilon, stated(mechanism.delta, tuning.delta), draw)

    def forecast(self, member: Size) -> Forecast | None:
        if member.epsilon is None:
            return exact_forecast(self.alpha, member.rows)
        if not (tuned := _tuned(self, member)):
            return None
        mechanism, overshoots = tuned
        if isinstance(mechanism, PrototypeSplit):
            rows = member.rows - mechanism.centre_rows
            note = f"{mechanism.centre_rows:,} of the rows go to the centre"
            return replace(
                ladder_forecast(mechanism.ladder, overshoots, self.alpha, rows), note=note
            )
        forecast = ladder_forecast(mechanism.ladder, overshoots, self.alpha, member.rows)
        added = 2 * mechanism.error(member.rows)
        return replace(
            forecast,
            useful=forecast.useful and added <= _USEFUL_WIDENING * self.score.radius,
            note="the coverage is a floor, and is usually well exceeded; the centre's noise adds "
            f"{added:.3g} to the region's radius",
        )

    def fits(self, body: Any) -> bool:
        return (
            isinstance(body, Ball)
            and len(body.centre) == self.score.coordinates
            and (not self.private or len(body.steps.levels) <= MOST_PRIVATE_LEVELS)
        )

    def _exact(self, points: Floats, _: Noise) -> Ball:
        centre, error = points.mean(axis=0), ROUNDING * self.score.radius
        contour = exact_steps(distances(points, centre), self.alpha, self.levels)
        steps = Steps.of(widened(contour, len(points), error))
        return Ball(centre=centre.tolist(), error=error, steps=steps)


@lru_cache(maxsize=512)
def _tuned(
    scheme: PrototypeScheme, size: Size
) -> tuple[PrototypeSuperset | PrototypeSplit, Overshoots] | None:
    tuning = scheme.tuning(size, levels=scheme.levels)
    lattice = Lattice(scheme.score.radius, scheme.score.coordinates)
    return (tuned_superset if tuning.delta else tuned_split)(tuning, lattice)
