"""Writing tables that are safe to open in a spreadsheet."""

import csv
import gzip
import io
import math
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, cast

import polars as pl

from fedcredal.data.delimited import TEXT
from fedcredal.data.table import PARQUET, WORKBOOKS, one_ahead
from fedcredal.errors import InputError

_FORMULA = r"^(\s*[-=+@]|[\t\r])"
_NUMBER = r"^\s*[-+]?(\d[\d.,]*|[.,]\d+|inf)?([eE][-+]?\d+)?\s*$"
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"
_TIME = "yyyy-mm-dd hh:mm:ss"
_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_TEXT = 1_048_576, 16_384, 32_767


def separator_of(path: Path) -> str | None:
    """The separator of a table written here, if it is text. Refuses an unwritable format."""
    if path.suffix.lower() in (*PARQUET, ".xlsx"):
        return None
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (*PARQUET, *WORKBOOKS, ".json"):
        raise InputError(
            f"cannot write {''.join(path.suffixes[-2:])} files. "
            "Use .csv, .tsv, .csv.gz, .parquet or .xlsx"
        )
    return "\t" if suffix in (".tsv", ".tab") else ","


def write_table(path: Path, header: Sequence[str], batches: Iterable[pl.DataFrame]) -> None:
    """Write the batches' columns, in order, under `header`. The extension picks the format."""
    suffix = path.suffix.lower()
    if separator := separator_of(path):
        with gzip.open(path, "wb", 3) if suffix == ".gz" else path.open("wb") as file:
            write_delimited(cast(BinaryIO, file), header, batches, separator)
    else:
        with tempfile.TemporaryDirectory(prefix=".part", dir=path.parent) as scratch:
            (_workbook if suffix == ".xlsx" else _parquet)(path, header, batches, Path(scratch))


def write_delimited(
    file: BinaryIO, header: Sequence[str], batches: Iterable[pl.DataFrame], separator: str = ","
) -> None:
    """UTF-8. Text that a spreadsheet would run gets an apostrophe first; numbers do not."""
    terminal, names = file.isatty(), io.StringIO()
    safe = _guarded(pl.Series(header, dtype=pl.String), terminal)
    csv.writer(names, delimiter=separator, lineterminator="\r\n").writerow(safe)
    # The header waits for the first batch, so that a refusal prints nothing.
    pending = names.getvalue()[:-2].encode() + b"\n"
    for batch in one_ahead(iter(batches)):
        file.writelines([pending, _as_lines(batch, separator, terminal).getbuffer()])
        pending = b""
    file.flush()


def _as_lines(frame: pl.DataFrame, separator: str, terminal: bool) -> io.BytesIO:
    """A column TEXT holds a row's cells as they were read, and stands for the columns before it."""
    names, text = frame.columns, io.BytesIO()
    start = names.index(TEXT) + 1 if TEXT in names else 0
    safe = pl.DataFrame([_guarded(_plain(frame.get_column(n)), terminal) for n in names[start:]])
    if separator != ",":  # Here 7.844 could be read back as 7844, but 7.8440 cannot.
        floats = pl.col(pl.Float32, pl.Float64).cast(pl.String)
        safe = safe.with_columns(floats.str.replace(r"^-?[1-9]\d{0,2}\.\d{3}$", "${0}0"))
    if start:
        safe = pl.DataFrame([frame[TEXT], *map(_quoted, safe)])
    style: Any = "never" if start else "necessary"
    safe.write_csv(text, include_header=False, separator=separator, quote_style=style)
    return text


def _quoted(cells: pl.Series) -> pl.Series:
    if cells.dtype != pl.String or not (needed := cells.str.contains(r'^$|[",\n\r]')).any():
        return cells
    quoted = '"' + cells.str.replace_all('"', '""', literal=True) + '"'
    return quoted.zip_with(needed, cells).alias(cells.name)


def _guarded(cells: pl.Series, terminal: bool) -> pl.Series:
    if cells.dtype != pl.String:
        return cells
    if terminal:
        cells = cells.str.replace_all(_CONTROL, "\ufffd")
    least, most = str(cells.min()), str(cells.max())
    # No formula starts with a character from "." to "<", or from "A" to "~". That is quick to see.
    if (least >= "." and most < "=") or (least >= "A" and most < "\x7f"):
        return cells
    if not (suspect := cells.str.contains(_FORMULA)).any():
        return cells
    risky = (suspect & ~cells.str.contains(_NUMBER)).fill_null(False)
    return ("'" + cells).zip_with(risky, cells).alias(cells.name)


def _plain(cells: pl.Series) -> pl.Series:
    """Text in place of the types that only Parquet can hold."""
    if cells.dtype in (pl.Categorical, pl.Enum):
        return cells.cast(pl.String)
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Duration):
        text = [None if cell is None else str(cell) for cell in cells.to_list()]
        return pl.Series(cells.name, text, dtype=pl.String)
    return cells


def _parquet(
    path: Path, header: Sequence[str], batches: Iterable[pl.DataFrame], scratch: Path
) -> None:
    times = Counter(header)
    names = [n if n and times[n] == 1 else f"{n}_column_{k}" for k, n in enumerate(header, 1)]
    parts = []
    for number, batch in enumerate(batches):
        parts.append(scratch.absolute() / f"{number}.arrow")
        with parts[-1].open("wb") as part:
            batch.write_ipc(part)
    try:
        rows = pl.scan_ipc(parts, glob=False)
        rows.rename(dict(zip(batch.columns, names, strict=True))).sink_parquet(path.absolute())
    except pl.exceptions.PolarsError as error:
        raise OSError(str(error)) from error


def _workbook(
    path: Path, header: Sequence[str], batches: Iterable[pl.DataFrame], scratch: Path
) -> None:
    import xlsxwriter

    too_large = InputError(
        f"an Excel sheet holds at most {_SHEET_ROWS:,} rows, {_SHEET_COLUMNS:,} columns and "
        f"{_SHEET_TEXT:,} characters a cell. Write .csv or .parquet"
    )
    frames, rows = [], 1
    for batch in batches:
        frames.append(pl.DataFrame([_plain(cells) for cells in batch]))
        if (rows := rows + len(batch)) > _SHEET_ROWS or len(header) > _SHEET_COLUMNS:
            raise too_large
    options = {"constant_memory": True, "tmpdir": scratch, "remove_timezone": True}
    zipped = io.BytesIO()
    try:
        with xlsxwriter.Workbook(zipped, options | {"default_date_format": _TIME}) as book:
            sheet, day = book.add_worksheet(), book.add_format({"num_format": "yyyy-mm-dd"})
            for row, line in enumerate(chain([header], *(frame.iter_rows() for frame in frames))):
                for column, cell in enumerate(line):
                    if isinstance(cell, float) and math.isfinite(cell):
                        sheet.write_number(row, column, _EveryDigit(cell))
                    elif not _as_text(cell):
                        sheet.write(row, column, cell, day if type(cell) is date else None)
                    elif sheet.write_string(row, column, str(cell)):
                        raise too_large
    except xlsxwriter.exceptions.XlsxFileError as error:
        raise OSError(str(error)) from error
    path.write_bytes(zipped.getbuffer())


class _EveryDigit(float):
    """XlsxWriter writes 16 digits, but the ledger finds a held-back row again only by all 17."""

    def __format__(self, _: str) -> str:
        return float.__repr__(self)


def _as_text(cell: Any) -> bool:
    """Whether to write a cell as text.

    Text is never written as a formula. Excel has no infinity, and keeps only 15 digits.
    """
    return isinstance(cell, str | float) or (isinstance(cell, int) and abs(cell) >= 10**15)
