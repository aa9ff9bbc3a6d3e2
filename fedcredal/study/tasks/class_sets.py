"""Classification: one label a row, and a set of classes that holds it."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from fedcredal.conformal.class_scores import ClassScore, passing, within
from fedcredal.conformal.contour import Contour
from fedcredal.conformal.rows import count, in_blocks, least
from fedcredal.conformal.score import Score
from fedcredal.data import arrays
from fedcredal.data.names import name_of
from fedcredal.errors import InputError
from fedcredal.privacy.noise import Noise
from fedcredal.study.tasks.strata import Strata, in_groups
from fedcredal.study.tasks.task import Cut, Outcomes, Task, Words, block_rows, checked_blocks
from fedcredal.types import Bools, Floats, Ints

_EACH_CLASS = Words(
    "The rule includes the true class for at least {each}.",
    of_a_person="a new person who has the class, and one of their rows that has it",
)
_ALERT = Words(
    "The rule flags at least {each}.",
    measure="sensitivity",
    meaning="of the true cases, the share that is flagged",
    verb="finds",
    unit="cases",
    of_a_person=_EACH_CLASS.of_a_person,
    binding="does most to raise the share flagged",
    chosen="flagged",
    shared="finds at least as many",
    costly="Privacy would flag many more rows",
    always="flagged in every row",
    by_cutoff="Flag a case if its risk of a listed class is at least that class's cut-off. Its set "
    "holds each such class. If there is none, it holds the likeliest other class.",
)


@dataclass(frozen=True, kw_only=True)
class ClassSets(Task):
    """One threshold for all classes. A set always holds the likeliest."""

    score: ClassScore

    predicts = "predict_set"
    has_numeric_labels = False
    added: ClassVar[tuple[str, ...]] = ("set", "set_size")

    @property
    def words(self) -> Words:
        return Words(
            "In at least {share} of cases, the true class is among those that the rule lists."
        )

    @property
    def classes(self) -> tuple[Any, ...]:
        return self.score.classes

    def labels(self, labels: Any) -> Ints:
        return arrays.class_positions(labels, self.score.classes)

    def scores(self, outputs: Floats, labels: Ints, noise: Noise) -> Floats:
        step = len(labels) if self.score.needs_scorer else max(2**16 // outputs.shape[1], 1)
        blocks = [slice(start, start + step) for start in range(0, len(labels), step)]
        return np.concatenate(
            [Task.scores(self, outputs[rows], labels[rows], noise) for rows in blocks]
        )

    def regions(self, outputs: Floats, cut: Cut) -> Bools:
        return self._by_blocks(self._sets, outputs, cut, np.empty(outputs.shape, dtype=bool))

    def sets_of(self, scores: Floats, cut: Cut) -> Bools:
        """The sets, from every class's score."""
        return within(scores, self.strata.thresholds_of(cut.thresholds, cut.groups))

    def prepared(self, outputs: Floats, scores: Floats) -> Floats:
        blocks = checked_blocks(self.score, outputs)
        return np.concatenate([self.score.every(block) for _, block in blocks])

    def outcomes(
        self, outputs: Floats, labels: Ints, cut: Cut, prepared: Floats | None = None
    ) -> Outcomes:
        sets = self.regions(outputs, cut) if prepared is None else self.sets_of(prepared, cut)
        covered = sets[np.arange(len(sets)), labels]
        return Outcomes(covered, count(sets).astype(float), self._flagged(sets))

    def plausibilities(self, outputs: Floats, candidates: Any, cut: Cut) -> Floats:
        if candidates is not None:
            raise InputError("give `candidates`, the labels to ask about, for regression only")
        return self._by_blocks(
            lambda block, part: self.plausibilities_of(self.score.every(block), part),
            outputs,
            cut,
            np.empty(outputs.shape),
        )

    def plausibilities_of(self, scores: Floats, cut: Cut) -> Floats:
        """Each class's plausibility, from its score. The likeliest class is lifted to 1."""
        return np.maximum(self._read(cut.contours, scores, cut.groups), scores == least(scores))

    def credibilities(self, outputs: Floats, cut: Cut) -> Floats:
        """Each row's top class's plausibility before it is lifted. With no contour, that is 1."""
        return self._by_blocks(self._credibilities, outputs, cut, np.empty(len(outputs)))

    @property
    def cost_name(self) -> str:
        return "set size" if self.flagged_classes is None else "share flagged"

    def cost(self, outcomes: Outcomes, cut: Cut) -> Floats | Bools:
        return outcomes.size if outcomes.flagged is None else outcomes.flagged

    @property
    def headers(self) -> list[str]:
        return [*self.added] if self.flagged_classes is None else [*self.added, "flagged"]

    def cells(self, outputs: Floats, cut: Cut) -> list[Any]:
        sets = self.regions(outputs, cut)
        columns, flags = spelled(sets, self.score.classes), self._flagged(sets)
        return columns if flags is None else [*columns, flags]

    @property
    def steps(self) -> Sequence[str]:
        return [
            "The set holds each class whose score is at most t, and always the likeliest class."
        ]

    def _by_blocks(
        self, work: Callable[[Floats, Cut], Any], outputs: Floats, cut: Cut, found: Any
    ) -> Any:
        """Fill `found` with the `work` on each block of outputs, which is checked first."""

        def fill(rows: slice) -> None:
            part = cut if cut.groups is None else cut._replace(groups=cut.groups[rows])
            found[rows] = work(outputs[rows], part)

        def check_and_fill(rows: slice) -> None:
            arrays.check_probabilities(outputs[rows], rows.start)
            fill(rows)

        if self.score.needs_scorer:  # A function of the user's own may not bear threads.
            for rows, _ in checked_blocks(self.score, outputs):
                fill(rows)
        else:
            in_blocks(check_and_fill, len(outputs), block_rows(outputs))
        return found

    def _sets(self, outputs: Floats, cut: Cut) -> Bools:
        if self.strata.divided:
            return self.sets_of(self.score.every(outputs), cut)
        return self.score.region(outputs, float(cut.thresholds[0]))

    def _credibilities(self, outputs: Floats, cut: Cut) -> Floats:
        scores = self.score.every(outputs)
        unlifted = self._read(cut.contours, scores, cut.groups)
        if self.flagged_classes is not None:
            unlifted[:, ~self.flagged_classes] = 1
        return np.where(scores == least(scores), unlifted, 0).max(axis=1)

    def _read(self, contours: Sequence[Contour], scores: Floats, groups: Ints | None) -> Floats:
        return in_groups(contours, scores, groups)

    def _flagged(self, sets: Bools) -> Bools | None:
        listed = self.flagged_classes
        return None if listed is None else count(sets[:, listed]) > 0


