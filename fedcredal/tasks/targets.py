"""Several numbers a row, and intervals that hold all of them at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from fedcredal.conformal.grid import Domain
from fedcredal.conformal.interval_scores import Normalized
from fedcredal.conformal.score import Score
from fedcredal.errors import InputError
from fedcredal.inputs import arrays
from fedcredal.tasks.blocks import checked
from fedcredal.tasks.intervals import Intervals, within_range
from fedcredal.tasks.task import Cut, Outcomes, Task, headers_for
from fedcredal.tasks.words import Words
from fedcredal.types import Floats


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
        return within_range(values, self.score.label_range)

    def regions(self, outputs: Floats, cut: Cut) -> Floats:
        """(rows, targets, 2)."""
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
