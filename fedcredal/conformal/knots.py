"""The few public knots at which the sites of a pool count their scores."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
import scipy

from fedcredal.conformal.grid import Domain
from fedcredal.types import Floats

_SMALLEST, _LARGEST = 1e-20, 1e20
# For a class's cut-off: log odds below the centre, at equal steps from the last knot to the first.
# They are close where a weak model's risks crowd, and far apart where a strong model's thin out.
_BELOW_CENTRE = (-4.5, -1.9, -0.85, -0.35, 0.0, 0.35, 0.95, 3.2, 3.6)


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
        """It is never narrow: a noisy threshold needs knots well above the exact one."""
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
        """For a class whose cut-off should be a probability between these."""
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
