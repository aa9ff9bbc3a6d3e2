"""Any table file as a header and batches of rows. The rules are in docs/tables.md."""

import codecs
import os
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import polars as pl

from fedcredal.data import delimited, workbook
from fedcredal.data.delimited import TOP_LINES, Delimited, Line, header_among, likeliest_header
from fedcredal.data.files import PathLike
from fedcredal.data.identifiers import LINE
from fedcredal.data.names import Columns, find_columns
from fedcredal.data.numbers import MARKS
from fedcredal.data.workbook import Sheet
from fedcredal.data.workbook_cells import UNCALCULATED
from fedcredal.errors import InputError, RowError
from fedcredal.types import Ints

T = TypeVar("T")

Progress: TypeAlias = Callable[[float], None]
Choices: TypeAlias = Sequence[Sequence[Any]]
PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_OTHER_FORMATS = {
    "a Stata file": ".dta",
    "an SPSS file": ".sav .zsav .por",
    "a SAS file": ".xpt .sas7bdat",
    "an R file": ".rds .rda .rdata",
    "an archive": ".zip .7z .rar .tar .tgz .bz2 .xz .zst",
    "not a table format that fedcredal reads": ".json .jsonl .feather .arrow .orc .avro .h5 .hdf5 "
    ".npy .npz .pkl .pickle .joblib .mat .db .sqlite .numbers .pdf .doc .docx",
}
_BATCH_CELLS = 2**22


def one_ahead(batches: Iterator[T]) -> Iterator[T]:
    """Yield the batches while the next is being read.

    An error comes at the same place as it would have. No batch may be None.
    """
    with ThreadPoolExecutor(1) as worker:
        coming = worker.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = worker.submit(next, batches, None)
            yield batch


@dataclass(frozen=True)
class Parquet:
    """The rows of a Parquet file, or of a folder of them."""

    scan: pl.LazyFrame
    header: list[str]
    rows: int

    def batches(self, numeric: Collection[int] = ()) -> Iterator[tuple[pl.DataFrame, float]]:
        scan, first = self.scan.rename({name: str(k) for k, name in enumerate(self.header)}), 0
        rows = _BATCH_CELLS // min(len(self.header), delimited.WIDE) + 1
        for frame in scan.collect_batches(chunk_size=rows):
            yield frame.with_row_index(LINE, first + 1), (first + len(frame)) / max(self.rows, 1)
            first += len(frame)


@dataclass(frozen=True)
class Table:
    """A file's rows. Column k of a batch is named `str(k)`; LINE says where each row stands."""

    path: Path
    source: Delimited | Parquet | Sheet

    @property
    def header(self) -> list[str]:
        return self.source.header

    @property
    def is_comma_separated(self) -> bool:
        return isinstance(self.source, Delimited) and self.source.separator == ","

    def batches(
        self,
        progress: Progress | None = None,
        numeric: Collection[int] = (),
        verbatim: bool = False,
    ) -> Iterator[pl.DataFrame]:
        """Every row but the wholly blank ones that people leave in text files and sheets.

        With `verbatim`, the spelling of a text file's `numeric` columns is kept for the writer.
        """
        previous, source = None, self.source
        if isinstance(source, Delimited):
            source = replace(source, verbatim=verbatim)
        with _reading(self.path):
            for frame, done in one_ahead(source.batches(numeric)):
                if not isinstance(self.source, Parquet):
                    frame = _without_blank_rows(
                        frame, [min(numeric, default=0), *range(len(self.header))]
                    )
                if len(frame) and len(self.header) == 1:
                    previous = self._check_no_gap(frame[LINE], previous)
                if len(frame):
                    yield frame
                if progress:
                    progress(done)

    def _check_no_gap(self, lines: pl.Series, previous: int | None) -> int:
        """Refuse a blank row between others in a single column, where it is a missing value."""
        first = lines[0] if previous is None else previous + 1
        if len(gaps := (lines != pl.int_range(first, first + len(lines), eager=True)).arg_true()):
            raise InputError(f"{self.place(first + gaps[0])}: {self.header[0]!r} is missing")
        return lines[-1]

    def check_calculated(self, column: int) -> None:
        """Refuse formulas that were never calculated, which hold 0 or nothing as their value."""
        for line, cells in self.source.rows if isinstance(self.source, Sheet) else ():
            if cells[column : column + 1] == [UNCALCULATED]:
                raise InputError(
                    f"{self.place(line)}: {self.header[column]!r} is a formula that was never "
                    "calculated. Recalculate and save the workbook in a spreadsheet program, or "
                    "write values in place of formulas"
                )

    def place(self, line: Any) -> str:
        return f"{self.path}, {'line' if isinstance(self.source, Delimited) else 'row'} {line}"

    @contextmanager
    def located(self, lines: pl.Series | Ints) -> Iterator[None]:
        """Have an error about one of these rows name its place in the file."""
        try:
            yield
        except RowError as error:
            raise InputError(f"{self.place(lines[error.row])}: {error.problem}") from None


