"""A spreadsheet's rows of totals or means, which would pass for data that depends on other rows."""

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from fedcredal.tables.cells import LINE
from fedcredal.types import Floats

# Only so many rows at the top and the bottom, columns and matches are looked at.
_TOP, _BOTTOM, _COLUMNS, _MATCHES = 20_000, 4, 8, 200
# Small whole numbers often add up by chance. So the digits shown must tell this many rows apart.
_DISTINCT = 10_000


class SummaryRows:
    """Looks, batch by batch, for a row whose numbers all sum up the rows above, or its group."""

    def __init__(self) -> None:
        self._rows, self._total = 0, np.zeros(1)
        self._kept = np.empty((0, 0))  # Each row's line, and then its numbers.
        self._groups: list[tuple[int, int]] = []

    def add(self, values: Floats, cells: pl.DataFrame) -> None:
        """Take in a batch. `cells` has LINE and the columns that might name a group."""
        values = values[:, -_COLUMNS:]
        ends = _ends(np.arange(len(values)))
        kept = np.column_stack([cells[LINE].to_numpy()[ends], values[ends]])
        if not self._rows:
            for names in cells.head(_TOP).select(pl.col(pl.String)).get_columns()[:_COLUMNS]:
                cuts = np.r_[0, names.rle().struct.field("len").cum_sum()]
                self._groups += [(cuts[k], cuts[k + 1]) for k in np.flatnonzero(np.diff(cuts) > 2)]
        self._kept = _ends(np.vstack([self._kept, kept])) if self._rows else kept
        with np.errstate(all="ignore"):
            self._rows, self._total = self._rows + len(values), self._total + values.sum(axis=0)

    @np.errstate(all="ignore")
    def find(self) -> tuple[int, str] | None:
        """The line of a summary, and what it holds."""
        values, size = self._kept[:, 1:], len(self._kept)
        if size < 4 or values.shape[1] < 2:
            return None
        sums, counts = np.vstack([0 * values[0], values.cumsum(axis=0)]), np.arange(size + 1)
        sums[_TOP:] += self._total - sums[-1]  # The rows between the top and the bottom.
        counts[_TOP:] += self._rows - size
        rows, starts, stops, tries = self._candidates(size).T
        totals, slack = sums[stops] - sums[starts], _half_of_last_digit(values)[rows]
        means = totals / (counts[stops] - counts[starts])[:, None]
        for kind, figures in (("totals", totals), ("means", means)):
            for k in np.flatnonzero((abs(values[rows] - figures) < slack).all(axis=1))[:_MATCHES]:
                if _is_telling(values[rows[k]], values[starts[k] : stops[k]], slack[k], tries[k]):
                    return int(self._kept[rows[k], 0]), kind
        return None

    def _candidates(self, size: int) -> np.ndarray:
        """A row, the start and stop of those that it may sum up, and how many such are tried."""
        above, groups = np.arange(3, size), np.array(self._groups, int).reshape(-1, 2)
        (starts, stops), last = groups.T, above[-_BOTTOM:]
        kinds: list[tuple[ArrayLike, ...]] = [
            (last, 0, last, 1),
            ([0], 1, size, 1),
            (stops, starts, stops, len(groups)),
            (starts - 1, starts, stops, len(groups)),
            (above, 0, above, above),
        ]
        found = np.vstack([np.column_stack(np.broadcast_arrays(*kind)) for kind in kinds])
        return found[(found[:, 0] >= 0) & (found[:, 0] < size)]


def _ends(rows: np.ndarray) -> np.ndarray:
    return np.concatenate([rows[:_TOP], rows[_TOP:][-_BOTTOM:]])


def _half_of_last_digit(values: Floats) -> Floats:
    slack = 1e-7 * abs(values)
    for digits in range(6, -1, -1):
        slack = np.where(values.round(digits) == values, 0.51 / 10**digits, slack)
    return np.maximum(slack, 1e-7 * abs(values))


def _is_telling(row: Floats, others: Floats, slack: Floats, tries: int) -> bool:
    """Whether a match is more than chance: the row towers over the others, or shows many digits.

    Columns that are constant, or that follow from each other, tell no more rows apart.
    """
    if (others != row).any(axis=0).sum() < 2:
        return False
    spreads = np.linalg.svd((others - others.mean(axis=0)) / slack, compute_uv=False)
    distinct = np.maximum(spreads / np.sqrt(len(others)), 1).prod()
    return bool(distinct > _DISTINCT * tries or (abs(row) > 10 * abs(others).max(axis=0)).any())
