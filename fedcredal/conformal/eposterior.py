"""A bound on the upper posterior of a band of priors, as an e-posterior.

See docs/papers/bayesian.md.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from fedcredal.conformal.full import checked_level, checked_rows
from fedcredal.errors import InputError
from fedcredal.types import Bools, Floats

_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False, init=False)
class PriorBand:
    """All priors whose density lies between `lower` and `upper`, on a grid of parameters.

    `volumes` are those of the grid's cells: one for all, or one each.

    >>> band = PriorBand(lower=[0.25, 0.25], upper=[0.75, 0.75])
    >>> band.is_e_posterior, band.bound(np.log([0.1, 0.9])).round(3).tolist()
    (True, [0.3, 2.7])
    """

    lower: Floats
    upper: Floats
    volumes: Floats

    def __init__(self, lower: ArrayLike, upper: ArrayLike, volumes: ArrayLike = 1.0) -> None:
        low, high = checked_rows(lower, "lower density"), checked_rows(upper, "upper density")
        cells = checked_rows(np.atleast_1d(volumes), "volumes")
        if low.ndim != 1 or high.shape != low.shape or cells.shape not in ((1,), low.shape):
            raise InputError("the densities and volumes need one value for each parameter")
        if low.min() < 0 or (low > high).any() or high.min() <= 0 or cells.min() <= 0:
            raise InputError("a band needs 0 <= lower <= upper, and positive upper and volumes")
        least, most = (low * cells).sum(), (high * cells).sum()
        if not (0 < least <= 1 + _ROUNDING and most >= 1 - _ROUNDING):
            raise InputError(
                "the lower density must integrate to a value in (0, 1] and the upper one to at "
                f"least 1, but they integrate to {least:.4g} and {most:.4g}"
            )
        vars(self).update(lower=low.copy(), upper=high.copy(), volumes=cells.copy())

    @property
    def expectations(self) -> Floats:
        """For each parameter, if it is the true one, the most that 1 / bound is on average."""
        return (self.lower * self.volumes).sum() / self.upper

    @property
    def is_e_posterior(self) -> bool:
        """Whether the lower density's integral is at most the upper density, everywhere."""
        return bool(self.expectations.max() <= 1 + _ROUNDING)

    def bound(self, log_likelihoods: ArrayLike) -> Floats:
        """At each parameter, a density that no posterior from a prior in the band exceeds.

        `log_likelihoods` are those of all the data, with the parameters on the last axis.
        """
        logs = np.asarray(log_likelihoods, dtype=float)
        if logs.shape[-1:] != self.lower.shape or not (logs < np.inf).all():
            raise InputError(f"expected {len(self.lower):,} log likelihoods, with no NaN")
        with np.errstate(divide="ignore", over="ignore"):
            evidence = logsumexp(logs + np.log(self.lower * self.volumes), axis=-1, keepdims=True)
            if np.isinf(evidence).any():
                raise InputError("the data are impossible wherever the lower density is positive")
            return np.exp(logs - evidence) * self.upper

    def confidence_set(self, log_likelihoods: ArrayLike, alpha: float) -> Bools:
        """The parameters whose bound exceeds alpha: the true one, with probability 1 - alpha."""
        if not self.is_e_posterior:
            raise InputError(
                "this band's bound is not an e-posterior: the upper density must everywhere be "
                "at least the integral of the lower one"
            )
        return self.bound(log_likelihoods) > checked_level(alpha)
