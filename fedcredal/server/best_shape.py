"""The shape that should make the hull's intervals narrowest, learned from noisy counts.

First a smooth law of the residual given the prediction is fitted, and each member's tilt from it.
The intervals' ends start as quantiles of that law, so that coverage is level across predictions.
A hull covers most sites more than it must, and only that surplus is taken from the widest ones.

Nothing here can affect privacy or coverage. A poor fit costs width only.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from fedcredal.conformal.interval_scores import Shape
from fedcredal.site.surveying import Bins
from fedcredal.types import Floats, Ints

# A law is given by its quantiles at these normal scores, and is normal in between.
SCORES = np.array([-2.4, -1.7, -1.1, -0.5, 0.0, 0.5, 1.1, 1.7, 2.4])
_MIDDLE = len(SCORES) // 2
_SIDE = np.sign(SCORES[1:] + SCORES[:-1])
# How far each term of `basis` is expected to move the centre, the scale and the skew.
_CENTRE_PRIOR = np.array([1.0, 0.3, 0.1, 0.05, 0.3])
_SCALE_PRIOR = np.array([10.0, 0.7, 0.18, 0.09, 0.05])
_SKEW_PRIOR = np.array([1.0, 0.12, 0.03, 0.01, 0.01])
_BEND_PRIOR = 0.35
_FARTHEST = 1.9
_TERMS = len(_CENTRE_PRIOR)

# How far a site's mix of predictions, its centre and each side's spread are expected to differ.
_TILT_PRIOR = np.array([0.5, 0.2, 0.3, 0.14, 0.14])
_MOST_POINTS = 8
# How strongly the widest intervals may be drawn in, as a power of their relative width.
_DAMPINGS = (0.35, 0.28, 0.21, 0.14, 0.07)
_LOWER_SCORES = np.linspace(-4.5, 0.5, 101)


@dataclass(frozen=True, eq=False)
class ResidualLaw:
    """The law of the residual given the prediction.

    Each bin that holds rows is `kept`, with its `prediction`, its share of rows, and its quantiles.
    """

    kept: Ints
    prediction: Floats
    shares: Floats
    quantiles: Floats

    def at(self, score: Floats | float) -> Floats:
        """(..., bins): the residual with this normal score."""
        steps = np.clip(np.asarray(score)[..., None] - SCORES[:-1], *_open(np.diff(SCORES)))
        return self.quantiles[:, 0] + steps @ (np.diff(self.quantiles) / np.diff(SCORES)).T

    def scores(self, residuals: Floats) -> Floats:
        """(bins, residuals): the normal scores of residuals that are common, or each bin's own."""
        return _scores(self.quantiles, residuals)


