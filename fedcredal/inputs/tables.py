"""CSV, TSV, Parquet and Excel files as a header and batches of rows."""

import codecs
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import fastexcel
import polars as pl

from fedcredal.errors import InputError, RowError
from fedcredal.inputs import delimited
from fedcredal.inputs.cells import find_columns
from fedcredal.inputs.delimited import LINE, Delimited
from fedcredal.types import Ints

Progress: TypeAlias = Callable[[float], None]

PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
MOST_WORKBOOK_BYTES = 500_000_000
# Titles and notes above the header may take this many lines.
_TOP_LINES = 30
_BATCH_CELLS = 2**20


@dataclass(frozen=True)
class _Parquet:
    path: Path
    header: list[str]

    def batches(self) -> Iterator[tuple[pl.DataFrame, float]]:
        scan = _scan(self.path).rename({name: str(k) for k, name in enumerate(self.header)})
        rows, step = scan.select(pl.len()).collect().item(), _BATCH_CELLS // len(self.header) + 1
        first = 0
        for frame in scan.collect_batches(chunk_size=step):
            yield frame.with_row_index(LINE, first + 1), (first + len(frame)) / max(rows, 1)
            first += len(frame)


@dataclass(frozen=True)
class _Sheet:
    book: fastexcel.ExcelReader
    name: str
    header: list[str]
    skipped: int

    def batches(self) -> Iterator[tuple[pl.DataFrame, float]]:
        frame = self.book.load_sheet(
            self.name, header_row=self.skipped - 1, schema_sample_rows=None
        ).to_polars()
        frame.columns = [str(k) for k in range(frame.width)]
        # Excel has only floats and times, but 12 should not become 12.0, nor a day its midnight.
        floats = (cells for cells in frame if cells.dtype.is_float())
        whole = [c.name for c in floats if ((c % 1 == 0) & (c.abs() < 2**53)).all()]
        times = (cells for cells in frame if cells.dtype == pl.Datetime)
        days = [c.name for c in times if (c.dt.truncate("1d") == c).all()]
        frame = frame.with_columns(pl.col(whole).cast(pl.Int64), pl.col(days).cast(pl.Date))
        yield frame.with_row_index(LINE, self.skipped + 1), 1.0


@dataclass(frozen=True)
class Table:
    """A file's rows. Column k of a batch is named `str(k)`; LINE says where each row stands."""

    path: Path
    source: Delimited | _Parquet | _Sheet

    @property
    def header(self) -> list[str]:
        return self.source.header

    def batches(self, progress: Progress | None = None) -> Iterator[pl.DataFrame]:
        """Every row but the wholly blank ones that people leave in text files and sheets."""
        gap = None
        with _reading(self.path):
            for frame, done in self.source.batches():
                if not isinstance(self.source, _Parquet):
                    blank = _blank(frame)
                    if len(self.header) == 1:  # Here a blank row above others is a missing value.
                        gap = gap or frame[LINE].filter(blank).first()
                        if gap and (frame[LINE].filter(~blank) > gap).any():
                            raise InputError(f"{self.place(gap)}: {self.header[0]!r} is missing")
                    frame = frame.filter(~blank)
                if len(frame):
                    yield frame
                if progress:
                    progress(done)

    def place(self, line: Any) -> str:
        return f"{self.path}, {'line' if isinstance(self.source, Delimited) else 'row'} {line}"

    @contextmanager
    def located(self, lines: pl.Series | Ints) -> Iterator[None]:
        """Have an error about one of these rows name its place in the file."""
        try:
            yield
        except RowError as error:
            raise InputError(f"{self.place(lines[error.row])}: {error.problem}") from None


def open_table(
    path: str | os.PathLike[str],
    wanted: Sequence[Any] = (),
    *,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> Table:
    """The table under the first line that names every `wanted` column, or else the most."""
    path = Path(path)

    def fit(source: Delimited | _Sheet) -> int:
        return sum(map(bool, find_columns(source.header, wanted)))

    with _reading(path):
        if path.stat() and not path.is_file():
            raise InputError(f"cannot read {path}: it is not a regular file")
        if path.suffix.lower() in PARQUET:
            return Table(path, _Parquet(path, _scan(path).collect_schema().names()))
        sources: Iterator[Delimited | _Sheet]
        if path.suffix.lower() in WORKBOOKS:
            sources = _sheets(path, sheet)
        else:
            sources = delimited.candidates(path, _codec(encoding), _TOP_LINES)
        found = [source for source in sources if any(map(str.strip, source.header))]
    if not found:
        raise InputError(f"{path} is empty")
    best = max(found, key=fit)
    sheets = {s.name: None for s in found if isinstance(s, _Sheet) and fit(s) == len(wanted)}
    if len(sheets) > 1:
        listed = ", ".join(map(repr, sheets))
        raise InputError(f"{path} has a table on several sheets ({listed}). Pick one with --sheet")
    return Table(path, best)


def _scan(path: Path) -> pl.LazyFrame:
    # An absolute path cannot be taken for a URL.
    return pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)


def _sheets(path: Path, only: str | None) -> Iterator[_Sheet]:
    if path.stat().st_size > MOST_WORKBOOK_BYTES:
        raise InputError(f"{path} is too large: the limit is {MOST_WORKBOOK_BYTES:,} bytes")
    book = fastexcel.read_excel(path.read_bytes())
    if only is not None and only not in book.sheet_names:
        raise InputError(f"{path} has no sheet {only!r}, only {book.sheet_names}")
    for name in book.sheet_names if only is None else [only]:
        top = book.load_sheet(
            name, header_row=None, skip_rows=0, n_rows=_TOP_LINES, dtypes="string"
        )
        if top.visible == "visible" or only:
            for line, row in enumerate(top.to_polars().rows(), 1):
                yield _Sheet(book, name, [cell or "" for cell in row], line)


def _codec(encoding: str) -> str:
    try:
        "".encode(encoding)
        return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    except LookupError:
        raise InputError(f"{encoding!r} is not a known text encoding") from None


def _blank(frame: pl.DataFrame) -> pl.Series:
    blank = pl.repeat(True, len(frame), eager=True)
    for cells in frame.drop(LINE):
        blank &= cells.cast(pl.String).str.strip_chars().fill_null("") == ""
        if not blank.any():
            break
    return blank


@contextmanager
def _reading(path: Path) -> Iterator[None]:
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
        fastexcel.FastExcelError,
    ) as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"cannot read {path}: {reason}") from None
