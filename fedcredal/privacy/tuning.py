"""Levels, allotment and grid for a ladder, chosen from public values alone.

No choice here can affect privacy or coverage: any allotment costs what `Ladder.epsilon` says, and
the targets are computed for the one chosen. The choices affect how tight a release is. A large
site divides its budget between two ladders, so that it can also release levels below alpha.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import ceil, exp, expm1, floor, log, sinh

import numpy as np

from fedcredal.conformal.contour import StepContour, meant, rank
from fedcredal.conformal.grid import Domain, Grid
from fedcredal.privacy.allotment import Allotment, first_target, ladder_allotments, later_target
from fedcredal.privacy.ladder import FRACTIONS, Ladder, Rung
from fedcredal.privacy.noise import Noise
from fedcredal.privacy.scan import LEAST_RATE, Scan
from fedcredal.types import Floats

# Beyond this, more epsilon cannot tighten a release, so it is not spent.
MOST_EPSILON = 32.0
# In a hull the largest of many thresholds counts, so spread costs rows too.
_COST_OF_SPREAD = 0.1
# A floor this many factors of e below the target is as good as none.
DEPTH = 30.0

# Default later levels, finest first, with the part of the gap between levels that the expected
# overshoot may take. At a half, more levels would lose as much to noise as they gain in detail.
_TIERS = (
    (tuple(k / 100 for k in range(1, 100)), 0.5),
    (tuple(k / 50 for k in range(1, 50)), 0.5),
    (tuple(k / 20 for k in range(1, 20)), 0.5),
    ((0.05, *(k / 10 for k in range(1, 10))), 0.5),
    ((0.05, 0.1, 0.2, 0.3, 0.5, 0.7), 0.9),
    ((0.2, 0.5), 0.9),
    ((0.5,), 0.9),
)

# The parts of epsilon that the levels below alpha may take, and their part of delta.
_PARTS = (1 / 48, 1 / 24, 1 / 12, 1 / 6, 1 / 3)
_PART_OF_DELTA = 1 / 8
# They may add this much to the coverage at alpha, with its spread.
_MOST_COST = 0.001
# They take no more once privacy uses only this part of the lowest level.
_TIGHT = 0.25


@dataclass(frozen=True)
class Tuning:
    """The public values from which a mechanism is tuned.

    With a `delta` the guarantee is `superset`, and without one it is `coverage`.
    """

    rows: int
    domain: Domain
    alpha: float
    epsilon: float
    delta: float | None
    risk: float
    levels: tuple[float, ...] | None = None
    confidence: float | None = None


@dataclass(frozen=True)
class Overshoots:
    """What privacy is expected to cost a ladder.

    `rows` is each level's mean overshoot, and `spread` the first level's standard deviation, both
    in rows. `risk` is the chance of stopping above every score.
    """

    levels: tuple[float, ...]
    rows: tuple[float, ...]
    risk: float
    spread: float


@dataclass(frozen=True)
class Choice:
    """An allotment and a grid for a first level, with its mean overshoot in rows and its risk."""

    allotment: Allotment
    grid: Grid
    overshoot: float
    risk: float


def hopeless(level: float, rows: int, epsilon: float) -> bool:
    """Whether no allotment can work, because even a small grid's empty knots outweigh the bar."""
    return level * (rows + 1) * min(epsilon, MOST_EPSILON) < 2


def choose(
    tuning: Tuning,
    level: float,
    candidates: Sequence[Allotment],
    headroom: Callable[[Allotment], float],
    *,
    unit: int = 1,
    coarsenings: Sequence[int] = (1, 2, 4),
) -> Choice | None:
    """The tightest candidate for a first level, among those within the risk.

    `headroom` is a candidate's target above an empty knot, and a row is `unit` steps of height.
    The grid may be made coarser by any of the `coarsenings`.
    """
    choices, rows = [], tuning.rows
    for allotment in (allotment for allotment in candidates if allotment.rate >= LEAST_RATE):
        rate, room = allotment.rate * unit, headroom(allotment)
        for coarsening in coarsenings:
            share = coarsening * _ideal_spacing(rate) / rows if rows else 1.0
            grid = Grid.spaced(tuning.domain, level, share)
            # An empty knot weighs as much as the scan's floor, however far below it lies.
            risk = allotment.early_stop(min(floor(room), _depth(allotment, grid)), grid.size)
            if risk <= tuning.risk:
                aimed = (room + allotment.offsets.mean - 0.5) / unit + 0.5
                lag = _expected_lag(rate, grid.share(level) * rows)
                choices.append(Choice(allotment, grid, rank(level, rows) - aimed + lag, risk))
                break
    return min(
        choices,
        key=lambda choice: choice.overshoot + _COST_OF_SPREAD * choice.allotment.spread / unit,
        default=None,
    )


