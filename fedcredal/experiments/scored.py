"""Rows scored once, and what a threshold achieves on them."""

from dataclasses import dataclass

import numpy as np

from fedcredal.conformal.class_scores import ClassScore
from fedcredal.conformal.interval_scores import IntervalScore
from fedcredal.federation import scoring
from fedcredal.federation.sample import prepare
from fedcredal.federation.study import Study
from fedcredal.types import Floats, Ints


@dataclass(frozen=True, eq=False, repr=False)
class Scored:
    """A table's rows. `values` are what the site's step reads.

    `labels` are class positions, or numbers. `needs` is the least threshold at which each row is
    covered, and `class_needs` the least at which each class is in each row's set. Both are -inf
    for the label of least score, which is in every region.
    """

    study: Study
    outputs: Floats
    labels: Floats | Ints
    values: Floats
    needs: Floats
    class_needs: Floats | None
    interval: IntervalScore | None

    @classmethod
    def of(
        cls, study: Study, outputs: Floats, labels: object, scorer: scoring.Scorer | None = None
    ) -> "Scored":
        values = prepare(study.replace(unit="row"), outputs, labels, scorer=scorer).values
        truth = scoring.checked_labels(study, labels, len(values))
        score = scoring.score_of(study, scorer)
        if isinstance(score, ClassScore):
            blocks = scoring.checked_blocks(study, outputs)
            every = np.concatenate([score.every(block) for _, block in blocks])
            every[every == every.min(axis=1, keepdims=True)] = -np.inf
            needs = every[np.arange(len(every)), truth.astype(np.int64)]
            return cls(study, outputs, truth, values, needs, every, None)
        if isinstance(score, IntervalScore):
            needs = np.where(truth == score.centre(outputs), -np.inf, values)
            return cls(study, outputs, truth, values, needs, None, score)
        return cls(study, outputs, truth, values, values, None, None)

    @property
    def scores(self) -> Floats:
        return self.values[:, 0] if self.study.per_class else self.values

    @property
    def groups(self) -> int:
        """How many thresholds a rule has: one for each class under `per_class`, else one."""
        return len(self.study.classes or ()) if self.study.per_class else 1

    def coverage(self, rows: Ints, thresholds: Floats) -> Floats:
        """The share of `rows` covered, in each group. NaN for a class with no row among them."""
        if not self.study.per_class:
            return np.array([np.count_nonzero(self.needs[rows] <= thresholds[0]) / len(rows)])
        labels = self.labels[rows].astype(np.int64)
        covered = np.bincount(labels, self.needs[rows] <= thresholds[labels], self.groups)
        with np.errstate(invalid="ignore"):
            return covered / np.bincount(labels, minlength=self.groups)

    def size(self, rows: Ints, thresholds: Floats) -> float:
        """The mean number of classes or interval width; the threshold, if there is neither."""
        if self.class_needs is not None:
            return np.count_nonzero(self.class_needs.take(rows, axis=0) <= thresholds) / len(rows)
        if self.interval is None:
            return float(thresholds[0])
        ends = self.interval.region(self.outputs.take(rows, axis=0), thresholds[0])
        return float((ends[:, 1] - ends[:, 0]).mean())


def size_name(study: Study) -> str:
    """What `Scored.size` measures."""
    if study.classes:
        return "set size"
    return "threshold" if scoring.output_columns(study) is None else "interval width"