class PerClassSets(ClassSets):
    """Each listed class must pass a threshold of its own. With others unlisted, it is an alert."""

    @classmethod
    def suits(cls, score: Score, strata: Strata) -> bool:
        return strata.classes is not None

    @property
    def words(self) -> Words:
        return _EACH_CLASS if self.flagged_classes is None else _ALERT

    @property
    def with_cutoffs(self) -> Sequence[Any]:
        listed = [label for label, k in zip(self.classes, self._places, strict=True) if k >= 0]
        return listed if self.score.by_own_probability else ()

    def sets_of(self, scores: Floats, cut: Cut) -> Bools:
        thresholds = self.strata.thresholds_of(cut.thresholds, cut.groups)
        return passing(scores, thresholds[..., self._places], self._places >= 0)

    def plausibilities_of(self, scores: Floats, cut: Cut) -> Floats:
        """The class that is lifted is the most plausible one in the set."""
        values = self._read(cut.contours, scores, cut.groups)
        guide = self._read(cut.lifted_by, scores, cut.groups) if cut.lifted_by else values
        guide = np.where(self.sets_of(scores, cut), -guide, 1.0)
        return np.maximum(values, guide == least(guide), out=values)

    def with_strata(
        self, outputs: Floats, labels: Any, groups: Ints | None, scores: Floats
    ) -> Floats:
        """In an alert, the rows that are not cases are counted too, at the outcome's score.

        They are marked -2 - k, where k is their group's stratum.
        """
        values = super().with_strata(outputs, labels, groups, scores)
        if self.outcome is not None:
            others = np.flatnonzero(labels != self.outcome)
            values[others, 0] = self.score.of(outputs[others], np.full(len(others), self.outcome))
            values[others, 1] = -2 if groups is None else -2 - groups[others]
        return values

    @property
    def outcome(self) -> int | None:
        return int(self._places.argmax()) if len(self.with_cutoffs) == 1 else None

    @cached_property
    def flagged_classes(self) -> Bools | None:
        return None if (self._places >= 0).all() else self._places >= 0

    @property
    def steps(self) -> Sequence[str]:
        first = "The set holds each listed class whose score is at most its own t."
        if self.flagged_classes is None:
            return [first, "If there is none, it holds the likeliest class."]
        return [
            first,
            "A row with such a class is flagged. If there is none, the set holds the likeliest "
            "other class.",
        ]

    @property
    def _places(self) -> Ints:
        assert self.strata.classes
        return self.strata.classes.positions[:-1]

    def _read(self, contours: Sequence[Contour], scores: Floats, groups: Ints | None) -> Floats:
        """A class that is not listed has no contour, and gets 0."""
        values, listed = np.zeros(scores.shape), np.flatnonzero(self._places >= 0)
        for k, column in enumerate(listed):
            values[:, column] = in_groups(contours[k :: len(listed)], scores[:, column], groups)
        return values


class LikeliestSets(PerClassSets):
    """Every class has its own threshold, and the likeliest is in the set whatever its score."""

    sets_of = ClassSets.sets_of
    plausibilities_of = ClassSets.plausibilities_of
    steps = (
        "The set holds each class whose score is at most its own t, and always the likeliest "
        "class.",
    )


def spelled(sets: Bools, classes: Sequence[Any]) -> list[Any]:
    """Each set's classes joined by "|", and their number. A name with that mark is quoted."""
    names = [
        json.dumps(name, ensure_ascii=False) if {"|", '"'} & set(name) else name
        for name in map(name_of, classes)
    ]
    if (width := len(names)) <= 16:
        numbers = np.einsum("ij,j->i", sets.view(np.uint8), 1 << np.arange(width, dtype=np.uint16))
        present = np.bincount(numbers, minlength=1) > 0
        codes = (np.cumsum(present) - 1)[numbers]
        distinct = (np.flatnonzero(present)[:, None] >> np.arange(width)) % 2 == 1
    else:
        packed = np.ascontiguousarray(np.packbits(sets, axis=1))
        _, first, codes = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), True, True)
        distinct = sets[first]
    lookup = np.array(names, dtype=object)
    return [(["|".join(lookup[row]) for row in distinct], codes), distinct.sum(axis=1)[codes]]
