"""What a pooled site releases, and how the counts of a pool's sites become contours."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from fedcredal.conformal.contour import Contour, StepContour
from fedcredal.conformal.knots import Span
from fedcredal.inputs.values import Level, NoisyCount, Value
from fedcredal.privacy.histogram import rate_of
from fedcredal.privacy.pool_noise import PoolNoise
from fedcredal.privacy.pool_rule import pool_rule
from fedcredal.schemes.counted import CountedBody, SealedBody
from fedcredal.schemes.scheme import Size
from fedcredal.types import Floats, Ints

# Sites may count in different numbers of cells: each is a refinement of those before it.
PRIVATE_CELLS = (8, 16, 32, 64, 128, 256, 512, 1024)
EXACT_CELLS = 4096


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
        if self.others and [*map(len, self.others)] != [len(own.counts) for own in self.strata]:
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
        strata = [SpanCounts(span=span, alpha=alpha, counts=own) for (span, alpha), own in each]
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
        for epsilon in size.epsilons or filter(None, [size.epsilon]):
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
