"""A study's score, and the checks on the outputs and labels that it takes."""

from collections.abc import Iterator
from typing import Any, TypeAlias, cast

from fedcredal.conformal.class_scores import Adaptive, ClassScore, Lac
from fedcredal.conformal.custom_scores import CustomClassScore, CustomScore, ScoreFunction
from fedcredal.conformal.grid import Domain
from fedcredal.conformal.interval_scores import Absolute, Cqr, IntervalScore, Normalized
from fedcredal.conformal.log_loss import LogLoss
from fedcredal.conformal.prototype import Embedding, PrototypeScore
from fedcredal.errors import InputError, RowError
from fedcredal.federation.study import CUSTOM, PROTOTYPE, Study
from fedcredal.inputs import arrays
from fedcredal.types import Floats, Ints

Score: TypeAlias = ClassScore | IntervalScore | CustomScore | PrototypeScore
Scorer: TypeAlias = ScoreFunction | Embedding
"""The function behind a custom score, or behind a prototype's embedding."""

_INTERVAL_SCORES = {"absolute": Absolute(), "normalized": Normalized(), "cqr": Cqr()}
# Work on this many values at a time stays in the processor's cache.
_BLOCK_VALUES = 2**16


def score_of(study: Study, scorer: Scorer | None = None) -> Score:
    """The study's score. A custom one, or a prototype's embedding, is the user's `scorer`."""
    if (study.score.startswith(CUSTOM) or study.embedding is not None) != (scorer is not None):
        what = (
            f"{'embedding' if study.embedding else 'score'} is {study.embedding or study.score!r}"
        )
        raise InputError(
            f"the study's {what}, so it takes no function of your own"
            if scorer is not None
            else f"the study's {what}: give its function as `scorer`, in Python"
        )
    if study.radius is not None:
        return PrototypeScore(study.radius, dimension_of(study), cast(Embedding | None, scorer))
    if scorer is not None:
        custom = CustomScore(cast(ScoreFunction, scorer))
        return CustomClassScore(custom, len(study.classes)) if study.classes else custom
    if study.classes is None:
        return _INTERVAL_SCORES[study.score]
    if study.score == "nll":
        return LogLoss()
    return Lac() if study.score == "lac" else Adaptive(study.penalty or 0.0, study.free_ranks or 0)


def domain_of(study: Study) -> Domain:
    """Where the study's scores lie."""
    if study.score == PROTOTYPE:
        return PrototypeScore.domain
    return CustomScore.domain if study.score.startswith(CUSTOM) else score_of(study).domain


def dimension_of(study: Study) -> int:
    """How many coordinates a prototype has; 0 for other scores."""
    return study.dimension or len(study.features or ())


def output_columns(study: Study) -> tuple[Any, ...] | None:
    """The names of the model's outputs or of the features, in order; None if any will do."""
    if study.score in _INTERVAL_SCORES:
        return _INTERVAL_SCORES[study.score].columns
    return study.classes or study.features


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
