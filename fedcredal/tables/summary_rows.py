"""A spreadsheet's rows of totals or means, which would pass for data that depends on every row."""

from collections.abc import Collection

import numpy as np
import polars as pl

from fedcredal.tables.cells import LINE
from fedcredal.types import Floats, Ints

_LAST_ROWS = 8
_FEWEST_ROWS = 10
_MOST_COLUMNS = 12
_CAPTION = (
    r"(?i)^\s*((grand |sub)?totals?|sum|summe|mean|average|avg|median|min|max|std|sd|count):?\s*$"
)


class SummaryRows:
    """Is shown every batch's numbers, and then looks at the first row and the last few."""

    def __init__(self) -> None:
        self._rows = 0
        self._columns: Ints | slice = slice(None)
        self._total: Floats | float = 0.0
        self._recent: Floats | None = None
        self._lines: list[int] = []
        self._first: tuple[int, Floats] | None = None

    def add(self, values: Floats, lines: pl.Series) -> None:
        if self._first is None and values.shape[1] > _MOST_COLUMNS:
            self._columns = np.argsort(np.abs(values).max(axis=0))[-_MOST_COLUMNS:]
        values = values[:, self._columns]
        with np.errstate(all="ignore"):
            self._total = self._total + values.sum(axis=0)
        self._rows += len(values)
        self._first = self._first or (lines[0], values[0].copy())
        earlier = values[:0] if self._recent is None else self._recent
        self._recent = np.concatenate([earlier, values[-1000:]])[-1000:]
        self._lines = [*self._lines, *lines.tail(_LAST_ROWS)][-_LAST_ROWS:]

    def find(self) -> tuple[int, str] | None:
        """The line of a summary, and what it holds."""
        if self._recent is None or self._first is None or self._rows <= _FEWEST_ROWS:
            return None
        with np.errstate(all="ignore"):
            for count in range(min(_LAST_ROWS, self._rows - _FEWEST_ROWS), 0, -1):
                above, tail = self._recent[:-count], self._recent[-count:]
                total = self._total - tail.sum(axis=0)
                for line, row in zip(self._lines[-count:], tail, strict=True):
                    if kind := _kind(row, total, self._rows - count, above):
                        return line, kind
            line, row = self._first
            kind = _kind(row, self._total - row, self._rows - 1, self._recent[1:])
        return (line, kind) if kind else None


def captioned(batch: pl.DataFrame, skipped: Collection[str]) -> tuple[int, str] | None:
    """One of the last rows, if it has a caption such as "Mean" that no row above it has."""
    texts = (c for c in batch.columns if c not in skipped and batch.schema[c] == pl.String)
    for name in texts if len(batch) > _FEWEST_ROWS else ():
        found = batch[name].tail(1000).str.contains(_CAPTION).fill_null(False)
        run = int(found.sum())
        if 0 < run <= _LAST_ROWS and found.tail(run).all() and run < len(found) / 2:
            return batch[LINE][-run], "summary"
    return None


def _kind(row: Floats, total: Floats, rows: int, others: Floats) -> str | None:
    """Chance must not explain the match: it is close, and unlike the values of other rows."""
    distances = np.abs(others - np.median(others, axis=0))
    spread = np.median(distances, axis=0)
    spread = np.where(spread > 0, spread, distances.mean(axis=0))
    varying = np.count_nonzero(spread > 1e-12 * np.median(np.abs(others), axis=0))
    # Whole numbers are few, so ordinary ones can match by chance.
    ordinary = (row % 1 == 0) & (np.abs(row) <= 4 * np.abs(others).max(axis=0))
    if ((others == row).any(axis=0) | (ordinary & ~(others % 1).any(axis=0))).all():
        return None
    if np.isclose(row, total, rtol=1e-4 if varying > 1 else 1e-5, atol=0).all():
        return "totals"
    allowed = (1e-3 if _free_columns(others, spread) > 1 else 1e-6) * spread + 1e-12 * np.abs(row)
    return "means" if varying and (abs(row - total / rows) <= allowed).all() else None


def _free_columns(rows: Floats, spread: Floats) -> int:
    """Columns that follow from another, as probabilities or a scale may, match or miss together."""
    scaled = np.nan_to_num((rows - np.median(rows, axis=0)) / spread).clip(-5, 5)
    sizes = np.linalg.svd((scaled - scaled.mean(axis=0))[:, spread > 0], compute_uv=False)
    return int(np.count_nonzero(sizes > 0.03 * sizes.max(initial=0)))
