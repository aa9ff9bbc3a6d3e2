"""Times, of which some are only lower bounds. Proof: docs/proofs/tasks.md."""

from dataclasses import replace
from typing import Any

import numpy as np

from fedcredal.conformal.interval_scores import IntervalScore
from fedcredal.conformal.score import Score
from fedcredal.errors import InputError, RowError
from fedcredal.privacy.noise import Noise
from fedcredal.tasks.blocks import checked
from fedcredal.tasks.intervals import Intervals
from fedcredal.tasks.own_scores import checked_candidates
from fedcredal.tasks.strata import Strata, in_groups
from fedcredal.tasks.task import Cut, Outcomes
from fedcredal.types import Bools, Floats

_ALWAYS_COVERED = -1e20
_EARLY = "of the rows are censored before the horizon"
_ADVICE = (
    "Each must be covered at every time from its end to the horizon. Use only those who entered "
    "at least a horizon before the export, or agree on a shorter `horizon`"
)


def _early(labels: Floats) -> float:
    return float((labels[:, 0] < labels[:, 1]).mean())


class CensoredTimes(Intervals):
    """Intervals for min(time, horizon). A row's labels are the least and the most that can be."""

    words = replace(Intervals.words, share_of="of the times up to the horizon")

    def __post_init__(self) -> None:
        if (ends := self.score.label_range) and not ends[0] < self.horizon <= ends[1]:
            raise InputError("`horizon` must lie within `label_range`")

    @classmethod
    def suits(cls, score: Score, strata: Strata) -> bool:
        return isinstance(score, IntervalScore) and score.horizon is not None

    @property
    def horizon(self) -> float:
        return self.score.horizon or 0.0

    def labels(self, labels: Any, censored: Floats | None = None) -> Floats:
        times = super().labels(labels)
        if (times < 0).any():
            raise RowError(int((times < 0).argmax()), "a time cannot be negative")
        if censored is not None and len(censored) != len(times):
            raise InputError(f"there are {len(times):,} labels but {len(censored):,} of `censored`")
        least = np.minimum(times, self.horizon)
        return np.column_stack(
            [least, least if censored is None else np.where(censored, self.horizon, least)]
        )

    def known_by(self, labels: Floats) -> Floats:
        """A time that was seen is known as it is in a study with no horizon."""
        least, most = labels.T
        return np.where(least < most, -1 - least, least)

    def remark(self, labels: Floats) -> str | None:
        if _early(labels) <= self.strata.alpha / 2:
            return None
        return (
            f"{_early(labels):.0%} {_EARLY}, which widens the intervals or leaves their coverage "
            f"undetermined. {_ADVICE}"
        )

    def scores(self, outputs: Floats, labels: Floats, noise: Noise) -> Floats:
        """The worst score of any time that the row may have. It is that of one of the two ends."""
        outputs = self.score.bounded(outputs)
        with np.errstate(all="ignore"):
            return np.maximum(*(self._scores(outputs, ends, calibrated=True) for ends in labels.T))

    def regions(self, outputs: Floats, cut: Cut) -> Floats:
        ends = super().regions(outputs, cut)
        return ends.clip(0, self.horizon, out=ends)

    def outcomes(
        self, outputs: Floats, labels: Floats, cut: Cut, prepared: Floats | None = None
    ) -> Outcomes:
        """A row counts as covered only if it is, whatever its true time."""
        low, high = self.regions(outputs, cut).T
        return Outcomes((low <= labels[:, 0]) & (labels[:, 1] <= high), high - low)

    def may_cover(self, outputs: Floats, labels: Any, cut: Cut) -> Bools:
        """Whether the interval holds any of the times that a row may have."""
        low, high = self.regions(outputs, cut).T
        return np.maximum(low, labels[:, 0]) <= np.minimum(high, labels[:, 1])

    def plausibilities(self, outputs: Floats, candidates: Any, cut: Cut) -> Floats:
        outputs = checked(self.score, outputs)
        times = checked_candidates(candidates, len(outputs))
        scores = np.column_stack([self._scores(outputs, time) for time in times.T])
        values = in_groups(cut.contours, scores, cut.groups)
        if not self.score.side:
            values[times == self.score.centre(outputs).clip(0, self.horizon)[:, None]] = 1.0
        low = max(self.score.label_range[0], 0) if self.score.label_range else 0
        return np.where((low <= times) & (times <= self.horizon), values, 0.0)

    @property
    def is_open(self) -> bool:
        return False

    @property
    def steps(self) -> list[str]:
        last = f"Cut the interval at 0 and at {self.horizon:g}, which stands for that or later."
        return [*super().steps, last]

    def _scores(self, outputs: Floats, times: Floats, *, calibrated: bool = False) -> Floats:
        """An interval that lies beyond the horizon is cut to it, and so covers it."""
        score, at_horizon = self.score, times >= self.horizon
        if not score.side:
            times = np.where(at_horizon, np.maximum(times, score.centre(outputs)), times)
        # The range must not cut an interval short of a centre that lies beyond it.
        unlimited = replace(score, label_range=None)
        scores = (unlimited.calibration if calibrated else unlimited.of)(outputs, times)
        return np.where(at_horizon, _ALWAYS_COVERED, scores) if score.side == "lower" else scores
