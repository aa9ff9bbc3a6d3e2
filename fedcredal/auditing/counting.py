"""Rows counted into a scorecard that has no noise."""

from typing import Any

import numpy as np

from fedcredal.server.scorecard import _RATES, CELLS, NOT_FLAGGED, Scorecard
from fedcredal.types import Floats, Ints


def sums(places: Ints, size: int, values: Any = None) -> Any:
    """Of the values at each of `size` places, or else of the rows. A negative place is none."""
    return np.bincount(np.maximum(places + 1, 0), values, size + 1)[1:]


def counted(
    hits: Any, places: Ints, size: int, weights: Any = 1.0, cases: Any = None, unsure: Any = None
) -> Scorecard:
    """`counts[place, cell]`, from how far each row is covered, or whether it is flagged.

    An alert's `cases` are counted apart from its other rows. `unsure` rows are undetermined.
    """
    first = places * CELLS if cases is None else places * CELLS + NOT_FLAGGED * ~cases
    parts = (
        [1.0 - hits, hits] if unsure is None else [(1.0 - hits) * ~unsure, hits * ~unsure, unsure]
    )
    counts = sum(
        np.roll(sums(first, size * CELLS, weights * part), cell) for cell, part in enumerate(parts)
    )
    return Scorecard.of(*np.reshape(counts, (size, CELLS)).T)


def shares(card: Scorecard, name: str) -> Floats:
    """A rate at each place, with no interval. It is NaN where no row counts towards it."""
    yes, no = (card.counts[..., cells].sum(axis=-1) for cells in _RATES[name])
    with np.errstate(invalid="ignore"):
        return yes / (yes + no)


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
