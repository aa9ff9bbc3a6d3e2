"""A site's answer to the question which column names people."""

from typing import NamedTuple


class PersonColumn(NamedTuple):
    """The `header` of the column that names people, or NO_COLUMN if none does.

    With NO_COLUMN, `others` has the headers that raised the question, in lower case.
    """

    header: str
    others: frozenset[str] = frozenset()
