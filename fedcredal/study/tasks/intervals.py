"""Intervals for one number a row, for several at once, and for times that may be censored.

Proof: docs/proofs/tasks.md.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from fedcredal.conformal.grid import Domain
from fedcredal.conformal.interval_scores import FAR, IntervalScore, Normalized
from fedcredal.conformal.score import Score
from fedcredal.data import arrays
from fedcredal.errors import InputError, RowError
from fedcredal.privacy.noise import Noise
from fedcredal.study.tasks.own_scores import checked_candidates
from fedcredal.study.tasks.strata import Strata, in_groups
from fedcredal.study.tasks.task import Cut, Outcomes, Task, Words, checked, headers_for
from fedcredal.types import Bools, Floats

# The score of a time that is covered at any threshold.
_ALWAYS_COVERED = -1e20


@dataclass(frozen=True, kw_only=True)
class Intervals(Task):
    """Regression: one number a row, and an interval that holds it."""

    score: IntervalScore

    predicts = "predict_interval"
    added = ("interval_lower", "interval_upper")
    words = Words("In at least {share} of cases, the true value lies within the rule's bounds.")

    def labels(self, labels: Any) -> Floats:
        values = arrays.column(labels, "labels")
        if self.score.positive and (values <= 0).any():
            row = int((values <= 0).argmax())
            raise RowError(row, f"a ratio needs a positive label, but this one is {values[row]:g}")
        return _within_range(values, self.score.label_range)

    def scores(self, outputs: Floats, labels: Floats, noise: Noise) -> Floats:
        return super().scores(self.score.bounded(outputs), labels, noise)

    def regions(self, outputs: Floats, cut: Cut) -> Floats:
        bounded = checked(self.score, outputs)
        ends = self.score.region(bounded, self._row_thresholds(cut))
        if bounded is not outputs:  # An end that an infinite output put far out is open.
            far = (ends * [-1, 1] > FAR / 4) & np.isinf(outputs).any(axis=1, keepdims=True)
            ends[far] *= np.inf
        return ends

    def outcomes(
        self, outputs: Floats, labels: Floats, cut: Cut, prepared: Floats | None = None
    ) -> Outcomes:
        """The size of an interval that is open at one end is its bound."""
        low, high = self.regions(outputs, cut).T
        bound = high if self.score.side == "upper" else low
        return Outcomes((low <= labels) & (labels <= high), bound if self.is_open else high - low)

    def plausibilities(self, outputs: Floats, candidates: Any, cut: Cut) -> Floats:
        score, outputs = self.score, checked(self.score, outputs)
        labels = checked_candidates(candidates, len(outputs))
        scores = np.column_stack([score.of(outputs, label) for label in labels.T])
        values = in_groups(cut.contours, scores, cut.groups)
        if not score.side:
            values[labels == score.centre(outputs)[:, None]] = 1.0
        if score.label_range:
            values[labels != labels.clip(*score.label_range)] = 0.0
        return values

    @property
    def is_open(self) -> bool:
        low, high = self.score.label_range or (-np.inf, np.inf)
        return bool(self.score.side) and np.isinf(low if self.score.side == "upper" else high)

    @property
    def cost_name(self) -> str:
        return f"{self.score.side} bound" if self.is_open else "interval width"

    @property
    def steps(self) -> list[str]:
        steps = []
        if self.score.side:
            steps.append(f"Only the {self.score.side} end counts. The other is open.")
        if ends := self.score.label_range:
            steps.append("Cut the interval to the range from {:g} to {:g}.".format(*ends))
        return steps


def _within_range(labels: Floats, ends: tuple[float, float] | None) -> Floats:
    if ends and (outside := labels != labels.clip(*ends)).any():
        where = tuple(np.argwhere(outside)[0])
        problem = f"the label {labels[where]:g} is outside the study's `label_range`"
        raise RowError(int(where[0]), f"{problem} {list(ends)}")
    return labels


@dataclass(frozen=True, kw_only=True)
class WorstTarget(Score):
    """The largest of the targets' errors, each in units of its public scale."""

    targets: Mapping[str, float] = field(hash=False)
    side: Literal["upper", "lower"] | None = None
    label_range: tuple[float, float] | None = None

    header_pattern = "prediction_*"

    @cached_property
    def each(self) -> Normalized:
        return Normalized(side=self.side, label_range=self.label_range)

    @property
    def domain(self) -> Domain:  # type: ignore[override]
        return self.each.domain

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.targets)

    @property
    def in_words(self) -> str:
        scales = ", ".join(f"{name}: {scale!r}" for name, scale in self.targets.items())
        return f"For each target: {self.each.in_words} The scales are {scales}."

    def flat(self, outputs: Floats) -> Floats:
        """A row (prediction, scale) for each target of each row."""
        scales = np.tile(list(self.targets.values()), len(outputs))
        return np.array([outputs.ravel(), scales]).T

    def calibration(self, outputs: Floats, labels: Floats) -> Floats:
        scores = self.each.calibration(self.flat(outputs), labels.ravel())
        return scores.reshape(outputs.shape).max(axis=1)


