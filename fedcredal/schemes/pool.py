"""A pool: small sites release noisy counts, which the server adds up."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import exp, hypot, inf, sqrt
from typing import Any

import numpy as np
import scipy

from fedcredal.conformal.class_scores import ClassScore
from fedcredal.conformal.contour import StepContour, envelope, meant
from fedcredal.conformal.grid import density
from fedcredal.conformal.knots import Span
from fedcredal.errors import InputError
from fedcredal.privacy.confidence import confidence_of_each
from fedcredal.privacy.histogram import Histogram, rate_of
from fedcredal.privacy.noise import Noise
from fedcredal.privacy.pool_noise import PoolNoise
from fedcredal.privacy.pool_rule import BONUS, GATE, stratum_lines, usual_margin
from fedcredal.privacy.tails import chance_above
from fedcredal.schemes.cell_counts import (
    EXACT_CELLS,
    PRIVATE_CELLS,
    CellCounts,
    SealedCells,
    SpanCounts,
    summed_contour,
)
from fedcredal.schemes.scheme import (
    Forecast,
    Method,
    Scheme,
    Size,
    Stratum,
    spendable,
    useful_part,
    worst,
)
from fedcredal.schemes.strata import expected_rows
from fedcredal.stored.count_tree import TreeCounts, tree_contour
from fedcredal.types import Floats

MOST_STRATA = 100
# The law of a pool's noise is tabulated, which takes too long beyond this deviation in rows.
MOST_DEVIATION = 200_000
_MOST_CELLS_IN_A_SPAN = 256
# A region that would use less than a fifth of the miss rate is not worth its budget.
_MOST_OVERSHOOT = 0.8
# In a hull the largest threshold counts, so spread costs rows too.
_COST_OF_SPREAD = 0.15
_CUTOFFS_FOR_RECALL = (0.03, 0.7)


@dataclass(frozen=True, kw_only=True)
class PoolScheme(Scheme):
    threshold_range: tuple[float, float] | None = None
    confidence: float | None = None
    strata: tuple[Stratum, ...] = ()
    with_others: bool = False
    """For an alert: also count the rows that are not cases. Those beside stratum k have -2 - k."""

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

    def method(self, own: Size, member: Size) -> Method | None:
        if own.epsilon is None:
            return Method(None, None, partial(self._draw, EXACT_CELLS, None))
        if not (choice := self._best(member)):
            return None
        epsilon = spendable(own.epsilon)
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
            own = [
                summed_contour(cells, self.alpha, self._confidence, share)
                for cells in alike.values()
            ]
            highest = envelope([*own, tree_contour(trees)] if trees else own)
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
            own, knots = strata == mark, spans[block % len(spans)].knots(cells)
            places[own] = block * cells + np.searchsorted(-knots, -scores[own], "right")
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
        """A forecast from formulas fitted to simulations. No guarantee rests on it."""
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
    return margin, (GATE * widest + margin) / alpha - scipy.special.ndtri(alpha) * deviation * sqrt(
        cells
    )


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
    own, others = (1 - weight) ** 2 * variance, weight**2 * (cells - 1) * variance
    gated = 0.0
    if stratum and variance:
        margin, gate = _margin_and_gate(member, cells, alpha)
        gated = chance_above(rows - gate, cells * variance, cells * member.draws, rows)
        margin -= BONUS * sqrt(own + others)
        others += alpha**2 * rows  # Its size is random too.
    else:
        margin = 1.1 * sqrt(variance * cells / 4) - sqrt(own + others)
    room = alpha * rows - above - max(margin, least_margin) - 1
    return gated + chance_above(room, own, member.draws, others + above)
