"""CSV and TSV files, read a block at a time with every cell kept as text."""

import csv
import gzip
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

import polars as pl

from fedcredal.errors import InputError

LINE = "line"
MOST_LINE = 2**24
_BLOCK = 2**22
_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Delimited:
    """The rows below a header that ends on line `skipped`."""

    path: Path
    encoding: str
    header: list[str]
    separator: str
    skipped: int

    def batches(self) -> Iterator[tuple[pl.DataFrame, float]]:
        """Columns "0", "1", ... and LINE, with the share of the file that has been read."""
        size, read, first = self.path.stat().st_size, 0, self.skipped + 1
        with _open(self.path, self.encoding) as file:
            for _ in range(self.skipped):
                file.readline()
            while block := self._block(file):
                read += len(block)
                yield self._frame(block, first), min(read / size, 1.0)
                first += block.count("\n")

    def _block(self, file: TextIO) -> str:
        """Whole lines, which do not end inside quotes."""
        parts = [file.read(_BLOCK), _line(file, self.path)]
        quotes, extra = sum(part.count('"') for part in parts), 0
        while quotes % 2 and parts[-1] and extra < _BLOCK:
            parts.append(_line(file, self.path))
            quotes, extra = quotes + parts[-1].count('"'), extra + len(parts[-1])
        return "".join(parts)

    def _frame(self, block: str, first: int) -> pl.DataFrame:
        width = len(self.header)
        schema = {str(k): pl.String for k in range(width + 1)}
        try:
            # The blank line keeps polars from taking a block's first bytes for a compressed file.
            frame = pl.read_csv(
                f"\n{block}".encode(),
                has_header=False,
                separator=self.separator,
                schema=schema,
                truncate_ragged_lines=True,
                missing_columns="insert",
                extra_columns="ignore",
            ).slice(1)
        except pl.exceptions.ComputeError:  # polars names no line, and refuses `5" tall`.
            frame = pl.DataFrame(self._rows(block, first), schema=schema, orient="row")
        line = pl.int_range(pl.len()) + first
        if len(frame) != block.count("\n", 0, -1) + 1:
            breaks = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))
            line += breaks.cum_sum() - breaks
        frame = frame.with_columns(line.alias(LINE))
        if len(spilled := frame.filter(pl.col(str(width)).str.strip_chars() != "")):
            raise InputError(
                f"{self.path}, line {spilled[LINE][0]}: there are more cells than the header's "
                f"{width}. A cell that holds {self.separator!r} needs quotes"
            )
        return frame.drop(str(width))

    def _rows(self, block: str, first: int) -> list[list[str | None]]:
        reader = csv.reader(io.StringIO(block), delimiter=self.separator, strict=True)
        width, rows, done = len(self.header) + 1, [], 0
        try:
            for row in reader:
                rows.append([cell or None for cell in row[:width]] + [None] * (width - len(row)))
                done = reader.line_num
        except csv.Error:
            raise InputError(
                f"{self.path}, line {first + done}: a quoted cell is not closed, "
                "or has text after its closing quote"
            ) from None
        return rows


def candidates(path: Path, encoding: str, lines: int) -> Iterator[Delimited]:
    """The table that each of the file's first lines would head, with each separator."""
    with _open(path, encoding) as file:
        top = list(islice(iter(lambda: _line(file, path), ""), lines))
    if top and "\0" in top[0]:
        raise UnicodeError
    for start in range(len(top)):
        found = []
        for separator in _SEPARATORS:
            reader = csv.reader(top[start:], delimiter=separator, skipinitialspace=True)
            try:
                header = next(reader)
            except csv.Error:
                continue
            found.append(Delimited(path, encoding, header, separator, start + reader.line_num))
        yield from sorted(found, key=lambda table: -len(table.header))


def _open(path: Path, encoding: str) -> TextIO:
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding=encoding)
    return path.open(encoding=encoding)


def _line(file: TextIO, path: Path) -> str:
    if len(line := file.readline(MOST_LINE)) == MOST_LINE:
        raise InputError(f"{path} has a line longer than the limit of {MOST_LINE:,} characters")
    return line