def first_scan(allotment: Allotment, target: float, grid: Grid, unit: int) -> Scan:
    """The scan of a first level, whose floor and ceiling leave room for its offset."""
    lowest, highest = (
        floor(target) - _depth(allotment, grid),
        ceil(target) + allotment.offsets.highest[0],
    )
    return Scan(allotment.rate, lowest, highest, unit=unit)


def _depth(allotment: Allotment, grid: Grid) -> int:
    return ceil((log(grid.size) + 5) / allotment.rate + DEPTH / allotment.offsets.fall)


def _ideal_spacing(rate: float) -> float:
    """Rows between knots. The lag is least near 1.1 / rate, and grows more slowly below it."""
    return 0.4 / sinh(rate / 2)


def _expected_lag(rate: float, spacing: float) -> float:
    """About how many rows short of its bar a scan stops, for evenly spaced scores."""
    crowding = spacing * 2 * sinh(rate / 2)
    return -log(-expm1(-crowding)) / (2 * sinh(rate / 2)) + spacing / 2 - exp(-rate / 2) / 2


@lru_cache(maxsize=512)
def tuned_ladder(tuning: Tuning, *, finest: bool = True) -> tuple[Ladder, Overshoots] | None:
    """The tightest ladder whose risk of an early stop is acceptable, if there is one.

    With `finest=False` it has fewer default levels, which is quicker and has the same first level.
    """
    wanted = tuning.levels or (tuning.alpha,)
    for first in (level for level in wanted if level <= tuning.alpha):
        if tuning.levels is None:
            tiers = [([x for x in tier if x > 1.2 * first], part) for tier, part in _TIERS]
            tiers = tiers if finest else tiers[::-1]
        else:
            tiers = [([level for level in wanted if level > first], float("inf"))]
        any_later = any(levels for levels, _ in tiers)
        choice = _first_rung(tuning, first, later=True) if any_later else None
        for levels, part in tiers:
            if choice and levels and (built := _ladder(tuning, choice, first, levels, part)):
                return built
    choice = _first_rung(tuning, tuning.alpha, later=False)
    return _ladder(tuning, choice, tuning.alpha, [], 0.0) if choice else None


def _first_rung(tuning: Tuning, level: float, *, later: bool) -> Choice | None:
    rows = tuning.rows

    def headroom(allotment: Allotment) -> float:
        if allotment.offsets.a is None and not tuning.confidence:
            # An estimate: the exact target is found once, at the end.
            return level * (rows + 1) - allotment.offsets.mean - 1 / FRACTIONS
        return first_target(level, rows, allotment.offsets, tuning.confidence)

    if hopeless(level, rows, tuning.epsilon):
        return None
    candidates = ladder_allotments(min(tuning.epsilon, MOST_EPSILON), tuning.delta, later=later)
    return choose(tuning, level, candidates, headroom, coarsenings=(1,) if later else (1, 2, 4))