def open_table(path: PathLike, choices: Choices = ((),), columns: Columns | None = None) -> Table:
    """The table whose header names the columns of one of the `choices`, or else its likeliest."""
    path, columns = Path(path), columns or Columns()
    suffix = path.suffix.lower()
    with _reading(path):
        if path.is_dir():
            return Table(path, _parquet(path, _parts(path)))
        if path.stat() and not path.is_file():
            raise InputError(f"cannot read {path}: it is not a regular file")
        for kind, suffixes in _OTHER_FORMATS.items():
            if suffix in suffixes.split():
                raise InputError(
                    f"cannot read {path}: it is {kind}. Give the table as CSV, Parquet or Excel"
                )
        if suffix in PARQUET:
            return Table(path, _parquet(path, [path]))
        return Table(path, (_sheet if suffix in WORKBOOKS else _delimited)(path, choices, columns))


def _parts(folder: Path) -> list[Path]:
    """A partitioned table's files. Spark and the like start their other names with _ or a point."""
    if (folder / "_delta_log").exists() or any(folder.glob("metadata/*.metadata.json")):
        raise InputError(f"{folder} also keeps a table's old versions. Export it as one file")
    files = (file for file in sorted(folder.rglob("*")) if file.is_file())
    parts = [f for f in files if all(name[0] not in "._" for name in f.relative_to(folder).parts)]
    if not parts or any(part.suffix.lower() not in PARQUET for part in parts):
        raise InputError(f"{folder} is a folder, and not of Parquet files alone. Name one file")
    return parts


def _parquet(path: Path, files: list[Path]) -> Parquet:
    # Without this, polars panics at a time zone such as +05:30, even in a column that is not read.
    os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
    files = [file.absolute() for file in files]  # An absolute path cannot be taken for a URL.
    folders = files[0].parent.parts if path.is_dir() else ()
    # As text, so that the folder site=007 is not site 7.
    keys = {name.partition("=")[0]: pl.String for name in folders if "=" in name}
    scan = pl.scan_parquet(
        files, glob=False, hive_partitioning=bool(keys), hive_schema=keys or None
    )
    schema = scan.collect_schema()
    if not (header := schema.names()):
        raise InputError(f"{path} has no columns")
    scan = scan.with_columns(  # Polars cannot write a time zone such as +05:30 either.
        pl.nth(k).to_physical().cast(pl.Datetime(kind.time_unit, "UTC"))
        for k, kind in enumerate(schema.dtypes())
        if isinstance(kind, pl.Datetime) and ":" in (kind.time_zone or "")
    )
    return Parquet(scan, header, scan.select(pl.len()).collect().item())


