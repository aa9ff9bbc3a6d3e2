"""Rows counted into a scorecard that has no noise."""

from typing import Any

import numpy as np

from fedcredal.server.scorecard import (
    CELLS,
    COVERED,
    MISSED,
    NOT_FLAGGED,
    UNDETERMINED,
    Scorecard,
)
from fedcredal.types import Floats, Ints


def sums(places: Ints, size: int, values: Any = None) -> Any:
    """Of the values at each of `size` places, or else of the rows. Place -1 is left out."""
    return np.bincount(places + 1, values, size + 1)[1:]


def counted(
    hits: Any, places: Ints, size: int, weights: Any = None, cases: Any = None, maybe: Any = None
) -> Scorecard:
    """`counts[place, cell]`, from how far each row is covered, or whether it is flagged.

    An alert's `cases` are counted apart from its other rows. A row that is no hit, but `maybe` is
    one, is undetermined. Place -1 is left out.
    """
    cells: Any = np.int8(CELLS) if cases is None else CELLS + np.int8(NOT_FLAGGED) * ~cases
    if hits.dtype == bool:
        own = hits if maybe is None else np.where(hits, COVERED, UNDETERMINED * maybe)
        counts = np.bincount(places * CELLS + (cells + own), weights, (size + 1) * CELLS)
    else:  # A row that is partly covered is split between two cells.
        cells, whole = places * CELLS + cells, 1.0 if weights is None else weights
        counts = np.bincount(cells + COVERED, whole * hits, (size + 1) * CELLS)
        counts += np.bincount(cells + MISSED, whole * (1 - hits), len(counts))
    return Scorecard.of(*counts.reshape(-1, CELLS)[1:].T)


def trials(places: Ints, size: int, weights: Floats, people: Ints | None) -> tuple[Floats, Floats]:
    """How many independent rows those at each place are worth. A person's rows count as one.

    The second figure holds even if every miss is in the rows that weigh the most.
    """
    if people is not None:
        pairs, pair = np.unique(people * (size + 1) + places + 1, return_inverse=True)
        places, weights = pairs % (size + 1) - 1, np.bincount(pair, weights).astype(float)
    totals, heaviest = sums(places, size, weights), np.zeros(size + 1)
    np.maximum.at(heaviest, places, weights)
    with np.errstate(invalid="ignore"):
        return totals**2 / sums(places, size, weights**2), totals / heaviest[:-1]