def _ladder(
    tuning: Tuning, choice: Choice, first: float, levels: Sequence[float], part: float
) -> tuple[Ladder, Overshoots] | None:
    """The ladder that adds the later `levels` to the first.

    It is None if a later level's overshoot would be more than `part` of the gap below it.
    """
    allotment, grid, rows = choice.allotment, choice.grid, tuning.rows
    offsets = allotment.offsets
    target = first_target(first, rows, offsets, tuning.confidence)
    rungs = [Rung(first, target, first_scan(allotment, target, grid, unit=1))]
    overshoots = [choice.overshoot]
    mean = float(np.arange(len(offsets.later)) @ offsets.later)
    weights = [len(levels) if level == tuning.alpha else 1 for level in levels]
    for level, weight in zip(levels, weights, strict=True):
        rate = allotment.later * weight / sum(weights)
        later = later_target(level, rows, offsets, rate, [rung.target for rung in rungs])
        if later is None or rate < LEAST_RATE:
            if tuning.levels is None or level == tuning.alpha:
                return None
            continue
        stride = max(round(_ideal_spacing(rate) / (grid.share(level) * rows)), 1)
        lag = _expected_lag(rate, stride * grid.share(level) * rows) + 1 / expm1(rate)
        overshoots.append(rank(level, rows) - later - mean + lag)
        if overshoots[-1] > part * (level - rungs[-1].level) * (rows + 1):
            return None
        lowest = max(floor(later) - ceil((log(grid.size) + DEPTH) / rate), 0)
        rungs.append(
            Rung(level, later, Scan(rate, lowest, ceil(later) + offsets.highest[1], stride))
        )
    released = tuple(rung.level for rung in rungs)
    forecast = Overshoots(released, tuple(overshoots), choice.risk, allotment.spread)
    return Ladder(grid.knots, offsets, tuple(rungs)), forecast


@dataclass(frozen=True, eq=False)
class TwoLadders:
    """One contour from two ladders, whose budgets add up. Proof: docs/proofs/ladder.md."""

    main: Ladder
    lower: Ladder

    @property
    def epsilon(self) -> float:
        return self.main.epsilon + self.lower.epsilon

    @property
    def delta(self) -> float:
        return self.main.delta + self.lower.delta

    def __call__(self, scores: Floats, noise: Noise) -> StepContour:
        scores = np.sort(scores)
        main, lower = self.main.walk(scores, noise), self.lower.walk(scores, noise)
        # Raising a threshold keeps either guarantee.
        raised = np.maximum(lower.thresholds, main.thresholds[0])
        return StepContour(np.append(lower.levels, main.levels), np.append(raised, main.thresholds))


@lru_cache(maxsize=512)
def divided(tuning: Tuning) -> tuple[Tuning, Tuning | None]:
    """The tunings for alpha and above, and for alpha / 2 and alpha / 10 if they are affordable."""
    if tuning.levels or not (whole := tuned_ladder(tuning, finest=False)):
        return tuning, None
    tenth, half = meant([tuning.alpha / 10, tuning.alpha / 2]).tolist()
    for levels in ((tenth, half), (half,)):
        found = None
        for part in (part for part in _PARTS if _may_do(tuning, part, levels[0], whole[1])):
            lower = replace(_part(tuning, part, _PART_OF_DELTA), alpha=levels[0], levels=levels)
            lower = replace(lower, confidence=None)
            if not (low := tuned_ladder(lower)) or low[1].levels != levels:
                continue
            main = _part(tuning, 1 - part, 1 - _PART_OF_DELTA)
            rest = tuned_ladder(main, finest=False)
            if not rest or _cost(rest[1]) - _cost(whole[1]) >= _MOST_COST * tuning.rows:
                break
            found = main, lower
            if low[1].rows[0] <= _TIGHT * levels[0] * tuning.rows:
                break
        if found:
            return found
    return tuning, None


def _may_do(tuning: Tuning, part: float, level: float, whole: Overshoots) -> bool:
    """Whether a lower ladder is worth tuning: it is not clearly too risky, or too dear."""
    safe = level * tuning.rows * part * tuning.epsilon > -log(tuning.risk)
    return safe and part * _cost(whole) < 2 * _MOST_COST * tuning.rows


def _part(tuning: Tuning, of_epsilon: float, of_delta: float) -> Tuning:
    delta = tuning.delta and tuning.delta * of_delta
    return replace(tuning, epsilon=tuning.epsilon * of_epsilon, delta=delta)


def _cost(overshoots: Overshoots) -> float:
    return overshoots.rows[0] + overshoots.spread
