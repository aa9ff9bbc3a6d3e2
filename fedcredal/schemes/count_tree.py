"""Pooled releases of format version 1: noisy counts on a tree. They are read, never made."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from fedcredal.conformal.contour import Contour, StepContour
from fedcredal.conformal.grid import Domain, Grid
from fedcredal.inputs.values import NoisyCount, Value
from fedcredal.schemes.scheme import Size
from fedcredal.types import Floats, Ints

BRANCHES = 16
DEPTH = 3


class TreeCounts(Value):
    """Noisy counts of scores at each depth of a tree, on the grid for `domain`."""

    kind: Literal["counts"] = "counts"
    domain: Domain
    tree: tuple[tuple[NoisyCount, ...], ...]

    @model_validator(mode="after")
    def _is_a_tree(self) -> Self:
        if [len(counts) for counts in self.tree] != [BRANCHES ** (k + 1) for k in range(DEPTH)]:
            raise ValueError(f"must have {DEPTH} depths, with {BRANCHES} branches at each")
        return self

    def contours(self, size: Size) -> tuple[Contour, ...]:
        return (tree_contour([(self, size)]),)


def tree_contour(parts: Sequence[tuple[TreeCounts, Size]]) -> StepContour:
    """The contour for the sites' rows taken together. They all spent the same epsilon."""
    (first, size), rows = parts[0], sum(size.rows for _, size in parts)
    total = [np.sum([body.tree[k] for body, _ in parts], axis=0) for k in range(DEPTH)]
    tree = CountTree(Grid(first.domain, BRANCHES**DEPTH - 1).knots, size.epsilon or np.inf)
    return tree.contour(total, rows, len(parts))


@dataclass(frozen=True, eq=False)
class CountTree:
    """Counts of the scores between knots, and in every block of `branches**k` such cells.

    Cells run from the highest scores down. Each count holds discrete Laplace noise of scale
    2 * depth / epsilon. Proof of the coverage: docs/proofs/pools.md.
    """

    knots: Floats
    epsilon: float
    branches: int = BRANCHES
    depth: int = DEPTH

    @property
    def _rate(self) -> float:
        return self.epsilon / (2 * self.depth) * (1 - 1e-12)

    @property
    def _blocks(self) -> list[int]:
        """Cells under one node, from the coarsest depth to the leaves."""
        return [self.branches**k for k in reversed(range(self.depth))]

    def tail_counts(self, tree: Sequence[Floats | Ints], rows: int) -> Floats:
        """Least-squares estimates of the count above each knot, from the highest knot down.

        Contrasts between siblings are eigenvectors of the normal equations, so each depth's are
        solved for separately.
        """
        blocks = self._blocks
        totals = sum(np.repeat(counts, block) for counts, block in zip(tree, blocks, strict=True))
        cells = np.full(self.branches**self.depth, rows / self.branches**self.depth)
        for k, block in enumerate(blocks):
            means = np.reshape(totals, (-1, self.branches, block)).mean(axis=2)
            contrasts = means - means.mean(axis=1, keepdims=True)
            cells += np.repeat(contrasts, block) / sum(blocks[k:])
        return np.cumsum(cells)[: len(self.knots)]

    @cached_property
    def deviation(self) -> float:
        """The largest standard deviation that one site's noise gives a tail count."""
        cells = np.arange(1, len(self.knots) + 1)

        def squared_norm(block: int) -> Floats:
            return cells // block * block + (cells % block) ** 2 / block

        variance = sum(
            (squared_norm(block) - squared_norm(block * self.branches)) / sum(self._blocks[k:])
            for k, block in enumerate(self._blocks)
        )
        q = np.exp(-self._rate)
        return float(np.sqrt(np.max(variance) * 2 * q) / (1 - q))

    def contour(self, tree: Sequence[Floats | Ints], rows: int, sites: int) -> StepContour:
        """The contour for the pooled population, from the sum of the sites' trees."""
        margin = self.deviation * np.sqrt(sites)
        # Rounding up a thousandth of a row absorbs the solver's floating-point error.
        counts = np.ceil(self.tail_counts(tree, rows) * 1000 - 1e-3) / 1000
        levels = np.maximum.accumulate(margin + np.maximum(sites + counts, 0)) / (rows + sites)
        last = (np.diff(levels, append=1.0) > 0) & (levels < 1)
        return StepContour(levels[last], self.knots[::-1][last])
