"""CSV and TSV files: which line is the header, and the rows below it, a block at a time."""

import csv
import gzip
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import polars as pl

from fedcredal.data.identifiers import LINE
from fedcredal.data.names import find_columns
from fedcredal.errors import InputError

# Titles and notes above the header may take this many lines.
TOP_LINES = 30
# A cell that is a number in any country's notation, even after a stray quote.
_NUMBER = re.compile(r"[\s\"]*[-+−]?[\d.,]*\d[.,]?([eE][-+]?\d+)?\s*")

MOST_LINE = 2**24
SEPARATORS = "\t,;|"
_BLOCK = 2**23
# Polars pays a fixed cost for each column of a block, so blocks grow with a width beyond this.
WIDE = 2**11
# The column of a batch that holds each row's whole line, to be copied to the output.
TEXT = "text"
# A cell that no spreadsheet or terminal would act on: a signed number, or text with a plain start.
_SAFE_CELL = r'(?:[-+][0-9.]+(?:[eE][-+]?[0-9]+)?|[^-+=@",\s\p{Cc}][^",\p{Cc}]*)?'
_QUOTES = (
    "If quotes are ordinary text in this file, as ditto marks are, give --no-quotes. "
    "If not, fix that cell"
)


class Line(NamedTuple):
    """The cells that stand on the lines `first` to `last`, counting from 1."""

    first: int
    last: int
    cells: list[str]

    @property
    def filled(self) -> int:
        """How many cells are not blank."""
        return sum(bool(cell.strip()) for cell in self.cells)

    def names(self, wanted: Sequence[Any]) -> int:
        """How many of the `wanted` columns this line names."""
        return sum(map(bool, find_columns(self.cells, wanted)))


def header_among(lines: Sequence[Line], choices: Sequence[Sequence[Any]]) -> Line | None:
    """The first line that names all the columns of one of the `choices`, unless it may be a row.

    Every row holds a number. So a line with a number in it counts only if no line above it is
    wide enough to be the real header.
    """
    for k, line in enumerate(lines):
        possible = (names for names in choices if len(names) <= len(line.cells))
        wanted = next((names for names in possible if line.names(names) == len(names)), None)
        if wanted is None or not line.filled:
            continue
        rivals = (
            above.filled >= max(len(wanted), min(line.filled, 2))
            and len(above.cells) >= len(line.cells) - 1
            for above in lines[:k]
        )
        return None if any(map(_NUMBER.fullmatch, line.cells)) and any(rivals) else line
    return None


def likeliest_header(lines: Sequence[Line], wanted: Sequence[Any]) -> Line | None:
    """The line to show as the header of a file that lacks a column. It is never a row."""
    filled = [line for line in lines if line.filled]
    first_wide = next((line for line in filled if line.filled > 1), None)
    possible = [
        line for line in filled if line is first_wide or not any(map(_NUMBER.fullmatch, line.cells))
    ]
    return max(possible, key=lambda line: (line.names(wanted), line.filled), default=None)


