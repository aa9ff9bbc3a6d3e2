"""Public grids of candidate thresholds, wide enough that users never give bounds."""

from dataclasses import dataclass
from functools import lru_cache
from math import asinh, ceil, log, log2, nextafter
from typing import Literal, TypeAlias

import numpy as np
import scipy

from fedcredal.types import Floats

Domain: TypeAlias = Literal["unit", "positive", "signed", "penalised"]

MOST_KNOTS = 2**22
# Large grids come in few sizes, so that they can be built once and shared.
_SHARED_FROM = 2**17
_LOG_RANGE = log(1e20)
# Logits beyond 36 round to 0 or 1. An over-confident model's logits are spread out as well as
# large, so past _BEND the steps grow in proportion.
_LOGIT_RANGE = 36.0
_BEND = 3.0
_BENT_RANGE = _BEND * asinh(_LOGIT_RANGE / _BEND)
_PENALTY_RANGE = (log(1e-4), log(1e6))

_LENGTH: dict[Domain, float] = {
    "unit": 2 * _BENT_RANGE,
    "positive": 2 * _LOG_RANGE,
    "signed": 4 * _LOG_RANGE,
    "penalised": 2 * _BENT_RANGE + _PENALTY_RANGE[1] - _PENALTY_RANGE[0],
}


@dataclass(frozen=True)
class Grid:
    """About `size` knots, evenly spaced on the natural scale of a domain of scores."""

    domain: Domain
    size: int

    @classmethod
    def spaced(cls, domain: Domain, level: float, share: float) -> "Grid":
        """The grid that typically leaves `share` of the rows between knots near `level`."""
        size = ceil(_LENGTH[domain] * density(domain, level) / share)
        if size > _SHARED_FROM:
            size = 2 ** round(log2(size))
        return cls(domain, min(max(size, 256), MOST_KNOTS))

    def share(self, level: float) -> float:
        """The share of the rows that typically lies between two knots near `level`."""
        return _LENGTH[self.domain] * density(self.domain, level) / self.size

    @property
    def knots(self) -> Floats:
        """Ascending, and never more than `size` of them."""
        return _knots(self.domain, self.size)


def density(domain: Domain, level: float) -> float:
    """Rows per unit of the natural scale, as a share, at the quantile with `level` above it.

    A guess that affects tightness only: exponential residuals and logistic logits.
    """
    if domain in ("unit", "penalised"):
        return 1.3 * level * (1 - level)
    return -level * log(level) * (0.6 if domain == "signed" else 1.0)


@lru_cache(maxsize=32)
def _knots(domain: Domain, size: int) -> Floats:
    step = _LENGTH[domain] / (size - 4)

    def spread(low: float, high: float) -> Floats:
        return np.arange(low + step / 2, high - step / 2, step)

    parts: list[Floats | list[float]]
    if domain in ("positive", "signed"):
        above = np.exp(spread(-_LOG_RANGE, _LOG_RANGE))
        parts = [-above[::-1] if domain == "signed" else above[:0], [0.0], above]
    else:
        inside = scipy.special.expit(_BEND * np.sinh(spread(-_BENT_RANGE, _BENT_RANGE) / _BEND))
        parts = [[0.0], inside, [nextafter(1.0, 0.0)]]
        if domain == "penalised":
            parts.append(1 + np.exp(spread(*_PENALTY_RANGE)))
    knots = np.concatenate(parts)
    # Near 1, many steps of the logit round to the same float.
    knots = knots[np.append(True, knots[1:] > np.maximum.accumulate(knots)[:-1])]
    knots.setflags(write=False)
    return knots
