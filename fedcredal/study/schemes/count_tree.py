"""Pooled releases of format version 1: noisy counts on a tree. They are read, never made.

Cells run from the highest scores down. A tree has the counts of blocks of cells at each depth, from
the coarsest to the leaves, with discrete Laplace noise of scale 2 * depth / epsilon. Such counts
cannot be turned into today's. Proof of the coverage: docs/proofs/pools.md.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from fedcredal.conformal.contour import Contour, StepContour
from fedcredal.conformal.grid import Domain, Grid
from fedcredal.data.values import NoisyCount, Value
from fedcredal.types import Floats, Ints

Tree = Sequence[Floats | Ints]


class TreeCounts(Value):
    """Noisy counts of scores at each depth of a tree, on the grid for `domain`."""

    kind: Literal["counts"] = "counts"
    domain: Domain
    tree: tuple[
        Annotated[tuple[NoisyCount, ...], Field(min_length=16, max_length=16)],
        Annotated[tuple[NoisyCount, ...], Field(min_length=256, max_length=256)],
        Annotated[tuple[NoisyCount, ...], Field(min_length=4096, max_length=4096)],
    ]

    def contours(self, size: Any) -> tuple[Contour, ...]:
        return (tree_contour([(self, size)]),)


def tree_contour(parts: Sequence[tuple[TreeCounts, Any]]) -> StepContour:
    """The contour for the sites' rows taken together. They all spent the same epsilon."""
    (first, size), rows = parts[0], sum(size.rows for _, size in parts)
    tree = [np.sum(depth, axis=0) for depth in zip(*(body.tree for body, _ in parts), strict=True)]
    knots = Grid(first.domain, len(tree[-1]) - 1).knots
    margin = deviation(tree, len(knots), size.epsilon or np.inf) * np.sqrt(len(parts))
    return contour(tree, knots, rows, len(parts), margin)


def contour(tree: Tree, knots: Floats, rows: int, sites: int, margin: float) -> StepContour:
    """The contour from the sum of the sites' trees, whose noise has the deviation `margin`."""
    # Rounding up a thousandth of a row absorbs the solver's floating-point error.
    counts = np.ceil(tail_counts(tree, rows)[: len(knots)] * 1000 - 1e-3) / 1000
    levels = np.maximum.accumulate(margin + np.maximum(sites + counts, 0)) / (rows + sites)
    last = (np.diff(levels, append=1.0) > 0) & (levels < 1)
    return StepContour(levels[last], knots[::-1][last])


def tail_counts(tree: Tree, rows: int) -> Floats:
    """Least-squares estimates of the count above each knot, from the highest knot down.

    Contrasts between siblings are eigenvectors of the normal equations, so each depth's are solved
    for separately.
    """
    blocks, cells = _blocks(tree), np.full(len(tree[-1]), rows / len(tree[-1]))
    totals = sum(np.repeat(counts, block) for counts, block in zip(tree, blocks, strict=True))
    for k, block in enumerate(blocks):
        means = np.reshape(totals, (-1, len(tree[0]), block)).mean(axis=2)
        cells += np.repeat(means - means.mean(axis=1, keepdims=True), block) / sum(blocks[k:])
    return np.cumsum(cells)[:-1]


def deviation(tree: Tree, knots: int, epsilon: float) -> float:
    """The largest standard deviation that one site's noise gives a tail count."""
    blocks, cells = _blocks(tree), np.arange(1, knots + 1)
    norms = [
        cells // block * block + (cells % block) ** 2 / block for block in (len(tree[-1]), *blocks)
    ]
    variance = sum((norms[k + 1] - norms[k]) / sum(blocks[k:]) for k in range(len(tree)))
    q = np.exp(-epsilon / (2 * len(tree)) * (1 - 1e-12))
    return float(np.sqrt(np.max(variance) * 2 * q) / (1 - q))


def _blocks(tree: Tree) -> list[int]:
    """The cells under one node, at each depth."""
    return [len(tree[-1]) // len(counts) for counts in tree]
