"""Whether a model's risks can be believed, from the counts that a `precision` study released.

The reasons for the intervals are in docs/uncertainty.md.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy

from fedcredal.server.members import Member
from fedcredal.server.scorecard import LAPLACE_POINT, Rate
from fedcredal.study.schemes.bands import summed
from fedcredal.types import Floats

# Normal scores at which the ROC curve is drawn. Beyond them lies no area to speak of.
_SCORES = np.linspace(-8, 8, 801)


class Band(NamedTuple):
    """About so many `rows` had a probability from `low` to `high`, and the outcome at a `rate`."""

    low: float
    high: float
    rows: int
    rate: Rate


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """How a model did on calibration rows. Each figure is a `Rate`, with a 95% interval.

    With two classes, the probability is the second class's, and the outcome is that class. With
    more, the probability is the top class's, and the outcome is that it was right.

    `counts[outcome, band]` are for bands between the `edges`. Each has noise of this `variance`.
    """

    edges: Floats
    counts: Floats
    variance: float
    binary: bool

    @classmethod
    def of(
        cls, members: Iterable[Member], group: int | None, *, binary: bool = False
    ) -> "Validation":
        """For the members' rows together, in the group at this position, or else in all."""
        parts = [part for member in members for part in member.parts]
        counts, noise = summed(parts)
        tables = counts.reshape(-1, 2, noise.cells)[slice(None) if group is None else [group]]
        edges, variance = np.array(parts[0][0].edges), len(tables) * float(noise.cell_variance)
        return cls(edges, tables.sum(axis=0, dtype=float), variance, binary)

    @cached_property
    def bands(self) -> tuple[Band, ...]:
        """The outcome's observed rate in each band, from the lowest probabilities up."""
        ranges = pairwise([0.0, *self.edges.tolist(), 1.0])
        return tuple(
            Band(low, high, max(round(no + yes), 0), Rate.of(yes, no, (self.variance,) * 2))
            for (low, high), (no, yes) in zip(ranges, self.counts.T.tolist(), strict=True)
        )

    @property
    def prevalence(self) -> Rate:
        """The outcome's rate over all bands."""
        no, yes = self.counts.sum(axis=1)
        return Rate.of(yes, no, (len(self.bands) * self.variance,) * 2)

    @cached_property
    def auc(self) -> Rate:
        """The chance that a row with the outcome has a higher probability than one without.

        The interval allows for any order of the rows within each band.
        """
        totals = self.counts.sum(axis=1, keepdims=True)
        if self._too_few(totals.min()):
            return Rate(np.nan, 0.0, 1.0)
        no, yes = self.counts / totals
        areas, reaches = [], []
        for tied in (0, 1):
            # The share of the other outcome's rows that a row in each band is rightly ranked with.
            right = np.array([1 - yes.cumsum() + tied * yes, no.cumsum() - (1 - tied) * no])
            areas.append(float(yes @ right[1]))
            reaches.append(self._reach((right - areas[-1]) / totals))
        low, high = np.clip([areas[0] - reaches[0], areas[1] + reaches[1]], 0, 1).tolist()
        value = np.clip(_smooth_area(no, yes, default=sum(areas) / 2), areas[0], areas[1])
        return Rate(float(np.clip(value, low, high)), low, high)

    @cached_property
    def net_benefit(self) -> dict[float, Rate]:
        """For each edge t, the gain a row from acting on the bands above it. Two classes only.

        A true case that is acted on counts 1, and any other row that is counts -t / (1 - t).
        """
        rows, found = self.counts.sum(), {}
        for k, edge in enumerate(self.edges.tolist()):
            if self.binary and edge < 1 and not self._too_few(rows / 2**0.5):
                gains = np.outer([-edge / (1 - edge), 1], np.arange(len(self.edges) + 1) > k)
                value = float((gains * self.counts).sum() / rows)
                reach = self._reach((gains - value) / rows)
                found[edge] = Rate(value, value - reach, value + reach)
        return found

    def __repr__(self) -> str:
        return f"<Validation: AUC {self.auc}, from {len(self.bands)} bands>"

    def _too_few(self, rows: float) -> bool:
        """Whether so many rows of one outcome could be noise, and so cannot be divided by."""
        return bool(rows <= 3 * (len(self.bands) * self.variance) ** 0.5)

    def _reach(self, slopes: Floats) -> float:
        """Half a 95% interval, for a figure that changes with the counts at these `slopes`.

        Sampling gives a count a variance of its own size. One row is added to each, since an empty
        cell may be so by chance.
        """
        variances = np.maximum(self.counts, 0) + 1 + self.variance
        return LAPLACE_POINT * float((slopes**2 * variances).sum()) ** 0.5


def risk_bounds(members: Collection[Member]) -> tuple[Floats, Floats]:
    """The bands' edges, and the hull of the members' bounds on the outcome's rate in each band.

    The bounds are (groups + 1, bands, 2). The last are over all groups, for a row in none.
    """
    body = next(iter(members)).parts[0][0]
    ends = np.array(
        [
            [[band.rate[1:] for band in Validation.of([member], k).bands] for member in members]
            for k in range(len(body.counts) // 2)
        ]
    )
    low, high = ends[..., 0].min(axis=1), ends[..., 1].max(axis=1)
    hulls = np.dstack([np.vstack([low, low.min(axis=0)]), np.vstack([high, high.max(axis=0)])])
    return np.array(body.edges), hulls


def _smooth_area(no: Floats, yes: Floats, default: float) -> float:
    """The area under a ROC curve through the edges, from each outcome's shares of the bands.

    The curve is straight between them on normal scales, as it is for normal scores.
    """
    from scipy.optimize import isotonic_regression

    above = np.array([isotonic_regression(shares[::-1].cumsum()).x[:-1] for shares in (no, yes)])
    inside = ((above > 1e-9) & (above < 1 - 1e-9)).all(axis=0)
    if not inside.any():
        return default
    false, true = scipy.special.ndtri(above[:, inside])
    gap = np.interp(_SCORES, (true + false) / 2, (true - false) / 2)
    x, y = scipy.special.ndtr([_SCORES - gap, _SCORES + gap])
    return float(np.diff(x) @ (y[1:] + y[:-1]) / 2)
