"""What a table's headers and cells mean: names, and numbers."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from fedcredal.errors import InputError, RowError
from fedcredal.inputs.names import name_of
from fedcredal.types import Floats, Ints

# Our own output puts an apostrophe before text that a spreadsheet would run as a formula.
_GUARD = re.compile(r"^'(?=\s*[-=+@])")
_PLAIN = r"^[A-Za-z0-9_-]+$"
_GROUPED = r"^[-+]?[1-9]\d{0,2},\d{3}$"


def cell_name(text: Any) -> str:
    return name_of(_GUARD.sub("", str(text)))


def find_columns(header: Sequence[str], names: Sequence[Any]) -> list[list[int]]:
    """The columns with each name. Case counts only where it tells two names apart."""
    exact, folded = defaultdict(list), defaultdict(list)
    wanted = [name_of(name) for name in names]
    taken = set(wanted)
    for position, text in enumerate(map(cell_name, header)):
        exact[text].append(position)
        if text not in taken:
            folded[text.casefold()].append(position)
    return [exact[name] or folded[name.casefold()] for name in wanted]


def names_in(cells: pl.Series, *, required: bool = True) -> tuple[pl.Series, Ints]:
    """The distinct names in a column, and each row's position among them."""
    if cells.dtype.is_nested() or cells.dtype == pl.Duration:
        raise InputError(f"the column {cells.name!r} must hold names or numbers, not {cells.dtype}")
    text = cells.bin.encode("hex") if cells.dtype == pl.Binary else cells.cast(pl.String)
    text = text.fill_null("")
    distinct = text.unique(maintain_order=True)
    codes = text.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.int64)
    # There may be millions of identifiers, and `cell_name` leaves the plain ones as they are.
    odd = (~distinct.str.contains(_PLAIN) | distinct.str.contains("(?i)^(true|false)$")).arg_true()
    names = distinct.clone().scatter(odd, [cell_name(name) for name in distinct.gather(odd)])
    if required:
        blank = (names == "").to_numpy()[codes]
        if cells.dtype.is_float():
            blank |= cells.is_nan().fill_null(True).to_numpy()
        if blank.any():
            raise RowError(int(blank.argmax()), f"{cells.name!r} is missing. Fix or remove the row")
    return names, codes


class Numbers:
    """Reads a column's batches as finite numbers, with a decimal point or a decimal comma.

    1,234 could be either kind of number, so commas count as decimal only once a value such as
    0,5 has shown that they are. From then on a point is refused, as it may group thousands.
    """

    def __init__(self) -> None:
        self.comma = False

    def __call__(self, cells: pl.Series) -> Floats:
        if not (cells.dtype.is_numeric() or cells.dtype in (pl.String, pl.Boolean, pl.Null)):
            raise InputError(f"the column {cells.name!r} must hold numbers, not {cells.dtype}")
        values = cells.cast(pl.Float64, strict=False)
        if cells.dtype == pl.String and (self.comma or values.has_nulls()):
            text = cells.str.strip_chars().str.replace("−", "-", literal=True)
            decimal = text.str.contains(r"^[-+]?\d*,\d+([eE].*)?$") & ~text.str.contains(_GROUPED)
            self.comma = self.comma or decimal.any()
            if self.comma:
                text = text.str.replace_many([".", ","], ["?", "."])
            values = text.cast(pl.Float64, strict=False)
        array = values.to_numpy()
        if not (finite := np.isfinite(array)).all():
            row = int(finite.argmin())
            raise RowError(row, f"{cells.name!r} {self._problem(cells[row])}")
        return array

    def _problem(self, cell: Any) -> str:
        text = "" if cell is None else str(cell).strip()
        if not text:
            return "is missing. Fix or remove the row"
        if re.fullmatch(r"[-+\d.,]*\d", text) and (self.comma or "," in text):
            return (
                f"is {text!r:.60}, whose decimal mark is unclear. "
                "Save numbers with a decimal point and no thousands separator"
            )
        return f"is {text!r:.60}, which is not a finite number. Fix or remove the row"
