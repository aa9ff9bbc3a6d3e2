"""Any number of true classes a row, and a set that finds most of them.

Proof: docs/proofs/tasks.md.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import scipy

from fedcredal.conformal.class_scores import Lac
from fedcredal.conformal.rows import count, in_blocks
from fedcredal.data import arrays, batches
from fedcredal.data.arrays import check_are_logits
from fedcredal.errors import InputError, RowError
from fedcredal.privacy.noise import Noise, uniform
from fedcredal.study.tasks.class_sets import ClassSets, spelled
from fedcredal.study.tasks.strata import in_groups
from fedcredal.study.tasks.task import Cut, Outcomes, Task, Words, checked, headers_for
from fedcredal.types import Bools, Floats, Ints

_BLOCK_VALUES = 2**17


@dataclass(frozen=True, kw_only=True)
class Recall(Lac):
    """One minus a class's probability, where the probabilities need not add up to 1."""

    labelled_share: float | None = None
    ignore_label: int | Literal["nan"] | None = None

    probabilities = False
    requirement = 'a probability is not from 0 to 1. If these are logits, set outputs = "logits"'

    def accepts(self, outputs: Floats) -> Bools | bool:
        if outputs.size and outputs.min() >= 0 and outputs.max() <= 1:
            return True
        return count((outputs >= 0) & (outputs <= 1)) == outputs.shape[1]

    def marked(self, labels: Any, case: int | None = None) -> tuple[Bools, Any]:
        """Which labels are true, and which are unknown, or None if the study allows none.

        An error names the `case`, or else the row of the labels.
        """
        if labels.dtype == bool:
            return labels, None
        true, unknown = labels == 1, None
        valid = true | (labels == 0)
        if self.ignore_label is not None:
            unknown = (
                np.isnan(labels) if self.ignore_label == "nan" else labels == self.ignore_label
            )
            valid |= unknown
        if not valid.all():
            where = np.unravel_index(valid.argmin(), valid.shape)
            raise RowError(
                int(where[0]) if case is None else case,
                f"a label must be 0 or 1, but one is {labels[where]:g}. If that means unknown, set "
                f"ignore_label = {labels[where]:g} in the study. Otherwise give 1 where the class "
                "is true, and 0 elsewhere",
            )
        return true, unknown

    def least_probability(self, threshold: float) -> float:
        return self.cutoff(threshold) if threshold >= 0 else np.inf


