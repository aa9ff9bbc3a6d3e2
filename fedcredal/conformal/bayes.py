"""Bayesian conformal prediction, scored by minus the predictive density.

See docs/papers/bayesian.md.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaln

from fedcredal.conformal.full import Transducer, checked_rows
from fedcredal.errors import InputError
from fedcredal.types import Floats

# Candidates are taken in blocks, so that no table has more entries than this.
_BLOCK_VALUES = 2**20


@dataclass(frozen=True)
class NormalModel:
    """Normal outcomes of unknown mean and variance, with the conjugate prior.

    The variance is inverse-gamma(shape, scale), and given it, the mean is normal around `mean`
    with `weight` times the precision of one outcome.
    """

    mean: float = 0.0
    weight: float = 0.01
    shape: float = 1.0
    scale: float = 1.0

    def __post_init__(self) -> None:
        positive = np.array([self.weight, self.shape, self.scale])
        if not (np.isfinite([self.mean, *positive]).all() and positive.min() > 0):
            raise InputError("a prior needs a finite mean, and a positive weight, shape and scale")

    def posterior(self, data: ArrayLike) -> "NormalModel":
        """The model after these outcomes have been seen."""
        outcomes = _numbers(data, "data")
        rows, centre = len(outcomes), float(outcomes.mean())
        weight, gap = self.weight + rows, centre - self.mean
        squares = rows * float(outcomes.var()) + self.weight * rows / weight * gap**2
        mean = self.mean + rows / weight * gap
        return NormalModel(mean, weight, self.shape + rows / 2, self.scale + squares / 2)

    def log_predictive(self, outcomes: ArrayLike) -> Floats:
        """The logarithm of the density of one more outcome, which is Student's t."""
        spread = 2 * self.scale * (self.weight + 1) / self.weight
        tails = np.log1p((np.asarray(outcomes, dtype=float) - self.mean) ** 2 / spread)
        return -betaln(self.shape, 0.5) - np.log(spread) / 2 - (self.shape + 0.5) * tails

    def conformal(self, data: ArrayLike, grid: ArrayLike) -> Transducer:
        """Full conformal prediction with minus the predictive density given the other outcomes.

        That density falls with the distance to the posterior mean given all n + 1, so the rows
        at least as strange as a candidate lie outside the interval from it to its mirror image.
        """
        outcomes, candidates = np.sort(_numbers(data, "data")), _numbers(grid, "grid")
        posterior = self.posterior(outcomes)
        gaps = candidates - posterior.mean
        # Rounding must not lose a row that is tied with the mirror image.
        doubt = (
            64
            * np.finfo(float).eps
            * (np.abs(outcomes).mean() + np.abs(gaps) + abs(posterior.mean))
        )
        widths = 2 * np.abs(gaps) * posterior.weight / (posterior.weight + 1)
        mirrors = candidates - np.sign(gaps) * np.maximum(widths - doubt, 0)
        low, high = np.minimum(candidates, mirrors), np.maximum(candidates, mirrors)
        inside = np.searchsorted(outcomes, high) - np.searchsorted(outcomes, low, side="right")
        rows = len(outcomes)
        p_values = (1 + rows - np.maximum(inside, 0)) / (rows + 1)
        return Transducer(p_values, -posterior.log_predictive(candidates))


def conformal_from_draws(
    data_log_likelihoods: ArrayLike, grid_log_likelihoods: ArrayLike
) -> Transducer:
    """Bayesian conformal prediction from posterior draws, with add-one-in importance weights.

    The arguments are (draws, rows) and (draws, candidates): the log likelihood of each observed
    outcome and of each candidate, under each draw from the posterior given the data. Weighting
    the draws by a candidate's likelihood adds it to the data, so nothing is refitted. Coverage is
    exact only in the limit of many draws.
    """
    known = _log_likelihoods(data_log_likelihoods, "data")
    new = _log_likelihoods(grid_log_likelihoods, "grid")
    if len(known) != len(new):
        raise InputError(f"the data have {len(known):,} draws, but the grid has {len(new):,}")
    (known_top, known), (new_top, new) = _scaled(known), _scaled(new)
    counts = np.empty(new.shape[1])
    # Each density is a sum over the draws, so equal ones can differ by this much once rounded.
    doubt = 4 * len(known) * np.finfo(float).eps
    step = max(_BLOCK_VALUES // known.shape[1], 1)
    with np.errstate(divide="ignore"):
        for start in range(0, len(counts), step):
            block = slice(start, start + step)
            weights = new[:, block]
            itself = np.log(np.einsum("ij,ij->j", weights, weights)) + new_top[block]
            others = np.log(weights.T @ known) + known_top
            tied = others <= (itself + doubt * (1 + np.abs(np.nan_to_num(itself))))[:, None]
            counts[block] = np.where(np.isfinite(itself), tied.sum(axis=1), 0)
        scores = -np.log(new.mean(axis=0)) - new_top
    return Transducer((1 + counts) / (known.shape[1] + 1), scores)


def _scaled(logs: Floats) -> tuple[Floats, Floats]:
    """Each column's largest logarithm, and the likelihoods relative to it."""
    top = logs.max(axis=0)
    top[np.isinf(top)] = 0.0
    return top, np.exp(logs - top)


def _log_likelihoods(values: ArrayLike, what: str) -> Floats:
    logs = np.asarray(values, dtype=float)
    if logs.ndim != 2 or not logs.size or not (logs < np.inf).all():
        raise InputError(
            f"the log likelihoods of the {what} must have shape (draws, outcomes), "
            "with no NaN and no +infinity"
        )
    return logs


def _numbers(values: ArrayLike, what: str) -> Floats:
    rows = checked_rows(values, what)
    if rows[0].size != 1:
        raise InputError(f"the {what} must have one number a row, but have shape {rows.shape}")
    return rows.ravel()
