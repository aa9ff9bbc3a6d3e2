"""Measures of uncertainty for the credal sets of consonant contours, a batch at a time."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import scipy

from fedcredal.types import Floats

Amount = TypeVar("Amount", float, Floats)

# Up to this many outcomes, whole columns at a time beat a call of SciPy for each row.
_FEW_OUTCOMES = 64
_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Uncertainty(Generic[Amount]):
    """Entropies are in nats. These describe the credal set, not reducible error.

    total: upper entropy. epistemic: the generalised Hartley measure. aleatoric: the difference.
    imprecision: the largest gap between an event's upper and lower probability.
    """

    total: Amount
    epistemic: Amount
    aleatoric: Amount
    imprecision: Amount


@dataclass(frozen=True)
class RowUncertainty(Uncertainty[Floats]):
    """A predictor's measures, with one value a row.

    credibility: the top class's plausibility before it is lifted to 1. It is low where the model is
    less sure of every class than it usually is of the true one.
    """

    credibility: Floats


def uncertainty(contours: Floats) -> Uncertainty[Floats]:
    """The measures for each row of consonant `contours`, (rows, outcomes).

    >>> uncertainty(np.array([[1.0, 0.25, 0.0]])).imprecision.tolist()
    [0.25]
    """
    rising = np.sort(contours, axis=1)
    total = np.empty(len(rising))
    for start in range(0, len(rising), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        total[rows] = scipy.special.entr(flattest(rising[rows])).sum(axis=1)
    epistemic = hartley(rising)
    second = rising[:, -2].copy() if rising.shape[1] > 1 else np.zeros(len(rising))
    return Uncertainty(total, epistemic, np.maximum(total - epistemic, 0), second)


def hartley(rising: Floats) -> Floats:
    """Σ mass × log(size) over the nested focal sets, from contours in ascending order."""
    return np.diff(rising, prepend=0.0) @ np.log(np.arange(rising.shape[-1], 0, -1))


def flattest(rising: Floats) -> Floats:
    """The distribution of greatest entropy in each credal set, in the same ascending order.

    It is the isotonic regression of the increments: the slopes of the greatest convex minorant.
    """
    outcomes = rising.shape[1]
    if outcomes > _FEW_OUTCOMES:
        from scipy.optimize import isotonic_regression

        return np.array([isotonic_regression(row).x for row in np.diff(rising, prepend=0.0)])
    room = rising.T.copy()
    masses = np.empty(room.shape)
    for k in range(outcomes):
        masses[k] = (room[k:] / np.arange(1, outcomes - k + 1)[:, None]).min(axis=0)
        room[k:] -= masses[k]
    return np.maximum(masses.T, 0)
