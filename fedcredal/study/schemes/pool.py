"""The scheme for a pool: small sites release noisy counts, which add up to one contour.

The functions that forecast a pool's coverage are fitted to simulations, and no guarantee rests on
them. Proof of the coverage: docs/proofs/pools.md.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import exp, hypot, inf, sqrt
from typing import Annotated, Any, Literal, Self

import numpy as np
import scipy
from pydantic import Field, model_validator

from fedcredal.conformal.class_scores import ClassScore
from fedcredal.conformal.contour import Contour, StepContour, envelope, meant
from fedcredal.conformal.grid import Span, density
from fedcredal.data.values import Level, NoisyCount, Value
from fedcredal.errors import InputError
from fedcredal.privacy.confidence import chance_above, confidence_of_each
from fedcredal.privacy.noise import Histogram, Noise, rate_of
from fedcredal.privacy.pool_noise import PoolNoise
from fedcredal.privacy.pool_rule import BONUS, GATE, pool_rule, stratum_lines, usual_margin
from fedcredal.study.schemes.count_tree import TreeCounts, tree_contour
from fedcredal.study.schemes.scheme import (
    CountedBody,
    Forecast,
    Method,
    Scheme,
    SealedBody,
    Size,
    Stratum,
    spendable,
    useful_part,
    worst,
)
from fedcredal.study.schemes.strata import expected_rows
from fedcredal.types import Floats, Ints

# Sites may count in different numbers of cells: each is a refinement of those before it.
PRIVATE_CELLS = (8, 16, 32, 64, 128, 256, 512, 1024)
EXACT_CELLS = 4096
MOST_STRATA = 100
# The law of a pool's noise is tabulated, which takes too long beyond this deviation in rows.
MOST_DEVIATION = 200_000
_MOST_CELLS_IN_A_SPAN = 256
# A region that would use less than a fifth of the miss rate is not worth its budget.
_MOST_OVERSHOOT = 0.8
# In a hull the largest threshold counts, so spread costs rows too.
_COST_OF_SPREAD = 0.15
_CUTOFFS_FOR_RECALL = (0.03, 0.7)


class SpanCounts(Value):
    """Counts between the knots of `span`, from the highest scores down.

    `alpha` is the miss rate of the stratum that was counted, or None if all the rows were.
    """

    span: Span
    alpha: Level | None = None
    counts: tuple[NoisyCount, ...]

    @model_validator(mode="after")
    def _has_a_known_length(self) -> Self:
        if len(self.counts) not in (*PRIVATE_CELLS, EXACT_CELLS):
            raise ValueError("has a number of cells that no site uses")
        return self


class CellCounts(CountedBody):
    """Noisy counts of the scores in a few cells, which add up over the sites of a pool.

    For an alert, `others` has the rows of the unlisted classes in the same cells, by their risk.
    """

    kind: Literal["cells"] = "cells"
    strata: Annotated[tuple[SpanCounts, ...], Field(min_length=1)]
    others: tuple[tuple[NoisyCount, ...], ...] = ()

    @model_validator(mode="after")
    def _has_others_in_the_same_cells(self) -> Self:
        if self.others and [*map(len, self.others)] != [len(s.counts) for s in self.strata]:
            raise ValueError("`others` must be in the cells of `strata`")
        return self

    @property
    def table(self) -> Ints:
        return np.array([*(stratum.counts for stratum in self.strata), *self.others])

    def without_counts(self) -> "SealedCells":
        strata = [(stratum.span, stratum.alpha) for stratum in self.strata]
        return SealedCells(strata=strata, with_others=bool(self.others))

    def contours(self, size: Size) -> tuple[Contour, ...]:
        """The contours of a pool that has only this site."""
        return tuple(summed_contour([(cells, size)]) for cells in self.strata)


class SealedCells(SealedBody):
    """Stands in for CellCounts that are sealed: each stratum's span and miss rate."""

    kind: Literal["sealed-cells"] = "sealed-cells"
    strata: Annotated[tuple[tuple[Span, Level | None], ...], Field(min_length=1)]
    with_others: bool = False

    @property
    def layout(self) -> str:
        spans = repr([(s.scale, s.centre, s.reach, s.unit, alpha) for s, alpha in self.strata])
        return f"{spans} and others" if self.with_others else spans

    def takes(self, shape: tuple[int, int]) -> bool:
        blocks = len(self.strata) * (2 if self.with_others else 1)
        return shape[0] == blocks and shape[1] in PRIVATE_CELLS

    def filled(self, counts: Ints) -> CellCounts:
        blocks = counts.tolist()
        each = zip(self.strata, blocks, strict=False)
        strata = [SpanCounts(span=span, alpha=alpha, counts=row) for (span, alpha), row in each]
        return CellCounts(strata=strata, others=blocks[len(strata) :])


