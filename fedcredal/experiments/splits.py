"""Ways to deal one table's rows out to made-up sites."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from fedcredal.errors import InputError
from fedcredal.types import Floats, Ints

Kind = Literal["equal", "label-skew", "shift", "unequal"]

# Every site needs a row to calibrate on and a row to measure on.
FEWEST_ROWS = 2
_SIZE_RATIO = 10
_NUMERIC_CLASSES = 10


@dataclass(frozen=True)
class Split:
    """How a simulation makes sites from one table.

    Parameters
    ----------
    kind : str
        "equal": at random. "unequal": at random, the largest site ten times the smallest.
        "label-skew": each class is shared out in random proportions; a numeric label's classes are
        its deciles. "shift": equal blocks in the order of a column.
    concentration : float
        For "label-skew", that of the proportions' Dirichlet law. Less is more skewed.
    along : str, optional
        For "shift", the column to sort by.

    Examples
    --------
    >>> Split("shift", along="age").kind
    'shift'
    """

    kind: Kind = "equal"
    concentration: float = 0.5
    along: str | None = None

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind):
            raise InputError(f"the split must be one of {', '.join(get_args(Kind))}")
        if not 1e-3 <= self.concentration <= 1e6:
            raise InputError("the concentration must be from 0.001 to 1,000,000")
        if (self.kind == "shift") != (self.along is not None):
            raise InputError("the split 'shift' and `along`, the column to sort by, go together")

    def __call__(
        self, sites: int, labels: Floats | Ints, order: Floats, generator: np.random.Generator
    ) -> Ints:
        """Each row's site, from 0. `order` holds the values of the column `along`."""
        rows = len(labels)
        if rows < FEWEST_ROWS * sites:
            raise InputError(f"{rows:,} rows are too few for {sites:,} sites of {FEWEST_ROWS} rows")
        shuffled = generator.permutation(rows)
        site = np.empty(rows, dtype=np.int64)
        if self.kind == "shift":
            shuffled = shuffled[np.argsort(order[shuffled], kind="stable")]
        if self.kind in ("equal", "shift"):
            site[shuffled] = np.arange(rows) * sites // rows
            return site
        first, rest = np.split(shuffled, [FEWEST_ROWS * sites])
        site[first] = np.arange(len(first)) % sites
        if self.kind == "unequal":
            site[rest] = _in_proportion(len(rest), np.geomspace(_SIZE_RATIO, 1, sites))
            return site
        classes = _classes(labels)[rest]
        for label in np.unique(classes):
            shares = generator.dirichlet(np.full(sites, self.concentration))
            members = rest[classes == label]
            site[members] = _in_proportion(len(members), shares)
        return site


def _in_proportion(rows: int, shares: Floats) -> Ints:
    return np.searchsorted(np.cumsum(shares[:-1]) / shares.sum(), (np.arange(rows) + 0.5) / rows)


def _classes(labels: Floats | Ints) -> Floats | Ints:
    if labels.dtype.kind == "i":
        return labels
    edges = np.quantile(labels, np.arange(1, _NUMERIC_CLASSES) / _NUMERIC_CLASSES)
    return np.searchsorted(edges, labels)
