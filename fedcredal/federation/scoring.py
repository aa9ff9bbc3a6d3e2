"""A study's score, and the checks on the outputs and labels that it takes."""

from collections.abc import Iterator
from typing import Any, TypeAlias

from fedcredal.conformal.class_scores import Adaptive, ClassScore, Lac
from fedcredal.conformal.custom_scores import CustomClassScore, CustomScore, ScoreFunction
from fedcredal.conformal.grid import Domain
from fedcredal.conformal.interval_scores import Absolute, Cqr, IntervalScore, Normalized
from fedcredal.errors import InputError, RowError
from fedcredal.federation.study import CUSTOM, Study
from fedcredal.inputs import arrays
from fedcredal.types import Floats, Ints

Score: TypeAlias = ClassScore | IntervalScore | CustomScore

_INTERVAL_SCORES = {"absolute": Absolute(), "normalized": Normalized(), "cqr": Cqr()}
# Work on this many values at a time stays in the processor's cache.
_BLOCK_VALUES = 2**16


def score_of(study: Study, scorer: ScoreFunction | None = None) -> Score:
    """The study's score. A custom one is the user's `scorer`."""
    if study.score.startswith(CUSTOM) != (scorer is not None):
        raise InputError(
            f"the study's score is {study.score!r}, so it takes no function of your own"
            if scorer
            else f"the study's score is {study.score!r}: give its function as `scorer`, in Python"
        )
    if scorer:
        custom = CustomScore(scorer)
        return CustomClassScore(custom, len(study.classes)) if study.classes else custom
    if study.classes is None:
        return _INTERVAL_SCORES[study.score]
    return Lac() if study.score == "lac" else Adaptive(study.penalty or 0.0, study.free_ranks or 0)


def domain_of(study: Study) -> Domain:
    """Where the study's scores lie."""
    return CustomScore.domain if study.score.startswith(CUSTOM) else score_of(study).domain


def output_columns(study: Study) -> tuple[Any, ...] | None:
    """The names of the model's outputs, in order; None if a custom score takes any."""
    if study.score in _INTERVAL_SCORES:
        return _INTERVAL_SCORES[study.score].columns
    return study.classes


def output_matrix(study: Study, outputs: Any) -> Floats:
    """(rows, columns), in the study's order. `checked_blocks` checks the values."""
    return arrays.matrix(outputs, output_columns(study))


def checked_blocks(study: Study, outputs: Floats) -> Iterator[tuple[slice, Floats]]:
    """The rows of an `output_matrix` in blocks, each checked as it is reached."""
    if study.classes is None or study.score.startswith(CUSTOM):
        arrays.finite(outputs, "outputs")
        if study.score == "normalized" and len(outputs) and outputs[:, 1].min() <= 0:
            raise RowError(int((outputs[:, 1] <= 0).argmax()), "the scale must be positive")
        yield slice(None), outputs
        return
    step = max(_BLOCK_VALUES // outputs.shape[1], 1)
    for start in range(0, len(outputs), step):
        rows = slice(start, start + step)
        arrays.check_probabilities(outputs[rows], start)
        yield rows, outputs[rows]


def checked_outputs(study: Study, outputs: Any) -> Floats:
    """An `output_matrix`, checked throughout."""
    matrix = output_matrix(study, outputs)
    for _ in checked_blocks(study, matrix):
        pass
    return matrix


def checked_labels(study: Study, labels: Any, rows: int) -> Floats | Ints:
    """Class positions, or finite numbers."""
    values: Floats | Ints
    if study.classes:
        values = arrays.class_positions(labels, study.classes)
    else:
        values = arrays.column(labels, "labels")
    if len(values) != rows:
        raise InputError(f"there are {rows:,} rows of outputs but {len(values):,} labels")
    return values
