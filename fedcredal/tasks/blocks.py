"""A matrix of outputs in blocks of rows, each checked as it is reached."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fedcredal.conformal.rows import in_blocks
from fedcredal.conformal.score import Score
from fedcredal.errors import RowError
from fedcredal.inputs import arrays
from fedcredal.types import Bools, Floats

# More invalid rows than this share are a fault in the code that made them, and no accident.
MOST_INVALID = 0.01
# Work on this many values at a time stays in the processor's cache.
_BLOCK_VALUES = 2**18


def checked_blocks(score: Score, outputs: Floats) -> Iterator[tuple[slice, Floats]]:
    if not score.probabilities:
        accepted = score.accepts(arrays.finite(score.bounded(outputs), "outputs"))
        if not np.all(accepted):
            raise RowError(int(np.argmin(accepted)), score.requirement)
        yield slice(None), outputs
        return
    step = _block_rows(outputs)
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


def for_each_block(score: Score, outputs: Floats, work: Callable[[slice, Floats], None]) -> None:
    """Call `work` on each of the `checked_blocks` of probabilities, on several cores."""

    def check_and_work(rows: slice) -> None:
        arrays.check_probabilities(outputs[rows], rows.start)
        work(rows, outputs[rows])

    if score.needs_scorer:  # A function of the user's own may not bear threads.
        for block in checked_blocks(score, outputs):
            work(*block)
    else:
        in_blocks(check_and_work, len(outputs), _block_rows(outputs))


def _block_rows(outputs: Floats) -> int:
    return max(_BLOCK_VALUES // outputs.shape[1], 1)
