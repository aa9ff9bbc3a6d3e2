"""Noisy counts on a tree, which add up across sites: the `pooled` guarantee."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedcredal.conformal.contour import StepContour
from fedcredal.privacy.noise import Noise
from fedcredal.types import Floats, Ints

BRANCHES = 16
DEPTH = 3


@dataclass(frozen=True, eq=False)
class CountTree:
    """Counts the scores between knots, and in every block of `branches**k` such cells.

    Cells run from the highest scores down. Replacing a row changes at most two counts at each
    depth, by one, so the release is purely epsilon-private. An infinite epsilon adds no noise.
    Proof of the coverage: docs/guarantees.md.
    """

    knots: Floats
    epsilon: float
    branches: int = BRANCHES
    depth: int = DEPTH
    delta = 0.0

    @property
    def _rate(self) -> float:
        return self.epsilon / (2 * self.depth) * (1 - 1e-12)

    @property
    def _blocks(self) -> list[int]:
        """Cells under one node, from the coarsest depth to the leaves."""
        return [self.branches**k for k in reversed(range(self.depth))]

    def __call__(self, scores: Floats, noise: Noise) -> list[Ints]:
        above = len(scores) - np.searchsorted(np.sort(scores), self.knots[::-1], side="right")
        cells = np.zeros(self.branches**self.depth, dtype=np.int64)
        cells[: len(above) + 1] = np.diff(above, prepend=0, append=len(scores))
        tree = [cells.reshape(-1, block).sum(axis=1) for block in self._blocks]
        if np.isinf(self.epsilon):
            return tree
        return [counts + noise.laplace(self._rate, len(counts)) for counts in tree]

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
