"""The interface of a task, which is one kind of prediction, and the checks of a model's outputs."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self, get_type_hints

import numpy as np

from fedcredal.conformal.contour import Contour
from fedcredal.conformal.score import Score
from fedcredal.data import arrays
from fedcredal.data.names import name_of
from fedcredal.errors import InputError, RowError
from fedcredal.privacy.noise import Noise
from fedcredal.study.schemes.scheme import Size
from fedcredal.study.tasks.strata import Strata
from fedcredal.types import Bools, Floats, Ints

# More invalid rows than this share are a fault in the code that made them, and no accident.
MOST_INVALID = 0.01
# Work on this many values at a time stays in the processor's cache.
_BLOCK_VALUES = 2**18


@dataclass(frozen=True)
class Words:
    """What a task gives to summaries, tables and pages, so that they need not ask which it is."""

    promise: str = "At least {share} of cases lie within the rule's region."
    """A plain sentence. It may hold the promised `share`, `alpha`, and `each` class's share."""
    measure: str = "coverage"
    """The name of the rate that is promised."""
    meaning: str = "the share of cases that the rule gets right"
    """What that rate is."""
    verb: str = "covers"
    """What a rule does to the share that is promised."""
    share_of: str = ""
    """What the percentage is of, unless that is simply the rows."""
    unit: str = ""
    """What the measure counts, unless that is the study's rows or people."""
    of_a_person: str = "one row of a new person"
    """What the promise is about, where people are the unit."""
    size: str = "mean size"
    """The name of the mean size of regions."""
    binding: str = "makes the region as wide as it is"
    """What the member that sets the threshold does to the rule."""
    chosen: str = "included"
    """What happens to a class whose risk reaches its cut-off."""
    always: str = "in every set"
    """What a class is if it has no threshold."""
    by_cutoff: str = ""
    """How to apply the rule by hand, if it is a cut-off on risk."""
    heading: str = "Coverage"
    """What a site's statement calls the promise."""
    class_noun: str = "class"
    """What a class is, where it has a promise of its own."""
    of_class: str = "of class {}"
    """What such a class's promised share is of."""
    counted: str = ""
    """A sentence on which rows the measure counts, unless that is all of them."""
    nothing: str = "no row counts"
    """Why an audit can have nothing to measure."""
    rechecked: str = ""
    """What a recheck counts, unless that is the rows that are covered and missed."""
    shared: str = "covers at least as much"
    """What the shared rule does, beside a member's own."""
    costly: str = "Regions would be wide"
    """What goes wrong where privacy costs too much."""
    region: str = "the region"
    """What a rule gives for one row."""
    unbounded: str = "unbounded"
    """What that is if there is no threshold."""


class Cut(NamedTuple):
    """Where regions end: each stratum's threshold, and each row's group if there are groups.

    Only plausibilities need each stratum's `contours`. Members whose hull is taken must lift the
    same outcome to 1, so they also give the hull's contours, as `lifted_by`.
    """

    thresholds: Floats
    groups: Ints | None = None
    contours: Sequence[Contour] = ()
    lifted_by: Sequence[Contour] = ()