@dataclass(frozen=True, kw_only=True)
class Targets(Task):
    """Several numbers a row, and intervals that hold all of them at once."""

    score: WorstTarget

    predicts = Intervals.predicts
    added = Intervals.added
    words = Words(
        "In at least {share} of cases, all the true values lie within the rule's bounds.",
        share_of="of rows in all their targets at once",
    )

    def label_headers(self, label: str) -> list[str]:
        return headers_for(label, self.score.columns)

    def labels(self, labels: Any) -> Floats:
        values = arrays.finite(arrays.label_matrix(labels, self.score.columns), "labels")
        return _within_range(values, self.score.label_range)

    def regions(self, outputs: Floats, cut: Cut) -> Floats:
        """Each target's interval, as (rows, targets, 2)."""
        flat = self.score.flat(checked(self.score, outputs))
        return self._each.regions(flat, self._flat(cut)).reshape(*outputs.shape, 2)

    def outcomes(
        self, outputs: Floats, labels: Floats, cut: Cut, prepared: Floats | None = None
    ) -> Outcomes:
        """A region's size is the mean of its intervals'."""
        covered, sizes, *_ = self._each.outcomes(
            self.score.flat(outputs), labels.ravel(), self._flat(cut)
        )
        shape = outputs.shape
        return Outcomes(covered.reshape(shape).min(axis=1), sizes.reshape(shape).mean(axis=1))

    def plausibilities(self, outputs: Floats, candidates: Any, cut: Cut) -> Floats:
        """The least of a candidate's values for each target."""
        rows, targets = checked(self.score, outputs).shape
        labels = arrays.numbers(() if candidates is None else candidates, "candidates")
        if labels.ndim < 2 or labels.shape[-1] != targets or labels.shape[:-2] not in ((), (rows,)):
            raise InputError(
                "candidates must have shape (candidates, targets) or (rows, candidates, targets)"
            )
        labels = np.broadcast_to(labels, (rows, *labels.shape[-2:])).swapaxes(1, 2)
        flat = self.score.flat(outputs), labels.reshape(rows * targets, -1), self._flat(cut)
        return self._each.plausibilities(*flat).reshape(labels.shape).min(axis=1)

    @property
    def cost_name(self) -> str:
        return self._each.cost_name

    @property
    def headers(self) -> list[str]:
        return [f"{target}_{end}" for target in self.score.columns for end in self.added]

    def cells(self, outputs: Floats, cut: Cut) -> list[Any]:
        return [*self.regions(outputs, cut).reshape(len(outputs), -1).T]

    def contour_labels(self, at: Sequence[float]) -> Sequence[Any]:
        raise InputError("with `targets`, a candidate has several numbers: use contour, in Python")

    @property
    def steps(self) -> list[str]:
        return [*self._each.steps, "The promise is that all of a row's intervals hold at once."]

    @cached_property
    def _each(self) -> Intervals:
        return Intervals(score=self.score.each, strata=self.strata)

    def _flat(self, cut: Cut) -> Cut:
        groups = None if cut.groups is None else cut.groups.repeat(len(self.score.targets))
        return cut._replace(groups=groups)


class CensoredTimes(Intervals):
    """Intervals for min(time, horizon). A row's labels are the least and the most that can be."""

    words = replace(Intervals.words, share_of="of the times up to the horizon")
    is_open = False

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
        early = float((labels[:, 0] < labels[:, 1]).mean())
        if early <= self.strata.alpha / 2:
            return None
        return (
            f"{early:.0%} of the rows are censored before the horizon, which widens the intervals "
            "or leaves their coverage undetermined. Each must be covered at every time from its "
            "end to the horizon. Use only those who entered at least a horizon before the export, "
            "or agree on a shorter `horizon`"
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
