"""Regression: one number a row, and an interval that holds it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedcredal.conformal.interval_scores import FAR, IntervalScore
from fedcredal.errors import RowError
from fedcredal.inputs import arrays
from fedcredal.privacy.noise import Noise
from fedcredal.tasks.blocks import checked
from fedcredal.tasks.own_scores import checked_candidates
from fedcredal.tasks.strata import in_groups
from fedcredal.tasks.task import Cut, Outcomes, Task
from fedcredal.tasks.words import Words
from fedcredal.types import Floats


@dataclass(frozen=True, kw_only=True)
class Intervals(Task):
    score: IntervalScore

    predicts = "predict_interval"
    added = ("interval_lower", "interval_upper")
    words = Words("In at least {share} of cases, the true value lies within the rule's bounds.")

    def labels(self, labels: Any) -> Floats:
        values = arrays.column(labels, "labels")
        if self.score.positive and (values <= 0).any():
            row = int((values <= 0).argmax())
            raise RowError(row, f"a ratio needs a positive label, but this one is {values[row]:g}")
        return within_range(values, self.score.label_range)

    def scores(self, outputs: Floats, labels: Floats, noise: Noise) -> Floats:
        return super().scores(self.score.bounded(outputs), labels, noise)

    def regions(self, outputs: Floats, cut: Cut) -> Floats:
        bounded = checked(self.score, outputs)
        ends = self.score.region(bounded, self._own_thresholds(cut))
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


def within_range(labels: Floats, ends: tuple[float, float] | None) -> Floats:
    if ends and (outside := labels != labels.clip(*ends)).any():
        where = tuple(np.argwhere(outside)[0])
        problem = f"the label {labels[where]:g} is outside the study's `label_range`"
        raise RowError(int(where[0]), f"{problem} {list(ends)}")
    return labels