class Outcomes(NamedTuple):
    """Whether each row is covered, the size of its region, and for an alert whether it flags.

    Where a loss is controlled, `covered` is 1 less the loss, or NaN for a row that has none.
    Where a row's promise depends on its region, `strata` says which it is, or -1.
    """

    covered: Bools | Floats
    size: Floats
    flagged: Bools | None = None
    strata: Ints | None = None

    def strata_or(self, by_label: Ints) -> Ints:
        """Each row's stratum, given those that its label and its group would give it."""
        return by_label if self.strata is None else self.strata


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """A kind of prediction: its labels, its regions, how they are judged, and their wording.

    Outputs come as a matrix in the study's order, whose values may not have been checked yet.
    """

    score: Score
    strata: Strata

    predicts: ClassVar[str | None] = None
    """The predictor's method that gives its regions."""
    added: ClassVar[tuple[str, ...]] = ()
    """The first columns that a table of its predictions gains."""
    tabular: ClassVar[bool] = True
    """Whether a case is one row of a table."""
    has_numeric_labels: ClassVar[bool] = True
    """Whether a label is a number, so that the user must say where a contour is wanted."""
    drawn: ClassVar[bool] = False
    """Whether a row's score is drawn at random, so that covering it controls a loss."""
    abstains: ClassVar[bool] = False
    """Whether a rule answers only some rows, and its promise is about those answers."""

    @classmethod
    def suits(cls, score: Score, strata: Strata) -> bool:
        return isinstance(score, get_type_hints(cls)["score"])

    @property
    def words(self) -> Words:
        return Words()

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The classes, if each row's label is exactly one of them."""
        return None

    @property
    def scheme_keys(self) -> dict[str, Any]:
        """What its scheme must know besides the study's keys."""
        return {}

    def label_headers(self, label: str) -> list[str]:
        """A table's columns of labels, if the user calls the label so."""
        return [label] if self.score.labelled else []

    def labels(self, labels: Any) -> Floats | Ints:
        """A site's labels, checked."""
        return arrays.column(labels, "labels")

    def known_by(self, labels: Any) -> Floats:
        """What a ledger knows each row's labels by. A model's outputs must play no part in it."""
        return labels

    def check_function(self, outputs: Floats, labels: Any) -> None:
        """Refuse a function of the user's own that is not what the proofs assume."""
        return

    def remark(self, labels: Any) -> str | None:
        """What the operator should know before these labels are judged. It refuses nothing."""
        return None

    def scores(self, outputs: Floats, labels: Any, noise: Noise) -> Floats:
        """What a site's mechanism reads from each checked row. It depends on that row alone."""
        with np.errstate(all="ignore"):
            return self.score.calibration(outputs, labels)

    def places(self, rows: int, labels: Any, groups: Ints | None) -> Ints:
        """Each row's stratum, or -1."""
        return self.strata.places(rows, labels, groups)

    def amounts(self, rows: int, labels: Any) -> Floats:
        """How many things each row has to be covered. A person's rows weigh in proportion."""
        return np.ones(rows)

    def with_strata(
        self, outputs: Floats, labels: Any, groups: Ints | None, scores: Floats
    ) -> Floats:
        """Each row's score and stratum, in two columns. A stratum below 0 means none."""
        return np.column_stack([scores, self.places(len(scores), labels, groups)])

    def fitted(self, bodies: Iterable[tuple[Any, Size]], level: float) -> Self:
        """The task, with whatever its regions need of the releases besides a threshold."""
        return self

    def regions(self, outputs: Floats, cut: Cut) -> Any:
        raise NotImplementedError

    def prepared(self, outputs: Floats, scores: Floats) -> Floats | None:
        """Work on each row that `outcomes` can reuse at any threshold, given its `scores`."""
        return None

    @abstractmethod
    def outcomes(
        self, outputs: Floats, labels: Any, cut: Cut, prepared: Floats | None = None
    ) -> Outcomes: ...

    @abstractmethod
    def plausibilities(self, outputs: Floats, candidates: Any, cut: Cut) -> Floats:
        """The contours at each row's outcomes, of which one is lifted to 1."""

    @property
    def with_cutoffs(self) -> Sequence[Any]:
        """The classes that are in a set exactly if their probability reaches a cut-off."""
        return ()

    @property
    def outcome(self) -> int | None:
        """The position of the class, if this is an alert for one class by a cut-off on its risk."""
        return None

    @property
    def flagged_classes(self) -> Bools | None:
        """The classes for which a row is flagged, if this is an alert."""
        return None

    @property
    @abstractmethod
    def cost_name(self) -> str:
        """What a simulation measures a rule's cost in."""

    def cost(self, outcomes: Outcomes, cut: Cut) -> Floats | Bools:
        return outcomes.size

    @property
    def headers(self) -> list[str]:
        """The names of the `cells`."""
        return list(self.added)

    def cells(self, outputs: Floats, cut: Cut) -> list[Any]:
        """The regions as columns of a table. A column of text is (names, each row's place)."""
        return [*self.regions(outputs, cut).T]

    def contour_labels(self, at: Sequence[float]) -> Sequence[Any]:
        """The outcomes at which a table gives the contour, if the user asks for it `at` these."""
        if self.has_numeric_labels:
            if not at:
                raise InputError("for regression, say where the contour is wanted: --at LABEL")
            return at
        if at:
            raise InputError("--at is for regression. With classes, give --contours")
        return getattr(self.score, "classes", ())

    @property
    @abstractmethod
    def steps(self) -> Sequence[str]:
        """How to make a region by hand, once the score is known."""

    def _row_thresholds(self, cut: Cut) -> float | Floats:
        """Each row's threshold, where classes have none of their own."""
        thresholds = self.strata.thresholds_of(cut.thresholds, cut.groups)
        return float(thresholds[0]) if thresholds.ndim == 1 else thresholds[:, 0]


def headers_for(label: str, names: Iterable[Any]) -> list[str]:
    """A column of labels for each name: `label`_NAME, or `label` with the name in place of *."""
    pattern = label if "*" in label else f"{label}_*"
    return [pattern.replace("*", name_of(name)) for name in names]


def checked_blocks(score: Score, outputs: Floats) -> Iterator[tuple[slice, Floats]]:
    """The outputs in blocks of rows, each checked as it is reached."""
    if not score.probabilities:
        accepted = score.accepts(arrays.finite(score.bounded(outputs), "outputs"))
        if not np.all(accepted):
            raise RowError(int(np.argmin(accepted)), score.requirement)
        yield slice(None), outputs
        return
    step = block_rows(outputs)
    for start in range(0, len(outputs), step):
        rows = slice(start, start + step)
        arrays.check_probabilities(outputs[rows], start)
        yield rows, outputs[rows]


def checked(score: Score, outputs: Floats) -> Floats:
    """The outputs, checked throughout, and `bounded`."""
    for _ in checked_blocks(score, outputs):
        pass
    return score.bounded(outputs)


def mended(score: Score, outputs: Floats) -> tuple[Floats, Bools | None]:
    """The outputs with a placeholder in each row that is not valid, and which rows those are.

    More than a few are refused.
    """
    with np.errstate(all="ignore"):
        sound: Any = np.isfinite(score.bounded(outputs)).all(axis=1) & score.accepts(outputs)
        if score.probabilities:
            sound &= arrays.are_probabilities(outputs)
    if not (invalid := np.count_nonzero(~sound)):
        return outputs, None
    if invalid > MOST_INVALID * len(outputs):
        try:
            checked(score, outputs)
        except RowError as error:
            counted = f"{invalid:,} of {len(outputs):,} rows have outputs that are not valid"
            raise RowError(error.row, f"{counted}. In this one, {error.problem}") from None
    return np.where(sound[:, None], outputs, 1 / outputs.shape[1]), ~sound


def block_rows(outputs: Floats) -> int:
    """How many rows to work on at a time."""
    return max(_BLOCK_VALUES // outputs.shape[1], 1)
