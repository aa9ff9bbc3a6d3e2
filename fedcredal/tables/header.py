"""Which line of a file is its header."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fedcredal.tables.cells import find_columns, is_number

# Titles and notes above the header may take this many lines.
TOP_LINES = 30


class Line(NamedTuple):
    """The cells that stand on the lines `first` to `last`, counting from 1."""

    first: int
    last: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    def names(self, wanted: Sequence[Any]) -> int:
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
        return None if any(map(is_number, line.cells)) and any(rivals) else line
    return None


def likeliest_header(lines: Sequence[Line], wanted: Sequence[Any]) -> Line | None:
    """For a file that lacks a column: the line to name as its header, which is never a row."""
    filled = [line for line in lines if line.filled]
    first_wide = next((line for line in filled if line.filled > 1), None)
    possible = [
        line for line in filled if line is first_wide or not any(map(is_number, line.cells))
    ]
    return max(possible, key=lambda line: (line.names(wanted), line.filled), default=None)