@dataclass(frozen=True, eq=False)
class _Fit:
    """Fits a `law` to `counts[prediction bin, residual bin]`, each with noise of `variance`."""

    bins: Bins
    counts: Floats
    variance: float

    @cached_property
    def totals(self) -> Floats:
        """The rows in each prediction bin, from the cells that can hold any."""
        columns = self.counts.sum(axis=0)
        filled = np.flatnonzero(
            columns >= min(2 * np.sqrt(self.variance * len(self.counts)), columns.max())
        )
        cells = self.counts[:, filled[0] : filled[-1] + 1]
        totals = cells.sum(axis=1)
        clear = totals >= min(2 * np.sqrt(self.variance * cells.shape[1]) + 1, totals.max())
        # Between bins that clearly hold rows, the faint ones do too.
        inside = np.maximum.accumulate(clear) & np.maximum.accumulate(clear[::-1])[::-1]
        return np.where(inside, np.maximum(totals, 0) + 1, 0)

    @cached_property
    def kept(self) -> Ints:
        return np.flatnonzero(self.totals)

    @cached_property
    def prediction(self) -> Floats:
        return (self.bins.predictions[self.kept] + self.bins.predictions[self.kept + 1]) / 2

    @cached_property
    def shares(self) -> Floats:
        return self.totals[self.kept] / self.totals.sum()

    @cached_property
    def basis(self) -> Floats:
        """(terms, bins): polynomials in the prediction's normal score, and the prediction."""
        # The few rows at either end say too little for a trend to be followed that far.
        x = ndtri(np.cumsum(self.shares) - self.shares / 2).clip(-_FARTHEST, _FARTHEST)
        centred = self.prediction - self.shares @ self.prediction
        spread = np.sqrt(self.shares @ centred**2) or 1.0
        return np.array(
            [np.ones(len(x)), x, (x**2 - 1) / 2**0.5, (x**3 - 3 * x) / 6**0.5, centred / spread]
        )

    @cached_property
    def start(self) -> tuple[float, float]:
        """A rough median and scale of all the residuals."""
        masses = np.maximum(
            self.counts[self.kept].sum(axis=0) - np.sqrt(self.variance * len(self.kept)), 1e-9
        )
        low, median, high = np.interp(
            [0.2, 0.5, 0.8], np.cumsum(masses)[:-1] / masses.sum(), self.bins.residuals
        )
        return median, max((high - low) / 1.7, np.diff(self.bins.residuals).min() / 4)

    def quantiles(self, values: Floats) -> Floats:
        """(..., bins, SCORES), from the terms of the centre, scale and skew, and the bends."""
        centre, scale, skew = (
            values[..., k * _TERMS : (k + 1) * _TERMS] @ self.basis for k in range(3)
        )
        bends = values[..., None, 3 * _TERMS :]
        median, unit = self.start
        growth = np.clip(scale[..., None] + skew[..., None] * _SIDE + bends, -12, 12)
        steps = unit * np.diff(SCORES) * np.exp(growth)
        rising = np.concatenate(
            [np.zeros((*steps.shape[:-1], 1)), np.cumsum(steps, axis=-1)], axis=-1
        )
        linear = values[..., _TERMS - 1, None] * self.basis[-1]
        middle = median + unit * ((centre - linear) * np.exp(np.clip(scale, -12, 12)) + linear)
        return rising + (middle - rising[..., _MIDDLE])[..., None]

    def expected(self, values: Floats) -> Floats:
        chances = _masses_between(_scores(self.quantiles(values), self.bins.residuals))
        return self._sizes(chances) * chances

    def _sizes(self, chances: Floats) -> Floats:
        """Each prediction bin's rows, from its cells in proportion to what they can tell."""
        weights = chances / (self.totals[self.kept, None] * chances + self.variance + 1)
        sizes = (weights * self.counts[self.kept]).sum(axis=-1) / (weights * chances).sum(axis=-1)
        return np.maximum(sizes, 1.0)[..., None]

    def law(self) -> ResidualLaw:
        bends = np.diff(np.eye(len(_SIDE)), axis=0) / _BEND_PRIOR
        prior = np.zeros((3 * _TERMS + len(_SIDE),) * 2)
        prior[: 3 * _TERMS, : 3 * _TERMS] = np.diag(
            np.r_[_CENTRE_PRIOR, _SCALE_PRIOR, _SKEW_PRIOR] ** -2.0
        )
        prior[3 * _TERMS :, 3 * _TERMS :] = bends.T @ bends + np.eye(len(_SIDE)) / 4
        values = _least_squares(self.expected, self.counts[self.kept], self.variance, prior)
        sizes = self.expected(values).sum(axis=1)
        return ResidualLaw(self.kept, self.prediction, sizes / sizes.sum(), self.quantiles(values))


def _least_squares(
    expected: Callable[[Floats], Floats], counts: Floats, variance: float, prior: Floats
) -> Floats:
    """The values whose `expected` counts fit best, given the precision of a prior around 0.

    A cell's weight allows for its sampling and its noise. `expected` takes a batch of values.
    """
    values, steps = np.zeros(len(prior)), 1e-5 * np.eye(len(prior))
    lengths = 0.5 ** np.arange(8)[:, None]
    for _ in range(25):
        batch = expected(np.vstack([values, values + steps])).reshape(len(values) + 1, -1)
        slopes, weights = (batch[1:] - batch[0]) / 1e-5, 1 / (batch[0] + variance + 1)
        pull = slopes @ (weights * (counts.ravel() - batch[0])) - prior @ values
        move = np.linalg.solve((slopes * weights) @ slopes.T + prior, pull)
        tried = values + lengths * move
        misfit = (counts.ravel() - expected(tried).reshape(len(tried), -1)) ** 2 @ weights
        best = (misfit + np.einsum("ij,jk,ik->i", tried, prior, tried)).argmin()
        values = tried[best]
        if lengths[best, 0] * (pull @ move) < 0.05:
            break
    return values


def _masses_between(scores: Floats) -> Floats:
    """The chances of the bins whose inner edges have these normal scores."""
    return np.diff(ndtr(scores), prepend=0.0, append=1.0)


def _scores(quantiles: Floats, residuals: Floats) -> Floats:
    parts = (residuals[..., None] - quantiles[..., None, :-1]) / np.diff(quantiles)[..., None, :]
    return SCORES[0] + np.clip(parts, *_open(np.ones(len(_SIDE)))) @ np.diff(SCORES)


