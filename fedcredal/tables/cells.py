"""Headers and cells as names."""

import re

import polars as pl

from fedcredal.errors import RowError
from fedcredal.inputs.arrays import coded
from fedcredal.inputs.identifiers import as_text as as_text
from fedcredal.inputs.names import cell_name as cell_name
from fedcredal.inputs.names import find_columns as find_columns
from fedcredal.types import Coded

LINE = "line"
"""The column of a batch that says where each row stands in its file."""

_NUMBER = re.compile(r"[\s\"]*[-+−]?[\d.,]*\d[.,]?([eE][-+]?\d+)?\s*")


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def names_in(cells: pl.Series) -> Coded:
    return coded(cells, repr(cells.name))


def missing_cell(column: str, row: int) -> RowError:
    return RowError(row, f"{column!r} is missing. Fix or remove the row")
