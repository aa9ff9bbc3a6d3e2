"""The methods that simulations compare: what each promises, and the baselines' thresholds.

The baselines are for comparison only. A baseline's region is the scores up to its threshold.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import ceil, exp, log, log2
from typing import Literal

import numpy as np
from scipy.optimize import brentq
from scipy.special import betainc, betaincinv, log_ndtr, ndtr, roots_legendre

from fedcredal.conformal.contour import decimal, rank
from fedcredal.types import Floats, Ints

GUARANTEES = ("superset", "coverage", "pooled")
EVERY_SITE = "every site"
OWN_SITE = "each site, with a rule of its own"
POOLED_ONLY = "the pooled rows only: single sites are NOT covered"
# How the `note` of a method with no results begins.
TOO_FEW, UNSUITED = "refused", "does not apply"
# The numbers of bins that Private Prediction Sets may choose from.
BIN_CHOICES = (100, 300, 1_000, 3_000, 10_000, 30_000, 100_000, 300_000, 1_000_000)
# P-COQS bisects until its range is this narrow.
_PRECISION = 1e-10


class CannotRun(Exception):
    """A method cannot run in a setting. That is a result, and the message is its `note`."""


@dataclass(frozen=True)
class Contender:
    """How a report names a method, whom it promises to cover, and its kind of privacy."""

    title: str
    promise: str
    privacy: Literal["none", "pure", "approximate"]


METHODS = {
    "local": Contender("Each site alone", OWN_SITE, "none"),
    "centralized": Contender("All rows in one place", POOLED_ONLY, "none"),
    "fcp": Contender("Pooled calibration", POOLED_ONLY, "none"),
    "fedcp-qq": Contender("FedCP-QQ", "identically distributed sites only", "none"),
    "exact-hull": Contender("Hull, not private", EVERY_SITE, "none"),
    "pps": Contender("Private Prediction Sets", EVERY_SITE, "pure"),
    "p-coqs": Contender("P-COQS", "nothing: it aims at each site's quantile", "approximate"),
    "superset": Contender("Private hull: superset", EVERY_SITE, "approximate"),
    "coverage": Contender("Private hull: coverage", EVERY_SITE, "pure"),
    "pooled": Contender("Private pooled (sites NOT covered)", POOLED_ONLY, "pure"),
}
BASELINES = tuple(method for method in METHODS if method not in GUARANTEES)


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
    >>> round(method.quantile(1000), 2)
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

    @cached_property
    def edges(self) -> Floats:
        """The top of each bin: the thresholds that can be drawn."""
        return np.linspace(self.low, self.high, self.bins + 1)[1:]

    def runs(self, scores: Floats) -> tuple[Ints, Floats]:
        """The bins fall into runs that are equally likely: their bounds, and each run's chance.

        Each score's bin is a run, and so are the empty bins between two scores.
        """
        rows, q = len(scores), self.quantile(len(scores))
        bins = np.searchsorted(self.edges[:-1], np.sort(scores))
        below = np.flatnonzero(np.append(True, bins[1:] > bins[:-1]))
        counts = np.append(below, rows).repeat(2)
        bounds = np.append(np.append(0, bins[below].repeat(2)), self.bins)
        bounds[2:-1:2] += 1
        weights = np.maximum(counts[:-1] / q, (rows - counts[1:]) / (1 - q))
        chances = np.exp(self.epsilon * min(q, 1 - q) / 2 * (weights.min() - weights))
        chances *= bounds[1:] - bounds[:-1]
        return bounds, chances / chances.sum()

    def __call__(self, scores: Floats, generator: np.random.Generator) -> float:
        if self.quantile(len(scores)) >= 1:
            return np.inf
        bounds, chances = self.runs(scores)
        place = np.interp(generator.random(), np.append(0, chances.cumsum()), bounds)
        return float(self.edges[min(int(place), self.bins - 1)])


@dataclass(frozen=True)
class PCoqs:
    """Romanus and Molinari (2025): bisection of a public range, on counts with Gaussian noise.

    It aims at the exact rank, and promises no coverage. Its steps together are one Gaussian
    mechanism, which gets the least noise that is exactly (ε, δ)-private.
    """

    alpha: float
    epsilon: float
    delta: float
    low: float
    high: float

    @cached_property
    def steps(self) -> int:
        return max(ceil(log2((self.high - self.low or 1) / _PRECISION)), 1)

    @cached_property
    def rho(self) -> float:
        def excess(mu: float) -> float:
            tail = exp(self.epsilon + log_ndtr(-self.epsilon / mu - mu / 2))
            return ndtr(mu / 2 - self.epsilon / mu) - tail - self.delta

        return brentq(excess, 1e-9, 1e4) ** 2 / 2

    def __call__(self, scores: Floats, generator: np.random.Generator) -> float:
        wanted = len(scores) + 1 - rank(self.alpha, len(scores))
        noise = generator.normal(0, (self.steps / (2 * self.rho)) ** 0.5, self.steps)
        # A noisy count up to the middle is too low just when this score lies above the middle.
        ranks = np.ceil(wanted - noise).astype(int).clip(0, len(scores) + 1)
        low, high = float(self.low), float(self.high)
        for score in np.concatenate([[-np.inf], np.sort(scores), [np.inf]])[ranks].tolist():
            middle = (low + high) / 2
            low, high = (middle + _PRECISION, high) if score > middle else (low, middle)
        return (low + high) / 2
