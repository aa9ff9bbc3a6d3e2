"""Other methods' thresholds, for comparison only. A region is the scores up to its threshold."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import ceil, log

import numpy as np
from scipy.special import betainc, betaincinv, roots_legendre, softmax

from fedcredal.conformal.contour import decimal
from fedcredal.types import Floats, Ints

BIN_CHOICES = (100, 300, 1_000, 3_000, 10_000)


def _smallest(scores: Floats, position: int) -> float:
    """The `position`-th smallest score, counting from 1; infinite if there are too few."""
    if position > len(scores):
        return np.inf
    return float(np.partition(scores, position - 1)[position - 1])


def local(scores: Floats, alpha: float) -> float:
    """One site's own split conformal threshold.

    >>> local(np.arange(1.0, 150), 0.18)
    123.0
    """
    return pooled([scores], alpha)


def pooled(sites: Sequence[Floats], alpha: float) -> float:
    """Federated conformal prediction (Lu et al. 2023): rank ⌈(1 − α)(N + K)⌉ of all the scores."""
    scores = np.concatenate(sites)
    return _smallest(scores, ceil((1 - decimal(alpha)) * (len(scores) + len(sites))))


def hull(sites: Sequence[Floats], alpha: float) -> float:
    """The hull with no privacy: the max-p rule of Yang and Jin (2026)."""
    return max(local(scores, alpha) for scores in sites)


def quantile_of_quantiles(sites: Sequence[Floats], alpha: float) -> float:
    """FedCP-QQ (Humbert et al. 2023), for identically distributed sites of one size."""
    [rows] = {len(scores) for scores in sites}
    if (ranks := quantile_ranks(rows, len(sites), alpha)) is None:
        return np.inf
    within, between = ranks
    return _smallest(np.array([_smallest(scores, within) for scores in sites]), between)


@lru_cache(maxsize=64)
def quantile_ranks(rows: int, sites: int, alpha: float) -> tuple[int, int] | None:
    """The rank within sites and the rank between them of least coverage that is at least 1 − α."""
    between = np.arange(1, sites + 1)
    low, high = np.zeros(sites, dtype=int), np.full(sites, rows + 1)
    # Coverage rises with either rank. The tolerance keeps a pair that meets 1 − α exactly.
    while (open_ := high - low > 1).any():
        middle = (low + high)[open_] // 2
        enough = quantile_coverage(rows, sites, middle, between[open_]) >= 1 - alpha - 1e-11
        high[open_] = np.where(enough, middle, high[open_])
        low[open_] = np.where(enough, low[open_], middle)
    if not (found := high <= rows).any():
        return None
    best = quantile_coverage(rows, sites, high[found], between[found]).argmin()
    return int(high[found][best]), int(between[found][best])


def quantile_coverage(rows: int, sites: int, within: Ints, between: Ints) -> Floats:
    """M = ∫ P(the chosen order statistic of uniform scores > t) dt, for each pair of ranks."""
    site_law, server_law = (within, rows - within + 1), (between, sites - between + 1)
    # Outside these ends the integrand is within 1e-13 of 1 or of 0.
    start = betaincinv(*site_law, betaincinv(*server_law, 1e-13))
    end = 1 - betaincinv(*site_law[::-1], betaincinv(*server_law[::-1], 1e-13))
    nodes, weights = roots_legendre(96)
    t = start + (end - start) * (nodes[:, None] + 1) / 2
    return start + (end - start) / 2 * (weights @ (1 - betainc(*server_law, betainc(*site_law, t))))


@dataclass(frozen=True)
class PrivatePredictionSets:
    """Angelopoulos et al. (2022): an ε-private quantile of one site's scores.

    The public range from `low` to `high` is cut into `bins` equal bins. The method assumes that
    no score exceeds `high`: one that does counts in the top bin.

    >>> method = PrivatePredictionSets(alpha=0.1, epsilon=1, bins=1000, low=0, high=1)
    >>> edges, chances = method.law(np.linspace(0, 1, 1000))
    >>> round(float(edges[chances.argmax()]), 2)
    0.93
    """

    alpha: float
    epsilon: float
    bins: int
    low: float
    high: float

    def quantile(self, rows: int) -> float:
        """The inflated level q, at the gamma that makes it least. From 1 up, the set is full."""
        # With x = gamma α, q = A / (1 − x) + B ln(m / x), which is least where A x = B (1 − x)².
        a, b = (rows + 1) * (1 - self.alpha) / rows, 2 / (self.epsilon * rows)
        x = min(2 * b / (2 * b + a + (a * a + 4 * a * b) ** 0.5), self.alpha)
        return a / (1 - x) + b * log(self.bins / x)

    def law(self, scores: Floats) -> tuple[Floats, Floats]:
        """Every threshold that can be drawn, in ascending order, and its probability."""
        q = self.quantile(len(scores))
        if q >= 1:
            return np.array([np.inf]), np.array([1.0])
        edges = np.linspace(self.low, self.high, self.bins + 1)[1:]
        counts = np.bincount(np.searchsorted(edges[:-1], np.sort(scores)), minlength=self.bins)
        up_to = np.cumsum(counts)
        weights = np.maximum((up_to - counts) / q, (len(scores) - up_to) / (1 - q))
        return edges, softmax(-self.epsilon * weights / (2 * max(1 / q, 1 / (1 - q))))

    def __call__(self, scores: Floats, generator: np.random.Generator) -> float:
        edges, chances = self.law(scores)
        return float(edges[np.searchsorted(np.cumsum(chances[:-1]), generator.random(), "right")])
