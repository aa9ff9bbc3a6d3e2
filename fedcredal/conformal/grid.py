"""Public candidates for a threshold: fine grids for lone sites, and a few knots for pools.

The grids are wide enough that users never give bounds on their scores.
"""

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

_SMALLEST, _LARGEST = 1e-20, 1e20
# For a class's cut-off: log odds below the centre, at equal steps from the last knot to the first.
# They are close where a weak model's risks crowd, and far apart where a strong model's thin out.
_BELOW_CENTRE = (-4.5, -1.9, -0.85, -0.35, 0.0, 0.35, 0.95, 3.2, 3.6)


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


@dataclass(frozen=True)
class Span:
    """Where a threshold is expected: within `reach` of `centre`, on a `scale` of the score.

    A wrong span costs width, never coverage. The scales "any" and "any-sign" make no guess: they
    reach from 1e-14 to 1e15, and are finest from 0.1 to 1,000. The scales "lac" and "nll" are for a
    class's cut-off under those scores, and their `centre` is the log odds against the class.
    """

    scale: Literal["logit", "log", "asinh", "any", "any-sign", "lac", "nll"]
    centre: float = 0.0
    reach: float = 1.0
    unit: float = 1.0

    def __post_init__(self) -> None:
        if not (self.reach > 0 and self.unit > 0):
            raise ValueError("`reach` and `unit` must be positive")

    @classmethod
    def between(cls, domain: Domain, low: float, high: float) -> "Span":
        """A span around two scores. It is never narrow, as noise can raise a threshold far."""
        if domain == "unit":
            ends = scipy.special.logit(np.clip([low, high], 1e-3, 1 - 1e-9))
            return cls("logit", float(ends.mean()), max(float(np.ptp(ends)) / 2, 1.0))
        if low > 0:
            ends = np.log([low, high])
            return cls("log", float(ends.mean()), max(float(np.ptp(ends)) / 2, 0.5))
        unit = (high - low) / 4
        ends = np.arcsinh(np.array([low, high]) / unit)
        return cls("asinh", float(ends.mean()), max(float(np.ptp(ends)) / 2, 0.5), unit)

    @classmethod
    def of_cutoff(cls, domain: Domain, low: float, high: float) -> "Span":
        """The span for a class whose cut-off should be a probability between these."""
        ends = -scipy.special.logit(np.clip([low, high], 1e-9, 0.999))
        scale: Literal["lac", "nll"] = "lac" if domain == "unit" else "nll"
        return cls(scale, float(ends.mean()), max(float(np.ptp(ends)) / 2, 0.8))

    @classmethod
    def of_class(cls, domain: Domain, prevalence: float, alpha: float) -> "Span":
        """Where a calibrated model's cut-off lies, whether the model is weak or strong.

        If log odds are normal, it is at most z²/2 below the class's own, for z = Φ⁻¹(alpha).
        """
        z = max(-float(scipy.special.ndtri(alpha)), 0.0)
        centre = scipy.special.logit(min(prevalence, 0.99)) - 0.4 * z**2
        return cls.of_cutoff(
            domain, scipy.special.expit(centre - 0.78 * z), scipy.special.expit(centre + 0.78 * z)
        )

    @classmethod
    def anywhere(cls, domain: Domain) -> "Span":
        """The span that makes no guess at the size of the scores."""
        return cls("any-sign" if domain == "signed" else "any")

    @lru_cache(maxsize=256)  # noqa: B019
    def knots(self, cells: int) -> Floats:
        """The cells - 1 knots, from the highest down. Doubling `cells` keeps every knot.

        About two in three lie within the span, and the rest reach far outside it.
        """
        place = 1 - 2 * np.arange(1, cells) / cells
        if self.scale == "any":
            return _any_size(place)
        if self.scale == "any-sign":  # Three quarters of the cells are above 0.
            above = _any_size(np.maximum((4 * place - 1) / 3, -1))
            return np.where(place >= -0.5, above, -_any_size(np.maximum(-4 * place - 3, -1)))
        if self.scale in ("lac", "nll"):
            below = np.interp(place, np.linspace(-1, 1, len(_BELOW_CENTRE)), _BELOW_CENTRE)
            against = self.centre + self.reach * below
            if self.scale == "nll":
                return np.logaddexp(0, against)
            return np.minimum(scipy.special.expit(against), np.nextafter(1.0, 0.0))
        position = self.centre + self.reach * (place + np.tan(np.pi / 2 * place) / 4)
        with np.errstate(over="ignore"):
            if self.scale == "logit":
                return np.minimum(scipy.special.expit(position), np.nextafter(1.0, 0.0))
            if self.scale == "log":
                return np.clip(np.exp(position), _SMALLEST, _LARGEST)
            return np.clip(self.unit * np.sinh(position), -_LARGEST, _LARGEST)

    def beyond(self, cells: int) -> float:
        """About the part of the misses that lie above the highest knot, if the span is right."""
        return min(2 / cells, 0.028) if self.scale in ("lac", "nll") else 2 / cells

    def step(self, cells: int) -> float:
        """The typical distance between two knots within the span, on its scale."""
        widths = {"any": 20.0, "any-sign": 27.0, "lac": 2.8, "nll": 2.8}
        return widths.get(self.scale, 3.2) * self.reach / cells


def _any_size(place: Floats) -> Floats:
    return 10 * np.exp(5 * place + 28 * place**5)