@dataclass(frozen=True, kw_only=True)
class Tags(Task):
    """A row's score is that of one of its true classes, picked at random."""

    score: Recall

    predicts = ClassSets.predicts
    added = ClassSets.added
    words = Words(
        "The rule finds at least {share} of a case's true tags, on average.",
        measure="recall",
        meaning="the share of a case's true tags that the rule finds",
        verb="finds",
        share_of="of a case's true labels (on average, over the cases that have any)",
        unit="cases",
        of_a_person="one true label of a new person, among all of theirs",
        size="mean tags",
        counted="Only the cases that have a true label are counted.",
        nothing="no case has a true label",
        rechecked="the cases in which a random true label is found, and is missed",
        shared="finds at least as many",
        binding="does most to lower the cut-off",
        by_cutoff="Give a case each tag whose risk is at least the cut-off. It may get none.",
    )
    drawn = True
    has_numeric_labels = False
    cost_name = "set size"
    steps = ("The set holds each class whose score is at most t. It may be empty.",)

    def __post_init__(self) -> None:
        if self.strata.classes:
            raise InputError(
                "the score 'recall' takes no `per_class`: a row can be in several classes, and "
                "would pay for each. Make an alert for a class that needs its own promise"
            )

    def label_headers(self, label: str) -> list[str]:
        return headers_for(label, self.score.classes)

    def labels(self, labels: Any) -> Floats:
        """1 for a true tag, 0 for a false one, and -1 for one that is unknown."""
        true, unknown = self.score.marked(arrays.label_matrix(labels, self.score.classes))
        return true.astype(float) if unknown is None else np.where(unknown, -1.0, true)

    def scores(self, outputs: Floats, labels: Floats, noise: Noise) -> Floats:
        passed = np.cumsum(labels > 0, axis=1)
        picks = np.floor(uniform(noise, len(labels)) * passed[:, -1])
        return self.score.of(outputs, (passed > picks[:, None]).argmax(axis=1))

    def places(self, rows: int, labels: Floats, groups: Ints | None) -> Ints:
        """A case with no true label is in no stratum, and stays in the public count."""
        return np.where(self.amounts(rows, labels) > 0, super().places(rows, labels, groups), -1)

    def amounts(self, rows: int, labels: Floats) -> Floats:
        return count(labels > 0).astype(float)

    def regions(self, outputs: Floats, cut: Cut) -> Any:
        return self._reaching(outputs, self._cutoffs(cut), logits=False)

    def takes_as_given(self, outputs: Any) -> bool:
        """Whether `sets` can read the model's outputs, which saves converting them."""
        whole = getattr(outputs, "shape", ())[1:] == (len(self.score.classes),)
        return whole and batches.is_floating(outputs)

    def sets(self, outputs: Any, thresholds: Floats, groups: Any) -> Any:
        """The sets, from the model's outputs. `groups` is each case's, one for all, or None."""
        values = batches.array_of(outputs, "outputs")
        return self._reaching(
            values, self._cutoffs_for(thresholds, groups), logits=self.score.logits
        )

    def outcomes(
        self, outputs: Floats, labels: Floats, cut: Cut, prepared: Floats | None = None
    ) -> Outcomes:
        sets, true = (outputs >= self._cutoffs(cut)) & (labels >= 0), labels > 0
        with np.errstate(invalid="ignore"):
            return Outcomes(count(sets & true) / count(true), count(sets).astype(float))

    def plausibilities(self, outputs: Floats, candidates: Any, cut: Cut) -> Floats:
        """No class is lifted, since a row may have none."""
        if candidates is not None:
            raise InputError("give `candidates`, the labels to ask about, for regression only")
        return in_groups(cut.contours, self.score.every(checked(self.score, outputs)), cut.groups)

    @property
    def with_cutoffs(self) -> Sequence[Any]:
        return self.score.classes

    def cells(self, outputs: Floats, cut: Cut) -> list[Any]:
        return spelled(self.regions(outputs, cut), self.score.classes)

    def _cutoffs(self, cut: Cut) -> Floats:
        """The least probability in a set: one number, or with groups a column."""
        least = np.array([self.score.least_probability(t) for t in cut.thresholds.tolist()])
        if cut.groups is None:
            return np.asarray(least[0])
        return -self.strata.thresholds_of(-least, cut.groups)

    def _cutoffs_for(self, thresholds: Floats, groups: Any) -> Floats:
        """One for each of the `groups`, in their shape."""
        cut = Cut(thresholds, None if groups is None else np.atleast_1d(groups))
        return self._cutoffs(cut).reshape(np.shape(groups))

    def _reaching(self, values: Any, cutoffs: Floats, *, logits: bool, first: int = 0) -> Bools:
        """Which values reach their case's cut-off. Each block is checked while it is cached."""
        found, bars = np.empty(values.shape, dtype=bool), _bars(cutoffs, values.dtype, logits)
        if bars.ndim:
            bars = bars.reshape(-1, *[1] * (values.ndim - 1))

        def fill(rows: slice) -> None:
            np.greater_equal(values[rows], bars[rows] if bars.ndim else bars, out=found[rows])
            if not _plainly_valid(values[rows], logits):
                self._check(values[rows], logits, first + rows.start)

        step = max(_BLOCK_VALUES // max(values[:1].size, 1), 1)
        in_blocks(fill, len(values), step, per_core=16)
        return found

    def _check(self, values: Any, logits: bool, first: int) -> None:
        values = values.reshape(len(values), -1)
        valid = ~np.isnan(values) if logits else (values >= 0) & (values <= 1)
        if not valid.all():
            row = int(valid.all(axis=1).argmin())
            missing = np.isnan(values[row]).any()
            problem = "an output is missing (NaN)" if missing else self.score.requirement
            raise RowError(first + row, problem)
        if logits:
            check_are_logits(values.min(), values.max(), values.size)


def _bars(cutoffs: Floats, kind: Any, logits: bool) -> Any:
    """The cut-offs in the outputs' own scale and precision."""
    if logits:
        # Lowered by more than `expit` can round. A cut-off above 1 gives NaN, which none reach.
        cutoffs = scipy.special.logit(cutoffs * (1 - 1e-15))
        cutoffs = cutoffs - 1e-14 * abs(cutoffs)
    bars = np.asarray(cutoffs, dtype=kind)
    return np.where(bars < cutoffs, np.nextafter(bars, kind.type(np.inf)), bars)


def _plainly_valid(values: Any, logits: bool) -> bool:
    """A test in one pass, which nearly all valid outputs meet."""
    if logits:
        return not (np.isnan(most := values.max()) or 0 <= most <= 1)
    # Read as whole numbers, NaN and negative numbers are above 1.
    bits = f"u{values.itemsize}"
    return bool(values.view(bits).max() <= values.dtype.type(1).view(bits))
