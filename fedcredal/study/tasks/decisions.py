"""One class where the model is sure enough, and no answer elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, nextafter
from typing import Any, ClassVar

import numpy as np

from fedcredal.conformal.class_scores import ClassScore
from fedcredal.conformal.grid import Domain
from fedcredal.data.names import name_of
from fedcredal.errors import InputError
from fedcredal.privacy.noise import Noise
from fedcredal.study.schemes.bands import Tail
from fedcredal.study.tasks.class_sets import ClassSets, spelled
from fedcredal.study.tasks.task import Cut, Outcomes, Words
from fedcredal.types import Bools, Floats, Ints

_ANSWERS = Words(
    "Where the rule gives an answer, it is right in at least {share} of cases.",
    measure="precision",
    meaning="of the answers that are given, the share that is right",
    verb="gets right",
    share_of="of its answers",
    unit="answers",
    size="share decided",
    binding="does most to limit the answers",
    chosen="the answer",
    always="never the answer",
    heading="Right answers",
    class_noun="answer",
    of_class="of the answers '{}'",
    counted="Only the rows that get an answer are counted.",
    nothing="the rule answers none of these rows",
    rechecked="the answers that are right, and that are wrong",
    shared="may answer fewer rows",
    costly="The rule would answer far fewer rows than it could",
    region="an answer",
    unbounded="never given",
)
_EACH_ANSWER = replace(
    _ANSWERS,
    promise="The rule is right in at least {each}.",
    counted=f"{_ANSWERS.counted} The precision of the answer that rules an outcome out is the "
    "negative predictive value, and of the one that rules it in the positive one.",
)


class Precision(ClassScore):
    """The largest probability of any other class."""

    domain: ClassVar[Domain] = "unit"
    defaults: ClassVar[dict[str, Any]] = {"confidence": 0.9, "guarantee": "coverage"}
    in_words = "A class is the answer if its probability is above t."

    def every(self, outputs: Floats) -> Floats:
        second, top = np.partition(outputs, -2, axis=1)[:, -2:].T[..., None]
        return np.where(outputs == top, second, top)

    def cutoff(self, threshold: float) -> float:  # type: ignore[override]
        return nextafter(threshold, inf)


@dataclass(frozen=True, kw_only=True)
class Decisions(ClassSets):
    """A set holds one class where the rule answers, and every class where it does not."""

    score: Precision

    abstains = True
    cost_name = _ANSWERS.size

    def __post_init__(self) -> None:
        if self.strata.classes and len(self.classes) > 2:
            raise InputError("with the score 'precision', `per_class` needs exactly two classes")

    @property
    def words(self) -> Words:
        return _EACH_ANSWER if self.strata.classes else _ANSWERS

    @cached_property
    def tails(self) -> tuple[tuple[Tail, ...], ...]:
        """For each promise within a group, the ends of the `axis` at which it answers."""
        if self.strata.classes:
            each: tuple[tuple[Tail, ...], ...] = (("low",), ("high",))
            places = self.strata.classes.positions
            return tuple(tails for tails, place in zip(each, places, strict=False) if place >= 0)
        return (("low", "high") if len(self.classes) == 2 else ("high",),)

    @property
    def scheme_keys(self) -> dict[str, Any]:
        return {"tails": self.tails}

    @property
    def with_cutoffs(self) -> Sequence[Any]:
        return [label for label, k in zip(self.classes, self._promises, strict=True) if k >= 0]

    def axis(self, outputs: Floats) -> Floats:
        """What the bands are of: the second class's probability, or with more, the top one's."""
        return outputs[:, 1] if outputs.shape[1] == 2 else outputs.max(axis=1)

    def scores(self, outputs: Floats, labels: Ints, noise: Noise) -> Floats:
        return self.axis(outputs).copy()

    def with_strata(
        self, outputs: Floats, labels: Any, groups: Ints | None, scores: Floats
    ) -> Floats:
        """The second column is the row's block in the table of bands."""
        happened = labels if outputs.shape[1] == 2 else labels == outputs.argmax(axis=1)
        blocks = happened if groups is None else np.where(groups < 0, -1, 2 * groups + happened)
        return np.column_stack([scores, blocks])

    def answers(self, outputs: Floats, cut: Cut) -> Ints:
        """Each row's class, or -1 for no answer. A row in no listed group gets none."""
        table = np.pad(cut.thresholds.reshape(-1, len(self.tails)), (0, 1), constant_values=inf)
        table = table[:, self._promises[:2]]

        def answered(block: Floats, part: Cut) -> Ints:
            low, high = table[0 if part.groups is None else part.groups].T
            if block.shape[1] == 2:
                return 2 * (block[:, 1] > high) + (block[:, 1] <= 1 - low) - 1
            top = block.argmax(axis=1)
            return np.where(block[np.arange(len(top)), top] > high, top, -1)

        return self._by_blocks(answered, outputs, cut, np.empty(len(outputs), dtype=np.int64))

    def regions(self, outputs: Floats, cut: Cut) -> Bools:
        return self._sets_for(self.answers(outputs, cut))

    def prepared(self, outputs: Floats, scores: Floats) -> Floats:
        return scores

    def outcomes(
        self, outputs: Floats, labels: Ints, cut: Cut, prepared: Floats | None = None
    ) -> Outcomes:
        answers, groups = self.answers(outputs, cut), 0 if cut.groups is None else cut.groups
        none = answers < 0
        return Outcomes(
            np.where(none, np.nan, answers == labels),
            np.where(none, float(len(self.classes)), 1.0),
            strata=np.where(none, -1, groups * len(self.tails) + self._promises[answers]),
        )

    def plausibilities(self, outputs: Floats, candidates: Any, cut: Cut) -> Floats:
        raise InputError("the score 'precision' has no contour over the classes: use `risk`")

    def cost(self, outcomes: Outcomes, cut: Cut) -> Bools:
        return outcomes.size == 1

    @property
    def headers(self) -> list[str]:
        return [*self.added, "answer"]

    def cells(self, outputs: Floats, cut: Cut) -> list[Any]:
        answers, names = self.answers(outputs, cut), [None, *map(name_of, self.classes)]
        return [*spelled(self._sets_for(answers), self.classes), (names, answers + 1)]

    @property
    def steps(self) -> Sequence[str]:
        top = " Only the likeliest class can be." if len(self.classes) > 2 else ""
        return [f"If no class is the answer, the set holds them all.{top}"]

    def _sets_for(self, answers: Ints) -> Bools:
        return (answers[:, None] == np.arange(len(self.classes))) | (answers[:, None] < 0)

    @cached_property
    def _promises(self) -> Ints:
        """For each class, the promise that covers it as an answer, or -1."""
        listed = self.strata.classes
        return listed.positions[:-1] if listed else np.zeros(len(self.classes), dtype=np.int64)
