"""`python workbook_cells.py FILE [SHEET]` pickles a workbook's rows to standard output.

The library allocates a sheet's whole used range, and aborts its process if it cannot. So it gets a
process of its own.
"""

import pickle
import sys
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

Rows = list[tuple[int, list[Any]]]


def rows_of(book: CalamineWorkbook, name: str) -> Rows:
    """Each row that is not empty, with its number, and without the empty cells at its end."""
    sheet, rows = book.get_sheet_by_name(name, load_merged_cells=False), []
    if sheet.start is None:
        return []
    for number, row in enumerate(sheet.iter_rows(preserve_errors=True, empty_as_none=True), 1):
        if row.count(None) < len(row):
            while row[-1] is None:
                row.pop()
            rows.append((number, [c.value if isinstance(c, CellError) else c for c in row]))
    return rows


def sheets(path: str, only: str | None = None) -> dict[str, Rows] | str:
    """The visible sheets or the one that is named; or else what is wrong."""
    try:
        book = CalamineWorkbook.from_path(path)
        if only is not None and only not in book.sheet_names:
            return f"it has no sheet {only!r}, only {book.sheet_names}"
        visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        return {name: rows_of(book, name) for name in (visible if only is None else [only])}
    except (CalamineError, OSError) as error:
        if "limit exceeded" in str(error):
            sys.exit(1)
        return str(error)


if __name__ == "__main__":
    pickle.dump(sheets(*sys.argv[1:]), sys.stdout.buffer)
