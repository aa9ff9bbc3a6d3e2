"""Cells as numbers. A cell's value depends on that cell alone: the others can only refuse it."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
import polars as pl

from fedcredal.errors import InputError, RowError
from fedcredal.inputs.names import MISSING
from fedcredal.types import Floats

MARKS = {"point": ".", "comma": ","}
AMBIGUOUS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
"""Such as 7.844, which is also how some countries write 7844."""
_CODED = (pl.Categorical, pl.Enum)
_STATE_IT = "State the decimal mark, with --decimal point or --decimal comma"
_ANSWERS = dict.fromkeys(("true", "t", "yes", "y"), "1") | dict.fromkeys(
    ("false", "f", "no", "n"), "0"
)


def answers_as_digits(cells: pl.Series) -> pl.Series:
    """Yes or true as 1, and no or false as 0, in any letter case. Other cells stay as they are."""
    if cells.dtype not in (pl.String, *_CODED):
        return cells
    text = cells.cast(pl.String)
    return text.str.strip_chars().str.to_lowercase().replace_strict(_ANSWERS, default=text)


class Numbers:
    """Reads one file's batches as numbers, with NaN for a cell that is missing.

    If the `decimal` mark is stated, the other mark may group thousands. If not, a cell's own mark
    is its decimal mark, and the file is refused if it has both, or if nothing shows that the one
    it has is decimal. In a file with commas between its cells, a point always is.
    """

    def __init__(self, decimal: Literal["point", "comma"] | None, *, plain_points: bool) -> None:
        self.decimal = decimal
        self.plain_points = plain_points
        self._seen: dict[str, str] = {}
        self._settled = False

    def __call__(self, columns: Sequence[pl.Series], names: Sequence[str]) -> Floats:
        """(rows, columns)."""
        values = np.empty((len(columns), len(columns[0])))
        columns = [c.cast(pl.String) if c.dtype in _CODED else c for c in columns]
        kinds = [cells.dtype for cells in columns]
        for kind in dict.fromkeys(kinds):
            own = [k for k, other in enumerate(kinds) if other is kind or other == kind]
            if not (kind.is_numeric() or kind in (pl.String, pl.Boolean, pl.Null)):
                raise InputError(f"the column {names[own[0]]!r} must hold numbers, not {kind}")
            cells = pl.concat([columns[k] for k in own], rechunk=False)
            try:
                values[own] = self._read(cells).reshape(len(own), -1)
            except RowError as error:
                column, row = divmod(error.row, values.shape[1])
                raise RowError(row, f"{names[own[column]]!r} {error.problem}") from None
        return values.T

    def check_settled(self) -> None:
        if self._seen and not self._settled:
            [example] = self._seen.values()
            raise InputError(
                f"its numbers are all like {example!r}, whose decimal mark is unclear: it may "
                f"group thousands. {_STATE_IT}"
            )

    def _read(self, cells: pl.Series) -> Floats:
        numbers = cells.cast(pl.Float64, strict=False)
        plain = cells.dtype != pl.String or (
            self.plain_points and self.decimal != "comma" and not numbers.has_nulls()
        )
        if not plain:
            numbers = self._of_text(cells)
            unread = (numbers.is_null() & cells.is_not_null()).arg_true()
            text = cells.gather(unread).str.strip_chars()
            if len(wrong := (~text.str.contains(MISSING)).arg_true()):
                raise RowError(unread[wrong[0]], self._problem(text[wrong[0]]))
        values = numbers.to_numpy()
        unsure = not self.decimal and ("." not in self._seen or not self._settled)
        if plain and unsure and (fractional := values > np.floor(values)).any():
            row = int(fractional.argmax())
            self._note(".", row, str(cells[row]), clear=True)
        return values

    def _of_text(self, cells: pl.Series) -> pl.Series:
        text = cells.str.strip_chars().str.replace("−", "-", literal=True)
        if text.str.ends_with("%").any():
            text = text.str.replace(r"\s*%$", "e-2")
        if self.decimal:
            mark = MARKS[self.decimal]
            other = ",."[mark == ","]
            grouped = text.str.contains(rf"^[-+]?[1-9]\d{{0,2}}([{other}]\d{{3}})+([{mark}]\d*)?$")
            text = text.str.replace_all(other, "", literal=True).zip_with(grouped, text)
            return text.str.replace_many([other, mark], ["?", "."]).cast(pl.Float64, strict=False)
        numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        for mark in MARKS.values():
            marked = (text.str.contains(mark, literal=True) & numbers.is_not_null()).arg_true()
            if len(marked):
                clear = self._settled or (mark == "." and self.plain_points)
                clear = clear or not text.gather(marked).str.contains(AMBIGUOUS).all()
                self._note(mark, marked[0], text[marked[0]], clear=clear)
        return numbers

    def _note(self, mark: str, row: int, example: str, *, clear: bool) -> None:
        self._seen.setdefault(mark, example)
        self._settled = self._settled or clear
        if len(self._seen) > 1:
            other = self._seen[",."[mark == ","]]
            raise RowError(
                row,
                f"is {example!r:.60}, but another number is {other!r:.60}, so the decimal mark is "
                f"unclear. {_STATE_IT}. The other mark may then group thousands",
            )

    def _problem(self, text: str) -> str:
        if re.match(r"\d{1,4}([-/.])\d\d?\1\d{2,4}\b|\d\d?:\d\d", text):
            return f"is {text!r:.60}, which is a date or a time, not a number. Fix the cell"
        if not re.fullmatch(r"[-+]?[\d.,]*\d", text):
            return f"is {text!r:.60}, which is not a number. Fix or remove the row"
        if self.decimal:
            return f"is {text!r:.60}, which is not a number with a decimal {self.decimal}"
        return f"is {text!r:.60}, whose decimal mark is unclear. {_STATE_IT}"