def summed_contour(
    parts: Sequence[tuple[SpanCounts, Size]],
    alpha: float = 0.0,
    confidence: float | None = None,
    share: float = 1.0,
) -> StepContour:
    """The contour for the sites' rows taken together.

    A `confidence` is for `alpha`, or for a stratum's own miss rate. `share` is the guess of a
    stratum's part of the rows.
    """
    first, rows = parts[0][0], sum(size.rows for _, size in parts)
    cells = min(len(part.counts) for part, _ in parts)
    counts, draws = np.zeros(cells, dtype=np.int64), Counter[float]()
    for part, size in parts:
        counts += np.reshape(part.counts, (cells, -1)).sum(axis=1)
        for epsilon in size.drawn_at:
            draws[rate_of(epsilon)] += len(part.counts) // cells
    rule = pool_rule(PoolNoise(cells, tuple(sorted(draws.items())), first.alpha))
    knots = first.span.knots(cells)
    if first.alpha is not None:
        passed = rule.passed(counts)
        if confidence is not None:
            passed &= rule.confident_in_stratum(counts, round(share * rows), confidence)
        return _steps(np.where(passed, first.alpha, 1.0), knots)
    levels = rule.levels(counts, rows)
    if confidence is not None:
        # Knots that may not be passed at `alpha` wait for a level just above it.
        passed = rule.confident(counts, rows, alpha, confidence)
        levels = np.where(passed, levels, np.maximum(levels, alpha + 1e-8))
    return _steps(levels, knots)


def _steps(levels: Floats, knots: Floats) -> StepContour:
    last = (np.diff(levels, append=1.0) > 0) & (levels < 1)
    return StepContour(levels[last], knots[last])