def _delimited(path: Path, choices: Choices, columns: Columns) -> Delimited:
    """Settle a text file's separator and header, from its top lines."""
    encoding = _codec(columns.encoding)
    with delimited.open_text(path, encoding) as file:
        top = list(islice(delimited.lines_of(file, path), (columns.header_line or TOP_LINES) + 5))
    if top and "\0" in top[0]:
        raise UnicodeError
    readings = {s: delimited.split(top, s, columns.quotes) for s in delimited.SEPARATORS}
    # Titles have spaces too, so spaces separate cells only if nothing else gives a header.
    if not any(header_among(lines, choices) for lines in readings.values()):
        spaced = delimited.split(top, " ", columns.quotes)
        readings = {" ": spaced} if header_among(spaced, choices) else readings
    headers = _headers(path, readings, choices, columns)
    named = {s: delimited.has_row_names(top, readings[s], line, s) for s, line in headers.items()}
    separator = min(headers, key=lambda s: (headers[s].first, -len(headers[s].cells), not named[s]))
    line, row_names = headers[separator], named[separator]
    header = ["", *line.cells] if row_names else list(line.cells)
    if len(header) == 1 and not any("," in text for text in top):
        separator = ","  # One column, with decimal points if any.
    needed = tuple({k for names in choices for found in find_columns(header, names) for k in found})
    return Delimited(
        path, encoding, separator, columns.quotes, header, line.last, needed, row_names
    )


def _sheet(path: Path, choices: Choices, columns: Columns) -> Sheet:
    """The one sheet of a workbook that holds the table."""
    sheets = workbook.read_sheets(path, columns.sheet)
    tops = {
        name: workbook.top_of(rows, columns.header_line or TOP_LINES)
        for name, rows in sheets.items()
    }
    headers = _headers(path, tops, choices, columns)
    if len(headers) > 1 and any(header_among(tops[name], choices) for name in headers):
        listed = ", ".join(map(repr, headers))
        raise InputError(f"{path} has a table on several sheets ({listed}). Pick one with --sheet")
    name, header = next(iter(headers.items()))
    rows = [row for row in sheets[name] if row[0] > header.last]
    width = max((len(cells) for _, cells in rows), default=0)
    cells = header.cells + [""] * (width - len(header.cells))
    return Sheet(cells, rows, MARKS[columns.decimal or "point"])


def _headers(
    path: Path, readings: dict[str, list[Line]], choices: Choices, columns: Columns
) -> dict[str, Line]:
    """The header of each reading that has one; failing that, the one likeliest header."""
    span = range(columns.header_line or 1, (columns.header_line or TOP_LINES) + 1)
    readings = {key: [ln for ln in lines if ln.first in span] for key, lines in readings.items()}
    found = {key: header_among(lines, choices) for key, lines in readings.items()}
    if headers := {key: line for key, line in found.items() if line}:
        return headers
    found = {key: likeliest_header(lines, choices[0]) for key, lines in readings.items()}
    if not (headers := {key: line for key, line in found.items() if line}):
        raise InputError(f"{path} has no header" if any(readings.values()) else f"{path} is empty")
    best = max(headers, key=lambda key: (headers[key].names(choices[0]), headers[key].filled))
    return {best: headers[best]}


def _codec(encoding: str) -> str:
    try:
        "".encode(encoding)
        return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    except LookupError:
        raise InputError(f"{encoding!r} is not a known text encoding") from None


def _without_blank_rows(frame: pl.DataFrame, places: list[int]) -> pl.DataFrame:
    """Drop the rows that are blank in all these columns, of which the first is seldom blank."""
    blank = pl.repeat(True, len(frame), eager=True)
    for k in places:
        blank &= ~delimited.is_filled(frame[str(k)])
        if not blank.any():
            return frame
    return frame.filter(~blank)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turn a failure to read or decode the file into an InputError that names it."""
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"{path} is not text in the expected encoding (UTF-8 by default). Save it as "
            "'CSV UTF-8', or give --encoding: cp1252 for Excel's plain CSV in the West, utf-16 for "
            "its 'Unicode text'. Parquet and Excel files need their usual extension"
        ) from None
    except (
        OSError,
        EOFError,
        zlib.error,
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
    ) as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"cannot read {path}: {reason}") from None