def _open(lengths: Floats) -> tuple[Floats, Floats]:
    """Bounds on how much of each step is taken. The first and the last go on without end."""
    return np.append(-np.inf, np.zeros(len(lengths) - 1)), np.append(lengths[:-1], np.inf)


@dataclass(frozen=True, eq=False)
class MemberCounts:
    """A member's (prediction bins, residual bins) counts of so many `rows`, and their noise."""

    counts: Floats
    rows: int
    variance: float


class Reach(NamedTuple):
    """For each bin, a centre among the residuals and the interval's reach on either side of it."""

    centre: Floats
    below: Floats
    above: Floats

    @property
    def ends(self) -> tuple[Floats, Floats]:
        return self.centre - self.below, self.centre + self.above

    def times(self, factor: float) -> "Reach":
        return Reach(self.centre, factor * self.below, factor * self.above)


@dataclass(frozen=True, eq=False)
class Estimate:
    """What surveys say of the residuals. Ends are cut to `label_range`, and may have one `side`."""

    bins: Bins
    members: Sequence[MemberCounts]
    alpha: float
    label_range: tuple[float, float]
    side: str | None

    @cached_property
    def law(self) -> ResidualLaw:
        total = np.sum([member.counts for member in self.members], axis=0)
        return _Fit(self.bins, total, sum(member.variance for member in self.members)).law()

    @cached_property
    def tilts(self) -> Floats:
        """(members, 5): how each member differs from the law, in the terms of `_TILT_PRIOR`."""
        if len(self.members) == 1:
            return np.zeros((1, len(_TILT_PRIOR)))
        scores, prior = self.law.scores(self.bins.residuals), np.diag(_TILT_PRIOR**-2.0)

        def tilt(member: MemberCounts) -> Floats:
            def expected(tilts: Floats) -> Floats:
                chances = _masses_between(_member_scores(tilts[:, None, None, :], scores))
                return member.rows * self._shares(tilts)[..., None] * chances

            return _least_squares(expected, member.counts[self.law.kept], member.variance, prior)

        return np.array([tilt(member) for member in self.members])

    def ends(self, alpha: float) -> Floats:
        """(2, bins): the narrowest residuals between which every member has 1 - alpha."""
        tilts = self.tilts[:, None, :]
        lower = np.array([-8.0]) if self.side == "upper" else _LOWER_SCORES
        room = alpha - ndtr(_member_scores(tilts, lower))
        upper = _pooled_scores(tilts, -ndtri(np.maximum(room, 1e-12))).max(axis=0)
        ends = np.array([self.law.at(lower), self.law.at(upper)])
        widths = np.where(room.min(axis=0) > 0, self.width(*ends), np.inf)
        return ends[:, widths.argmin()]

    def width(self, low: Floats, high: Floats) -> Floats:
        """The mean width of intervals between these residuals; with one side, of that side."""
        low, high = (np.clip(self.law.prediction + end, *self.label_range) for end in (low, high))
        return {None: high - low, "upper": high, "lower": -low}[self.side] @ self.law.shares

    @cached_property
    def plain(self) -> Reach:
        """The hull's intervals with no shape."""
        zeros = np.zeros(len(self.law.prediction))
        return self._covering(Reach(zeros, zeros + 1, zeros + 1))

    @cached_property
    def best(self) -> Reach:
        """The best intervals, subject to the coverage in each quarter of the predictions.

        No quarter is covered less than the target, or than it would be with no shape.
        """
        level, middle = self._level(), self.law.at(0.0)
        relative = (level.below + level.above) / (self.law.shares @ (level.below + level.above))
        floor = max(1 - self.alpha, self._worst_quarter(self.plain) + self.alpha / 10)
        for damping in _DAMPINGS:
            factor = np.maximum(relative, 1) ** -damping
            centre = middle + (level.centre - middle) * factor
            band = self._covering(Reach(centre, level.below * factor, level.above * factor))
            if self._worst_quarter(band) >= floor:
                return band
        return level

    @property
    def gain(self) -> float:
        """The part of the hull's width that the shape is expected to save."""
        before, after = (self.width(*band.ends) for band in (self.plain, self.best))
        return float((before - after) / ((self.plain.above[0] if self.side else before) or 1))

    @property
    def is_resolved(self) -> bool:
        """Whether the intervals end within the bins. Elsewhere the law is only a guess."""
        edges = self.bins.residuals[self.bins.residuals > 0]
        return bool(edges[1] <= self.plain.above[0] <= edges[-1])

    @property
    def abruptness(self) -> float:
        """How sharply the tails end: 0 if one is as long as a normal tail, and 1 if both stop dead.

        The bins cannot show just where such a tail stops, and a shape that misjudges it is wide.
        """
        ends = self.law.at(np.array([-2.4, -1.7, 0.0, 1.7, 2.4])) @ self.law.shares
        far_below, below, above, far_above = np.diff(ends)
        return float(max(1 - max(far_below / below, far_above / above) / (0.7 / 1.7), 0))

    def shape(self) -> Shape:
        """`best` at a few predictions, in round numbers. The threshold should come out near 1."""
        band, prediction = self.best, self.law.prediction
        ranks = (
            np.cumsum(self.law.shares) - self.law.shares / 2 + np.linspace(0, 1, len(prediction))
        )
        wanted = np.linspace(ranks[0], ranks[-1], _MOST_POINTS)
        points = np.unique(np.abs(ranks - wanted[:, None]).argmin(axis=1))
        step = min(np.diff(self.bins.predictions)[0], (band.below + band.above).min())
        digits = 2 - int(np.floor(np.log10(step)))
        places = (prediction[points], (prediction + band.centre)[points])
        return Shape(
            *(tuple(round(value, digits) for value in values.tolist()) for values in places),
            *(
                tuple(float(f"{v:.3g}") for v in reach[points])
                for reach in (band.below, band.above)
            ),
        )

    def _level(self) -> Reach:
        """`ends`, around a centre from which they move as they do with the level."""
        low, high = self.ends(self.alpha)
        if self.side:
            centre = self.law.at(
                np.sign(self.alpha - 0.4).clip(0) * (-2.0 if self.side == "upper" else 2.0)
            )
            reach = np.abs((high if self.side == "upper" else low) - centre)
            return Reach(centre, reach, reach)
        wide, tight = (self.ends(self.alpha * f) for f in (0.6, 1.4 - self.alpha / 2))
        down, up = np.maximum([tight[0] - wide[0], wide[1] - tight[1]], 0) @ self.law.shares
        part = np.clip(down / ((down + up) or 1), 0.05, 0.95)
        return Reach(low + part * (high - low), part * (high - low), (1 - part) * (high - low))

    def _covering(self, band: Reach) -> Reach:
        """The band, scaled until it just covers every member."""
        low, high = 0.0, 2 * np.abs(self.law.at(np.array([-6.0, 6.0]))).max() / band.above.min()
        shares = self._shares(self.tilts)
        for _ in range(30):
            middle = (low + high) / 2
            missed = (self._missed(band.times(middle), self.tilts) * shares).sum(axis=1)
            low, high = (low, middle) if missed.max() <= self.alpha else (middle, high)
        return band.times(high)

    def _missed(self, band: Reach, tilts: Floats) -> Floats:
        """(members, bins): the chance that the band misses a row."""
        scores = _member_scores(tilts[:, None, None, :], self.law.scores(np.transpose(band.ends)))
        under, over = ndtr(scores[..., 0]), ndtr(-scores[..., 1])
        return under * (self.side != "upper") + over * (self.side != "lower")

    def _worst_quarter(self, band: Reach) -> float:
        """The least coverage among the quarters of the predictions, over all the rows."""
        missed = self._missed(band, np.zeros((1, len(_TILT_PRIOR))))[0] * self.law.shares
        up_to = np.interp(
            np.linspace(0, 1, 5), np.cumsum([0, *self.law.shares]), np.cumsum([0, *missed])
        )
        return float(1 - 4 * np.diff(up_to).max())

    def _shares(self, tilts: Floats) -> Floats:
        """(members, bins): each one's mix of predictions."""
        x = ndtri(np.cumsum(self.law.shares) - self.law.shares / 2)
        shares = self.law.shares * np.exp(tilts[:, :1] * x + tilts[:, 1:2] * (x**2 - 1) / 2)
        return shares / shares.sum(axis=1, keepdims=True)


def _member_scores(tilts: Floats, scores: Floats) -> Floats:
    """A residual's normal score at a member, from its score in the pooled law."""
    moved = scores - tilts[..., 2]
    return moved / np.exp(np.where(moved < 0, tilts[..., 3], tilts[..., 4]))


def _pooled_scores(tilts: Floats, scores: Floats) -> Floats:
    return tilts[..., 2] + scores * np.exp(np.where(scores < 0, tilts[..., 3], tilts[..., 4]))