@dataclass(frozen=True, kw_only=True)
class PoolScheme(Scheme):
    threshold_range: tuple[float, float] | None = None
    confidence: float | None = None
    strata: tuple[Stratum, ...] = ()
    with_others: bool = False
    """Whether the rows that are not cases are counted too, as they are for an alert.

    They are marked -2 - k, where k is their group's stratum.
    """

    title = "`pooled`"
    content = "noisy counts of scores"
    poolable = adds_up = True

    def __post_init__(self) -> None:
        if len(self.strata) > MOST_STRATA:
            raise InputError(f"a pool takes at most {MOST_STRATA} listed classes or groups")

    @property
    def useless_because(self) -> str:
        return "scores far above `threshold_range`" if self.threshold_range else "extreme scores"

    @property
    def tightened_by(self) -> str | None:
        return None if all(self.spans) else "`threshold_range`"

    @cached_property
    def spans(self) -> tuple[Span | None, ...]:
        """Where each threshold is expected; None where nothing is known."""
        return tuple(self._span(stratum) for stratum in self.strata or (None,))

    def method(self, site: Size, member: Size) -> Method | None:
        if site.epsilon is None:
            return Method(None, None, partial(self._draw, EXACT_CELLS, None))
        if not (choice := self._best(member)):
            return None
        epsilon = spendable(site.epsilon)
        return Method(epsilon, 0.0, partial(self._draw, choice[0], epsilon))

    def forecast(self, member: Size) -> Forecast | None:
        choice = self._best(member)
        return choice and choice[1]

    def fits(self, body: Any) -> bool:
        if isinstance(body, TreeCounts):
            return body.domain == self.score.domain and not (self.strata or self.confidence)
        if isinstance(body, SealedCells):
            return self.private and [alpha for _, alpha in body.strata] == self._alphas
        return (
            isinstance(body, CellCounts)
            and [cells.alpha for cells in body.strata] == self._alphas
            and all((len(c.counts) in PRIVATE_CELLS) == self.private for c in body.strata)
        )

    def combine(self, parts: Sequence[tuple[Any, Size]]) -> tuple[StepContour, ...]:
        """The pool's contour for each stratum, from its sites' bodies.

        Counts on different knots cannot be added. Each set of knots then makes a pool of its own,
        and the highest of their contours covers their rows together.
        """
        trees = [(body, size) for body, size in parts if isinstance(body, TreeCounts)]
        contours = []
        for k in range(len(self.spans)):
            alike: dict[Span, list[tuple[SpanCounts, Size]]] = {}
            for body, size in parts:
                if isinstance(body, CellCounts):
                    alike.setdefault(body.strata[k].span, []).append((body.strata[k], size))
            share = (self.strata[k].full_share or self.strata[k].share) if self.strata else 1.0
            found = [
                summed_contour(cells, self.alpha, self._confidence, share)
                for cells in alike.values()
            ]
            highest = envelope([*found, tree_contour(trees)] if trees else found)
            contours.append(StepContour(meant(highest.levels), highest.thresholds))
        return tuple(contours)

    @property
    def _alphas(self) -> list[float | None]:
        return [stratum.alpha for stratum in self.strata] or [None]

    @property
    def _confidence(self) -> float | None:
        return confidence_of_each(self.confidence, len(self.strata))

    def _draw(self, cells: int, epsilon: float | None, rows: Floats, noise: Noise) -> CellCounts:
        spans = [span or Span.anywhere(self.score.domain) for span in self.spans]
        scores, strata = rows.T if self.strata else (rows, np.zeros(len(rows)))
        places, marks = np.full(len(rows), -1), list(range(len(spans)))
        marks += [-2 - k for k in marks] if self.with_others else []
        for block, mark in enumerate(marks):
            marked, knots = strata == mark, spans[block % len(spans)].knots(cells)
            places[marked] = block * cells + np.searchsorted(-knots, -scores[marked], "right")
        counts = Histogram(cells * len(marks), epsilon)(places, noise).reshape(-1, cells)
        return SealedCells(strata=list(zip(spans, self._alphas, strict=True))).filled(counts)

    def _span(self, stratum: Stratum | None) -> Span | None:
        score, alpha = self.score, stratum.alpha if stratum else self.alpha
        prevalence = stratum.prevalence if stratum else None
        if isinstance(score, ClassScore) and score.by_own_probability:
            if self.threshold_range and (prevalence is not None or not score.probabilities):
                return Span.of_cutoff(score.domain, *map(score.cutoff, self.threshold_range))
            if prevalence is not None:
                return Span.of_class(score.domain, prevalence, alpha)
            if not score.probabilities:
                return Span.of_cutoff(score.domain, *_CUTOFFS_FOR_RECALL)
        if self.threshold_range:
            return Span.between(score.domain, *self.threshold_range)
        if not (isinstance(score, ClassScore) and score.probabilities):
            return None
        if prevalence is not None:
            # A calibrated model's cut-off is seldom far below the odds of the class itself.
            odds = prevalence / max(1 - prevalence, 0.01)
            lowest = exp(-(min(scipy.special.ndtri(alpha), 0) ** 2) / 2 - 0.8)
            likely = [odds * factor / (1 + odds * factor) for factor in (1.5, lowest)]
        else:
            # The likeliest class is in every set, so thresholds matter only beyond its score.
            likely = [0.45, alpha / len(score.classes)]
        low, high = (score.at(min(probability, 0.49)) for probability in likely)
        return Span.between(score.domain, low, max(high, low + 0.1 * abs(1 - low), 1.001 * low))

    def _best(self, member: Size) -> tuple[int, Forecast] | None:
        """The number of cells that should give the tightest region, and its forecast."""
        options = []
        for cells in PRIVATE_CELLS if member.epsilon else (EXACT_CELLS,):
            each = zip(self.strata or (None,), self.spans, strict=True)
            if forecast := worst([self._forecast(member, cells, *pair) for pair in each]):
                options.append((cells, forecast))
        return min(
            options, key=lambda o: o[1].overshoot + _COST_OF_SPREAD * o[1].spread, default=None
        )

    def _forecast(
        self, member: Size, cells: int, stratum: Stratum | None, span: Span | None
    ) -> Forecast | None:
        """A stratum's forecast with this number of cells, or None if they would not serve."""
        alpha = stratum.alpha if stratum else self.alpha
        rows = expected_rows(stratum, member.rows) if stratum else member.rows
        total = sqrt(8 * cells) / member.epsilon if member.epsilon else 0.0
        misses, rare, sampling = (
            alpha * rows,
            -scipy.special.ndtri(self.risk),
            sqrt(alpha * (1 - alpha) * rows),
        )
        known, at_top = span or Span.anywhere(self.score.domain), -inf
        if stratum:
            margin, gate = _margin_and_gate(member, cells, alpha)
            spread = 0.65 * total * (1 - alpha)
            if self._confidence:
                costs = _confidence_costs(member, cells, alpha, rows, self._confidence)
                at_top, margin = costs[0], max(margin, costs[cells // 2 - 1])
            # The guess of the share may be a fifth too high.
            possible = 0.8 * rows >= gate + rare / 2 * hypot(total, sqrt(rows))
        else:
            spread = total / 2
            margin = 0.1 * spread + 0.4 * spread**2 / max(misses, 1)
            caution = max(scipy.special.ndtri(self.confidence or 0.5), 0) * hypot(spread, sampling)
            margin += caution
            # With no span, even the knots in the middle can be absurdly far out.
            needed = (0.3 + (0.77 if span else 1.0) * rare) * spread + caution / 2
            possible = misses * (1 - 2 / cells) >= needed  # Some rows lie beyond the last knot.
        unbounded = _chance_unbounded(
            member, cells, alpha, rows, stratum, known.beyond(cells), at_top
        )
        possible = possible and unbounded <= self.risk
        in_odds = known.scale in ("logit", "lac", "nll")
        crowding = density("unit" if in_odds else "positive", alpha)
        if in_odds:
            crowding *= 1.5  # A weak model's scores are closer together.
        overshoot = margin + rows * min(crowding * known.step(cells) / 2, alpha) + 0.5
        # A span needs few cells. With none, too few would leave wide gaps between the knots.
        suitable = not member.epsilon or (cells <= _MOST_CELLS_IN_A_SPAN if span else cells >= 32)
        if (
            not (possible and suitable)
            or overshoot > _MOST_OVERSHOOT * misses
            or total > MOST_DEVIATION
        ):
            return None
        allowed = useful_part(lenient=bool(stratum or self.confidence))
        short = float(scipy.special.ndtr(-margin / hypot(spread, sampling)))
        note = None if span else "a `threshold_range` would make the pool's region tighter"
        useful = overshoot <= allowed * misses
        name = stratum.name if stratum else None
        return Forecast(alpha, rows, overshoot, spread, useful, lambda: short, name, note)


def _confidence_costs(
    member: Size, cells: int, alpha: float, rows: int, confidence: float
) -> list[float]:
    """The misses that a stratum gives up at each knot, if its sites all have the same epsilon."""
    each = member.epsilon and member.epsilon * sqrt(member.draws)
    noise = PoolNoise(cells, ((rate_of(each), member.draws),) if each else (), alpha)
    slopes, drops = stratum_lines(noise, rows, confidence)
    return list(((alpha - slopes) * rows + drops).tolist())


def _margin_and_gate(member: Size, cells: int, alpha: float) -> tuple[float, float]:
    """About the misses that a stratum gives up, and the least size that gets a threshold."""
    if not member.epsilon:
        return 0.0, 0.0
    more, less, deviation = max(alpha, 1 - alpha), min(alpha, 1 - alpha), sqrt(8) / member.epsilon
    widest = deviation * sqrt(more**2 * (cells - 1) + less**2)
    margin = widest * usual_margin(cells, member.draws, alpha)
    gate = (GATE * widest + margin) / alpha - scipy.special.ndtri(alpha) * deviation * sqrt(cells)
    return margin, gate


def _chance_unbounded(
    member: Size,
    cells: int,
    alpha: float,
    rows: int,
    stratum: Stratum | None,
    beyond: float,
    least_margin: float = -inf,
) -> float:
    """The chance of no threshold, if the part `beyond` of the misses is above the highest knot."""
    variance = 8 / member.epsilon**2 if member.epsilon else 0.0
    weight, above = alpha if stratum else 1 / cells, beyond * alpha * rows
    top_variance, other_variance = (1 - weight) ** 2 * variance, weight**2 * (cells - 1) * variance
    gated = 0.0
    if stratum and variance:
        margin, gate = _margin_and_gate(member, cells, alpha)
        gated = chance_above(rows - gate, cells * variance, cells * member.draws, rows)
        margin -= BONUS * sqrt(top_variance + other_variance)
        other_variance += alpha**2 * rows  # Its size is random too.
    else:
        margin = 1.1 * sqrt(variance * cells / 4) - sqrt(top_variance + other_variance)
    room = alpha * rows - above - max(margin, least_margin) - 1
    return gated + chance_above(room, top_variance, member.draws, other_variance + above)
