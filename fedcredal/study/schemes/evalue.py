"""An e-value contour: a site releases one number, the sum of its losses.

See docs/papers/evalues.md.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from fedcredal.conformal.contour import Contour, EValueContour, clipped_losses
from fedcredal.data.values import Value
from fedcredal.errors import InputError
from fedcredal.privacy.bounded import LossSum
from fedcredal.privacy.noise import Noise
from fedcredal.privacy.tuning import MOST_EPSILON
from fedcredal.study.schemes.scheme import Forecast, Method, Scheme, Size, spendable, stated
from fedcredal.types import Floats

# Noise may add this part of the `cap` to the threshold of a useful release.
_USEFUL_WIDENING = 0.1
_FLOOR = "the coverage is a floor, and is usually well exceeded"


class LossTotal(Value):
    """A number that is at least the sum of the losses, each clipped to [0, cap]."""

    kind: Literal["loss-total"] = "loss-total"
    total: Annotated[float, Field(ge=0)]
    cap: Annotated[float, Field(gt=0)] | None

    def contours(self, size: Size) -> tuple[Contour, ...]:
        return (EValueContour.of(self.total, size.rows, self.cap),)


@dataclass(frozen=True, kw_only=True)
class EValueScheme(Scheme):
    contour: str
    cap: float | None = None
    mean_loss: float | None = None

    title = 'contour = "evalue"'
    content = "a noisy sum of capped losses"

    def __post_init__(self) -> None:
        if self.private and self.cap is None:
            raise InputError(
                "a private e-value contour needs `cap`, the public value at which losses are "
                "clipped"
            )
        if self.guarantee != "superset":
            raise InputError("an e-value contour has the guarantee `superset` only")
        if self.cap and self.mean_loss and self.mean_loss >= self.alpha * self.cap:
            raise InputError(
                f"with a `mean_loss` of {self.mean_loss:g}, every region would be everything. "
                f"`cap` must be above {self.mean_loss / self.alpha:.3g}, which is that over `alpha`"
            )

    @property
    def missing_guess(self) -> str | None:
        if not self.private or self.mean_loss:
            return None
        return (
            "`mean_loss`, the mean score that you expect at the hardest site. Unless that is below "
            f"{self.alpha * (self.cap or 0):g}, which is alpha times `cap`, every region is "
            "everything"
        )

    @property
    def useless_because(self) -> str:
        return "a mean loss above about alpha times `cap`" if self.cap else "extreme scores"

    def method(self, site: Size, member: Size) -> Method | None:
        if site.epsilon is None:
            return Method(None, None, self._exact)
        if not self.forecast(site):
            return None
        mechanism = self._mechanism(site.epsilon)
        return Method(
            stated(mechanism.epsilon, spendable(site.epsilon)),
            stated(mechanism.delta, spendable(self.delta)),
            lambda losses, noise: LossTotal(total=mechanism(losses, noise), cap=self.cap),
        )

    def forecast(self, member: Size) -> Forecast | None:
        """There is none if the expected losses and the most noise would reach the cap."""
        room = self.alpha * (member.rows + 1) - 1
        noise = self._mechanism(member.epsilon).overshoot if member.epsilon else 0.0
        losses = member.rows * self.mean_loss / self.cap if self.cap and self.mean_loss else 0.0
        if room <= losses + 2 * noise:
            return None
        note = _FLOOR
        if noise and self.cap:
            note += f"; noise raises the loss threshold by about {self.cap * noise / room:.3g}"
        useful = noise / room <= _USEFUL_WIDENING
        return Forecast(self.alpha, member.rows, 0.0, 0.0, useful, note=note)

    def fits(self, body: Any) -> bool:
        return isinstance(body, LossTotal) and body.cap == self.cap

    def _mechanism(self, epsilon: float) -> LossSum:
        assert self.cap
        epsilon = min(spendable(epsilon), MOST_EPSILON)
        return LossSum.calibrated(self.cap, epsilon, spendable(self.delta))

    def _exact(self, losses: Floats, _: Noise) -> LossTotal:
        return LossTotal(total=clipped_losses(losses, self.cap).sum(), cap=self.cap)
