"""Excel and OpenDocument sheets, with each cell read exactly and on its own."""

import pickle
import re
import subprocess
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from itertools import zip_longest
from pathlib import Path
from typing import Any

import polars as pl

from fedcredal.data.delimited import Line
from fedcredal.data.identifiers import LINE
from fedcredal.data.numbers import AMBIGUOUS
from fedcredal.data.workbook_cells import Rows
from fedcredal.errors import InputError

MOST_BYTES = 500_000_000
_TYPES = {
    bool: pl.Boolean,
    date: pl.Date,
    datetime: pl.Datetime,
    time: pl.Time,
    timedelta: pl.Duration,
}


@dataclass(frozen=True)
class Sheet:
    """The `rows` below a header. A number among text is written with the decimal `mark`."""

    header: list[str]
    rows: Rows
    mark: str

    def batches(self, numeric: Collection[int] = ()) -> Iterator[tuple[pl.DataFrame, float]]:
        columns = list(zip_longest(self.header, *(cells for _, cells in self.rows)))
        lines = pl.Series(LINE, [number for number, _ in self.rows], dtype=pl.UInt32)
        yield (
            pl.DataFrame([lines, *(self._typed(str(k), c[1:]) for k, c in enumerate(columns))]),
            1.0,
        )

    def _typed(self, name: str, cells: tuple[Any, ...]) -> pl.Series:
        kinds = set(map(type, cells)) - {type(None)}
        if kinds <= {int, float}:
            numbers = pl.Series(name, cells, dtype=pl.Float64)
            # Excel has only floats, but 12 should not become 12.0.
            whole = ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all()
            return numbers.cast(pl.Int64) if whole else numbers
        if len(kinds) == 1 and (kind := _TYPES.get(kinds.pop())):
            return pl.Series(name, cells, dtype=kind)
        return pl.Series(
            name, [None if c is None else self._text(c) for c in cells], dtype=pl.String
        )

    def _text(self, cell: Any) -> str:
        text = text_of(cell)
        if not isinstance(cell, float):
            return text
        if re.match(AMBIGUOUS, text):
            text += "0"  # This shows that the mark does not group thousands.
        return text.replace(".", self.mark)


def text_of(cell: Any) -> str:
    text = "" if cell is None else str(cell)
    return text.removesuffix(".0") if isinstance(cell, float) else text


def read_sheets(path: Path, only: str | None) -> dict[str, Rows]:
    """Each visible sheet's rows, or `only` one's, as a separate process reads them."""
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is too large: the limit is {MOST_BYTES:,} bytes")
    script = Path(__file__).with_name("workbook_cells.py")
    command = [sys.executable, "-P", str(script), str(path.absolute()), *filter(None, [only])]
    reader = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
    said = reader.stderr.decode(errors="replace").strip()
    if reader.returncode and re.search("limit exceeded|memory allocation|MemoryError", said):
        raise InputError(
            f"cannot read {path}: a sheet's used range is too large. It may have 100 million "
            "cells, and needs 32 bytes of memory for each. Delete any stray cell far from the "
            "table (Ctrl+End finds it), pick a sheet with --sheet, or save the table as CSV"
        )
    if reader.returncode:
        cause = said.rpartition("\n")[2] or f"exit code {reader.returncode}"
        raise InputError(
            f"cannot read {path}: the workbook reader stopped ({cause:.200}). Save the table as CSV"
        )
    if isinstance(sheets := pickle.loads(reader.stdout), str):
        raise InputError(f"cannot read {path}: {sheets}")
    return sheets


def top_of(rows: Rows, count: int) -> list[Line]:
    return [Line(n, n, list(map(text_of, cells))) for n, cells in rows[:count] if n <= count]
