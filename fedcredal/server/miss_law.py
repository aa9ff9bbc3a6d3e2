"""How often a valid predictor misses. Reasons: docs/proofs/monitoring.md."""

from dataclasses import dataclass
from math import ceil, log

import numpy as np
from scipy.special import betaln

from fedcredal.privacy.tails import LaplaceSum
from fedcredal.schemes.scheme import Size
from fedcredal.server.members import Member
from fedcredal.site.feasibility import forecast_for
from fedcredal.study.study import Study

# The chance of an alarm about a valid predictor: in one audit, or in its whole life of rechecks.
FALSE_ALARM = 0.01
_LEAST_SPREAD = 1e-9  # That of a rate that is known.
_NO_NOISE = LaplaceSum({})
# A sum over counts goes so many deviations from their mean, in at most so many steps.
_REACH, _MOST_STEPS = 30, 6000


@dataclass(frozen=True)
class MissLaw:
    """How the miss rate of a valid predictor varies from one calibration to the next.

    With n `rows`, the exact rule's is at most a Beta variable of mean alpha and weight n + 1.
    `noise`, a deviation of the threshold's rank in rows, lowers the weight to match its variance.
    """

    alpha: float
    rows: float
    noise: float = 0.0

    def beta(self) -> tuple[float, float]:
        alpha = float(np.clip(self.alpha, 1e-9, 1 - 1e-9))
        spread = max(1 / (self.rows + 2), _LEAST_SPREAD) + (self.noise / (self.rows + 1)) ** 2 / (
            alpha * (1 - alpha)
        )
        weight = max(1 / spread - 1, 1.0)
        return alpha * weight, (1 - alpha) * weight

    def magnified(self, alpha: float) -> "MissLaw":
        """Where misses count for more, so that the mean is `alpha`. The deviation grows as much."""
        factor, alpha = alpha / self.alpha, min(alpha, 1 - 1e-9)
        rows = self.rows * min((1 - alpha) / (1 - self.alpha) / factor, 1.0)
        return MissLaw(alpha, rows, self.noise * factor * (rows + 1) / (self.rows + 1))

    def p_value(self, missed: float, trials: int, noise: LaplaceSum = _NO_NOISE) -> float:
        """The chance that a valid predictor's misses among new rows, plus noise, reach `missed`."""
        a, b = self.beta()
        mean = trials * a / (a + b)
        reach = _REACH * ((mean * b / (a + b) * (a + b + trials) / (a + b + 1)) ** 0.5 + 1)
        low, high = ceil(max(mean - reach, 0)), int(min(mean + reach, trials))
        step = (high - low) // _MOST_STEPS + 1
        counts = np.arange(low + (ceil(missed) - low) % step, high + 1, step, dtype=float)
        rest = trials - counts
        logs = betaln(counts + a, rest + b) - betaln(counts + 1, rest + 1)
        chances = step * np.exp(logs - betaln(a, b) - log(trials + 1))
        reaches = noise.above(missed - 0.5 - counts)  # Counts are whole numbers.
        return float(min(chances @ reaches, 1.0))


def miss_law(study: Study, member: Member, alpha: float, share: float = 1.0) -> MissLaw:
    return miss_law_at(study, member.sites[0], member.size, alpha, share)


def miss_law_at(study: Study, site: str, size: Size, alpha: float, share: float) -> MissLaw:
    """For the member that a site belongs to, from its size alone."""
    scheme = study.scheme_at(site)
    certain = scheme.guarantee == "superset" or not study.private
    forecast = None if certain else forecast_for(scheme, size)
    rows = forecast.rows if forecast and not study.strata.divided else share * size.rows
    if certain:
        return MissLaw(alpha, rows)
    if not forecast:  # It was too small for a forecast.
        return MissLaw(alpha, rows, 12 / (size.epsilon or 1.0))
    if study.roster.pool_of(site):  # Its noise is nearly normal, and it keeps a margin against it.
        return MissLaw(alpha, rows, forecast.spread)
    return MissLaw(alpha, rows, 1.5 * forecast.spread + 1 if forecast.spread else 0.0)
