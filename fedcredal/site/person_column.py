"""A site's answer to the question which column names people."""

from typing import NamedTuple


class PersonColumn(NamedTuple):
    """The `header` of the column that names people, or NO_COLUMN if none does.

    With NO_COLUMN, `others` has the headers of the table's unused columns, for which that was said.
    """

    header: str
    others: frozenset[str] = frozenset()
