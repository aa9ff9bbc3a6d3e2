"""Cells as numbers, and the search for rows that are totals or means of other rows.

A cell's value depends on that cell alone: the others can only refuse it. A row of totals would
pass for data, though it depends on other rows, so a file that has one is refused.
"""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from fedcredal.data.identifiers import LINE
from fedcredal.data.names import MISSING
from fedcredal.errors import InputError, RowError
from fedcredal.types import Floats

MARKS = {"point": ".", "comma": ","}
AMBIGUOUS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
"""Such as 7.844, which is also how some countries write 7844."""
_CODED = (pl.Categorical, pl.Enum)
_STATE_IT = "State the decimal mark, with --decimal point or --decimal comma"
_ANSWERS = dict.fromkeys(("true", "t", "yes", "y"), "1") | dict.fromkeys(
    ("false", "f", "no", "n"), "0"
)

# The search for totals is limited. Only so many rows at the top and the bottom, columns and
# matches are looked at.
_TOP, _BOTTOM, _COLUMNS, _MATCHES = 20_000, 4, 8, 200
# Small whole numbers often add up by chance. So the digits shown must tell this many rows apart.
_DISTINCT = 10_000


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
        """The columns as one matrix. Their `names` are for messages."""
        values = np.empty((len(columns), len(columns[0])))
        columns = [c.cast(pl.String) if c.dtype in _CODED else c for c in columns]
        kinds = [cells.dtype for cells in columns]
        for kind in dict.fromkeys(kinds):
            places = [k for k, other in enumerate(kinds) if other is kind or other == kind]
            if not (kind.is_numeric() or kind in (pl.String, pl.Boolean, pl.Null)):
                raise InputError(f"the column {names[places[0]]!r} must hold numbers, not {kind}")
            cells = pl.concat([columns[k] for k in places], rechunk=False)
            try:
                values[places] = self._read(cells).reshape(len(places), -1)
            except RowError as error:
                column, row = divmod(error.row, values.shape[1])
                raise RowError(row, f"{names[places[column]]!r} {error.problem}") from None
        return values.T

    def check_settled(self) -> None:
        """Refuse a file in which no number shows that its mark is a decimal mark."""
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
        """Record that a decimal mark was seen, and refuse a file that has both."""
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