@dataclass(frozen=True)
class Delimited:
    """The rows below a header that ends on line `skipped`.

    `needed` are the columns that make a line a row. With `row_names`, as R writes them, the
    header's first name is not in the file. With `verbatim`, no number loses its spelling: a
    batch either has each row's TEXT, fit to be copied to a CSV file, or has only cells of text.
    """

    path: Path
    encoding: str
    separator: str
    quotes: bool
    header: list[str]
    skipped: int
    needed: tuple[int, ...]
    row_names: bool
    verbatim: bool = False

    def batches(self, numeric: Collection[int] = ()) -> Iterator[tuple[pl.DataFrame, float]]:
        """Columns "0", "1", ... and LINE, with the share of the file that has been read.

        Cells are text, but the `numeric` columns are numbers where that changes nothing.
        """
        size, read, first = self.path.stat().st_size, 0, self.skipped + 1
        with open_text(self.path, self.encoding) as file:
            rest = islice(lines_of(file, self.path), self.skipped, None)
            step = _BLOCK * max(len(self.header) // WIDE, 1)
            while block := next(rest, "") + file.read(step) + next(rest, ""):
                content = f"{self.separator.join(self._names)}\n{block}".encode()
                text = self._copied(content) if self.verbatim and self.separator == "," else None
                typed = () if self.verbatim and text is None else numeric
                if (frame := self._by_polars(block, content, typed)) is None:
                    frame, first = self._by_python(block, rest, first)
                else:
                    frame, first = frame.with_row_index(LINE, first), first + len(frame)
                frame = frame if text is None else frame.hstack([text])
                read += len(block)
                yield self._as_wide_as_the_header(frame), min(read / size, 1.0)

    def _copied(self, content: bytes) -> pl.Series | None:
        """A block's lines, if each is a whole row with no quote, and none can hold a formula."""
        if b"\0" in content:
            return None
        row = rf"^{_SAFE_CELL}(?:,{_SAFE_CELL})*$"
        lines = (
            pl.read_csv(content, separator="\0", quote_char=None, infer_schema=False)
            .to_series()
            .alias(TEXT)
        )
        whole = (lines.str.count_matches(",", literal=True) == len(self.header) - 1).all()
        return lines if whole and lines.str.contains(row).all() else None

    def _by_polars(
        self, block: str, content: bytes, numeric: Collection[int]
    ) -> pl.DataFrame | None:
        """Parse a block, unless polars might misread it: each line must plainly be one row.

        `content` is the block as bytes, under a header.
        """
        quote = '"' if self.quotes and '"' in block else None
        cell = rf'(?:"(?:[^"\n]|"")*"|[^"\n{self.separator}]*)'
        plain = rf"^(?:{cell}[\n{self.separator}])*{cell}$"
        if self.separator == " " or (quote and not pl.Series([block]).str.contains(plain)[0]):
            return None
        for typed in [set(numeric), ()] if numeric and self.separator == "," else [()]:
            schema = {n: pl.Float64 if k in typed else pl.String for k, n in enumerate(self._names)}
            with suppress(pl.exceptions.ComputeError, pl.exceptions.SchemaError):
                return pl.read_csv(
                    content, separator=self.separator, quote_char=quote, schema=schema
                )
        return None

    def _by_python(self, block: str, rest: Iterator[str], first: int) -> tuple[pl.DataFrame, int]:
        """Parse a block with notes of several lines, or with quotes such as in `5" tall`.

        Its last row may continue into the `rest` of the file. Also gives the next line's number.
        """
        lines, copy = tee(chain(block_lines := list(io.StringIO(block)), rest))
        reader = _reader(lines, self.separator, self.quotes, strict=True)
        width, rows = len(self.header), []
        while (done := reader.line_num) < len(block_lines):
            try:
                cells = next(reader)
            except csv.Error:
                problem = "a quoted cell is not closed, or has text after its closing quote"
                raise self._refusal(first + done, f"{problem}. {_QUOTES}") from None
            taken = list(islice(copy, reader.line_num - done))
            if len(taken) > 1 and self._are_rows(taken[0], taken[-1]):
                raise self._refusal(first + done, f"a quoted cell swallows other rows. {_QUOTES}")
            cells = [*cells[:width], *[""] * (width - len(cells)), "".join(cells[width:])]
            rows.append([first + done, *(cell or None for cell in cells)])
        schema = {LINE: pl.UInt32, **dict.fromkeys(self._names, pl.String)}
        return pl.DataFrame(rows, schema=schema, orient="row"), first + done

    def _are_rows(self, *lines: str) -> bool:
        """Whether stray quotes, and not a note, join these lines: each could be a row on its own.

        A note's "10, 20, 40 mg" is no row, unless rows too have spaces after their separators.
        """
        spaced = set()
        for line in lines:
            cells = re.sub(rf'"[^"]*"(?=[\n{self.separator}]|$)', "0", line).split(self.separator)
            cells = list(filter(None, cells)) if self.separator == " " else cells
            needed = [cells[k] for k in self.needed if k < len(cells)]
            whole = len(cells) >= len(self.header) or '"' in map(str.strip, cells)
            if not whole or not any(_NUMBER.fullmatch(cell.strip('"% \n')) for cell in needed):
                return False
            spaced.add(any(cell.startswith(" ") for cell in needed))
        return len(spaced) == 1

    def _as_wide_as_the_header(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The batch without its spare last column. A row that does not fit is refused."""
        width = len(self.header)
        if len(long := frame[LINE].filter(is_filled(frame[str(width)]))):
            raise self._refusal(
                long[0],
                f"there are more cells than the header's {width}. "
                f"A cell that holds {self.separator!r} needs quotes",
            )
        # Row names shift every column, and so would a gap between spaces.
        if self.row_names or self.separator == " ":
            is_short = is_filled(frame["0"]) & ~is_filled(frame[str(width - 1)])
            if len(short := frame[LINE].filter(is_short)):
                raise self._refusal(
                    short[0],
                    "a cell is missing, and nothing shows which. Write NA in it, or save the "
                    "table as CSV with a name for every column",
                )
        frame.drop_in_place(str(width))
        return frame

    @cached_property
    def _names(self) -> list[str]:
        return [str(k) for k in range(len(self.header) + 1)]

    def _refusal(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}")


def is_filled(cells: pl.Series) -> pl.Series:
    """Which cells are neither missing nor blank."""
    if cells.dtype != pl.String or cells.null_count() == len(cells):
        return cells.is_not_null()
    return cells.str.contains(r"\S").fill_null(False)


def split(top: Sequence[str], separator: str, quotes: bool) -> list[Line]:
    """The cells that start on each line."""
    lines = []
    for start in range(len(top)):
        reader = _reader(top[start:], separator, quotes)
        with suppress(csv.Error):
            cells = next(reader)
            cells = cells[:-1] if separator == " " and cells[-1:] == [""] else cells
            lines.append(Line(start + 1, start + reader.line_num, cells))
    return lines


def _reader(lines: Iterable[str], separator: str, quotes: bool, strict: bool = False) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    return csv.reader(
        lines, delimiter=separator, skipinitialspace=True, quoting=quoting, strict=strict
    )


def has_row_names(top: Sequence[str], lines: Sequence[Line], header: Line, separator: str) -> bool:
    """Whether each row starts with a name that has no header, as R writes them.

    The name is in quotes, or comes before white space.
    """
    row = next((line for line in lines if line.first > header.last and line.filled), None)
    return bool(
        row
        and len(row.cells) == len(header.cells) + 1
        and row.cells[-1].strip()
        and (separator.isspace() or top[row.first - 1].startswith('"'))
    )


def open_text(path: Path, encoding: str) -> TextIO:
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding=encoding)
    return path.open(encoding=encoding)


def lines_of(file: TextIO, path: Path) -> Iterator[str]:
    while line := file.readline(MOST_LINE):
        if len(line) == MOST_LINE:
            raise InputError(f"{path} has a line longer than the limit of {MOST_LINE:,} characters")
        yield line
