"""`python workbook_cells.py FILE [SHEET]` pickles a workbook's rows to standard output.

The library allocates a sheet's whole used range, and aborts its process if it cannot. So it gets a
process of its own.
"""

import pickle
import re
import sys
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

from python_calamine import CalamineWorkbook, CellError, SheetVisibleEnum

Rows = list[tuple[int, list[Any]]]


UNCALCULATED = "#UNCALCULATED"


def uncalculated(path: str, name: str) -> Iterator[tuple[int, int]]:
    """The row, from 1, and column, from 0, of each formula in an .xlsx sheet that has no value.

    A 0 is none either if the workbook asks to be calculated when opened, as programs have it do.
    """
    if not is_zipfile(path):
        return
    with ZipFile(path) as files:
        if "xl/workbook.xml" not in files.namelist():
            return
        book = ElementTree.fromstring(files.read("xl/workbook.xml"))
        links = ElementTree.fromstring(files.read("xl/_rels/workbook.xml.rels"))
        sheet = next(s for s in book.iterfind(".//{*}sheet") if s.get("name") == name)
        key = next(value for key, value in sheet.items() if key.endswith("}id"))
        target = next(link.attrib["Target"] for link in links if link.get("Id") == key)
        part = target[1:] if target.startswith("/") else f"xl/{target}"
        stale = any(c.get("fullCalcOnLoad") in ("1", "true") for c in book.iterfind("{*}calcPr"))
        if not re.search(rb"[<:]f[ >/]", files.read(part)):
            return
        for _, cell in ElementTree.iterparse(files.open(part)):
            if cell.find("{*}f") is not None and (at := re.match(r"(\D+)(\d+)", cell.get("r", ""))):
                value = cell.findtext("{*}v") or ""
                if value in ("", "0") if stale else not value and cell.get("t") != "str":
                    letters = enumerate(reversed(at[1]))
                    yield int(at[2]), sum((ord(c) - 64) * 26**k for k, c in letters) - 1
            if cell.tag.endswith("}row"):
                cell.clear()


def rows_of(book: CalamineWorkbook, path: str, name: str) -> Rows:
    """Each row that is not empty, with its number, and without the empty cells at its end."""
    sheet, rows = book.get_sheet_by_name(name, load_merged_cells=False), {}
    if sheet.start is None:
        return []
    for number, row in enumerate(sheet.iter_rows(preserve_errors=True, empty_as_none=True), 1):
        if row.count(None) < len(row):
            while row[-1] is None:
                row.pop()
            rows[number] = [c.value if isinstance(c, CellError) else c for c in row]
    for number, column in uncalculated(path, name):
        if (k := column - sheet.start[1]) >= 0:
            cells = rows.setdefault(number, [])
            cells += [None] * (k + 1 - len(cells))
            cells[k] = UNCALCULATED
    return sorted(rows.items())


def sheets(path: str, only: str | None = None) -> dict[str, Rows] | str:
    """The visible sheets or the one that is named, or else a message that it is not there."""
    book = CalamineWorkbook.from_path(path)
    if only is not None and only not in book.sheet_names:
        return f"it has no sheet {only!r}, only {book.sheet_names}"
    visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    return {name: rows_of(book, path, name) for name in (visible if only is None else [only])}


if __name__ == "__main__":
    pickle.dump(sheets(*sys.argv[1:]), sys.stdout.buffer)
