"""Which mechanism a study calls for at a site of a given size, and what it costs."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context, Decimal
from functools import lru_cache, partial

import numpy as np

from fedcredal.conformal.contour import StepContour, exact_contour
from fedcredal.conformal.evalues import clipped_losses
from fedcredal.conformal.prototype import ROUNDING, distances, widened
from fedcredal.federation.bodies import (
    Body,
    ClassSteps,
    Counts,
    LossTotal,
    Prototype,
    Steps,
    count_tree,
)
from fedcredal.federation.scoring import dimension_of, domain_of
from fedcredal.federation.study import Study
from fedcredal.privacy.choice import MOST_EPSILON, Forecast, Request
from fedcredal.privacy.class_ladder import by_class
from fedcredal.privacy.class_tuning import tuned_class_ladders
from fedcredal.privacy.loss_sum import LossSum
from fedcredal.privacy.noise import Noise
from fedcredal.privacy.prototype import Lattice, PrototypeSuperset, tuned_split, tuned_superset
from fedcredal.privacy.tuning import tuned_ladder
from fedcredal.types import Floats

# An exact contour with more steps than this is rounded up to multiples of 1 / MOST_STEPS.
MOST_STEPS = 100_000


@dataclass(frozen=True)
class Method:
    """How a site's rows become a release's body. All of it follows from public values.

    `epsilon` and `delta` are what is really spent, or None if the study is not private.
    `forecast` is the ladder's, if there is one. `cost` says what else privacy adds to the region,
    and `widening` is that as a share of the study's `cap` or `radius`.
    """

    epsilon: float | None
    delta: float | None
    draw: Callable[[Floats, Noise], Body]
    forecast: Forecast | None = None
    cost: str | None = None
    widening: float = 0.0


@lru_cache(maxsize=512)
def method_for(study: Study, rows: int) -> Method | None:
    """None if `rows` rows (or people) are too few for an informative private release."""
    if study.guarantee == "pooled":
        return _pooled(study)
    if not study.private or study.epsilon is None:
        return Method(None, None, partial(_exact, study))
    if study.cap is not None:
        return _loss_sum(study, rows, study.cap, study.epsilon)
    delta = study.delta if study.guarantee == "superset" else None
    request = Request(
        rows, domain_of(study), study.alpha, study.epsilon, delta, study.risk, study.levels
    )
    if study.radius is not None:
        return _prototype(request, Lattice(study.radius, dimension_of(study)))
    return _per_class(request, len(study.classes or ())) if study.per_class else _ladder(request)


def _ladder(request: Request) -> Method | None:
    if not (tuned := tuned_ladder(request)):
        return None
    ladder, forecast = tuned
    return Method(
        _stated(ladder.epsilon, request.epsilon),
        _stated(ladder.delta, request.delta or 0.0),
        lambda scores, noise: Steps.of(ladder(scores, noise)),
        forecast,
    )


def _per_class(request: Request, classes: int) -> Method | None:
    if not (tuned := tuned_class_ladders(request, classes)):
        return None
    ladders, forecast = tuned
    return Method(
        _stated(ladders.epsilon, request.epsilon),
        _stated(ladders.delta, request.delta or 0.0),
        lambda rows, noise: ClassSteps(classes=tuple(map(Steps.of, ladders(rows, noise)))),
        forecast,
    )


def _loss_sum(study: Study, rows: int, cap: float, epsilon: float) -> Method | None:
    """None if the noise alone could lift the threshold to the cap."""
    mechanism = LossSum.calibrated(cap, min(epsilon, MOST_EPSILON), study.delta)
    room = study.alpha * (rows + 1) - 1
    if room <= 2 * mechanism.overshoot:
        return None
    return Method(
        _stated(mechanism.epsilon, epsilon),
        _stated(mechanism.delta, study.delta),
        lambda losses, noise: LossTotal(total=mechanism(losses, noise), cap=cap),
        cost=f"noise raises the loss threshold by about {cap * mechanism.overshoot / room:.3g}",
        widening=mechanism.overshoot / room,
    )


def _prototype(request: Request, lattice: Lattice) -> Method | None:
    if not (tuned := (tuned_superset if request.delta else tuned_split)(request, lattice)):
        return None
    mechanism, forecast = tuned
    error = None
    if isinstance(mechanism, PrototypeSuperset):
        error = mechanism.error(request.rows)
        cost = f"the centre's noise adds {2 * error:.3g} to the region's radius"
    else:
        cost = f"{mechanism.centre_rows:,} of the rows go to the centre"

    def draw(points: Floats, noise: Noise) -> Body:
        centre, contour = mechanism(points, noise)
        return Prototype(centre=centre.tolist(), error=error, steps=Steps.of(contour))

    epsilon = _stated(mechanism.epsilon, request.epsilon)
    delta = _stated(mechanism.delta, request.delta or 0.0)
    return Method(epsilon, delta, draw, forecast, cost, 2 * (error or 0.0) / lattice.radius)


def _pooled(study: Study) -> Method:
    domain, epsilon = domain_of(study), study.epsilon if study.private else None
    tree = count_tree(domain, epsilon)

    def draw(scores: Floats, noise: Noise) -> Body:
        return Counts(domain=domain, tree=tuple(c.tolist() for c in tree(scores, noise)))

    return Method(epsilon, 0.0 if study.private else None, draw)


def _exact(study: Study, values: Floats, _: Noise) -> Body:
    def steps(scores: Floats) -> Steps:
        levels = study.levels
        if levels is None and len(scores) > MOST_STEPS:
            levels = tuple(np.union1d(np.arange(1, MOST_STEPS) / MOST_STEPS, study.alpha))
        contour = exact_contour(scores, levels)
        if study.levels is not None:
            return Steps.of(contour)
        new = contour.thresholds < np.append(np.inf, contour.thresholds[:-1])
        return Steps.of(StepContour(contour.levels[new], contour.thresholds[new]))

    if study.contour == "evalue":
        return LossTotal(total=clipped_losses(values, study.cap).sum(), cap=study.cap)
    if study.radius is not None:
        centre, error = values.mean(axis=0), ROUNDING * study.radius
        contour = widened(steps(distances(values, centre)).contour(), len(values), error)
        return Prototype(centre=centre.tolist(), error=error, steps=Steps.of(contour))
    if study.per_class:
        return ClassSteps(classes=tuple(map(steps, by_class(values, len(study.classes or ())))))
    return steps(values)


def _stated(spent: float, allowed: float) -> float:
    """What was spent, rounded up to two digits so that it reads and adds up cleanly."""
    if spent > allowed:
        raise AssertionError("the mechanism would spend more than the study allows")
    return min(float(Context(prec=2, rounding=ROUND_CEILING).plus(Decimal(spent))), allowed)
